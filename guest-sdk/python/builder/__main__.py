"""Run by the `islet` command with the author's own Python, which may be too old to read the rest."""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("building a Python agent needs Python 3.11 or later; set ISLET_PYTHON to one")

from islet_builder.commands import main

main()
