"""The part of a Python component that joins the SDK to the WIT world. It runs only inside the component.

componentize-py imports one of `dev`, `snapshot` or `precompile` and, for the first two, saves the interpreter's
memory. Whatever happens during that import is free at run time.
"""

# Where componentize-py mounts the builder's staging folder, which exists only during that import.
STAGE = "/0"
