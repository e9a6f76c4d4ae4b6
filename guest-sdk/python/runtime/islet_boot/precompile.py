"""Compiles a library with the component's own CPython, whose bytecode the builder's Python cannot write.

It reads `library.zip`, writes `compiled.zip` and stops the build. If asked, it adds the standard library, and writes
the code of `first.py` too.
"""

import marshal
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from islet_boot import STAGE
from islet_boot.archive import DEPENDENCIES, STDLIB

# These need a screen, a terminal or an installer.
_USELESS = {
    "curses",
    "ensurepip",
    "idlelib",
    "pydoc_data",
    "tkinter",
    "turtle",
    "turtledemo",
    "venv",
}


def _standard_library() -> Iterator[tuple[str, bytes]]:
    for file in sorted(Path(STDLIB).rglob("*.py")):
        name = file.relative_to(STDLIB)
        if name.parts[0].removesuffix(".py") not in _USELESS:
            yield str(name), file.read_bytes()


def _compile() -> None:
    standard = Path(STAGE, "standard").exists()
    root = STDLIB if standard else DEPENDENCIES
    with ZipFile(Path(STAGE, "library.zip")) as library, ZipFile(Path(STAGE, "partial.zip"), "w") as compiled:
        files = [(name, library.read(name)) for name in library.namelist()]
        for name, content in files:
            compiled.writestr(ZipInfo(name), content, ZIP_DEFLATED)
        for name, content in [*files, *(_standard_library() if standard else ())]:
            if name.endswith(".py"):
                # A file that does not compile, such as a template, raises only if it is imported.
                with suppress(SyntaxError, ValueError):
                    code = compile(content, root + name, "exec", dont_inherit=True)
                    compiled.writestr(ZipInfo(f"{name}c"), marshal.dumps(code), ZIP_DEFLATED)
    if standard:
        first = compile(Path(STAGE, "islet_boot/first.py").read_bytes(), "<first>", "exec", dont_inherit=True)
        Path(STAGE, "first.pyc").write_bytes(marshal.dumps(first))
    Path(STAGE, "partial.zip").rename(Path(STAGE, "compiled.zip"))


warnings.simplefilter("ignore")
_compile()
os._exit(1)
