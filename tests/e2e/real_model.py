"""Generation by a real model. pytest collects this file only when it is named: see docs/models.md."""

import os

import pytest

QUESTION = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 40}


@pytest.fixture
def generate(probe):
    env = {"LOCAL_BASE_URL": os.environ["LOCAL_BASE_URL"]}
    model = f"local:{os.environ.get('LOCAL_MODEL', 'smollm2')}"
    return lambda **request: probe.call({"llm": {"model": model, **QUESTION, **request}}, env=env)


def test_text(generate):
    reply = generate()["ok"]
    assert "Paris" in reply["text"]
    assert min(reply["usage"].values()) > 0


def test_stream(generate):
    outcome = generate(streaming=True, max_tokens=5)
    assert len(outcome["pieces"]) > 1
    assert "".join(outcome["pieces"]) == outcome["ok"]["text"]
    assert (outcome["ok"]["finish_reason"], outcome["ok"]["usage"]["completion_tokens"]) == ("length", 5)


def test_object(generate):
    properties = {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["name", "age"],
        "additionalProperties": False,
    }
    reply = generate(prompt="Maria is 31 years old. Give her name and age.", output_schema=schema)["ok"]
    assert reply["object"] == {"name": "Maria", "age": 31}
