"""Running componentize-py on a staged copy of the SDK. It never sees the author's folder or environment."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from islet_builder import BuildError
from islet_builder.wheels import merge, pip

_COMPONENTIZER = "componentize-py==0.25.1"
_TIME_ZONES = "tzdata==2026.6"

_HOME = Path(__file__).parents[2]
_PACKAGES = ("src/islet", "src/friday_agent_sdk", "runtime/islet_runtime")
_LAUNCH = "import sys; sys.path.insert(0, sys.argv.pop(1)); import componentize_py; componentize_py.script()"
# A build takes seconds, so only a top level that never ends gets this far.
_PATIENCE_SECONDS = 900


class _Stage:
    """A scratch folder. `mounted` is what the interpreter can read and write while it is snapshotted."""

    def __init__(self, folder: Path, toolchain: Path) -> None:
        self._folder = folder
        self._toolchain = toolchain
        self.mounted = folder / "mounted"
        self.wit = folder / "wit"
        self.wit.mkdir()
        self.output = ""
        for package in _PACKAGES:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(_HOME / package, self.mounted / Path(package).name, ignore=ignore)
        # Given no virtual environment, componentize-py would add the builder's own site-packages.
        (folder / "venv/site-packages").mkdir(parents=True)

    def define_world(self, members: str = "", *packages: Path) -> None:
        (self.wit / "world.wit").write_text(f"package islet:python;\nworld component {{ {members} }}\n")
        for package in packages:
            shutil.copytree(package, self.wit / "deps" / package.name)

    def run(self, app: str, component: Path) -> bool:
        """Whether the component was made. An app that stops the build on purpose leaves a file that says why."""
        launch: list[str | Path] = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _LAUNCH,
            self._toolchain / "componentizer",
        ]
        arguments: list[str | Path] = ["-d", self.wit, "-w", "component", "componentize", "-p", self.mounted]
        try:
            done = subprocess.run(
                [*launch, *arguments, f"islet_runtime.{app}", "-o", component],
                cwd=self._folder,
                env={"VIRTUAL_ENV": str(self._folder / "venv"), "TMPDIR": str(self._folder)},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f"importing the agent did not end within {_PATIENCE_SECONDS} seconds") from None
        self.output = done.stderr.strip()
        return done.returncode == 0

    def failure(self) -> BuildError:
        report = self.mounted / "error.txt"
        return BuildError(
            report.read_text("utf-8") if report.exists() else f"componentize-py failed:\n{self.output}"
        )


@contextmanager
def _staged(toolchain: Path) -> Iterator[_Stage]:
    with tempfile.TemporaryDirectory(prefix="islet-") as folder:
        yield _Stage(Path(folder), toolchain)


def precompile(toolchain: Path, library: bytes, *, standard: bool = False) -> bytes:
    """Adds bytecode to a zip of modules and, if `standard`, the standard library."""
    with _staged(toolchain) as stage:
        stage.define_world()
        (stage.mounted / "library.zip").write_bytes(library)
        if standard:
            (stage.mounted / "standard").touch()
        stage.run("precompile", stage.mounted / "unused.wasm")
        if not (stage.mounted / "compiled.zip").exists():
            raise stage.failure()
        return (stage.mounted / "compiled.zip").read_bytes()


def install(toolchain: Path) -> None:
    wheel_only = ("--no-deps", "--only-binary=:all:")
    pip("install", *wheel_only, "--no-compile", "--target", toolchain / "componentizer", _COMPONENTIZER)
    with tempfile.TemporaryDirectory() as downloads:
        pip("download", *wheel_only, "--dest", downloads, _TIME_ZONES)
        zones = merge(Path(downloads).glob("*.whl"))
    (toolchain / "stdlib.zip").write_bytes(precompile(toolchain, zones, standard=True))


def runtime(out: Path, toolchain: Path, wit: Path, dev_wit: Path) -> None:
    with _staged(toolchain) as stage:
        stage.define_world("include islet:agent/agent@0.1.0; import islet:dev/source@0.1.0;", wit, dev_wit)
        shutil.copy(toolchain / "stdlib.zip", stage.mounted)
        if not stage.run("dev", out / "component.wasm"):
            raise stage.failure()


def snapshot(out: Path, toolchain: Path, wit: Path, bundle: Path) -> None:
    with _staged(toolchain) as stage:
        stage.define_world("include islet:agent/agent@0.1.0;", wit)
        shutil.copy(toolchain / "stdlib.zip", stage.mounted)
        shutil.copy(bundle, stage.mounted / "bundle")
        made = stage.run("snapshot", out / "component.wasm")
        if not made and (stage.mounted / "plan.pickle").exists():
            made = stage.run("snapshot", out / "component.wasm")
        if not made:
            raise stage.failure()
