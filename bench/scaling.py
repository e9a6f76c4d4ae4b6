"""Whether time and memory grow in step with the size of prompts, contexts, bodies and results."""

import json
from collections.abc import Iterator
from statistics import median

from rig import ECHO, GUESTS, Row, Services, command_cost, component, scratch, services

SIZES = (1_000, 1_000_000, 10_000_000)
# From 1 MB to 10 MB, linear growth is 10x and quadratic 100x. Caches and page faults account for some slack.
MOST_GROWTH = 20
# Below these, the cost of 1 MB is lost in the noise of starting a process.
RESOLUTION = (1.0, 1.0)


def cost(payload: str, language: str, size: int, local: Services) -> tuple[float, float]:
    file, echo = scratch() / "payload", component(ECHO[language])
    line = 'Some "quoted" text, with é and a newline.\n'
    if payload == "prompt and result":
        file.write_text(line * (size // len(line)))
        return command_cost("run", echo, "-", stdin=file)
    if payload == "context":
        file.write_text(
            json.dumps({"config": {"rows": [{"id": n, "text": line} for n in range(size // 75)]}})
        )
        return command_cost("run", echo, "hello", "--context", file)
    return command_cost("run", component(GUESTS[language]), local.job("http", size=size), *local.grants)


def scaling() -> Iterator[Row]:
    with services() as local:
        for payload in ("prompt and result", "context", "body"):
            for language in ECHO:
                samples = [[cost(payload, language, size, local) for _ in range(5)] for size in SIZES]
                for index, (what, unit) in enumerate([("Time", "ms"), ("Memory", "MiB")]):
                    base, small, large = (median(sample[index] for sample in runs) for runs in samples)
                    small, large = max(small - base, RESOLUTION[index]), large - base
                    measure = f"{what} for a 10 MB {payload}, against 1 MB: {language}"
                    yield Row(measure, unit, large, small, large / small, at_most=MOST_GROWTH)
