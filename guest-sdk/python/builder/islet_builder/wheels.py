"""Dependencies, from pip to one zip of files."""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipFile

from islet_builder import BuildError
from islet_builder.requirements import BUILT_IN, Requirements, normal_name

# The version of CPython in the pinned componentizer.
_PYTHON = "3.14"


def pip(*arguments: str | Path) -> None:
    """Runs the author's pip, so that their index and proxy settings apply."""
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    # Nothing is installed into an environment, so rules about which one do not apply.
    anywhere = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0"}
    command = [sys.executable, "-P", "-m", "pip", *arguments, "--quiet"]
    done = subprocess.run(
        command, env=os.environ | quiet | anywhere, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        missing = "No module named pip" in done.stderr
        hint = "\nInstall pip, or set ISLET_PYTHON to a Python that has it." if missing else ""
        raise BuildError(f"pip {arguments[0]} failed:\n{done.stderr.strip()}{hint}")


def merge(wheels: Iterable[Path]) -> bytes:
    """One zip of what installing these wheels would put in site-packages."""
    files = {}
    for wheel in sorted(wheels):
        with ZipFile(wheel) as archive:
            for name in archive.namelist():
                top, _, rest = name.partition("/")
                installed = rest.removeprefix("purelib/") if top.endswith(".data") else name
                outside = top.endswith(".data") and installed == rest
                if not (outside or name.endswith(("/", ".pyc", ".pyi"))):
                    files[installed] = archive.read(name)
    merged = io.BytesIO()
    with ZipFile(merged, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return merged.getvalue()


def _fetch_pure(pin: str, folder: Path, index_options: Path) -> bool:
    """Some packages publish a pure wheel beside their compiled ones."""
    pure = ["--only-binary=:all:", "--platform=any", f"--python-version={_PYTHON}"]
    try:
        pip("download", "--no-deps", *pure, "--dest", folder, "-r", index_options, pin)
    except BuildError as error:
        if "No matching distribution" not in str(error):
            raise
        return False
    return True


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
        # Resolved as for this machine: asked for pure wheels alone, pip would fall back in silence to a release
        # old enough to have one. The agent's Python is not the builder's, so its version does not count.
        pip("wheel", "--ignore-requires-python", "-w", work, "-r", work / "lines", "-c", work / "constraints")
        native = []
        for wheel in sorted(work.glob("*.whl")):
            name, version = wheel.name.split("-")[:2]
            if normal_name(name) in BUILT_IN:
                wheel.unlink()
            elif not wheel.name.endswith("-none-any.whl"):
                wheel.unlink()
                if not _fetch_pure(f"{name}=={version}", work, work / "options"):
                    native.append(f"{normal_name(name)} {version}")
        if native:
            raise BuildError(
                f"an agent's dependencies must be pure Python, and these have only native wheels: {', '.join(native)}. "
                "Remove them, or what depends on them, or pin a release that is pure (for pydantic, `pydantic<2`)."
            )
        return merge(work.glob("*.whl"))
