"""Finding and typing an agent's input."""

import enum
import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest

from islet import AgentInput, InputArtifactRef, ToolCallError, json_schema, parse_input, parse_operation
from islet.testing import FakeTools, make_test_context


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


@dataclass
class Line:
    sku: Annotated[str, "The catalogue's code"]
    count: int = 1


@dataclass
class Order:
    lines: list[Line]
    to: Address
    note: str | None
    size: Size = Size.SMALL
    pace: Literal["fast", "slow"] = "slow"
    due: date | None = None
    prices: dict[str, Decimal] = field(default_factory=dict)


@dataclass
class Options:
    depth: int = 1


@dataclass
class Tree:
    children: list["Tree"]


def typed(schema, prompt="", input=None):
    return make_test_context(input=input).parse_input(prompt, schema)


def test_nested_types_are_built():
    order = {
        "lines": [{"sku": "a", "count": 2.0, "unknown": 1}],
        "to": {"city": "Oslo"},
        "size": "l",
        "due": "2030-01-02",
        "prices": {"a": 1.1},
    }
    expected = Order(
        [Line("a", 2)], {"city": "Oslo"}, None, Size.LARGE, "slow", date(2030, 1, 2), {"a": Decimal("1.1")}
    )
    assert typed(Order, json.dumps(order)) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lines": [{"sku": "a"}, {"sku": 3}]}, r"lines\[1\].sku: expected a string, got 3"),
        ({"lines": [{"sku": "a", "count": True}]}, "count: expected an integer, got true"),
        ({"to": {}}, "to: missing city"),
        ({"pace": "warp"}, "pace: expected one of 'fast', 'slow'"),
        ({"due": "soon"}, "due: expected a date"),
    ],
)
def test_the_error_names_the_nearest_candidate_s_fault(change, message):
    order = {"lines": [], "to": {"city": "Oslo"}} | change
    with pytest.raises(ValueError, match=message):
        typed(Order, '{"note": "unrelated"} ' + json.dumps(order))


def test_candidates_are_tried_in_order():
    prompt = '{"x": 1} {"config": {"sku": "wrapped"}} {"sku": "last"}'
    assert (
        typed(Line, prompt, {"sku": "raw", "config": {"sku": "config", "doc": {"sku": "doc"}}}).sku
        == "config"
    )
    assert typed(Line, prompt, {"sku": "raw", "config": {"doc": {"sku": "doc"}}}).sku == "doc"
    assert typed(Line, prompt, {"sku": "raw", "config": {"sku": 1}}).sku == "raw"
    assert typed(Line, prompt).sku == "wrapped"


def test_an_unrelated_object_does_not_win_where_every_field_is_optional():
    assert typed(Options, '{"today": 1} {"config": {"depth": 3}}', {"task": "x"}) == Options(3)
    assert typed(Options, '{"today": 1}') == typed(Options, "no JSON") == Options(1)
    with pytest.raises(ValueError, match="is not JSON"):
        typed(Options, '{"today": 1} {"depth": 3,}')
    with pytest.raises(ValueError, match="depth: expected an integer"):
        typed(Options, '{"today": 1} {"depth": "deep"}')


def test_parse_input_keeps_values_as_json_gave_them():
    assert parse_input('see {bad} then {"config": {"a": 1}}') == {"config": {"a": 1}}
    assert parse_input('{"x": 1} {"config": {"sku": 5, "y": 2}}', Line) == Line(5)
    assert parse_input('{"n": 123456789012345678901234567890}')["n"] == 123456789012345678901234567890


def test_parse_input_says_what_is_wrong():
    with pytest.raises(ValueError, match="No valid JSON object"):
        parse_input("[1, 2]")
    with pytest.raises(ValueError, match="NaN is not JSON"):
        parse_input('{"a": NaN}')
    with pytest.raises(ValueError, match="nested too deeply"):
        parse_input('{"a":' + "[" * 100_000 + "}")
    with pytest.raises(ValueError, match="missing sku"):
        parse_input('{"count": 1}', Line)
    with pytest.raises(TypeError, match="dict is not a dataclass"):
        parse_input("{}", dict)


def test_parse_operation_skips_what_does_not_fit():
    schemas = {"add": Line, "tune": Options}
    prompt = '{"operation": []} {"operation": "add"} {"config": {"operation": "tune", "depth": 2}}'
    assert parse_operation(prompt, schemas) == Options(2)
    with pytest.raises(ValueError, match=r"\['add', 'tune'\].*missing sku"):
        parse_operation('{"operation": "add"}', schemas)


def test_schemas_follow_the_types():
    schema = json_schema(Order)
    assert schema["required"] == ["lines", "to", "note"]
    assert schema["properties"]["lines"]["items"] == {
        "type": "object",
        "properties": {
            "sku": {"type": "string", "description": "The catalogue's code"},
            "count": {"type": "integer"},
        },
        "required": ["sku"],
    }
    assert schema["properties"]["to"]["required"] == ["city"]
    assert schema["properties"]["size"] == {"type": "string", "enum": ["s", "l"]}
    assert schema["properties"]["due"] == {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}


def test_a_recursive_type_refers_to_itself():
    assert json_schema(Tree)["properties"]["children"]["items"] == {"$ref": "#"}
    assert json_schema(list[Tree])["$defs"]["Tree"]["properties"]["children"]["items"] == {
        "$ref": "#/$defs/Tree"
    }
    assert typed(Tree, '{"children": [{"children": []}]}') == Tree([Tree([])])


def test_input_looks_in_config_first():
    given = AgentInput({"a": 1, "b": 2, "config": {"a": None}})
    assert (given.get("a", 9), given.require("b"), given.get("c", 9)) == (None, 2, 9)
    assert given.get() is given.raw
    with pytest.raises(ValueError, match="not found: c"):
        given.require("c")
    with pytest.raises(ValueError, match="not found: input"):
        AgentInput().require()


def test_artifacts_are_found_depth_first_and_decoded():
    def get_artifact(args):
        contents = {"one": '{"n": 1}', "two": "plain"}.get(args["artifactId"])
        text = json.dumps({"contents": contents})
        return {"content": [{"type": "text", "text": text}], "isError": contents is None}

    document = {
        "inner": [{"artifactRefs": [{"artifact_id": "two"}, {"id": "one", "type": "later"}]}],
        "artifactRef": {"id": "one", "summary": "first"},
        "artifactContent": {"artifactRef": {"id": "hidden"}},
    }
    raw = {"config": {"doc": document, "gone": {"artifactRef": {"artifactId": "three"}}, "none": {}}}
    given = AgentInput(raw, FakeTools(handlers={"get_artifact": get_artifact}))
    assert given.artifact_refs("doc") == [
        InputArtifactRef("one", "Artifact", "first"),
        InputArtifactRef("two"),
    ]
    assert given.artifact_json("doc") == [{"n": 1}, "plain"]
    with pytest.raises(ToolCallError, match="get_artifact failed"):
        given.artifact_json("gone")
    with pytest.raises(ValueError, match="No artifact refs"):
        given.artifact_json("none")
