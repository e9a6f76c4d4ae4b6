"""The parts of a line for pip, from the tables in which Poetry and uv describe a dependency."""

import re
from pathlib import Path
from typing import Any, NamedTuple

_LINE = re.compile(r"\s*([\w.-]+)\s*(\[[^\]]*\]|)\s*([^;@]*)(?:;(.*))?")


class Named(NamedTuple):
    name: str
    extras: str
    marker: str


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def from_index(line: str) -> Named | None:
    """What a line asks an index for. None if it has its own URL."""
    match = _LINE.fullmatch(line)
    return Named(normal_name(match[1]), match[2], (match[4] or "").strip()) if match else None


def table(value: Any, *keys: str) -> dict[str, Any]:
    """The table under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def one_or_more(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def with_markers(line: str, *markers: str) -> str:
    condition = " and ".join(f"({marker})" for marker in markers if marker)
    return f"{line} ; {condition}" if condition else line


def has_missing_path(entry: dict[str, Any], folder: Path) -> bool:
    """A path often leads to one developer's checkout of a package that is also on the index."""
    return not (folder / str(entry.get("path", ""))).exists()


def location(entry: dict[str, Any], folder: Path) -> str | None:
    """The URL of an entry that does not come from an index."""
    inside = entry.get("subdirectory", "")
    fragment = f"#subdirectory={inside}" if inside else ""
    if "git" in entry:
        url = entry["git"].removeprefix("git+")
        if "://" not in url:
            url = (
                "ssh://" + re.sub(r":/?", "/", url, count=1)
                if ":" in url
                else (folder / url).resolve().as_uri()
            )
        # An old pip takes no such URL without a host.
        url = url.replace("file:///", "file://localhost/")
        revision = entry.get("branch") or entry.get("tag") or entry.get("rev")
        return f"git+{url}{f'@{revision}' if revision else ''}{fragment}"
    if path := entry.get("path") or entry.get("file"):
        if inside and (folder / path).is_file():
            raise ValueError("`subdirectory` does not work with a local archive; unpack it")
        return Path(folder, path, inside).resolve().as_uri()
    return f"{entry['url']}{fragment}" if "url" in entry else None
