"""The part of a Python component that componentize-py runs: as little as will let the host do the rest.

componentize-py starts the interpreter with the machine's own clock, randomness and files, and saves its memory. So that
builds give equal bytes, nothing here reads any of those but the contents of files.
"""

# Where componentize-py mounts the builder's staging folder, which exists only while it runs.
STAGE = "/0"
