"""The command line between `islet` and the builder. Each command but `read` fills the folder OUT.

read SOURCE                          print the program, then its requirements, as two lines of JSON
toolchain OUT                        install the componentizer and compile the standard library
dependencies OUT TOOLCHAIN FILE      write dependencies.zip for the requirements that `read` printed
interpreter OUT WIT DEV_WIT          add component.wasm to the toolchain, once the preamble is there
"""

import json
import sys
from pathlib import Path

from islet_builder import BuildError
from islet_builder.other_tools import unread
from islet_builder.requirements import requirements_of
from islet_builder.sources import find_entry, gather


def _read(source: Path) -> None:
    entry = find_entry(source)
    sources = gather(entry)
    requirements = requirements_of(entry.parent, sources[entry.name], sources)
    print(
        json.dumps({"entry": entry.name, "sources": sources, "advice": unread(entry.parent)}, sort_keys=True)
    )
    print(json.dumps(requirements))


def _run(command: str, paths: list[Path]) -> None:
    if command == "read":
        return _read(*paths)
    # `read` comes before every run, so only the other commands pay for these imports.
    from islet_builder import componentize, wheels
    from islet_builder.progress import report

    if command == "toolchain":
        componentize.install(*paths)
    elif command == "dependencies":
        out, toolchain, requirements = paths
        library = wheels.resolve(json.loads(requirements.read_bytes()))
        report("compiling them")
        (out / "dependencies.zip").write_bytes(componentize.precompile(toolchain, library))
    elif command == "interpreter":
        componentize.interpreter(*paths)
    else:
        raise BuildError(__doc__)


def main() -> None:
    try:
        _run(sys.argv[1], [Path(argument).absolute() for argument in sys.argv[2:]])
    except (BuildError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
