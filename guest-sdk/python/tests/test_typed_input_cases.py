"""The conformance cases for typed input, which every SDK's tests read."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import pytest

from islet.testing import make_test_context

TABLE = Path(__file__).parents[3] / "tests/conformance/cases/typed-input.json"
CASES = json.loads(TABLE.read_text(encoding="utf-8"))["cases"]


@dataclass
class Order:
    item: str
    quantity: int


@dataclass
class Options:
    limit: int = 10
    sort: str = "asc"


@dataclass
class Add:
    operation: Literal["add"]
    a: int
    b: int


@dataclass
class Negate:
    operation: Literal["negate"]
    value: int


TYPES = {"order": Order, "options": Options, "operation": Add | Negate, "prices": dict[str, float]}


def spelled(text):
    match text:
        case {"$join": parts}:
            return "".join(map(spelled, parts))
        case {"$repeat": [unit, count]}:
            return unit * count
    return text


def as_the_host_gets_it(value):
    text = json.dumps(value, default=asdict, ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case):
    ctx = make_test_context(input=case.get("context", {}).get("input"))
    [step] = case["steps"]
    prompt, schema, expect = spelled(case.get("prompt", "")), TYPES[step["read"]], case["expect"]
    if "data" in expect:
        assert [as_the_host_gets_it(ctx.parse_input(prompt, schema))] == expect["data"]
    else:
        with pytest.raises(ValueError) as error:
            ctx.parse_input(prompt, schema)
        for part in expect["error"]["$contains"]:
            assert part in str(error.value)
