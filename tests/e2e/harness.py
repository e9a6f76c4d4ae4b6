"""Drives the real `islet` binary."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = Path(os.environ.get("ISLET_BINARY", TARGET / "debug" / "islet"))
CACHE = Path(os.environ.get("ISLET_CACHE_DIR", TARGET / "test-cache"))
PROVIDERS = ("OPENAI", "ANTHROPIC", "GOOGLE", "GOOGLE_GEMINI", "GEMINI", "GROQ", "OPENROUTER", "LOCAL")
NOWHERE = "http://127.0.0.1:1"


def environment(extra=None):
    """The developer's own keys and endpoints stay out, so that no test can reach a paid provider."""
    ours = (*PROVIDERS, "FRIDAY", "NATS", "OTEL", "TRACEPARENT", "TRACESTATE", "ISLET")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env.pop("RUST_BACKTRACE", None)
    env.update({f"{provider}_BASE_URL": NOWHERE for provider in PROVIDERS})
    tools = [str(Path(sys.executable).parent), str(ROOT / "node_modules" / ".bin")]
    env["PATH"] = os.pathsep.join([*tools, env["PATH"]])
    env["ISLET_CACHE_DIR"] = str(CACHE)
    env.update(extra or {})
    return {name: str(value) for name, value in env.items() if value is not None}


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def data(self):
        """The data of a `--json` run that must have succeeded."""
        assert self.status == 0, self.stdout + self.stderr
        return self.json["data"]

    @property
    def error(self):
        """The error of a `--json` run that must have failed."""
        assert self.status != 0, self.stdout
        return self.json["error"]


def islet(*args, env=None, stdin="", cwd=None, timeout=600, **options):
    """Runs a command to its end. `env` adds to a clean environment, and a value of None removes a name."""
    done = subprocess.run(
        [BINARY, *map(str, args)],
        env=environment(env),
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        cwd=cwd,
        capture_output=True,
        timeout=timeout,
        **options,
    )
    return Finished(done.returncode, done.stdout.decode(), done.stderr.decode())


def spawn(*args, env=None, **options):
    """Starts a command that the test then ends."""
    return subprocess.Popen([BINARY, *map(str, args)], env=environment(env), **options)


def build(source):
    """Builds a folder or file of this repository, and gives the component."""
    component = TARGET / "test-components" / (str(source).replace("/", "-") + ".wasm")
    done = islet("build", ROOT / source, "-o", component)
    assert done.status == 0, done.stderr
    return component


def wait_until(condition, what, seconds=30):
    """Gives the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


class Probe:
    """The guest in tests/guests/probe, which makes the calls that its prompt lists."""

    def __init__(self, component):
        self.component = component

    def run(self, steps, *flags, **options):
        return islet("run", self.component, "-", "--json", *flags, stdin=json.dumps(steps), **options)

    def call(self, step, *flags, **options):
        """The result of one step."""
        return self.run([step], *flags, **options).data[0]
