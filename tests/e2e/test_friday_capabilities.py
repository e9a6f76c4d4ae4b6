"""Models, tools and HTTP under Friday: policy first, then the daemon's dialect."""

import json
import threading

import pytest
from authority import Authority
from friday_daemon import in_turn, mcp_text, said, structured, tool_turn
from servers import Reply

ADD = {"name": "add", "description": "Adds", "input_schema": {"type": "object", "required": ["addends"]}}
SUBTRACT = {"name": "subtract"}
COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
URL = "https://api.example.invalid/a"
GRANTS = ("--allow-tool", "ok_*", "--allow-http", "api.example.invalid")


@pytest.fixture
def run(daemon, package, probe):
    def run(*steps, flags=GRANTS, config=None, **options):
        return daemon.execute(
            package(probe.component, *flags, config=config) / "agent", json.dumps(steps), **options
        )

    return run


@pytest.fixture
def forward(run):
    """Runs HTTP steps through the daemon."""
    return lambda *requests: run(*({"http": it} for it in requests), config="friday.http = 'daemon'")


def kinds(run):
    return [outcome.get("error", {}).get("kind") for outcome in run.data]


def test_a_generation_names_its_model_and_max_tokens_and_nothing_absent(daemon, run):
    daemon.llm = lambda _: said("hello", "length")

    done = run({"llm": {"prompt": "hi"}})

    messages = [{"role": "user", "content": "hi"}]
    assert done.requests("llm.generate") == [
        {"messages": messages, "model": "openai:scripted", "max_tokens": 4096}
    ]
    reply = done.data[0]["ok"]
    assert (reply["text"], reply["finish_reason"]) == ("hello", "length")
    assert reply["usage"] == {"prompt_tokens": 3, "completion_tokens": 2}


def test_images_options_and_names_with_colons(daemon, run):
    daemon.llm = lambda _: {"text": "a dot", "usage": {}, "finish_reason": "unheard-of"}
    parts = [{"text": "what?"}, {"image": {"media_type": "image/png", "data": [0, 255]}}]
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "parts": parts}]
    options = {"reasoningEffort": "low"}

    done = run(
        {"llm": {"messages": messages, "model": "llama3:8b", "temperature": 0, "provider_options": options}}
    )

    (sent,) = done.requests("llm.generate")
    image = {"type": "image", "image": "AP8=", "mediaType": "image/png"}
    assert sent["messages"] == [
        messages[0],
        {"role": "user", "content": [{"type": "text", "text": "what?"}, image]},
    ]
    assert (sent["model"], sent["temperature"], sent["provider_options"]) == ("openai:llama3:8b", 0, options)
    assert done.data[0]["ok"]["finish_reason"] == "other"


def test_a_stream_is_one_piece(daemon, run):
    daemon.llm = in_turn(said("all at once"), said(""))
    step = {"llm": {"prompt": "hi", "streaming": True}}

    assert [outcome.get("pieces") for outcome in run(step, step).data] == [["all at once"], None]


def test_an_object_is_checked_and_repaired(daemon, run):
    daemon.llm = in_turn(structured({"n": "one"}), structured({"n": 1}), structured(None))

    done = run(*({"llm": {"prompt": "count", "output_schema": schema}} for schema in (COUNTED, {})))

    assert done.data[0]["ok"]["object"] == {"n": 1}
    assert done.data[1]["ok"]["text"] == "null"
    assert [request["output_schema"] for request in done.requests("llm.generate")] == [COUNTED, COUNTED, {}]


def test_tool_calls_go_through_structured_output(daemon, run):
    daemon.llm = in_turn(
        tool_turn(("add", {"addends": [1]}), ("add", {}), text="Adding"), tool_turn(text="It is 1")
    )
    call = {"tool_call": {"id": "c", "name": "add", "arguments": {"addends": [1]}}}
    result = {"tool_result": {"call_id": "c", "name": "add", "content": "1"}}
    history = [
        {"content": "sum"},
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [result]},
    ]

    done = run(
        {"llm": {"prompt": "sum", "tools": [ADD]}},
        {"llm": {"messages": history, "tools": [ADD], "streaming": True}},
    )

    asked, answered = (outcome["ok"] for outcome in done.data)
    assert (asked["text"], asked["finish_reason"], asked["object"]) == ("Adding", "tool-calls", None)
    assert [call["arguments"] for call in asked["tool_calls"]] == [{"addends": [1]}, {}]
    assert len({call["id"] for call in asked["tool_calls"]}) == 2
    assert (answered["tool_calls"], answered["finish_reason"], done.data[1]["pieces"]) == (
        [],
        "stop",
        ["It is 1"],
    )
    offer, _, calls, results = done.requests("llm.generate")[1]["messages"]
    assert offer["role"] == "system" and "addends" in offer["content"]
    assert json.loads(calls["content"])["tool_calls"] == [{"name": "add", "arguments": '{"addends":[1]}'}]
    assert json.loads(results["content"]) == {
        "tool_results": [{"name": "add", "content": "1", "is_error": False}]
    }


def test_tool_choice_is_honoured(daemon, run):
    twice = tool_turn(("add", {}), ("add", {}))
    daemon.llm = in_turn(twice, tool_turn(text="I would rather not"), said("plain"))
    offer = {"prompt": "go", "tools": [ADD, SUBTRACT], "provider_options": {"parallelToolCalls": False}}

    done = run(*({"llm": {**offer, "tool_choice": choice}} for choice in ("add", "required", "forbidden")))

    named, _, forbidden = done.requests("llm.generate")
    assert named["output_schema"]["properties"]["tool_calls"]["items"]["properties"]["name"]["enum"] == [
        "add"
    ]
    assert forbidden.keys() == {"messages", "model", "max_tokens"}
    assert kinds(done) == [None, "upstream", None]
    assert len(done.data[0]["ok"]["tool_calls"]) == 1


def test_tools_and_a_schema_go_together(daemon, run):
    daemon.llm = in_turn(tool_turn(text="one"), tool_turn(text='{"n": 1}'))

    done = run({"llm": {"prompt": "count", "tools": [ADD], "output_schema": COUNTED}})

    assert done.data[0]["ok"]["object"] == {"n": 1}
    assert '"required":["n"]' in done.requests("llm.generate")[0]["messages"][0]["content"]


def test_claude_code_must_be_named_and_gets_its_schema_in_words(daemon, run):
    daemon.llm = in_turn(said('```json\n{"n": 1}\n```'), said("no tool needed"))
    ask = {"prompt": "count", "model": "claude-code:opus"}

    denied = run({"llm": ask})
    steps = {"llm": {**ask, "output_schema": COUNTED}}, {"llm": {**ask, "tools": [ADD]}}
    granted = run(*steps, flags=("--allow-model", "claude-code:opus"))

    assert (kinds(denied), denied.calls) == (["denied"], [])
    assert [granted.data[0]["ok"]["object"], granted.data[1]["ok"]["text"]] == [{"n": 1}, "no tool needed"]
    assert '"required":["n"]' in granted.requests("llm.generate")[0]["messages"][0]["content"]


def test_the_daemons_failures_get_kinds_and_are_not_retried(daemon, run):
    texts = ["LLM generation failed: overloaded", "Invalid LLM request: messages", "unknown session"]
    daemon.llm = in_turn(
        *({"error": text} for text in texts), b"7", b"not JSON", {"error": None, "text": "fine"}
    )

    done = run(*[{"llm": {"prompt": "hi"}}] * 6)

    assert kinds(done) == ["upstream", "invalid-request", "other", "upstream", "upstream", None]
    assert all(text in outcome["error"]["message"] for text, outcome in zip(texts, done.data, strict=False))


def test_no_responder_is_a_clear_error(run):
    done = run({"llm": {"prompt": "hi"}}, {"tool_list": {}}, capabilities=False)

    assert [outcome["error"]["message"] for outcome in done.data] == [
        "no Friday daemon is answering llm.generate",
        "no Friday daemon is answering tools.list",
    ]


def test_only_granted_tools_are_listed_or_called(daemon, run):
    bare = {"name": "ok_bare", "inputSchema": {"type": "object"}}
    daemon.list_tools = in_turn(
        {"tools": [daemon.describe("bash"), daemon.describe("ok_a"), bare]}, {"error": "down"}
    )

    done = run({"tool_list": {}}, {"tool_list": {}}, {"tool": {"name": "bash"}})

    wrapped = daemon.describe("ok_a")["inputSchema"]["jsonSchema"]
    assert [(it["name"], it["input_schema"]) for it in done.data[0]["ok"]] == [
        ("ok_a", wrapped),
        ("ok_bare", {"type": "object"}),
    ]
    assert kinds(done) == [None, "upstream", "denied"]
    assert done.requests("tools.call") == []
    assert "--allow-tool bash" in done.stderr


def test_only_a_lone_string_error_is_a_failed_call(daemon, run):
    data = [{"error": None}, {"error": "x", "rows": []}, {"error": 1}, ["error"], "text", 7, None]
    daemon.tools["ok_raw"] = in_turn(
        *data, mcp_text({"error": "no such row"}, is_error=True), {"error": "broke"}
    )

    done = run(*[{"tool": {"name": "ok_raw"}}] * 9, {"tool": {"name": "ok_absent"}})

    assert [outcome["ok"]["raw"] for outcome in done.data[:7]] == data
    assert (done.data[7]["ok"]["is_error"], done.data[7]["ok"]["value"]) == (True, {"error": "no such row"})
    assert kinds(done)[8:] == ["upstream", "invalid-request"]


def test_arguments_that_would_break_the_daemon_never_reach_it(run):
    done = run(*({"tool": {"name": "ok_a", "arguments": text}} for text in ("null", "[]", "{")))

    assert (kinds(done), done.calls) == (["invalid-request"] * 3, [])


def test_calls_overlap_and_only_the_agent_sets_their_deadline(daemon, run):
    together, released = threading.Barrier(20, timeout=60), threading.Event()
    daemon.tools["ok_meet"] = lambda args: [together.wait(), args["n"]][1]
    # Longer than the NATS client's own default of 10 s.
    daemon.tools["ok_person"] = lambda _: released.wait(10.5) or "an answer"
    meetings = [{"tool": {"name": "ok_meet", "arguments": {"n": n}}} for n in range(20)]
    person = {"name": "ok_person"}

    (outcomes,) = run({"all": [*meetings, {"tool": person}, {"tool": {**person, "timeout_ms": 50}}]}).data

    assert [outcome["ok"]["value"] for outcome in outcomes[:21]] == [*range(20), "an answer"]
    assert outcomes[21]["error"]["kind"] == "timed-out"
    released.set()


def test_http_goes_direct_with_a_secret_of_the_workspace(run, server):
    site = server(lambda request: Reply(request.headers["Authorization"]))
    flags = ("--allow-http", site.host, "--secret", f"API_TOKEN={site.host}")
    fetch = {"url": site.url, "headers": {"Authorization": "Bearer ${API_TOKEN}"}}

    done = run({"http": fetch}, flags=flags, context={"env": {"API_TOKEN": "workspace-value"}})

    assert site.requests[0].headers["Authorization"] == "Bearer workspace-value"
    assert "workspace-value" not in done.data[0]["ok"]["body"]
    assert done.calls == []


def test_the_daemon_can_add_a_certificate_authority_and_a_workspace_cannot(run, server, tmp_path):
    authority = Authority(tmp_path)
    site = server(Reply("hello"), tls=authority.tls())
    step, flags = {"http": {"url": site.url, "retries": 0}}, ("--allow-http", site.host)

    assert kinds(run(step, flags=flags, env=authority.env)) == [None]
    assert kinds(run(step, flags=flags, context={"env": authority.env})) == ["upstream"]


def test_http_can_go_through_the_daemon(daemon, forward):
    reply = {"status": 404, "headers": {"x-reason": "gone"}, "body": "é"}
    daemon.http = in_turn(reply, {"error": "HTTP fetch failed: reset"}, reply)

    done = forward(
        {"url": URL, "method": "post", "query": {"q": "a b"}, "headers": {"X-A": "1"}, "body": "é"},
        {"url": URL},
    )

    post, _, retried = done.requests("http.fetch")
    assert post.pop("timeout_ms") > 30_000
    assert post == {"url": f"{URL}?q=a+b", "method": "POST", "headers": {"x-a": "1"}, "body": "é"}
    assert "body" not in retried
    assert done.data[1]["ok"] == {"status": 404, "headers": [["x-reason", "gone"]], "body": "é", "url": URL}


def test_the_daemon_is_not_asked_for_a_name_that_resolves_to_this_machine(run):
    done = run(
        {"http": {"url": "http://localhost/"}}, flags=("--allow-http", "*"), config="friday.http = 'daemon'"
    )
    assert "--allow-private-http localhost" in done.data[0]["error"]["message"]
    assert done.requests("http.fetch") == []


def test_what_the_daemon_must_not_or_cannot_fetch_is_refused(daemon, forward, tmp_path):
    daemon.http = lambda _: {"status": 200, "headers": {"content-type": "image/png"}, "body": "\ufffdPNG"}

    done = forward(
        {"url": "https://other.example.invalid/"},
        {"url": tmp_path.as_uri()},
        {"url": URL, "method": "OPTIONS"},
        {"url": URL, "method": "PUT", "body": [255]},
        {"url": URL, "follow_redirects": False},
        {"url": URL},
    )

    assert kinds(done) == ["denied", "invalid-request", *["unsupported"] * 4]
    assert len(done.calls) == 1


def test_half_an_emoji_from_the_daemon_spoils_nothing_else(daemon, run):
    daemon.llm = lambda _: said("cut \ud83d")
    daemon.tools["ok_cut"] = lambda _: mcp_text("cut \ud83d", is_error=True)
    steps = {"llm": {"prompt": "hi"}}, {"tool": {"name": "ok_cut"}}

    model, tool, variable = run(*steps, {"env": "DECLARED"}, context={"env": {"DECLARED": "cut \udc80"}}).data

    assert [model["ok"]["text"], tool["ok"]["text"], variable] == ["cut \ufffd"] * 3
    assert tool["ok"]["is_error"]
