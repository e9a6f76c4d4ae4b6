"""Which of the author's files make up the agent: the entry, and the modules beside it that it imports."""

import os
import re
import tokenize
from collections.abc import Iterator
from pathlib import Path

from islet_builder import BuildError

# The builder's Python may be older than the agent's syntax, so imports are found without parsing.
_STATEMENT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w[\w.]*)[ \t]+import\b|import[ \t]+([\w., \t]+))", re.M
)
_CALL = re.compile(r"""\b(?:import_module|__import__)\(\s*f?["'](\w+)""")
_DECORATOR = re.compile(r"^[ \t]*@(?:\w+\.)?agent\b", re.M)
_SDK = {"islet", "friday_agent_sdk"}


def read_source(file: Path) -> str:
    try:
        with tokenize.open(file) as source:
            return source.read()
    except (SyntaxError, UnicodeError) as error:
        raise BuildError(f"cannot read {file}: {error}. Save it as UTF-8.") from None


def find_entry(source: Path) -> Path:
    """A file is its own entry. A folder's is `agent.py`, or else its one module that uses `@agent`."""
    if not source.is_dir():
        return source
    if (source / "agent.py").is_file():
        return source / "agent.py"
    modules = [file for file in sorted(source.glob("*.py")) if not file.name.startswith(("test_", "."))]
    agents = [file for file in modules if _DECORATOR.search(read_source(file))]
    if len(agents) == 1:
        return agents[0]
    found = f"several agents ({', '.join(file.name for file in agents)})" if agents else "no agent.py"
    raise BuildError(f"{source} has {found}; name the file to build")


def imported_names(source: str) -> Iterator[str]:
    """The top-level names that a module may import."""
    for package, modules in _STATEMENT.findall(source.replace("\\\n", " ")):
        for module in [package] if package else modules.split(","):
            yield from (word.partition(".")[0] for word in module.split()[:1])
    yield from _CALL.findall(source)


def _package_files(package: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(package):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name.isidentifier() and name != "node_modules"]
        yield from (Path(folder, name) for name in files if name.endswith(".py") and not name.startswith("."))


def gather(entry: Path) -> dict[str, str]:
    """The text of each module by its relative path. A package comes whole, but only its `.py` files."""
    root = entry.parent
    # Exact names, since a file system may ignore case and Python does not.
    present = set(os.listdir(root))
    sources: dict[str, str] = {}
    seen = set(_SDK)
    queue = [entry]
    while queue:
        file = queue.pop()
        source = sources[file.relative_to(root).as_posix()] = read_source(file)
        for name in set(imported_names(source)) - seen:
            seen.add(name)
            if f"{name}.py" in present:
                queue.append(root / f"{name}.py")
            if name in present:
                queue.extend(_package_files(root / name))
    return sources
