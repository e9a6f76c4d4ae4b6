"""The Rust SDK inside the real host."""

import json
import threading
import time

import pytest
from harness import islet
from servers import Hangup, Reply, chat, chat_stream


@pytest.fixture(scope="module")
def guest(component):
    return component("tests/guests/rust-sdk")


@pytest.fixture
def run(guest):
    def run(operation, *flags, env=None, prose="", **fields):
        prompt = prose + json.dumps({"operation": operation, **fields})
        return islet("run", guest, "-", "--json", *flags, stdin=prompt, env=env)

    return run


def test_metadata_comes_from_the_attribute_cargo_and_the_types(guest):
    metadata = islet("inspect", guest, "--json").json
    link = {"provider": "vault", "key": "level"}
    expected = {
        "id": "rust-sdk-guest",
        "version": "2.0.0",
        "description": "Exercises the Rust SDK inside the real host",
        "displayName": "Guest",
        "outputSchema": {"description": "Anything"},
        "llm": {"provider": "openai", "model": "scripted", "temperature": 1, "maxTokens": 50},
        "environment": [
            {"name": "LEVEL", "required": False, "default": "3", "validation": "^[0-9]$", "linkRef": link}
        ],
        "mcp": [
            {"id": "docs", "config": {"transport": {"type": "http", "url": "https://docs.example.com/mcp"}}}
        ],
        "httpHosts": ["example.com"],
    }
    assert {key: metadata[key] for key in expected} == expected
    assert metadata["inputSchema"]["oneOf"][0]["required"] == ["operation", "url", "count"]


def test_calls_overlap(run, server):
    everyone = threading.Barrier(32, timeout=20)

    def once_all_have_arrived(_):
        everyone.wait()
        return Reply()

    site = server(once_all_have_arrived)
    assert run("fan-out", "--allow-http", site.host, url=site.url, count=32).data == [200] * 32


def test_ten_thousand_calls_all_finish(run):
    assert run("fan-out", url="http://127.0.0.1:1", count=10_000).data == ["denied"] * 10_000


def test_a_timeout_cancels_its_call_while_the_run_goes_on(run, server):
    cancelled = threading.Event()

    def endless():
        try:
            while True:
                yield "."
                time.sleep(0.01)
        finally:
            cancelled.set()

    slow = server(lambda _: Reply(endless()))
    witness = server(lambda _: Reply(f"cancelled: {cancelled.wait(20)}"))
    done = run(
        "give-up", "--allow-http", slow.host, "--allow-http", witness.host, slow=slow.url, then=witness.url
    )
    assert done.data == ["timed-out", "cancelled: True"]


def test_ten_thousand_pieces_arrive_in_order(run, server):
    pieces = [f"{number} " for number in range(10_000)]
    data = run("stream", env=server(chat_stream(pieces)).as_openai).data
    assert "".join(data["pieces"]) == "".join(pieces)
    assert len(data["pieces"]) > 1
    assert data["usage"] == {"prompt_tokens": 3, "completion_tokens": 2}


def test_a_stream_that_closes_early_ends_with_an_error(run, server):
    def cut():
        yield "one"
        raise Hangup

    data = run("stream", env=server(chat_stream(cut())).as_openai).data
    assert data == {"pieces": ["one", "<interrupted>"], "usage": None}


def test_an_image_and_the_agents_defaults_reach_the_provider(run, server):
    provider = server(chat("A pi", finish_reason="length"))
    assert run("describe", env=provider.as_openai).data == ["A pi", "length", "openai:scripted"]
    sent = provider.requests[0].json
    assert sent["temperature"] == 1
    assert sent["messages"][0]["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"


@pytest.mark.parametrize(
    ("operation", "fields", "message"),
    [
        ("stall", {}, "can never happen"),
        ("panic", {}, "out of cheese (at tests/guests/rust-sdk/src/lib.rs:"),
        ("divide", {"by": 0}, "NaN or Infinity"),
        ("divide", {}, "missing field `by`"),
    ],
)
def test_a_failure_says_why(run, operation, fields, message):
    done = run(operation, **fields)
    assert done.status == 1
    assert message in done.error["message"]


def test_input_is_found_after_megabytes_of_braces(run):
    assert run("divide", prose="{" * 8_000_000, by=4).data == 0.25
