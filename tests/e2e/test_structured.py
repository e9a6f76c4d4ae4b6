"""Objects: how each provider is asked for one, and how the host checks it against real and hostile schemas."""

import datetime
import json
from typing import Annotated, Literal

import pydantic
import pytest
from scripted_provider import ANTHROPIC, GOOGLE, OPENAI, PROVIDERS, WIRE_FORMATS, Turn, ask
from servers import Reply

every_format = pytest.mark.parametrize("provider", WIRE_FORMATS, ids=lambda provider: provider.prefix)
AGE = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}, "required": ["age"]}
IN_PROMPT = b"It must fit this JSON Schema"


def answering(server, provider, *values):
    return server(*(provider.play(Turn(json.dumps(value))) for value in values))


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)
def test_each_provider_is_asked_in_its_own_way(probe, server, provider):
    api = answering(server, provider, {"age": 7})

    assert ask(probe, provider, api, output_schema=AGE)["ok"]["object"] == {"age": 7}

    body = api.requests[0].json
    if provider is ANTHROPIC:
        age = {"type": "integer", "description": '{"minimum":0}'}
        closed = AGE | {"properties": {"age": age}, "additionalProperties": False}
        assert body["output_config"] == {"format": {"type": "json_schema", "schema": closed}}
    elif provider is GOOGLE:
        assert body["generationConfig"]["responseMimeType"] == "application/json"
        assert body["generationConfig"]["responseJsonSchema"] == AGE
    else:
        assert body["response_format"] == {
            "type": "json_schema",
            "json_schema": {"name": "response", "strict": False, "schema": AGE},
        }
    assert (IN_PROMPT in api.requests[0].body) == (provider.prefix in ("local", "openrouter"))


@every_format
def test_a_schema_that_the_provider_refuses_goes_in_the_prompt(probe, server, provider):
    refusal = Reply(provider.error(400, "This model does not support that schema"), status=400)
    api = server(refusal, provider.play(Turn('```json\n{"age": 7}\n```')))

    assert ask(probe, provider, api, output_schema=AGE)["ok"]["object"] == {"age": 7}
    assert [IN_PROMPT in request.body for request in api.requests] == [False, True]
    assert b'"type":"integer"' not in api.requests[1].body

    stubborn = server(refusal)
    assert ask(probe, provider, stubborn, output_schema=AGE)["error"]["status"] == 400
    assert len(stubborn.requests) == 2


def test_anthropic_is_not_held_to_an_empty_map(probe, server):
    api = answering(server, ANTHROPIC, {"a": 1})
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}

    assert ask(probe, ANTHROPIC, api, output_schema=schema)["ok"]["object"] == {"a": 1}
    assert ("output_config" in api.requests[0].json, IN_PROMPT in api.requests[0].body) == (False, True)


@every_format
def test_a_miss_is_repaired_once(probe, server, provider):
    api = answering(server, provider, {"age": -1}, {"age": 1}, {})

    repaired = ask(probe, provider, api, output_schema=AGE)["ok"]
    failed = ask(probe, provider, api, output_schema=AGE)["error"]

    assert (repaired["object"], repaired["usage"]["completion_tokens"]) == ({"age": 1}, 14)
    assert rb"at \"/age\": -1 is less than the minimum of 0" in api.requests[1].body
    assert (failed["kind"], len(api.requests)) == ("upstream", 4)
    assert 'missing: ["age"]' in failed["message"]


@every_format
def test_an_object_cut_off_is_an_error(probe, server, provider):
    api = server(provider.play(Turn('{"age": 1', finish="length")))
    assert "max_tokens" in ask(probe, provider, api, output_schema=AGE)["error"]["message"]


class File(pydantic.BaseModel):
    kind: Literal["file"]
    name: Annotated[str, pydantic.Field(pattern=r"^[a-z0-9.]{1,255}$")]
    changed: datetime.date | None = None
    tags: set[str] = set()


class Folder(pydantic.BaseModel, extra="forbid"):
    kind: Literal["folder"]
    entries: list[Annotated["File | Folder", pydantic.Field(discriminator="kind")]]


def test_a_recursive_schema_from_pydantic(probe, server):
    def tree(changed):
        files = [{"kind": "file", "name": f"{n}.txt", "tags": ["a", "b"]} for n in range(20)]
        folder = {"kind": "folder", "entries": [{"kind": "file", "name": "a", "changed": changed}]}
        for _ in range(3):
            folder = {"kind": "folder", "entries": [folder, *files]}
        return folder

    api = answering(server, OPENAI, tree("yesterday"), tree("2024-02-29"))

    assert ask(probe, OPENAI, api, output_schema=Folder.model_json_schema())["ok"]["object"] == tree(
        "2024-02-29"
    )
    assert (
        '"/entries/0/entries/0/entries/0/entries/0/changed"'
        in api.requests[1].json["messages"][-1]["content"]
    )


def test_a_schema_cannot_reach_a_server_or_a_file(probe, server, tmp_path):
    api, file = server(Reply({})), tmp_path / "schema.json"
    file.write_text("{}")
    for reference in (f"{api.url}/schema.json", file.as_uri()):
        error = ask(probe, OPENAI, api, output_schema={"$ref": reference})["error"]
        assert (error["kind"], "another document" in error["message"]) == ("invalid-request", True)
    assert api.requests == []


def chain(length, link):
    definitions = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": {**definitions, str(length): {"type": "null"}}}


HOSTILE = {
    "fan-out": (chain(60, lambda next: {"anyOf": [next, next]}), "a"),
    "chain": (chain(4000, lambda next: {"allOf": [next]}), "a"),
    "backtracking": ({"pattern": r"^(a*)*\1b$"}, "a" * 100),
    "wide pattern": ({"pattern": "[ab]*a[ab]{2000}c"}, "ab" * 100_000),
    "huge enum": ({"items": {"enum": [[n] for n in range(20_000)]}}, [[19_999]] * 50_000),
}


@pytest.mark.parametrize(("schema", "value"), HOSTILE.values(), ids=HOSTILE)
def test_a_costly_schema_fails_its_call_alone(probe, server, schema, value):
    api = answering(server, OPENAI, value, value, {"age": 1})
    steps = [{"llm": {"prompt": "Hi", "output_schema": it}} for it in (schema, AGE)]

    costly, plain = probe.run(steps, env=OPENAI.env(api)).data

    assert costly["error"]["kind"] == "upstream"
    assert plain["ok"]["object"] == {"age": 1}
