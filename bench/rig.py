"""What the benchmarks share: rows, builds, and the processes that they start."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "e2e"))

import harness  # noqa: E402
from broker import Broker, free_port  # noqa: E402

__all__ = ["Broker", "free_port", "harness"]

ECHO = {"Rust": "examples/echo", "Python": "examples/echo-python", "TypeScript": "examples/echo-typescript"}
GUESTS = {language: f"bench/guests/{language.lower()}" for language in ECHO}
# The host hashes a component again on each launch until the file is this old.
SETTLING_SECONDS = 2.1


@dataclass(frozen=True)
class Row:
    """One line of the table. A target bounds `ratio` or, where there is none, `ours`."""

    measure: str
    unit: str
    ours: float
    peer: float | None = None
    ratio: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        value = self.ours if self.ratio is None else self.ratio
        return value < (self.at_least or value) or value > (self.at_most or value)


@functools.cache
def component(source: str) -> Path:
    built: Path = harness.build(source)
    time.sleep(SETTLING_SECONDS)
    return built


@functools.cache
def scratch() -> Path:
    folder = harness.TARGET / "bench"
    folder.mkdir(exist_ok=True)
    return Path(folder)


def output(*command: object, env: Mapping[str, str] | None = None) -> str:
    return subprocess.check_output(list(map(str, command)), env=harness.environment(env), text=True)


@functools.cache
def native() -> str:
    """The program in bench/native, which `scripts/bench` has built."""
    return os.environ["ISLET_BENCH_NATIVE"]


def ask_native(*arguments: object, env: Mapping[str, str] | None = None) -> Any:
    return json.loads(output(native(), *arguments, env=env))


@contextlib.contextmanager
def running(
    *command: object, env: Mapping[str, str] | None = None, announces: bool = True
) -> Iterator[tuple[int, str]]:
    """A server for the length of the block: its process id, and the first line that it printed."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            env=harness.environment(env),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        try:
            line = process.stdout.readline() if process.stdout and announces else ""
            if announces and not line:
                log.seek(0)
                raise RuntimeError(f"{command[0]} did not start: {log.read()}")
            yield process.pid, line.strip()
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def broker(jetstream: bool = False) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        started = Broker(Path(folder) / "nats", jetstream=jetstream)
        try:
            yield started.url
        finally:
            started.stop(kill=True)


@contextlib.contextmanager
def worker(*arguments: object) -> Iterator[str]:
    """`islet serve` with these arguments. It gives the URL of its HTTP front."""
    with running(harness.BINARY, "serve", *arguments, "--http", 0) as (_, ready):
        yield ready.split()[-1]


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Services:
    """The loopback model, HTTP API and MCP server of bench/native."""

    address: str

    @property
    def env(self) -> dict[str, str]:
        return {"OPENAI_BASE_URL": f"http://{self.address}/v1"}

    @property
    def grants(self) -> list[str]:
        config = scratch() / "services.toml"
        config.write_text(
            f'allow.http = ["{self.address}"]\nmcp.bench.url = "http://{self.address}/mcp"\n'
            "limits = { max-llm-calls = 10000, max-http-calls = 10000, max-tool-calls = 10000 }\n"
        )
        return ["--config", str(config)]

    def job(self, operation: str, count: int = 1, size: int = 100, path: str | None = None) -> str:
        """A prompt for the guests in bench/guests. Each call carries `size` bytes."""
        url = f"http://{self.address}/{path or f'bytes/{size}'}"
        sent = 0 if operation == "http" else size
        return json.dumps({"operation": operation, "count": count, "url": url, "size": sent})

    def guest_millis(self, language: str, job: str) -> float:
        """How long the job took, by the guest's own clock."""
        return float(
            harness.islet("run", component(GUESTS[language]), job, "--json", *self.grants, env=self.env).data
        )


@contextlib.contextmanager
def services() -> Iterator[Services]:
    with running(native(), "services") as (_, address):
        yield Services(json.loads(address))


def median(measure: Callable[[], float], rounds: int = 5) -> float:
    return sorted(measure() for _ in range(rounds))[rounds // 2]


def command_cost(
    *arguments: object, env: Mapping[str, str] | None = None, stdin: Path | None = None
) -> tuple[float, float]:
    """The milliseconds and the peak resident MiB of an `islet` command, which must succeed."""
    with (
        tempfile.TemporaryFile() as log,
        tempfile.NamedTemporaryFile("r") as peak,
        open(stdin or os.devnull) as source,
    ):
        # A child of this process would start with this process's peak, so `time` does the forking.
        command = ["time", "-f", "%M", "-o", peak.name, harness.BINARY, *map(str, arguments)]
        started = time.perf_counter()
        status = subprocess.call(
            command, env=harness.environment(env), stdin=source, stdout=subprocess.DEVNULL, stderr=log
        )
        millis = (time.perf_counter() - started) * 1000
        if status != 0:
            log.seek(0)
            raise RuntimeError(f"islet {arguments[0]} failed: {log.read().decode()[-2000:]}")
        return millis, int(peak.read()) / 1024
