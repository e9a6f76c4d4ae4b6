"""A provider that fails gives a typed error or is tried again, and its key shows nowhere."""

import base64
import itertools
import json
import re
import threading

import pytest
from scripted_provider import EVENT_STREAM, KEY, OPENAI, WIRE_FORMATS, Turn, ask, event
from servers import Hangup, Reply

every_format = pytest.mark.parametrize("provider", WIRE_FORMATS, ids=lambda provider: provider.prefix)
AT_ONCE = {"Retry-After": "0"}


def refusal(provider, status, message="It went wrong", headers=AT_ONCE):
    return Reply(provider.error(status, message), status=status, headers=headers)


def overlapped(probe, provider, server, replies, **request):
    """The run of one call for each of `replies`, which are functions that make a reply."""
    api = server(lambda request: replies[int(re.search(rb"case (\d+)", request.body)[1])]())
    calls = [
        {"llm": {"model": provider.model, "prompt": f"case {n}", **request}} for n in range(len(replies))
    ]
    return probe.run([{"all": calls}], env=provider.env(api))


@every_format
def test_passing_faults_are_retried(probe, server, provider):
    api = server(
        refusal(provider, 429, headers={"Retry-After": "1"}),
        refusal(provider, 529),
        provider.play(Turn("Fine")),
    )

    assert ask(probe, provider, api, streaming=True)["ok"]["text"] == "Fine"
    assert api.requests[1].at - api.requests[0].at >= 1


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (401, 1), (404, 1), (429, 3), (500, 3), (503, 3)])
def test_a_status_reaches_the_guest_with_its_reason(probe, server, status, attempts):
    api = server(refusal(OPENAI, status))

    error = ask(probe, OPENAI, api)["error"]

    assert (error["kind"], error["status"], len(api.requests)) == ("upstream", status, attempts)
    assert "It went wrong" in error["message"]
    assert ("OPENAI_API_KEY" in error["message"]) == (status == 401)


def test_an_empty_account_is_not_retried(probe, server):
    api = server(Reply({"error": {"message": "No credit", "code": "insufficient_quota"}}, status=429))
    assert (ask(probe, OPENAI, api)["error"]["status"], len(api.requests)) == (429, 1)


def test_a_redirect_does_not_carry_the_key_away(probe, server):
    elsewhere = server(OPENAI.play(Turn("Fine")))
    error = ask(probe, OPENAI, server(Reply(status=307, headers={"Location": elsewhere.url})))["error"]
    assert (error["status"], elsewhere.requests) == (307, [])


def test_a_server_that_is_not_there_names_its_variable(probe):
    error = probe.call({"llm": {"model": "local:any", "prompt": "Hi"}})["error"]
    assert (error["kind"], "LOCAL_BASE_URL" in error["message"]) == ("upstream", True)


@every_format
@pytest.mark.parametrize("streaming", [False, True])
def test_garbage_is_a_typed_error(probe, server, provider, streaming):
    bodies = [
        b"",
        b"<html>Hello</html>\n",
        b"\xff\xfe\x00\n",
        b"{}",
        b"[]",
        b"null",
        b"[" * 100_000,
        b'{"choices": 1, "content": 1, "candidates": 1}',
    ]
    bodies += [b"data: " + body + b"\n\n" for body in bodies] if streaming else []

    run = overlapped(
        probe, provider, server, [lambda body=body: Reply(body) for body in bodies], streaming=streaming
    )

    kinds = {outcome["error"]["kind"] for outcome in run.data[0]}
    assert kinds == ({"upstream", "interrupted"} if streaming else {"upstream"})


@every_format
def test_a_cut_stream_is_interrupted_or_whole(probe, server, provider):
    turn = Turn("Héllo 🌍", calls=[("weather", {"city": "Bern"})])
    stream = b"".join(provider.events(turn))

    def cut(length, politely):
        yield stream[:length]
        if not politely:
            raise Hangup

    cuts = itertools.product([*range(0, len(stream), len(stream) // 25), len(stream)], [False, True])
    replies = [lambda it=it: Reply(cut(*it), headers=EVENT_STREAM) for it in cuts]
    outcomes = overlapped(probe, provider, server, replies, streaming=True).data[0]

    assert {outcome["error"]["kind"] for outcome in outcomes if "error" in outcome} == {"interrupted"}
    assert {(it["ok"]["text"], len(it["ok"]["tool_calls"])) for it in outcomes if "ok" in it} == {
        (turn.text, 1)
    }
    assert all(turn.text.startswith("".join(outcome.get("pieces", []))) for outcome in outcomes)


@every_format
def test_an_error_in_a_stream_is_retried_only_before_the_first_piece(probe, server, provider):
    failure = event(provider.error(500, "Overloaded"))
    begun = b"".join(itertools.takewhile(lambda it: b"LAST" not in it, provider.events(Turn("HalfLAST"))))
    api = server(Reply(failure, headers=EVENT_STREAM), Reply(begun + failure, headers=EVENT_STREAM))

    outcome = ask(probe, provider, api, streaming=True)

    assert (outcome["pieces"], outcome["error"]["status"], len(api.requests)) == (["Half"], 500, 2)
    assert "Overloaded" in outcome["error"]["message"]


def test_a_reply_cut_short_is_retried(probe, server):
    def half():
        yield b'{"choices": ['
        raise Hangup

    assert ask(probe, OPENAI, server(Reply(half()), OPENAI.play(Turn("Fine"))))["ok"]["text"] == "Fine"


def test_silence_times_out_and_closes_the_connection(probe, server):
    closed = threading.Event()

    def keep_alive():
        try:
            while not closed.wait(0.02):
                yield b": waiting\n\n"
        finally:
            closed.set()

    def after_close(_):
        return Reply(OPENAI.whole(Turn(str(closed.wait(20)))))

    api = server(Reply(delay=600), lambda _: Reply(keep_alive(), headers=EVENT_STREAM), after_close)
    steps = [{"llm": {"prompt": "Hi", "timeout_ms": 1000, "streaming": it}} for it in (False, True)]

    *silent, last = probe.run([*steps, {"llm": {"prompt": "Hi"}}], env=OPENAI.env(api)).data

    assert [outcome["error"]["kind"] for outcome in silent] == ["timed-out"] * 2
    assert last["ok"]["text"] == "True"


ENDLESS = {
    "body": (b" " * 2**20, 200, False),
    "line": (b"a" * 2**20, 200, True),
    "arguments": (
        OPENAI.chunk({"tool_calls": [{"index": 0, "function": {"arguments": "a" * 2**20}}]}),
        200,
        True,
    ),
    "error": (b"a" * 2**20, 400, False),
}


@pytest.mark.parametrize(("chunk", "status", "streaming"), ENDLESS.values(), ids=ENDLESS)
def test_an_endless_reply_is_refused(probe, server, chunk, status, streaming):
    error = ask(probe, OPENAI, server(Reply(itertools.repeat(chunk), status)), streaming=streaming)["error"]
    assert error["kind"] == "upstream"
    assert ("larger than 32 MiB" if status == 200 else "answered 400") in error["message"]


@every_format
def test_an_echoed_key_shows_nowhere(probe, server, provider):
    encoded = base64.b64encode(KEY.encode()).decode()
    escaped = json.dumps(provider.error(401, f"Bad key {KEY}")).replace("-", "\\u002d")
    replies = [
        *(refusal(provider, 401, "a " * padding + KEY) for padding in range(480, 502, 3)),
        refusal(provider, 401, f"Bad key {encoded}"),
        Reply(escaped, status=401),
        Reply(f"<p>Bad key {KEY}</p>", status=403),
        Reply(provider.error(400, f"Bad key {KEY}")),
        Reply({"choices": KEY, "content": KEY, "candidates": KEY}),
        Reply(provider.whole(Turn(f"Your key is {KEY}"))),
    ]

    run = overlapped(probe, provider, server, [lambda reply=reply: reply for reply in replies])

    assert "Bad key" in run.stdout
    assert "Your key is" in run.stdout
    for fragment in (KEY[:8], KEY[-10:], encoded[:12]):
        assert fragment not in run.stdout + run.stderr
