"""Installs and starts Restate and Temporal, on loopback and with their telemetry off."""

import contextlib
import functools
import json
import platform
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from rig import ROOT, accepts, free_port, harness, running

SOURCES = ROOT / "bench" / "peers" / "durable"
NPM = ["@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.17.2"]
CONDA = ["nodejs=22", "temporalio-cli"]
PYPI = ["temporalio==1.38.0", "aiohttp==3.14.5"]


@functools.cache
def home() -> Path:
    """Restate's SDK needs Node 22, and Temporal's server is in no other registry."""
    folder = Path(harness.TARGET) / "durable-peers"
    wanted, installed = json.dumps([NPM, CONDA, PYPI]), folder / "installed.json"
    if not (installed.exists() and installed.read_text() == wanted):
        if not shutil.which("micromamba"):
            raise SystemExit("the group `durable` installs its peers with micromamba: put it on PATH")
        shutil.rmtree(folder, ignore_errors=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        commands: list[list[object]] = [
            ["micromamba", "create", "--quiet", "--yes", "--prefix", folder / "conda", *channel, *CONDA],
            [
                "npm",
                "install",
                "--ignore-scripts",
                "--no-audit",
                "--no-fund",
                "--loglevel=error",
                "--prefix",
                folder,
                *NPM,
            ],
            [sys.executable, "-m", "venv", folder / "venv"],
            [folder / "venv/bin/python", "-m", "pip", "install", "--quiet", *PYPI],
        ]
        for command in commands:
            subprocess.check_call(list(map(str, command)), stdout=sys.stderr)
        installed.write_text(wanted)
    return folder


def register(admin: str, service: str) -> bool:
    body = json.dumps({"uri": service}).encode()
    request = urllib.request.Request(
        f"http://{admin}/deployments", body, {"Content-Type": "application/json"}
    )
    try:
        return bool(urllib.request.urlopen(request).read())
    except OSError:
        return False


@contextlib.contextmanager
def restate() -> Iterator[str]:
    """Gives the URL that runs a job. Restate does not sync its log here, since JetStream does not either."""
    machine = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
    server = home() / f"node_modules/@restatedev/restate-server-linux-{machine}/bin/restate-server"
    ingress, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    env = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "1",
        "RESTATE_LOG_FILTER": "error",
        "RESTATE_BIND_IP": "127.0.0.1",
        "RESTATE_BIND_PORT": str(free_port()),
        "RESTATE_ADVERTISED_HOST": "127.0.0.1",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
        "RESTATE_LOG_SERVER__ROCKSDB_DISABLE_WAL_FSYNC": "true",
        "RESTATE_BIFROST__LOCAL__ROCKSDB_DISABLE_WAL_FSYNC": "true",
    }
    # Beside the packages that it imports.
    service = shutil.copy(SOURCES / "restate.mjs", home())
    with (
        tempfile.TemporaryDirectory() as folder,
        running(server, "--base-dir", folder, env=env, announces=False),
        running(home() / "conda/bin/node", service, env={"RESTATE_LOGGING": "ERROR"}) as (_, port),
    ):
        harness.wait_until(lambda: register(admin, f"http://127.0.0.1:{port}"), "Restate", 120)
        yield f"http://{ingress}/steps/run"


@contextlib.contextmanager
def temporal() -> Iterator[list[object]]:
    """Gives the command that runs jobs, but for their plan. The dev server keeps its state in memory."""
    port = free_port()
    server = [
        home() / "conda/bin/temporal",
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        port,
    ]
    command: list[object] = [home() / "venv/bin/python", SOURCES / "temporal.py", f"127.0.0.1:{port}"]
    with running(*server) as _:
        harness.wait_until(lambda: accepts(port), "Temporal", 120)
        with running(*command):
            yield command
