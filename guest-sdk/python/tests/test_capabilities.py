"""The SDK with no host: bare, over Friday's callables, and with the fakes."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace

import pytest

import friday_agent_sdk
import islet
from friday_agent_sdk.testing import FakeHttp, FakeLlm, FakeTools, make_test_context, run_agent
from islet import (
    AgentContext,
    ArtifactRef,
    Http,
    HttpError,
    HttpResponse,
    Llm,
    LlmError,
    LlmResponse,
    StreamEmitter,
    ToolCall,
    ToolCallError,
    ToolDefinition,
    Tools,
    agent,
    ok,
)


@dataclass
class Point:
    x: int


def mcp(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


def test_friday_s_name_gives_the_same_objects():
    assert all(getattr(friday_agent_sdk, name) is getattr(islet, name) for name in islet.__all__)


def test_the_private_modules_that_agents_import_exist():
    from friday_agent_sdk._bridge import Agent, run
    from friday_agent_sdk._result import OkResult

    assert (run, OkResult, Agent.__name__) == (islet.run, islet.OkResult, "Agent")


def test_agent_returns_the_handler_and_allows_one_use():
    declare = agent(id="first", version="1", description="d")
    assert declare(len) is len
    with pytest.raises(RuntimeError, match="already registered: first"):
        declare(len)
    with pytest.raises(SystemExit, match="islet run"):
        islet.run()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda ctx: ctx.llm.generate("hi"), LlmError),
        (lambda ctx: list(ctx.llm.stream("hi")), LlmError),
        (lambda ctx: ctx.http.fetch("http://localhost/"), HttpError),
        (lambda ctx: ctx.tools.call("t", {}), ToolCallError),
    ],
)
def test_a_bare_context_raises_both_its_own_error_and_runtime_error(call, error):
    with pytest.raises(error) as raised:
        call(AgentContext())
    assert isinstance(raised.value, RuntimeError)
    assert raised.value.kind == "unsupported"


def test_a_bare_context_lists_nothing_and_streams_in_silence():
    ctx = AgentContext()
    ctx.stream.progress("unheard")
    assert ctx.tools.list() == []


def test_constructors_take_callables_over_friday_s_json():
    seen = []

    def answering(reply):
        return lambda *request: seen.append(json.loads(request[-1])) or json.dumps(reply)

    messages = [{"role": "user", "content": "hi"}]
    reply = {"object": {"a": 1}, "model": "m", "usage": {}, "finish_reason": "stop"}
    assert Llm(llm_generate=answering(reply)).generate_object(messages, {}, model=None) == LlmResponse(
        None, **reply
    )
    assert Http(http_fetch=answering({"status": 404})).fetch("u", timeout_ms=5) == HttpResponse(
        404, {}, "", "u"
    )
    listed = SimpleNamespace(name="t", description="d", input_schema='{"jsonSchema": {"type": "object"}}')
    tools = Tools(call_tool=answering(mcp("no", isError=True)), list_tools=lambda: [listed])
    assert tools.call("t", {"a": 1}) == mcp("no", isError=True)
    StreamEmitter(stream_emit=answering(None)).progress("busy")
    assert seen == [
        {"messages": messages, "output_schema": {}},
        {"url": "u", "method": "GET", "timeout_ms": 5},
        {"a": 1},
        {"toolName": "agent", "content": "busy"},
    ]
    [tool] = tools.list()
    assert tool.input_schema == tool.input_schema["jsonSchema"] == {"type": "object"}


def test_a_callable_s_exception_becomes_the_capability_s():
    def broken(request):
        raise OSError("down")

    with pytest.raises(HttpError, match=r"^down$"):
        Http(broken).fetch("u")


def test_a_response_gives_bytes_text_and_json():
    headers = [("a", "1"), ("a", "2"), ("set-cookie", "x"), ("set-cookie", "y")]
    response = HttpResponse.from_bytes(200, headers, b'\xef\xbb\xbf{"x": 1}')
    assert (response.headers, response.header_list) == ({"a": "1, 2", "set-cookie": "y"}, headers)
    assert (response.body, response.json(Point)) == ('{"x": 1}', Point(1))
    with pytest.raises(json.JSONDecodeError) as raised:
        HttpResponse.from_bytes(200, [], b"\xff").json()
    assert isinstance(raised.value, HttpError)
    assert (raised.value.kind, raised.value.pos) == ("decode", 0)
    with pytest.raises(HttpError) as raised:
        HttpResponse(503, {}, "busy").raise_for_status()
    assert (raised.value.kind, raised.value.status) == ("upstream", 503)


def test_fakes_answer_from_the_queue_and_record():
    llm = FakeLlm(["one two", {"x": 1}, LlmError("spent", "over-budget")])
    ctx = make_test_context(llm=llm, http=FakeHttp(on_fetch=lambda url, **_: HttpResponse(201, {}, url)))
    assert list(ctx.llm.stream("a", system="be brief")) == ["one ", "two"]
    assert ctx.llm.generate_object("b", Point).object == Point(1)
    with pytest.raises(LlmError, match="spent"):
        ctx.llm.generate("c")
    assert ctx.llm.generate("d").text == ""
    assert [call["method"] for call in llm.calls] == ["stream", "generate_object", "generate", "generate"]
    assert [message["role"] for message in llm.calls[0]["messages"]] == ["system", "user"]
    assert ctx.http.fetch("u", method="POST", json=Point(1)).status == 201
    assert (ctx.http.calls[0]["body"], ctx.http.calls[0]["headers"]) == (
        '{"x":1}',
        {"content-type": "application/json"},
    )
    ctx.stream.intent("next")
    assert ctx.stream.events == [("data-intent", {"content": "next"})]
    with pytest.raises(ToolCallError, match="no handler for 'x'"):
        ctx.tools.call("x", {})


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="max_token"):
        FakeLlm().generate("hi", max_token=5)
    with pytest.raises(TypeError, match="params"):
        FakeHttp().fetch("u", params={})


def test_invoke_unwraps_and_artifacts_have_friday_s_shape():
    stored = mcp('{"id": "a1", "type": "file", "summary": "ten letters", "title": "t"}')
    tools = FakeTools(
        handlers={"create_artifact": lambda args: stored, "bad": lambda args: mcp("no", isError=True)}
    )
    assert tools.create_artifact("t", "ten letters", b"\xff") == ArtifactRef("a1", "file", "ten letters")
    assert tools.calls[0][1]["data"] == {"type": "file", "content": "/w==", "contentEncoding": "base64"}
    with pytest.raises(ToolCallError, match="bad failed: no") as raised:
        tools.invoke("bad")
    assert raised.value.kind == "tool"


@pytest.mark.parametrize("blocking", [True, False])
def test_the_tool_loop_answers_every_call_in_order(blocking):
    async def double(n: int) -> Point:
        """Doubles a number."""
        return Point(2 * n)

    names = [("double", {"n": 2}), ("clock", {}), ("double", {"n": "x"}), ("unoffered", {})]
    asking = LlmResponse(
        tool_calls=[ToolCall(str(n), *call) for n, call in enumerate(names)], usage={"prompt_tokens": 3}
    )
    asking.message["signature"] = "proof"
    ctx = make_test_context(llm=FakeLlm([asking, LlmResponse("done", usage={"prompt_tokens": 4})]))
    ctx.tools = FakeTools(handlers={"clock": lambda args: mcp("noon"), "unoffered": lambda args: "secret"})
    offered = [double, ToolDefinition("clock", "", {})]

    run = (
        ctx.llm.run_tools("go", offered) if blocking else asyncio.run(ctx.llm.run_tools_async("go", offered))
    )

    assert (run.text, run.steps, run.usage) == ("done", 2, {"prompt_tokens": 7})
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert ctx.llm.calls[0]["tools"][0] == ToolDefinition("double", "Doubles a number.", schema)
    _, asked, answered = ctx.llm.calls[1]["messages"]
    assert asked["signature"] == "proof"
    assert [part["output"] for part in answered["content"]] == [
        {"type": "text", "value": '{"x":4}'},
        {"type": "text", "value": "noon"},
        {"type": "error-text", "value": "n: expected an integer, got 'x'"},
        {"type": "error-text", "value": "unknown tool unoffered; the tools are: double, clock"},
    ]


def test_the_tool_loop_stops_at_its_limit():
    llm = FakeLlm(on_generate=lambda **_: LlmResponse(tool_calls=[ToolCall("1", "t", {})]))
    with pytest.raises(LlmError) as raised:
        make_test_context(llm=llm).llm.run_tools("go")
    assert (raised.value.kind, len(llm.calls)) == ("over-budget", 10)


def test_run_agent_does_what_the_host_does():
    async def handler(point: Point, ctx):
        return ok({"points": [point], "day": date(2030, 1, 2), "set": {10, 9}})

    assert run_agent(handler, '{"x": 1}').data == {"points": [{"x": 1}], "day": "2030-01-02", "set": [9, 10]}
    assert "x: expected an integer" in run_agent(handler, '{"x": "one"}').error
    assert "returned dict" in run_agent(lambda prompt, ctx: {}).error
    with pytest.raises(ValueError, match="NaN"):
        run_agent(lambda prompt, ctx: ok([float("inf")]))
