"""Python agents in the host: results, errors, the standard library and each capability."""

import json
import sys
import threading

import pytest
from projects import write
from python_agents import run, source
from servers import Hangup, Reply, chat, chat_calling, chat_stream

MODEL = ("--model", "openai:scripted")


@pytest.fixture
def agent(tmp_path):
    return lambda body, **parts: write(tmp_path, {"agent.py": source(body, **parts)})


def test_the_context_and_the_extras_cross_whole(agent, tmp_path):
    moment = {"timestamp": "2030-01-02T03:04:05Z", "timezone": "Europe/Oslo"}
    context = {
        "env": {"TOKEN": "t"},
        "config": {"big": 10**30},
        "input": {"config": {"a": "é"}},
        "session": {"id": "s", "workspace_id": "w", "user_id": "", "datetime": moment},
        "skills": [{"name": "n", "description": "d", "instructions": "i"}],
        "output_schema": {"type": "array"},
    }
    write(tmp_path, {"context.json": json.dumps(context)})
    body = """
        when = [ctx.session.datetime, ctx.session.zone.timezone]
        data = [ctx.env, os.getenv("TOKEN"), ctx.config, ctx.input.get("a"), when, ctx.skills]
        data += [ctx.output_schema, "\\ud800"]
        return ok(data, AgentExtras("why", [ArtifactRef("a", "file", "s")], [OutlineRef("svc", "t", artifact_id="a")]))
    """
    declared = 'environment={"required": [{"name": "TOKEN"}], "optional": [{"name": "MODE", "default": "m"}]}'
    done = run(agent(body, declared=declared), "", "--context", tmp_path / "context.json")
    when = list(moment.values())
    env = {"MODE": "m", "TOKEN": "t"}
    assert done.data == [
        env,
        "t",
        context["config"],
        "é",
        when,
        context["skills"],
        {"type": "array"},
        "\ufffd",
    ]
    assert done.json["reasoning"] == "why"
    assert done.json["artifactRefs"] == [{"id": "a", "type": "file", "summary": "s"}]
    assert done.json["outlineRefs"] == [{"service": "svc", "title": "t", "artifactId": "a"}]


def test_an_exception_points_at_the_author_s_lines(agent, tmp_path):
    write(tmp_path, {"helper.py": "def divide(n):\n    return 1 / n\n"})
    done = run(agent("import helper\nreturn ok(helper.divide(0))", keyword="async def"))
    assert (done.status, done.error["message"]) == (1, "ZeroDivisionError: division by zero")
    frames = [line.strip() for line in done.stderr.splitlines() if "File " in line]
    assert len(frames) == 2
    assert frames[0].endswith('File "agent.py", line 7, in handler')
    assert frames[1].endswith('File "helper.py", line 2, in divide')
    assert "return 1 / n" in done.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {}", "returned dict"),
        ("return ok({'a': [float('nan')]})", "NaN"),
        ("return ok(b'')", "type bytes"),
        ("return ok(1, AgentExtras(reasoning=5))", "reasoning must be a string"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("return ok(parse_input('{\"a\":' + '[' * 100_000 + '}'))", "nested too deeply"),
        ("asyncio.run(asyncio.Event().wait())", "no call or timer could wake"),
    ],
)
def test_a_bad_outcome_is_an_error_that_says_why(agent, body, message):
    done = run(agent(body))
    assert done.status == 1
    assert message in done.error["message"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ndef broken(:\n", 'File "agent.py", line 2'),
        ("import numpy", "No module named 'numpy'"),
        ("x = 1", "No agent registered"),
        (source("pass", declared="examples='one'"), "examples must be a list"),
    ],
)
def test_an_agent_that_cannot_load_says_why(tmp_path, text, message):
    done = run(write(tmp_path, {"agent.py": text}))
    assert done.status == 2
    assert message in done.error["message"]


def test_the_operator_hears_of_a_swallowed_refusal_and_of_a_missing_variable(agent, server):
    site = server(Reply("unreached"))
    body = """
        try:
            ctx.http.fetch(prompt)
        except HttpError as error:
            return ok([error.kind, ctx.env.get("TOKEN", ""), os.getenv("REGION")])
    """
    done = run(agent(body), site.url)
    assert done.data == ["denied", "", None]
    assert all(flag in done.stderr for flag in (f"--allow-http {site.host}", "--env TOKEN", "--env REGION"))


def test_a_wrong_argument_raises_and_does_not_trap(agent):
    body = """
        kinds = []
        for call in (
            lambda: ctx.http.fetch(None),
            lambda: ctx.http.fetch("http://127.0.0.1:1", timeout_ms=-1),
            lambda: ctx.http.fetch("http://127.0.0.1:1", method="POST", body={}),
            lambda: ctx.llm.generate([{"role": "robot", "content": "x"}]),
            lambda: ctx.llm.generate("x", max_tokens=2**40),
            lambda: list(ctx.llm.stream([{"role": "user", "content": None}])),
            lambda: ctx.tools.call("t", {"n": float("nan")}),
        ):
            try:
                call()
            except CapabilityError as error:
                kinds.append([type(error).__name__, error.kind])
        return ok(kinds)
    """
    names = ["HttpError"] * 3 + ["LlmError"] * 3 + ["ToolCallError"]
    assert run(agent(body)).data == [[name, "invalid-request"] for name in names]


def test_http_carries_bytes_and_json(agent, server):
    site = server(
        lambda request: Reply(request.body, headers={"X-Seen": request.headers.get("Content-Type", "none")})
    )
    body = """
        binary = ctx.http.fetch(prompt, method="POST", body=bytes(range(256)), query={"q": ["a b", 2]})
        typed = ctx.http.fetch(prompt, method="PUT", json={"a": 1})
        return ok([binary.content.hex(), binary.headers["x-seen"], typed.json(), typed.headers["x-seen"]])
    """
    done = run(agent(body), site.url, "--allow-http", site.host)
    assert done.data == [bytes(range(256)).hex(), "none", {"a": 1}, "application/json"]
    assert site.requests[0].path == "/?q=a+b&q=2"


def test_calls_overlap_and_a_timeout_cancels(agent, server):
    together = threading.Barrier(4, timeout=30)

    def answer(request):
        if request.path == "/stuck":
            return Reply(delay=600)
        together.wait()
        return Reply(request.path)

    site = server(answer)
    body = """
        calls = [ctx.http.fetch_async(f"{prompt}/{n}") for n in range(2)]
        calls += [asyncio.to_thread(ctx.http.fetch, f"{prompt}/{n}") for n in range(2, 4)]
        bodies = [response.body for response in await asyncio.gather(*calls)]
        try:
            await asyncio.wait_for(ctx.http.fetch_async(prompt + "/stuck"), 0.05)
        except TimeoutError:
            return ok(bodies)
    """
    done = run(agent(body, keyword="async def"), site.url, "--allow-http", site.host)
    assert done.data == ["/0", "/1", "/2", "/3"]


def test_a_busy_task_does_not_starve_a_call(agent, server):
    site = server(Reply("seen"))
    body = """
        call = asyncio.create_task(ctx.http.fetch_async(prompt))
        while not call.done():
            await asyncio.sleep(0)
        return ok(call.result().body)
    """
    assert run(agent(body, keyword="async def"), site.url, "--allow-http", site.host).data == "seen"


def test_generations_keep_friday_s_shapes(agent, server):
    model = server(chat("cut sh", "length"), chat('{"n": 1}'), Reply({"error": {"message": "no"}}, 400))
    body = """
        picture = [{"type": "text", "text": "see"}, image(b"png", "image/png")]
        text = ctx.llm.generate([{"role": "user", "content": picture}], max_tokens=5)
        structured = ctx.llm.generate_object([{"role": "user", "content": "x"}], {"type": "object"})
        try:
            ctx.llm.generate("x")
        except LlmError as error:
            failure = [error.kind, error.status]
        return ok([text.text, text.finish_reason, text.usage, structured.text, structured.object, failure])
    """
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    done = run(agent(body), "", *MODEL, env=model.as_openai)
    assert done.data == ["cut sh", "length", usage, None, {"n": 1}, ["upstream", 400]]
    assert b"image/png;base64,cG5n" in model.requests[0].body


def test_a_stream_gives_pieces_and_raises_when_cut(agent, server):
    def cut():
        yield "half"
        raise Hangup

    model = server(chat_stream(["a", "b"]), chat_stream(cut()))
    body = """
        whole = ctx.llm.stream("x")
        seen = ["".join([piece async for piece in whole]), whole.finish().text]
        try:
            for piece in ctx.llm.stream("y"):
                seen.append(piece)
        except LlmError as error:
            return ok([*seen, error.kind])
    """
    done = run(agent(body, keyword="async def"), "", *MODEL, env=model.as_openai)
    assert done.data == ["ab", "ab", "half", "interrupted"]


def test_the_tool_loop_uses_a_real_server(agent, server, tmp_path):
    calls = [("get_current_time", {"timezone": zone}) for zone in ("UTC", "Nowhere/Land")]
    model = server(chat_calling(*calls), chat("It is late"))
    write(
        tmp_path,
        {"islet.toml": f'[mcp.time]\ncommand = "{sys.executable}"\nargs = ["-m", "mcp_server_time"]\n'},
    )
    body = """
        outcome = ctx.llm.run_tools("What time is it?")
        raw = ctx.tools.call("get_current_time", {"timezone": "Nowhere/Land"})
        outputs = [part["output"]["type"] for part in outcome.messages[2]["content"]]
        return ok([outcome.text, outcome.usage["prompt_tokens"], outputs, raw["isError"]])
    """
    assert run(agent(body), "", *MODEL, env=model.as_openai).data == [
        "It is late",
        6,
        ["text", "error-text"],
        True,
    ]
    assert [message["tool_call_id"] for message in model.requests[1].json["messages"][2:]] == ["c0", "c1"]


def test_artifacts_are_stored_and_read(agent, tmp_path):
    body = """
        ref = ctx.tools.create_artifact("Rows", "A list of rows", "[1, 2]", mime_type="application/json")
        given = AgentInput({"artifactRefs": [vars(ref)]}, ctx.tools)
        return ok([ctx.tools.get_artifact(ref.id)["title"], given.artifact_json()])
    """
    assert run(agent(body), "", "--artifacts", tmp_path / "store").data == ["Rows", [1, 2]]


def test_events_keep_their_order_and_text(agent):
    done = run(agent('ctx.stream.intent("first")\nctx.stream.emit("note", "[1/3] step")\nreturn ok(1)'))
    assert done.stderr.index("first") < done.stderr.index("[1/3] step")


def test_typed_input_is_found_and_checked(tmp_path):
    text = """
from dataclasses import dataclass
from islet import agent, ok

@agent(id="typed", version="1", description="d", http_hosts=["example.com"])
def handler(request: Request, ctx):
    return ok(request)

type Count = int

@dataclass
class Request:
    counts: list[Count]
"""
    folder = write(tmp_path, {"agent.py": text})
    assert run(folder, "{" * 8_000_000 + '{"x": 1} {"config": {"counts": [1]}}').data == {"counts": [1]}
    assert "counts[0]: expected an integer" in run(folder, '{"counts": ["x"]}').error["message"]


def test_a_sibling_may_shadow_the_standard_library(agent, tmp_path):
    write(tmp_path, {"secrets.py": "import agent\nOWNER = agent.__name__"})
    assert run(agent("import secrets\nreturn ok(secrets.OWNER)")).data == "__main__"


def test_a_file_saved_on_windows_runs(tmp_path):
    text = "\ufeff" + source('return ok("""é\n""".split("\\n")[0])').replace("\n", "\r\n")
    assert run(write(tmp_path, {"agent.py": text})).data == "é"
