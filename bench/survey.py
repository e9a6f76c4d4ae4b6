"""Every command and capability, on inputs that nothing was tuned to. These have no target: they show the gaps."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rig import (
    ECHO,
    GUESTS,
    SETTLING_SECONDS,
    Row,
    Services,
    broker,
    command_cost,
    component,
    harness,
    median,
    running,
    scratch,
    services,
)

MEGABYTE = 1_000_000
# The measure, the guests' operation, how often they repeat it, and the bytes that it carries.
OPERATIONS = [
    ("An HTTP call", "http", 500, 100),
    ("An LLM call", "llm", 500, 100),
    ("An LLM call for an object", "object", 500, 100),
    ("A tool call", "tool", 500, 100),
    ("An HTTP call of 1 MB", "http", 10, MEGABYTE),
    ("An LLM call of 1 MB", "llm", 10, MEGABYTE),
    ("A tool call of 1 MB", "tool", 10, MEGABYTE),
    ("A progress event", "progress", 5000, 0),
    ("Listing 1,000 tools", "list", 10, 0),
    ("A 10,000-piece stream", "stream", 1, 0),
]


def millis(*arguments: object, stdin: Path | None = None) -> float:
    return median(lambda: command_cost(*arguments, stdin=stdin)[0])


def commands() -> Iterator[Row]:
    for language, source in ECHO.items():
        echo = component(source)
        with tempfile.TemporaryDirectory() as cache:
            cold = command_cost("run", echo, "hi", env={"ISLET_CACHE_DIR": cache})[0]
        yield Row(f"`run`, cold cache: {language}", "ms", cold)
        yield Row(f"`run`, component: {language}", "ms", millis("run", echo, "hi"))
        command_cost("run", harness.ROOT / source, "hi")
        time.sleep(SETTLING_SECONDS)
        yield Row(f"`run`, unchanged source: {language}", "ms", millis("run", harness.ROOT / source, "hi"))
        yield Row(f"`inspect`: {language}", "ms", millis("inspect", echo))
        yield Row(f"`package`: {language}", "ms", millis("package", echo, "-o", scratch() / "package"))
        yield Row(f"A call through `mcp`: {language}", "ms", mcp_call_millis(echo))


def mcp_call_millis(echo: Path, calls: int = 500) -> float:
    client = {"name": "bench", "version": "1"}
    greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    call = {"name": harness.islet("inspect", echo, "--json").json["id"], "arguments": {"prompt": "hi"}}
    with harness.spawn("mcp", echo, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        send(id=0, method="initialize", params=greeting)
        server.stdout.readline()
        send(method="notifications/initialized")
        started = time.perf_counter()
        for number in range(1, calls + 1):
            send(id=number, method="tools/call", params=call)
            if json.loads(answer := server.stdout.readline())["result"].get("isError"):
                raise RuntimeError(answer)
        return (time.perf_counter() - started) * 1000 / calls


def capabilities(local: Services) -> Iterator[Row]:
    for language in GUESTS:
        for measure, operation, count, size in OPERATIONS:
            in_all = median(partial(local.guest_millis, language, local.job(operation, count, size)), 3)
            yield Row(f"{measure}: {language}", "ms", in_all / count)


def many_objects() -> Iterator[Row]:
    """The conformance guests follow the steps on the first line of their prompt."""
    rows = [{"id": number, "text": f"Row {number}"} for number in range(30_000)]
    prompt, context = scratch() / "prompt.txt", scratch() / "context.json"
    prose = "".join(f"See {json.dumps(row)}.\n" for row in rows)
    prompt.write_text(f'[{{"op": "parse", "read": "order"}}]\n{prose}{{"item": "tea", "quantity": 2}}')
    context.write_text(json.dumps({"config": {"rows": rows}}))
    for language in GUESTS:
        run = ("run", component(f"tests/conformance/{language.lower()}"), "--env", "TEAM=bench")
        found = millis(*run, "-", stdin=prompt)
        yield Row(f"`run`, typed input after 30,000 other objects: {language}", "ms", found)
        passed = millis(*run, '[{"op": "context", "read": "config"}]\n', "--context", context)
        yield Row(f"`run`, 30,000 objects from context to result: {language}", "ms", passed)


def recordings(local: Services) -> Iterator[Row]:
    guest, file = component(GUESTS["Rust"]), scratch() / "recording.jsonl"
    run = ("run", guest, local.job("http", 1000), *local.grants)
    plain, recorded = millis(*run), millis(*run, "--record", file)
    yield Row("Recording 1,000 calls, against a plain run", "ms", recorded, plain, recorded / plain)
    yield Row("Replaying them", "ms", millis("run", guest, "--replay", file))
    yield Row("`trace` of them", "ms", millis("trace", file))


def durable(local: Services) -> Iterator[Row]:
    with broker(jetstream=True) as url:
        serve = ("serve", component(GUESTS["Rust"]), "--nats", url, "--durable", *local.grants)
        with running(harness.BINARY, *serve, env=local.env):
            for count, calls in [(1, "1 LLM call"), (100, "100 LLM calls")]:
                call = ("call", "bench-rust", local.job("llm", count), "--nats", url)
                plain, stored = millis(*call), millis(*call, "--durable")
                yield Row(
                    f"`call --durable` with {calls}, against plain",
                    "ms",
                    stored,
                    plain,
                    stored / plain,
                )


def many_agents() -> Iterator[Row]:
    """Each is one guest under another id, so each is compiled and loaded by itself."""
    original = component(GUESTS["Rust"]).read_bytes()
    files = [scratch() / f"agent-{n}.wasm" for n in range(50)]
    for n, file in enumerate(files):
        file.write_bytes(original.replace(b"bench-rust", b"agent-%04d" % n))
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            started = time.perf_counter()
            with running(
                harness.BINARY, "serve", *files, "--http", "127.0.0.1:0", env={"ISLET_CACHE_DIR": cache}
            ):
                yield Row(
                    f"`serve` starting with 50 agents, {state} cache",
                    "ms",
                    (time.perf_counter() - started) * 1000,
                )


def survey() -> Iterator[Row]:
    yield from commands()
    yield from many_objects()
    with services() as local:
        yield from capabilities(local)
        yield from recordings(local)
        yield from durable(local)
    yield from many_agents()
