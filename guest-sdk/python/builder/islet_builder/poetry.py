"""Poetry's dependency table, as lines for pip."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from islet_builder import BuildError
from islet_builder.entries import (
    from_index,
    has_missing_path,
    location,
    normal_name,
    one_or_more,
    table,
    with_markers,
)
from islet_builder.poetry_versions import python_marker, specifiers

_TEXTS = "version markers python platform source path file url git branch tag rev subdirectory"
_TYPES: dict[str, type] = {
    **dict.fromkeys(_TEXTS.split(), str),
    **dict.fromkeys(["optional", "develop", "allow-prereleases"], bool),
    "extras": list,
}


def _platform_marker(constraint: str) -> str:
    sides = []
    for side in re.split(r"\|\|?", constraint):
        clauses = re.findall(r"(!=|)=*\s*(\w+)", side)
        if not clauses:
            return ""
        sides.append(" and ".join(f'sys_platform {operator or "=="} "{name}"' for operator, name in clauses))
    return " or ".join(sides)


def _indexes(poetry: dict[str, Any]) -> dict[str, str | None]:
    """The URL of each source that Poetry searches for every package. None stands for pip's own index."""
    found = {}
    for source in map(table, one_or_more(poetry.get("source"))):
        priority = source.get("priority", "secondary" if source.get("secondary") else "primary")
        if source and priority in ("primary", "default"):
            found[str(source.get("name")).lower()] = source.get("url")
    return found or {"pypi": None}


def _index_options(poetry: dict[str, Any]) -> list[str]:
    urls = list(_indexes(poetry).values())
    first = [] if None in urls else [f"--index-url {urls.pop(0)}"]
    return first + [f"--extra-index-url {url}" for url in urls if url]


def _line(name: str, entry: dict[str, Any], poetry: dict[str, Any], folder: Path, marker: str = "") -> str:
    for key, value in entry.items():
        if not isinstance(value, _TYPES.get(key, ())):
            raise ValueError(f"`{key}` has the wrong type" if key in _TYPES else f"`{key}` is not supported")
    # pip asks every index for every package, so a stranger's package of the same name could win.
    if "source" in entry and list(_indexes(poetry)) != [entry["source"].lower()]:
        raise ValueError(
            f"pip cannot keep one package to the source `{entry['source']}`; make that the only primary source, "
            "or list the dependencies and their indexes in requirements.txt"
        )
    if extras := entry.get("extras"):
        name += f"[{','.join(map(str, extras))}]"
    if url := location(entry, folder):
        name += f" @ {url}"
    else:
        # Naming a pre-release lets pip take one for this package alone.
        early = [">=0.dev0"] if entry.get("allow-prereleases") else []
        name += ",".join(specifiers(entry.get("version", "*")) + early)
    python, platform = python_marker(entry.get("python", "*")), _platform_marker(entry.get("platform", "*"))
    return with_markers(name, marker, entry.get("markers", ""), python, platform)


def _entries(poetry: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, value in table(poetry, "dependencies").items():
        for entry in one_or_more(value) if name.lower() != "python" else ():
            yield name, entry if isinstance(entry, dict) else {"version": entry}


def dependencies(document: dict[str, Any], file: Path, skipped: set[str]) -> list[str]:
    """For a project that has no `[project] dependencies`."""
    project, poetry = table(document, "project"), table(document, "tool", "poetry")
    dynamic = one_or_more(project.get("dynamic"))
    # Once `[project]` lists extras, Poetry installs from its own table only if `dynamic` says so.
    mixed = "dependencies" in dynamic or "optional-dependencies" in dynamic
    if any(table(project, "optional-dependencies").values()) and not mixed:
        return []
    lines = []
    for name, entry in _entries(poetry):
        if not entry.get("optional") and normal_name(name) not in skipped:
            try:
                lines.append(_line(name, entry, poetry, file.parent))
            except ValueError as error:
                raise BuildError(f"{file}: tool.poetry.dependencies.{name}: {error}") from None
    return lines and lines + _index_options(poetry)


def refinements(document: dict[str, Any], file: Path, listed: list[str]) -> list[str]:
    """Beside `[project] dependencies`, Poetry's table adds no package. It narrows those, or says where they are."""
    poetry = table(document, "tool", "poetry")
    lines = []
    for wanted in filter(None, map(from_index, listed)):
        for name, entry in _entries(poetry):
            if normal_name(name) == wanted.name and not has_missing_path(entry, file.parent):
                # The standard line is enough to build from.
                with suppress(ValueError):
                    asked = name + wanted.extras
                    lines.append(_line(asked, entry | {"extras": []}, poetry, file.parent, wanted.marker))
    return lines
