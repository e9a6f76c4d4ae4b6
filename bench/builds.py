"""Script agents that share one compiled interpreter: the time to build one, and what many cost a worker."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import rig
from edit_to_result import median_millis
from fleet import footprint_kib
from projects import ENTRIES, edit, new
from rig import ROOT, Row, harness

AGENTS = 50
PEER_ROUNDS = 3
# A worker takes an agent for idle within four.
IDLE_SECONDS = 5

# The least that joins a handler to the world. The agent and the whole SDK are imported, and so are in the snapshot.
PYTHON_GLUE = """
import agent

class Guest:
    def metadata(self): ...
    def execute(self, prompt, context): ...
"""
JAVASCRIPT_GLUE = """
import agent from "./agent.ts";
export const guest = { metadata: () => agent.options, execute: (prompt) => agent.handle(prompt) };
"""


def toolchain(project: Path, language: str) -> Path:
    """The componentizer that Islet has installed in the cache beside `project`, so both sides have one version."""
    (mark,) = project.parent.glob(f"cache/build/{language}-toolchain-*/.complete")
    return mark.parent


def componentize_py(folder: Path, component: Path) -> None:
    (folder / "glue.py").write_text(PYTHON_GLUE)
    (folder / "venv/lib/site-packages").mkdir(parents=True, exist_ok=True)
    launch = [sys.executable, "-S", "-c", "import componentize_py; componentize_py.script()"]
    arguments = ["-d", str(ROOT / "wit"), "-w", "agent", "componentize", "glue", "-o", str(component)]
    env = {
        "PYTHONPATH": str(toolchain(folder, "python") / "componentizer"),
        "VIRTUAL_ENV": str(folder / "venv"),
    }
    subprocess.run([*launch, *arguments], cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True)


def componentize_js(folder: Path, component: Path) -> None:
    (folder / "glue.js").write_text(JAVASCRIPT_GLUE)
    tools = toolchain(folder, "typescript") / "node_modules"
    bundle = [str(tools / "esbuild/bin/esbuild"), "glue.js", "--bundle", "--format=esm", "--log-level=error"]
    subprocess.run([*bundle, "--outfile=bundle.js"], cwd=folder, check=True)
    command = [str(tools / ".bin/componentize-js"), "bundle.js", "--wit", str(ROOT / "wit"), "-n", "agent"]
    command += ["-d", "http", "fetch-event", "-o", str(component)]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)


def peer_millis(componentize: Callable[[Path, Path], None], folder: Path) -> float:
    """It does not run the agent, which would take it a few milliseconds more."""
    started = time.perf_counter()
    componentize(folder, folder / "peer.wasm")
    rig.ask_native("compile", folder / "peer.wasm")
    return (time.perf_counter() - started) * 1000


def edit_build_and_run(language: str, componentize: Callable[[Path, Path], None]) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        folder, built = new(Path(scratch, "edited"), language.lower()), Path(scratch, "built.wasm")
        env = {"ISLET_CACHE_DIR": Path(scratch, "cache")}

        def build_and_run() -> str:
            harness.islet("build", folder, "-o", built, env=env)
            return str(harness.islet("run", built, "--json", env=env).stdout)

        build_and_run()
        ours = median_millis(folder / ENTRIES[language.lower()], build_and_run)
        copy = shutil.copytree(folder, Path(scratch, "peer"))
        peer = rig.median(lambda: peer_millis(componentize, copy), PEER_ROUNDS)
    measure = f"Edit, `build` and first run, against the componentizer and Wasmtime: {language}"
    return Row(measure, "ms", ours, peer, peer / ours, at_least=10)


def python_agents(scratch: Path) -> list[Path]:
    for number in range(AGENTS):
        folder = new(scratch / f"agent-{number}", "python")
        edit(folder / "agent.py", "Hello", f"Hello from {number}")
        rig.output(harness.BINARY, "build", folder, "-o", folder.with_suffix(".wasm"))
    return [scratch / f"agent-{number}.wasm" for number in range(AGENTS)]


def serve_all(components: list[Path]) -> tuple[float, float]:
    """From an empty cache: the milliseconds until each agent has answered, and the idle worker's MiB."""
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        serve = [harness.BINARY, "serve", *components, "--http", "127.0.0.1:0"]
        with rig.running(*serve, env={"ISLET_CACHE_DIR": cache}) as (pid, ready):
            for number, component in enumerate(components):
                url = f"{ready.split()[-1]}/agents/{component.stem}/run"
                request = urllib.request.Request(url, b'{"prompt": ""}', {"Content-Type": "application/json"})
                if f"from {number}," not in json.load(urllib.request.urlopen(request))["data"]:
                    raise RuntimeError(f"another agent answered for {component.stem}")
            millis = (time.perf_counter() - started) * 1000
            time.sleep(IDLE_SECONDS)
            return millis, footprint_kib(pid) / 1024


def measure() -> Iterator[Row]:
    yield edit_build_and_run("Python", componentize_py)
    yield edit_build_and_run("TypeScript", componentize_js)
    with tempfile.TemporaryDirectory() as scratch:
        components = python_agents(Path(scratch))
        rounds = [(*serve_all(components[:1]), *serve_all(components)) for _ in range(PEER_ROUNDS)]
    one_ms, one_mib, all_ms, all_mib = (
        sorted(column)[PEER_ROUNDS // 2] for column in zip(*rounds, strict=True)
    )
    measure = f"`serve` with {AGENTS} Python agents on an empty cache, against one"
    yield Row(measure, "ms", all_ms, one_ms, all_ms / one_ms, at_most=3)
    yield Row(
        "Memory for each further idle Python agent", "MiB", (all_mib - one_mib) / (AGENTS - 1), at_most=2
    )
