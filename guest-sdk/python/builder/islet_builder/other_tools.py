"""Dependencies that are declared for setuptools or uv, and the places that are not read."""

import tomllib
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

_LIST = "List what the agent needs in requirements.txt."
# Each file, a sign that it declares dependencies, and what to do.
_UNREAD = [
    ("Pipfile", "[packages]", "Run `pipenv requirements > requirements.txt`."),
    ("setup.py", "install_requires", _LIST),
    ("environment.yml", "dependencies", _LIST),
    ("environment.yaml", "dependencies", _LIST),
    ("pixi.toml", "dependencies", _LIST),
    ("requirements.in", "", "Add `-r requirements.in` to requirements.txt."),
]


def uv_locations(document: dict[str, Any], folder: Path, listed: list[str]) -> Iterator[str]:
    """Lines that say where `[tool.uv.sources]` finds the listed packages."""
    sources = {normal_name(name): value for name, value in table(document, "tool", "uv", "sources").items()}
    for wanted in filter(None, map(from_index, listed)):
        for entry in map(table, one_or_more(sources.get(wanted.name))):
            texts = {key: value for key, value in entry.items() if isinstance(value, str)}
            if texts.keys() & {"extra", "group"} or has_missing_path(texts, folder):
                continue
            with suppress(ValueError):
                if url := location(texts, folder):
                    # With the extras, or an old pip looks for them on the index.
                    line = f"{wanted.name}{wanted.extras} @ {url}"
                    yield with_markers(line, wanted.marker, texts.get("marker", ""))


def setuptools_files(document: dict[str, Any]) -> list[str]:
    """The files that hold `dynamic = ["dependencies"]`."""
    if "dependencies" not in one_or_more(table(document, "project").get("dynamic")):
        return []
    files = table(document, "tool", "setuptools", "dynamic", "dependencies").get("file", [])
    return [str(file) for file in one_or_more(files)]


def setup_cfg(text: str, file: Path) -> list[str]:
    """`install_requires`, with `file:` as `-r`."""
    if "install_requires" not in text:
        return []
    # Few projects pay for this import.
    import configparser

    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=["#"])
    try:
        parser.read_string(text, file.name)
    except configparser.Error as error:
        raise BuildError(f"{file}: {error}") from None
    value = parser.get("options", "install_requires", fallback="")
    if value.strip().startswith("file:"):
        return [f"-r {name.strip()}" for name in value.strip().removeprefix("file:").split(",")]
    # As setuptools splits it.
    lines = value.splitlines() if "\n" in value else value.split(";")
    return [line.strip() for line in lines if line.strip()]


def _computed(file: Path) -> bool:
    """Whether only the project's build backend can tell its dependencies."""
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError):
        return False
    dynamic = "dependencies" in one_or_more(table(document, "project").get("dynamic"))
    return dynamic and not (setuptools_files(document) or table(document, "tool", "poetry", "dependencies"))


def unread(folder: Path) -> list[str]:
    """Advice for each place that may declare a missing module. No error, since the agent may need none of it."""
    found = [
        f"Islet does not read {name}. {advice}"
        for name, sign, advice in _UNREAD
        if (folder / name).is_file() and sign.encode() in (folder / name).read_bytes()
    ]
    if _computed(folder / "pyproject.toml"):
        found.append(f"Islet does not compute the dynamic dependencies in pyproject.toml. {_LIST}")
    return found
