"""What an agent depends on, as lines for pip."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import unquote

from islet_builder import BuildError

# The runtime provides these.
BUILT_IN = {"friday-agent-sdk", "islet", "islet-sdk"}

_INLINE = re.compile(r"^# /// script$\n((?:^#(?: .*)?$\n)+?)^# ///$", re.M)
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(\S.*)")
_LOCAL = re.compile(r"(|[^@]*@ *|(?:-f|--find-links)[ =]*)(?:file://|file:)?([./][^;\[]*)")


class Requirements(TypedDict):
    """`stamps` tell the state of local packages, so that a change to one is a new set of requirements."""

    lines: list[str]
    constraints: list[str]
    stamps: list[str]


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise BuildError(f"{file} is not UTF-8; save it as that") from None


def _listed(toml: str, where: object, *keys: str) -> list[str]:
    try:
        value: Any = tomllib.loads(toml)
    except tomllib.TOMLDecodeError as error:
        raise BuildError(f"{where}: {error}") from None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if value is not None and not (isinstance(value, list) and all(isinstance(line, str) for line in value)):
        raise BuildError(f"{where}: {'.'.join(keys)} must be a list of strings")
    return value or []


def _lines(file: Path, seen: set[Path], kind: str = "lines") -> Iterator[tuple[str, str]]:
    """A requirements file's lines with its includes expanded, each with the list that it belongs in."""
    if file.resolve() in seen:
        return
    seen.add(file.resolve())
    for raw in _read(file).replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if include := _INCLUDE.match(line):
            yield from _lines(file.parent / include[2], seen, "constraints" if "-c" in include[1] else kind)
        elif line:
            yield kind, re.sub(r"^(-e|--editable)[ =]*", "", line)


def _declared(folder: Path, entry_source: str) -> list[tuple[str, str]]:
    listed = []
    if inline := _INLINE.search(entry_source):
        listed += _listed(re.sub(r"(?m)^# ?", "", inline[1]), "the script's metadata", "dependencies")
    elif (project := folder / "pyproject.toml").is_file():
        listed += _listed(_read(project), project, "project", "dependencies")
    declared = [("lines", line.strip()) for line in listed]
    if not inline and (folder / "requirements.txt").is_file():
        declared += _lines(folder / "requirements.txt", set())
    return declared


def _stamps(path: Path) -> Iterator[str]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        parts = file.relative_to(path).parts
        made = any(part[0] == "." or part in ("build", "__pycache__") or "egg-info" in part for part in parts)
        if file.is_file() and not made:
            yield f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"


def requirements_of(folder: Path, entry_source: str) -> Requirements | None:
    """From the entry's own `# /// script` block, or else pyproject.toml and requirements.txt."""
    found: Requirements = {"lines": [], "constraints": [], "stamps": []}
    for kind, line in _declared(folder, entry_source):
        name = re.match(r"\w[\w.-]*", line)
        if name and normal_name(name[0]) in BUILT_IN:
            continue
        if local := _LOCAL.match(line):
            written = local[2].rstrip()
            path = (folder / unquote(written)).resolve()
            if path == folder.resolve():
                continue
            # pip runs elsewhere, so it needs the whole path.
            line = local[1] + path.as_uri() + line[local.start(2) + len(written) :]
            found["stamps"] += _stamps(path)
        found["constraints" if kind == "constraints" else "lines"].append(line)
    return found if any(not line.startswith("-") for line in found["lines"]) else None
