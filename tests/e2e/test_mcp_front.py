"""`islet mcp`, driven by the official MCP client."""

import asyncio
import contextlib
import json
import subprocess

import jsonschema
import pytest
from harness import BINARY, ROOT, environment, islet, spawn, wait_until
from mcp import Client, MCPError, StdioServerParameters
from mcp_servers import Log, call, config, misbehaving, value
from servers import Reply


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["legacy", "auto"])
def connect(request):
    """Connects with the `initialize` handshake, and with the newest version of MCP."""

    def start(*args, env=None):
        server = StdioServerParameters(
            command=str(BINARY), args=["mcp", *map(str, args)], env=environment(env)
        )
        return Client(server, mode=request.param, read_timeout_seconds=120)

    return start


def prompt(*steps):
    return {"prompt": json.dumps(steps)}


def text(result):
    [block] = result.content
    return block.text


@pytest.mark.anyio
async def test_agents_are_tools_with_their_schemas(connect, component):
    agents = map(component, ["examples/echo", "examples/extract-invoice", "tests/guests/operations"])

    async with connect(*agents) as client:
        echo, extract, operations = (await client.list_tools()).tools
        assert (echo.name, extract.name, operations.name) == ("echo", "extract-invoice", "operations")
        assert echo.input_schema["required"] == ["prompt"]
        assert "Example: Invoice 17" in extract.description
        assert "vendor" in extract.output_schema["properties"]
        assert text(await client.call_tool("echo", {"prompt": 'say "é"\n'})) == 'say "é"\n'

        count = {"input": {"operation": "count", "range": {"from": 2, "to": 4}}}
        jsonschema.validate(count, operations.input_schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"input": {"operation": "count", "range": {}}}, operations.input_schema)
        counted = await client.call_tool("operations", count)
        assert (counted.structured_content, text(counted)) == ({"result": [2, 3, 4]}, "[2,3,4]")


@pytest.mark.anyio
async def test_plain_objects_go_as_they_are_and_extras_are_meta(connect, component, server, tmp_path):
    repo = {"full_name": "acme/anvil", "stargazers_count": 2**60 + 1, "open_issues_count": 0}
    api = server(Reply(repo))
    grants = ["--allow-http", api.host, "--env", f"GITHUB_API_URL={api.url}", "--artifacts", tmp_path]

    async with connect(component("examples/repo-report"), *grants) as client:
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool("repo-report", {"repos": ["acme/anvil"]})

    assert (tool.input_schema["required"], tool.output_schema["required"]) == (
        ["repos"],
        ["repos", "problems"],
    )
    assert result.structured_content == json.loads(text(result)) == {"repos": [repo], "problems": []}
    [artifact] = result.meta["islet"]["artifactRefs"]
    assert (tmp_path / artifact["id"]).is_dir()


@pytest.mark.anyio
async def test_failures_are_results_that_name_the_cause(connect, probe, component):
    cases = [
        ("probe", prompt({"fail": "out of anvils"}), "out of anvils"),
        ("probe", {}, "`prompt` is missing"),
        ("probe", {"prompt": 1}, "must be a string"),
        ("operations", {"input": {"operation": "halve"}}, "halve"),
    ]
    async with connect(probe.component, component("tests/guests/operations")) as client:
        for tool, arguments, cause in cases:
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert cause in text(result)
        with pytest.raises(MCPError, match="the tools are probe, operations"):
            await client.call_tool("other", {})


@pytest.mark.anyio
async def test_events_are_progress_in_order(connect, probe):
    seen = []

    async def on_progress(progress, _total, message):
        seen.append((progress, message))

    async with connect(probe.component) as client:
        steps = [{"progress": f"step {number}"} for number in range(1, 51)]
        await client.call_tool("probe", prompt(*steps), progress_callback=on_progress)

    assert seen == [(number, f"step {number}") for number in range(1, 51)]


@pytest.mark.anyio
async def test_runs_overlap_share_a_server_and_stop_when_cancelled(connect, probe, tmp_path):
    log = Log(tmp_path / "server.log")

    async with connect(probe.component, *config(tmp_path, a=misbehaving("--log", log.path))) as client:
        hanging = asyncio.create_task(client.call_tool("probe", prompt(call("hang"), call("who"))))
        await asyncio.to_thread(wait_until, lambda: log.sent("tools/call"), "the call")
        hanging.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await hanging
        await asyncio.to_thread(wait_until, lambda: log.sent("notifications/cancelled"), "the cancellation")

        met = await asyncio.gather(
            *(client.call_tool("probe", prompt(call("meet", count=4))) for _ in range(4))
        )

    assert [value(json.loads(text(result))[0]) for result in met] == log.pids() * 4
    assert "who" not in [each["params"]["name"] for each in log.sent("tools/call")]
    log.assert_all_ended()


def test_stdout_holds_only_protocol_and_the_end_of_input_ends_the_server(probe):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    steps = prompt({"print": "from the guest"}, {"progress": "unasked"}, call("ungranted"))
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "probe", "arguments": steps}},
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with spawn("mcp", probe.component, env={"ISLET_LOG": "debug"}, text=True, **pipes) as front:
        lines = [json.dumps({"jsonrpc": "2.0", **message}) for message in messages]
        print("not JSON", *lines, sep="\n", file=front.stdin, flush=True)
        replies = [json.loads(front.stdout.readline()) for _ in range(2)]
        rest, stderr = front.communicate(timeout=60)

    assert [reply["id"] for reply in replies] == [1, 2]
    assert (rest, front.returncode) == ("", 0)
    assert "from the guest" in stderr


def test_bad_usage_leaves_stdout_empty(probe):
    for args, cause in [
        ([], "name an agent"),
        ([probe.component] * 2, "both have the id"),
        ([ROOT / "no.wasm"], "no.wasm"),
    ]:
        done = islet("mcp", *args)
        assert (done.status, done.stdout) == (2, "")
        assert cause in done.stderr
