"""One run and one call, against bare Wasmtime, Extism and native libraries."""

from collections.abc import Iterator
from functools import partial

import peer_builds
from rig import ECHO, GUESTS, Row, ask_native, component, median, output, services


def echo() -> Iterator[Row]:
    extism, wasm = peer_builds.extism(), component(ECHO["Rust"])
    timed, plugin = ask_native("echo", wasm), float(output(*extism))
    ours, bare = timed["ours"], timed["peer"]
    yield Row("`echo` through the library, against bare Wasmtime", "µs", ours, bare, ours / bare, at_most=1.5)
    yield Row("The same, against a fresh Extism plug-in", "µs", ours, plugin, plugin / ours, at_least=15)
    yield Row("`echo` component", "KB", wasm.stat().st_size / 1000, at_most=200)


def calls() -> Iterator[Row]:
    with services() as local:
        for label, size, batch in [("100 bytes", 100, 1000), ("1 MB", 1_000_000, 20)]:
            timed = ask_native("calls", component(GUESTS["Rust"]), local.address, size, batch, env=local.env)
            for kind, it in timed.items():
                measure = f"{kind} call of {label} from a guest, against the library called natively"
                yield Row(measure, "µs", it["ours"], it["peer"], it["ours"] / it["peer"], at_most=1.25)


def overlap() -> Iterator[Row]:
    with services() as local:
        for language in GUESTS:
            jobs = [local.job("overlap", count, path="delay/100") for count in (32, 1)]
            many, one = (median(partial(local.guest_millis, language, job)) for job in jobs)
            yield Row(
                f"32 overlapping 100 ms calls, against one: {language}",
                "ms",
                many,
                one,
                many / one,
                at_most=1.15,
            )
