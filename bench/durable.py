"""Durable jobs: steps a second against Restate and Temporal, and listing a large store."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import durable_peers
from rig import (
    ECHO,
    GUESTS,
    Row,
    Services,
    ask_native,
    broker,
    command_cost,
    component,
    harness,
    output,
    services,
    worker,
)

ROUNDS = 5
STEP_BYTES = 5
TARGETS = {"Rust": 2.0, "TypeScript": 1.5, "Python": None}
MANY_JOBS = 100_000


@dataclass(frozen=True)
class Plan:
    name: str
    steps: int
    in_flight: int
    jobs: int


PLANS = [
    Plan("200 steps, one at a time", 200, 1, 6),
    Plan("50 steps, 32 at once", 50, 32, 128),
    Plan("3 steps, 32 at once", 3, 32, 1200),
]


def steps_a_second(url: str, body: object, expected: str, plan: Plan) -> float:
    return (
        float(ask_native("http-load", url, json.dumps(body), expected, plan.in_flight, plan.jobs)["rate"])
        * plan.steps
    )


def islet_rate(address: str, language: str, local: Services, plan: Plan) -> float:
    body = {"prompt": local.job("http", plan.steps, STEP_BYTES)}
    url = f"{address}/agents/bench-{language.lower()}/jobs"
    return steps_a_second(url, body, f'"httpCalls":{plan.steps},"toolCalls":0}}}}', plan)


def durable() -> Iterator[Row]:
    with services() as local, contextlib.ExitStack() as stack:
        step = f"http://{local.address}/bytes/{STEP_BYTES}"
        restate, url = (
            stack.enter_context(durable_peers.restate()),
            stack.enter_context(broker(jetstream=True)),
        )
        workers = {
            language: stack.enter_context(
                worker(component(GUESTS[language]), "--nats", url, "--durable", *local.grants)
            )
            for language in TARGETS
        }

        def round_of(plan: Plan) -> list[float]:
            expected = f'"bytes":{plan.steps * STEP_BYTES}'
            theirs = steps_a_second(restate, {"count": plan.steps, "url": step}, expected, plan)
            return [
                theirs,
                *(islet_rate(address, language, local, plan) for language, address in workers.items()),
            ]

        for plan in PLANS:
            # For Node's compiler, and for the components to be stored.
            round_of(plan)
            theirs, *ours = map(median, zip(*(round_of(plan) for _ in range(ROUNDS)), strict=True))
            for (language, target), rate in zip(TARGETS.items(), ours, strict=True):
                measure = f"Jobs of {plan.name}, against Restate: {language}"
                yield Row(measure, "steps/s", rate, theirs, rate / theirs, at_least=target)


def temporal() -> Iterator[Row]:
    with services() as local, durable_peers.temporal() as command, broker(jetstream=True) as url:
        step = f"http://{local.address}/bytes/{STEP_BYTES}"
        with worker(component(GUESTS["Python"]), "--nats", url, "--durable", *local.grants) as address:
            for plan in PLANS:
                # Fewer, since each of its steps takes milliseconds.
                jobs = max(plan.in_flight, plan.jobs // 8)
                theirs = float(output(*command, step, plan.steps, plan.in_flight, jobs)) * plan.steps
                ours = median(islet_rate(address, "Python", local, plan) for _ in range(3))
                yield Row(
                    f"Jobs of {plan.name}, against Temporal's dev server: Python",
                    "steps/s",
                    ours,
                    theirs,
                    ours / theirs,
                )


def listing() -> Iterator[Row]:
    filters = [[], ["--agent", "echo"], ["--status", "failed"], ["--status", "running"]]
    with (
        broker(jetstream=True) as url,
        worker(component(ECHO["Rust"]), "--nats", url, "--durable") as address,
    ):

        def after_more_jobs(count: int) -> list[float]:
            ask_native(
                "http-load", f"{address}/agents/echo/jobs", '{"prompt": "hello"}', '"ok":true', 64, count
            )
            if len(harness.islet("jobs", "--nats", url, "--json", "--limit", 50).json) != 50:
                raise RuntimeError("the jobs are not listed")
            return [
                median(command_cost("jobs", "--nats", url, *flags)[0] for _ in range(5)) for flags in filters
            ]

        few, many = after_more_jobs(1000), after_more_jobs(MANY_JOBS - 1000)
    for flags, small, large in zip(filters, few, many, strict=True):
        command = " ".join(["islet jobs", *flags])
        yield Row(f"`{command}` with {MANY_JOBS:,} jobs, against 1,000", "ms", large, small, large / small)
