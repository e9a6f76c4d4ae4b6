"""`islet serve`: runs a second against `wasmtime serve`, and memory for each waiting run."""

import contextlib
import json
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import peer_builds
from rig import (
    ECHO,
    GUESTS,
    Row,
    accepts,
    ask_native,
    broker,
    component,
    free_port,
    harness,
    native,
    output,
    running,
    scratch,
    services,
)

BODY = json.dumps({"prompt": "hello"})
IN_FLIGHT = 64
ROUNDS = 5


def http_rate(url: str) -> float:
    script = scratch() / "post.lua"
    script.write_text(
        f'wrk.method = "POST"\nwrk.body = [[{BODY}]]\nwrk.headers["Content-Type"] = "application/json"\n'
    )
    request = urllib.request.Request(url, BODY.encode(), {"Content-Type": "application/json"})
    if json.load(urllib.request.urlopen(request))["data"] != "hello":
        raise RuntimeError(f"{url} does not echo")
    report = output(
        "wrk", "--threads", 1, "--connections", IN_FLIGHT, "--duration", "3s", "--script", script, url
    )
    rate = re.search(r"Requests/sec:\s*(\S+)", report)
    if not rate or "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    return float(rate[1])


def nats_rate(url: str, subject: str) -> float:
    return float(ask_native("nats-load", url, subject, BODY, IN_FLIGHT, 100_000))


def throughput() -> Iterator[Row]:
    peer, echo = peer_builds.wasmtime_serve(), component(ECHO["Rust"])
    with contextlib.ExitStack() as stack:
        url, ours, theirs = stack.enter_context(broker()), free_port(), free_port()
        stack.enter_context(
            running(harness.BINARY, "serve", echo, "--nats", url, "--http", f"127.0.0.1:{ours}")
        )
        stack.enter_context(running(native(), "nats-responder", url, "plain"))
        stack.enter_context(running(*peer, "--addr", f"127.0.0.1:{theirs}", announces=False))
        harness.wait_until(lambda: accepts(theirs), "wasmtime serve")
        rounds = [
            (
                http_rate(f"http://127.0.0.1:{ours}/agents/echo/run"),
                http_rate(f"http://127.0.0.1:{theirs}/"),
                nats_rate(url, "islet.echo.execute"),
                nats_rate(url, "plain"),
            )
            for _ in range(ROUNDS)
        ]
    http, wasmtime, nats, plain = map(median, zip(*rounds, strict=True))
    yield Row(
        "`serve --http`, 64 connections, against `wasmtime serve`",
        "runs/s",
        http,
        wasmtime,
        http / wasmtime,
        at_least=2,
    )
    yield Row(
        "`serve --nats`, 64 in flight, against `wasmtime serve`",
        "runs/s",
        nats,
        wasmtime,
        nats / wasmtime,
        at_least=2,
    )
    yield Row("The same, against a plain NATS responder", "runs/s", nats, plain, nats / plain)


def footprint_kib(pid: int) -> int:
    """Proportional set size plus page tables."""
    figures = Path(f"/proc/{pid}/smaps_rollup").read_text() + Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"^(?:Pss|VmPTE):\s*(\d+)", figures, re.MULTILINE)))


def kib_for_each_waiting_run(language: str, count: int) -> float:
    with services() as model, broker() as url:
        serve = ["serve", component(GUESTS[language]), "--nats", url, "--model", "openai:slow"]
        # A small guest's memory counts at its full size, although a waiting run touches little of it.
        serve += ["--max-runs", count, *(["--max-memory-total", "64GiB"] if language == "Rust" else [])]
        with running(harness.BINARY, *serve, env=model.env) as (pid, _):
            request = json.dumps({"prompt": model.job("llm")})
            subject = f"islet.bench-{language.lower()}.execute"
            load = subprocess.Popen(
                [native(), "nats-load", url, subject, request, str(count), str(count)],
                stdout=subprocess.DEVNULL,
            )
            while (
                load.poll() is None
                and int(urllib.request.urlopen(f"http://{model.address}/waiting").read()) < count
            ):
                time.sleep(0.2)
            footprint = footprint_kib(pid)
            urllib.request.urlopen(f"http://{model.address}/release")
            if load.wait() != 0:
                raise RuntimeError(f"not all of the {count} {language} runs finished")
    return footprint / count


def waiting() -> Iterator[Row]:
    for language, count, limit in [
        ("Rust", 10_000, 160),
        ("Python", 1_000, 2048),
        ("TypeScript", 1_000, None),
    ]:
        measure = f"Memory for each of {count:,} {language} runs that wait on a model"
        yield Row(measure, "KiB", kib_for_each_waiting_run(language, count), at_most=limit)
