"""Running componentize-py on a staged copy of `islet_boot`. It never sees the author's folder or environment."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from islet_builder import BuildError
from islet_builder.progress import report
from islet_builder.wheels import merge, pip

_COMPONENTIZER = "componentize-py==0.25.1"
_TIME_ZONES = "tzdata==2026.6"

_BOOT = Path(__file__).parents[2] / "runtime/islet_boot"
_LAUNCH = "import sys; sys.path.insert(0, sys.argv.pop(1)); import componentize_py; componentize_py.script()"
_WORLD = "include islet:agent/agent@0.1.0; export islet:dev/source@0.1.0; export islet:dev/snapshot@0.1.0;"


class _Stage:
    """A scratch folder. `mounted` is what the interpreter can read and write while it is snapshotted."""

    def __init__(self, folder: Path, toolchain: Path) -> None:
        self._folder = folder
        self._toolchain = toolchain
        self.mounted = folder / "mounted"
        self.wit = folder / "wit"
        self.wit.mkdir()
        self.output = ""
        shutil.copytree(_BOOT, self.mounted / _BOOT.name, ignore=shutil.ignore_patterns("__pycache__"))
        # Given no virtual environment, componentize-py would add the builder's own site-packages.
        (folder / "venv/site-packages").mkdir(parents=True)

    def define_world(self, members: str = "", *packages: Path) -> None:
        (self.wit / "world.wit").write_text(f"package islet:python;\nworld component {{ {members} }}\n")
        for package in packages:
            shutil.copytree(package, self.wit / "deps" / package.name)

    def run(self, app: str, component: Path) -> bool:
        """Whether the component was made."""
        launch: list[str | Path] = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _LAUNCH,
            self._toolchain / "componentizer",
        ]
        arguments: list[str | Path] = ["-d", self.wit, "-w", "component", "componentize", "-p", self.mounted]
        done = subprocess.run(
            [*launch, *arguments, f"islet_boot.{app}", "-o", component],
            cwd=self._folder,
            env={"VIRTUAL_ENV": str(self._folder / "venv"), "TMPDIR": str(self._folder)},
            capture_output=True,
            text=True,
            errors="replace",
        )
        self.output = done.stderr.strip()
        return done.returncode == 0

    def failure(self) -> BuildError:
        return BuildError(f"componentize-py failed:\n{self.output}")


@contextmanager
def _staged(toolchain: Path) -> Iterator[_Stage]:
    with tempfile.TemporaryDirectory(prefix="islet-") as folder:
        yield _Stage(Path(folder), toolchain)


def _precompile(stage: _Stage, library: bytes) -> bytes:
    stage.define_world()
    (stage.mounted / "library.zip").write_bytes(library)
    stage.run("precompile", stage.mounted / "unused.wasm")
    if not (stage.mounted / "compiled.zip").exists():
        raise stage.failure()
    return (stage.mounted / "compiled.zip").read_bytes()


def precompile(toolchain: Path, library: bytes) -> bytes:
    """Adds bytecode to a zip of modules."""
    with _staged(toolchain) as stage:
        return _precompile(stage, library)


def install(toolchain: Path) -> None:
    wheel_only = ("--no-deps", "--only-binary=:all:")
    report("downloading componentize-py (1 of 3)")
    pip("install", *wheel_only, "--no-compile", "--target", toolchain / "componentizer", _COMPONENTIZER)
    with tempfile.TemporaryDirectory() as downloads:
        pip("download", *wheel_only, "--dest", downloads, _TIME_ZONES)
        zones = merge(Path(downloads).glob("*.whl"))
    report("compiling the standard library (2 of 3)")
    with _staged(toolchain) as stage:
        (stage.mounted / "standard").touch()
        (toolchain / "stdlib.zip").write_bytes(_precompile(stage, zones))
        shutil.copy(stage.mounted / "first.pyc", toolchain)


def interpreter(toolchain: Path, wit: Path, dev_wit: Path) -> None:
    report("linking the interpreter (3 of 3)")
    with _staged(toolchain) as stage:
        stage.define_world(_WORLD, wit, dev_wit)
        for name in ("stdlib.zip", "preamble.abi3.so"):
            shutil.copy(toolchain / name, stage.mounted)
        if not stage.run("exports", toolchain / "component.wasm"):
            raise stage.failure()
