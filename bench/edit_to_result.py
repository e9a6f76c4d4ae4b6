"""Edit to result: a new project in each language, under `islet run`, `dev` and `build`, after a first run.

The clock runs from just before the source is saved until the result that shows the edit is read.
"""

import json
import random
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import rig
from projects import ENTRIES, SHARED_BUILDS, Dev, new

LIMITS_MS = {"Rust": 3000, "Python": 1000, "TypeScript": 1000}
ROUNDS = 9


def median_millis(entry: Path, result: Callable[[], str], rounds: int = ROUNDS) -> float:
    original = entry.read_text()

    def edit() -> float:
        # An author saves at no particular moment of the watcher's polling.
        time.sleep(random.uniform(0.1, 0.2))
        # New each time, so that no cache has seen it.
        word = uuid.uuid4().hex
        started = time.perf_counter()
        entry.write_text(original.replace("Hello", f"Hello {word}"))
        printed = result()
        millis = (time.perf_counter() - started) * 1000
        if word not in json.loads(printed).get("data", ""):
            raise RuntimeError(f"the result does not show the edit: {printed}")
        return millis

    return rig.median(edit, rounds)


def by_command(language: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = new(Path(scratch) / f"edited-{language}", language)
        entry = folder / ENTRIES[language]

        def run(agent: Path = folder) -> str:
            return str(rig.harness.islet("run", agent, "--json", env=SHARED_BUILDS).stdout)

        def build_and_run() -> str:
            rig.harness.islet("build", folder, "-o", Path(scratch) / "built.wasm", env=SHARED_BUILDS)
            return run(Path(scratch) / "built.wasm")

        run()
        time.sleep(rig.SETTLING_SECONDS)
        timed = {"run": median_millis(entry, run)}
        with Dev(folder) as dev:
            dev.next()
            timed["dev"] = median_millis(entry, lambda: dev.results.get(timeout=120))
        return timed | {"build": median_millis(entry, build_and_run, rounds=3)}


def measure() -> Iterator[rig.Row]:
    for language, limit in LIMITS_MS.items():
        for command, millis in by_command(language.lower()).items():
            target = None if command == "build" else limit
            yield rig.Row(f"Edit to result under `islet {command}`, {language}", "ms", millis, at_most=target)
