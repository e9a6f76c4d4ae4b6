"""Dependencies, from pip to one zip of files."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from islet_builder import BuildError
from islet_builder.entries import normal_name
from islet_builder.progress import report
from islet_builder.requirements import BUILT_IN, Requirements
from islet_builder.resolver import PYTHON, Outcome, pip, pip_for_agent

__all__ = ["merge", "pip", "resolve"]

# These tell how and where a wheel was built, which varies while its code does not.
_BUILD_NOTES = re.compile(r"[^/]+\.dist-info/(RECORD(\.\w+)?|WHEEL|INSTALLER|REQUESTED|direct_url\.json)")
_LOCAL_URL = re.compile(rb"^(Requires-Dist:[^@\n]*?) *@ *(?:\w+\+)?file:\S*", re.M)
_UNIX = 3


def _installed(wheel: Path) -> Iterator[tuple[str, bytes]]:
    with ZipFile(wheel) as archive:
        for name in archive.namelist():
            top, _, rest = name.partition("/")
            installed = rest.removeprefix("purelib/") if top.endswith(".data") else name
            outside = top.endswith(".data") and installed == rest
            if not (outside or name.endswith(("/", ".pyc", ".pyi")) or _BUILD_NOTES.fullmatch(name)):
                yield installed, archive.read(name)


def _record(names: Iterable[str]) -> bytes:
    """For `importlib.metadata`, which lists a package's files from it."""
    text = io.StringIO()
    csv.writer(text).writerows((name, "", "") for name in sorted(names))
    return text.getvalue().encode()


def merge(wheels: Iterable[Path]) -> bytes:
    """One zip of what installing these wheels would put in site-packages. The same wheels give the same bytes."""
    files: dict[str, bytes] = {}
    for wheel in sorted(wheels, key=lambda wheel: wheel.name):
        own = dict(_installed(wheel))
        for name in [name for name in own if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]:
            own[name] = _LOCAL_URL.sub(rb"\1", own[name])
            record = name.removesuffix("METADATA") + "RECORD"
            own[record] = _record([*own, record])
        files |= own
    merged = io.BytesIO()
    with ZipFile(merged, "w") as archive:
        for name in sorted(files):
            entry = ZipInfo(name)
            entry.create_system = _UNIX
            archive.writestr(entry, files[name])
    return merged.getvalue()


def _fetch_pure(pin: str, folder: Path, index_options: Path) -> bool:
    """Some packages publish a pure wheel beside their compiled ones."""
    pure = ["--only-binary=:all:", "--platform=any", f"--python-version={PYTHON}"]
    try:
        pip("download", "--no-deps", *pure, "--dest", folder, "-r", index_options, pin)
    except BuildError as error:
        if "No matching distribution" not in str(error):
            raise
        return False
    return True


def _refuse_native(outcome: Outcome) -> None:
    if not outcome.native:
        return
    native = sorted(outcome.native.items())
    listed = ", ".join(f"{name} {version}" for name, version in native)
    chains = [outcome.chains.get(name, []) for name, _ in native]
    reasons = [f"  {chain[0]} needs {', which needs '.join(chain[1:])}\n" for chain in chains if chain[1:]]
    raise BuildError(
        f"an agent's dependencies must be pure Python, and these have only native wheels: {listed}.\n"
        f"{''.join(sorted(reasons))}"
        "Remove them, or what depends on them, or pin a release that is pure (for pydantic, `pydantic<2`)."
    )


def resolve(requirements: Requirements) -> bytes:
    """Fetches the requirements and all that they need, and refuses native code."""
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        lines = requirements["lines"]
        options = [line for line in lines if line.startswith("-") and "require-hashes" not in line]
        for name, content in {
            "lines": lines,
            "constraints": requirements["constraints"],
            "options": options,
        }.items():
            (work / name).write_text("\n".join(content), "utf-8")
        # This machine's wheels count too: asked for pure wheels alone, pip would fall back in silence to a release
        # old enough to have one. The agent's Python is not the builder's, so its version does not count.
        outcome = pip_for_agent(
            "wheel", "--ignore-requires-python", "-w", work, "-r", work / "lines", "-c", work / "constraints"
        )
        _refuse_native(outcome)
        # Whether a source package is native shows only once it is built.
        for wheel in sorted(work.glob("*.whl")):
            name, version = wheel.name.split("-")[:2]
            if normal_name(name) in BUILT_IN:
                wheel.unlink()
            elif not wheel.name.endswith("-none-any.whl"):
                wheel.unlink()
                report(f"looking for a pure wheel of {normal_name(name)} {version}")
                if not _fetch_pure(f"{name}=={version}", work, work / "options"):
                    outcome.native[normal_name(name)] = version
        _refuse_native(outcome)
        return merge(work.glob("*.whl"))
