"""What an agent depends on, as lines for pip."""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import unquote

from islet_builder import BuildError, other_tools, poetry
from islet_builder.entries import normal_name, table
from islet_builder.sources import imported_names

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


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise BuildError(f"{file} is not UTF-8; save it as that") from None


def _parse(toml: str, where: object) -> dict[str, Any]:
    try:
        return tomllib.loads(toml)
    except tomllib.TOMLDecodeError as error:
        raise BuildError(f"{where}: {error}") from None


def _listed(holder: dict[str, Any], where: str) -> list[str]:
    value = holder.get("dependencies", [])
    if not (isinstance(value, list) and all(isinstance(line, str) for line in value)):
        raise BuildError(f"{where}dependencies must be a list of strings")
    return [line.strip() for line in value]


def _expand(lines: Iterable[str], folder: Path, seen: set[Path], kind: str) -> Iterator[tuple[str, str]]:
    for raw in lines:
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if include := _INCLUDE.match(line):
            yield from _lines(folder / include[2], seen, "constraints" if "-c" in include[1] else kind)
        elif line:
            yield kind, re.sub(r"^(-e|--editable)[ =]*", "", line)


def _lines(file: Path, seen: set[Path], kind: str = "lines") -> Iterator[tuple[str, str]]:
    """A requirements file's lines with its includes expanded, each with the list that it belongs in."""
    if file.resolve() not in seen:
        seen.add(file.resolve())
        yield from _expand(_read(file).replace("\\\n", " ").splitlines(), file.parent, seen, kind)


def _for_other_tools(document: dict[str, Any], file: Path, listed: list[str]) -> list[str]:
    """What the project tells Poetry, uv or setuptools, as the lines of a requirements file."""
    if listed:
        located = other_tools.uv_locations(document, file.parent, listed)
        return [*poetry.refinements(document, file, listed), *located]
    if files := other_tools.setuptools_files(document):
        return [f"-r {name}" for name in files]
    if lines := poetry.dependencies(document, file, BUILT_IN):
        return lines
    setup = file.with_name("setup.cfg")
    # It may hold only the settings of other tools, in any encoding.
    return other_tools.setup_cfg(setup.read_text("utf-8-sig", "replace"), setup) if setup.is_file() else []


def _imports_packages(sources: Mapping[str, str]) -> bool:
    own = {re.split(r"[/.]", name)[0] for name in sources}
    present = own | sys.stdlib_module_names | {name.replace("-", "_") for name in BUILT_IN}
    return any(name not in present for source in sources.values() for name in imported_names(source))


def _stamps(path: Path) -> Iterator[str]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        parts = file.relative_to(path).parts
        made = any(part[0] == "." or part in ("build", "__pycache__") or "egg-info" in part for part in parts)
        if file.is_file() and not made:
            yield f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"


def _collect(folder: Path, declared: Iterable[tuple[str, str]]) -> Requirements | None:
    found: Requirements = {"lines": [], "constraints": [], "stamps": []}
    for kind, line in declared:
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


def requirements_of(
    folder: Path, entry_source: str, sources: Mapping[str, str] | None = None
) -> Requirements | None:
    """From the entry's own `# /// script` block, or else pyproject.toml and requirements.txt.

    What is declared for other tools counts only if requirements.txt names no package, since that is often
    exported from it. Nor does it count if the agent's `sources` are given and import no package.
    """
    if inline := _INLINE.search(entry_source):
        document = _parse(re.sub(r"(?m)^# ?", "", inline[1]), "the script's metadata")
        listed = _listed(document, "the script's metadata: ")
        listed += list(other_tools.uv_locations(document, folder, listed))
        return _collect(folder, [("lines", line) for line in listed])
    project, text = folder / "pyproject.toml", folder / "requirements.txt"
    document = _parse(_read(project), project) if project.is_file() else {}
    listed = _listed(table(document, "project"), f"{project}: project.")
    seen: set[Path] = set()
    written = list(_lines(text, seen)) if text.is_file() else []
    declared = [("lines", line) for line in listed]
    if not _collect(folder, written) and (sources is None or _imports_packages(sources)):
        declared += _expand(_for_other_tools(document, project, listed), folder, seen, "lines")
    return _collect(folder, declared + written)
