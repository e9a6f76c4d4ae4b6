"""The TypeScript SDK inside the real host. Each test runs on both forms of a build."""

import base64
import email
import json
import threading

import pytest
from harness import ROOT, islet
from servers import Reply, chat, chat_calling, chat_stream

GUEST = "tests/guests/typescript"


@pytest.fixture(params=["dev", "snapshot"])
def case(request, component):
    agent = ROOT / GUEST if request.param == "dev" else component(GUEST)

    def run(name, argument=None, *flags, **options):
        prompt = name if argument is None else f"{name}\n{argument}"
        return islet("run", agent, "-", "--json", *flags, stdin=prompt, **options)

    return run


def line_of(file, text):
    lines = (ROOT / GUEST / file).read_text().splitlines()
    return f"{file}:{next(number for number, line in enumerate(lines, 1) if text in line)}:"


def test_large_unicode_text_comes_back_whole(case):
    text = 'plain é 世界 🦀 \\ " \0 ' * 400_000
    assert case(text).data == text


def test_context_has_every_field_and_big_integers_keep_their_digits(case, tmp_path):
    skills = [{"name": "n", "description": "d", "instructions": "\ufeffstarts with a BOM"}]
    datetime = {"timezone": "Europe/Paris", "timestamp": "2026-01-02T03:04:05Z", "localDate": "2 January"}
    given = {"config": {"id": 2**64 + 1, "half": 0.5}, "input": {"task": "t"}, "skills": skills}
    session = {"id": "s", "workspace_id": "w", "user_id": "u", "datetime": datetime}
    file = tmp_path / "context.json"
    file.write_text(json.dumps({**given, "session": session, "output_schema": {"type": "object"}}))

    done = case("context", None, "--context", file)

    zone = {"timezone": "Europe/Paris", "localDate": "2 January", "localTime": "", "timezoneOffset": ""}
    assert done.data == {
        **given,
        "env": {"GREETING": "hello"},
        "session": {
            "id": "s",
            "workspaceId": "w",
            "userId": "u",
            "datetime": "2026-01-02T03:04:05Z",
            "zone": zone,
        },
        "outputSchema": {"type": "object"},
        "absent": None,
    }
    assert "--env ABSENT" in done.stderr


def test_results(case):
    extras = case("extras").json
    assert extras["reasoning"] == "why"
    assert extras["artifactRefs"] == [{"id": "a", "type": "file", "summary": "s"}]
    assert extras["outlineRefs"] == [{"service": "web", "title": "t", "type": "link"}]
    assert case("err").error == {"kind": "agent", "message": "it went wrong"}
    assert "return ok(data) or err(message)" in case("bare").error["message"]
    assert "NaN" in case("nan").error["message"]


def test_state_randomness_and_time_are_fresh(case):
    first, second = case("fresh").data, case("fresh").data
    assert first["runs"] == second["runs"] == 1
    assert not set(first["drawn"]) & set(second["drawn"])
    assert first["now"] < second["now"]


def test_a_snapshot_holds_its_modules_evaluated(component):
    assert b"evaluated+ahead+of+time" in component(GUEST).read_bytes()


@pytest.mark.parametrize("name", ["explodeLater", "explodeInTimer", "explodeInMicrotask"])
def test_an_exception_names_the_authors_line(case, name):
    done = case(name)
    assert done.error == {"kind": "agent", "message": "TypeError: the order has no customer"}
    assert f"at explode ({line_of('helper.ts', 'throw new')}" in done.stderr


def test_errors_from_a_call_or_a_package_name_the_authors_line(case):
    assert line_of("agent.js", "unhandled:") in case("unhandled", "http://127.0.0.1:1").stderr
    assert line_of("agent.js", "invalid:") in case("invalid").stderr


def test_mistakes_get_a_clear_error(case):
    assert "can never settle" in case("hang").error["message"]
    assert "ctx.env" in case("node").error["message"]
    assert case("recurse").data["message"] == "too much recursion"


def test_no_bad_argument_gets_past_catch(case):
    failures = case("misuse", "http://127.0.0.1:1").data
    assert {(failure["isIslet"], failure["kind"]) for failure in failures} == {(True, "invalid-request")}


def test_regular_expressions_know_unicode_properties(case):
    found = case("letters", "Étienne & Zoë-Ω^").data
    assert found == [["Étienne", "Zoë"], ["&", "-", "^"], ["É", "Ω"], ["ë"]]


def test_console_and_events_reach_the_operator(case):
    stderr = case("log").stderr
    assert "logged { n: 1 }" in stderr
    assert line_of("agent.js", "console.error") in stderr
    assert stderr.index("first") < stderr.index("search: second") < stderr.index("third")


def test_timers_keep_their_order(case):
    assert case("timers").data == {"order": ["job of first", "second", "late"], "ticks": 3}


def test_calls_overlap(case, server):
    all_arrived = threading.Barrier(4, timeout=20)
    site = server(lambda _: Reply(str(all_arrived.wait())))
    assert sorted(case("overlap", site.url, "--allow-http", site.host).data) == ["0", "1", "2", "3"]


def test_signals_cancel_calls(case, server):
    site = server(Reply(delay=600))
    helper, standard, early, asked = case("cancel", site.url, "--allow-http", site.host).data
    assert (helper["kind"], standard["name"], early["message"]) == ("timed-out", "TimeoutError", "mine")
    assert asked["name"] == "AbortError"


def test_both_fetches_are_under_the_policy(case, server):
    site = server(Reply())
    ours, standard = case("denied", site.url).data
    assert (ours["kind"], standard["name"], standard["kind"]) == ("denied", "TypeError", "denied")
    assert f"--allow-http {site.host}" in standard["message"]
    assert not site.requests


def test_http(case, server):
    site = server(Reply({"id": 2**70}, 404, {"X-Reply": "yes"}))
    data = case("http", site.url, "--allow-http", site.host).data
    assert (data["header"], data["isBytes"], data["json"]) == ("yes", True, {"id": 2**70})
    assert (data["failure"]["kind"], data["failure"]["status"]) == ("upstream", 404)
    (request,) = site.requests
    assert (request.path, request.json) == ("/?q=a+b&q=2", {"id": 2**64})
    assert request.headers["Authorization"] == "Basic " + base64.b64encode("zoë:pw".encode()).decode()


def test_global_fetch(case, server):
    site = server(Reply(status=307, headers={"Location": "/moved"}), Reply("é", 201, {"X-Reply": "yes"}))
    assert case("fetch", site.url, "--allow-http", site.host).data == {
        "status": 201,
        "ok": True,
        "redirected": True,
        "url": f"{site.url}/moved",
        "header": "yes",
        "bytes": list("é".encode()),
        "text": "é",
        "again": "TypeError",
    }
    request = site.requests[1]
    form = email.message_from_bytes(
        f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body
    )
    parts = [(part.get_filename(), part.get_payload(decode=True)) for part in form.get_payload()]
    assert parts == [(None, b"hello"), ("a.bin", b"\0\xff")]
    assert request.headers["X-Sent"] == "1"


def test_sent_bodies_do_not_pile_up_in_memory(case, server):
    body = b"x" * 10_000_000
    site = server(Reply(body), Reply())
    assert case("relay", site.url, "--allow-http", site.host, "--max-memory", "192MiB").data == len(body)
    assert site.requests[-1].body == body


def test_generation(case, server):
    model = server(chat("A dot", "length"), chat('{"n": 3}'))
    assert case("generate", env=model.as_openai).data == {
        "text": "A dot",
        "usage": {"promptTokens": 3, "completionTokens": 2},
        "finishReason": "length",
        "object": {"n": 3},
    }
    assert b"data:image/png;base64,AQID" in model.requests[0].body


def test_streaming_can_be_left_early(case, server):
    def stalls():
        yield "\ufeffOnly"
        model.closing.wait()

    model = server(chat_stream(["Once ", "upon"]), chat_stream(stalls()))
    data = case("stream", env=model.as_openai).data
    assert ("".join(data["pieces"]), data["text"], data["first"]) == ("Once upon", "Once upon", "\ufeffOnly")


def test_tool_loop_over_a_function_and_a_real_server(case, server, tmp_path):
    asked = [("double", {"n": 21}), ("echo", {"message": "hi"}), ("double", {"n": "x"})]
    model = server(chat_calling(*asked), chat("Done"))
    config = tmp_path / "islet.toml"
    config.write_text('[mcp.everything]\ncommand = "mcp-server-everything"\nargs = ["stdio"]\n')

    data = case("runTools", None, "--config", config, env=model.as_openai).data

    assert data == {"text": "Done", "steps": 2, "usage": {"promptTokens": 6, "completionTokens": 4}}
    doubled, echoed, refused = (message["content"] for message in model.requests[1].json["messages"][2:])
    assert (doubled, echoed) == ("42", "Echo: hi")
    assert "expected number" in refused
