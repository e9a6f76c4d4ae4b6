"""Budgets and model grants, which the host enforces whatever the guest does."""

import pytest
from servers import Reply, chat, chat_stream


def kinds(results):
    return [result["error"]["kind"] if "error" in result else "ok" for result in results]


def test_a_fan_out_gets_exactly_its_calls_and_usage_is_reported(probe, server, tmp_path):
    model, api = server(chat("hi", tokens=(7, 5))), server(Reply())
    calls = [
        {"llm": {"prompt": "p"}},
        {"http": {"url": api.url}},
        {"tool": {"name": "get_artifact", "arguments": {"artifactId": "x"}}},
    ]
    limits = ("--max-llm-calls", 2, "--max-http-calls", 3, "--max-tool-calls", 1)
    done = probe.run(
        [{"all": [call] * 5} for call in calls],
        *limits,
        "--allow-http",
        api.host,
        "--artifacts",
        tmp_path,
        env=model.as_openai,
    )
    assert [kinds(results) for results in done.data] == [
        ["ok"] * n + ["over-budget"] * (5 - n) for n in (2, 3, 1)
    ]
    assert (len(model.requests), len(api.requests)) == (2, 3)
    assert done.json["usage"] == {
        "llmCalls": 2,
        "promptTokens": 14,
        "completionTokens": 10,
        "httpCalls": 3,
        "toolCalls": 1,
    }
    assert "--max-llm-calls" in done.stderr


def test_a_fan_out_cannot_overshoot_its_tokens(probe, server):
    model = server(chat("hi", tokens=(8, 100), delay=0.05))
    done = probe.run(
        [{"all": [{"llm": {"prompt": "p", "max_tokens": 100}}] * 20}],
        "--max-tokens-total",
        500,
        env=model.as_openai,
    )
    assert sorted(kinds(done.data[0])) == ["ok"] * 4 + ["over-budget"] * 16
    assert len(model.requests) == 4


def test_calls_wait_for_reservations_that_settle_for_less(probe, server):
    model = server(chat("hi", tokens=(3, 2)))
    results = probe.call(
        {"all": [{"llm": {"prompt": "p"}}] * 10}, "--max-tokens-total", 500, env=model.as_openai
    )
    assert kinds(results) == ["ok"] * 10


def test_cancelling_does_not_dodge_the_budget(probe, server):
    model = server(lambda _: chat_stream(["piece"]), chat("late", delay=600))
    abandoned = {"race": [{"llm": {"prompt": "p", "max_tokens": 300}}], "timeout_ms": 200}
    steps = [
        {"llm": {"prompt": "p", "streaming": True}},
        abandoned,
        {"llm": {"prompt": "p", "max_tokens": 300}},
    ]
    done = probe.run(steps, "--max-tokens-total", 500, env=model.as_openai)
    assert done.data[2]["error"]["kind"] == "over-budget"
    assert done.json["usage"]["estimatedTokens"] >= 300


def test_a_repair_counts_and_a_retry_does_not(probe, server):
    model = server(Reply(status=503, headers={"Retry-After": "0"}), chat("not json"))
    done = probe.run(
        [{"llm": {"prompt": "p", "output_schema": {"type": "object"}}}],
        "--max-llm-calls",
        1,
        env=model.as_openai,
    )
    assert kinds(done.data) == ["over-budget"]
    assert len(model.requests) == 2


def test_unread_replies_are_bounded(probe, server):
    api = server(Reply(b"x" * 400_000))
    results = probe.call(
        {"all": [{"http": {"url": api.url}}] * 2}, "--allow-http", api.host, "--max-buffered", "300KiB"
    )
    assert kinds(results) == ["over-budget"] * 2
    assert "--max-buffered" in results[0]["error"]["message"]


@pytest.mark.parametrize(
    ("model", "flags", "sent"),
    [
        (None, [], "scripted"),
        ("llama3:8b", [], "llama3:8b"),
        ("anthropic:big", ["--model", "openai:small"], "small"),
        ("openai:mini-1", ["--allow-model", "openai:mini-*"], "mini-1"),
    ],
)
def test_the_model_is_resolved_in_the_host(probe, server, model, flags, sent):
    provider = server(chat("hi"))
    result = probe.call({"llm": {"prompt": "p", "model": model}}, *flags, env=provider.as_openai)
    assert (provider.requests[0].json["model"], result["ok"]["model"]) == (sent, f"openai:{sent}")


@pytest.mark.parametrize(
    ("request_", "flags", "kind", "cause"),
    [
        ({"model": "openai:big"}, ["--allow-model", "openai:mini-*"], "denied", "--allow-model openai:big"),
        ({"model": "claude-code:opus"}, ["--allow-model", "*"], "denied", "--allow-model claude-code:opus"),
        ({"provider_options": {"model": "other"}}, [], "invalid-request", '"model" is not allowed'),
        ({"temperature": 3}, [], "invalid-request", "temperature"),
        ({"prompt": None}, [], "invalid-request", "at least one message"),
    ],
)
def test_a_refused_generation_is_never_sent(probe, server, request_, flags, kind, cause):
    provider = server(chat("hi"))
    error = probe.call({"llm": {"prompt": "p", **request_}}, *flags, env=provider.as_openai)["error"]
    assert error["kind"] == kind
    assert cause in error["message"]
    assert provider.requests == []
