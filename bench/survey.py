"""Every command and capability, on inputs that nothing was tuned to. These have no target: they show the gaps."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial

from rig import (
    ECHO,
    GUESTS,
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

OPERATIONS = [
    ("An HTTP call", "http", 500),
    ("An LLM call", "llm", 500),
    ("A tool call", "tool", 500),
    ("A progress event", "progress", 5000),
    ("Listing 1,000 tools", "list", 10),
    ("A 10,000-piece stream", "stream", 1),
]


def millis(*arguments: object, env: dict[str, str] | None = None) -> float:
    return median(lambda: command_cost(*arguments, env=env)[0])


def in_each_language(local: Services) -> Iterator[Row]:
    for language, source in ECHO.items():
        echo = component(source)
        with tempfile.TemporaryDirectory() as cache:
            yield Row(
                f"`run`, cold cache: {language}",
                "ms",
                command_cost("run", echo, "hi", env={"ISLET_CACHE_DIR": cache})[0],
            )
        yield Row(f"`run`, component: {language}", "ms", millis("run", echo, "hi"))
        yield Row(f"`run`, unchanged source: {language}", "ms", millis("run", harness.ROOT / source, "hi"))
        yield Row(f"`inspect`: {language}", "ms", millis("inspect", echo))
        yield Row(f"`package`: {language}", "ms", millis("package", echo, "-o", scratch() / "package"))
        for measure, operation, count in OPERATIONS:
            yield Row(
                f"{measure}: {language}",
                "ms",
                median(partial(local.guest_millis, language, local.job(operation, count)), 3) / count,
            )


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
    with services() as local:
        yield from in_each_language(local)
        yield from recordings(local)
        yield from durable(local)
    yield from many_agents()
