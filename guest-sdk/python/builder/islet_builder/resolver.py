"""Runs the author's pip, so that their index and proxy settings apply."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from islet_builder import BuildError
from islet_builder.entries import normal_name
from islet_builder.progress import report, without_passwords
from islet_builder.requirements import BUILT_IN

# The version of CPython in the pinned componentizer.
PYTHON = "3.14"

_STEERED = Path(__file__).with_name("steered_pip.py")
# pip's exit status for an exception that it did not expect.
_UNEXPECTED = 2


@dataclass
class Outcome:
    """`native` has versions by name. A chain leads from the author's own requirement to the package."""

    native: dict[str, str] = field(default_factory=dict)
    chains: dict[str, list[str]] = field(default_factory=dict)

    def note(self, line: str) -> None:
        match json.loads(line.removeprefix("islet: ")) if line.startswith("islet: [") else None:
            case ["progress", text]:
                report(text)
            case ["native", [name, version]]:
                self.native[normal_name(name)] = version
            case ["chain", [*parents, name]]:
                self.chains[normal_name(name)] = list(dict.fromkeys(map(normal_name, [*parents, name])))


def _run(program: Sequence[str | Path], arguments: Sequence[str | Path]) -> tuple[int, str, Outcome]:
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    # Nothing is installed into an environment, so rules about which one do not apply.
    anywhere = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0"}
    outcome = Outcome()
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            [sys.executable, "-P", *program, *arguments, "--quiet"],
            env=os.environ | quiet | anywhere,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                outcome.note(line)
        errors.seek(0)
        return process.returncode, errors.read(), outcome


def _failure(command: object, errors: str) -> BuildError:
    missing = "No module named pip" in errors
    hint = "\nInstall pip, or set ISLET_PYTHON to a Python that has it." if missing else ""
    return BuildError(f"pip {command} failed:\n{without_passwords(errors.strip())}{hint}")


def pip(*arguments: str | Path) -> None:
    status, errors, _ = _run(["-m", "pip"], arguments)
    if status:
        raise _failure(arguments[0], errors)


def pip_for_agent(*arguments: str | Path) -> Outcome:
    """Stops short if pip chooses native wheels, and tells which. It may miss some, so check what it made."""
    settings = json.dumps({"python": PYTHON, "built_in": sorted(BUILT_IN)})
    status, errors, outcome = _run([_STEERED, settings], arguments)
    if outcome.native:
        return outcome
    if status == _UNEXPECTED:
        report("fetching every dependency before checking it")
        pip(*arguments)
    elif status:
        raise _failure(arguments[0], errors)
    return outcome
