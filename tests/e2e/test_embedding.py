"""The program in examples/embedding, which uses the libraries as an embedder does."""

import json
import signal

import pytest
from harness import TARGET
from servers import Reply, chat
from workers import Worker

KEY = "sk-from-the-embedders-vault"


@pytest.fixture
def embed(probe, tmp_path):
    started = []

    def start(config="", keys=None, env=None):
        files = tmp_path / "islet.toml", tmp_path / "keys.json"
        files[0].write_text(config)
        files[1].write_text(json.dumps(keys or {}))
        command = [TARGET / "debug" / "embedding", probe.component, *files]
        started.append(Worker(tmp_path / "embedding.log", command=command, env=env))
        return started[-1].await_ready()

    yield start
    for each in started:
        each.kill()


def tool(name, **arguments):
    return {"tool": {"name": name, "arguments": arguments}}


def test_its_own_tool_stands_beside_an_mcp_server(embed):
    program = embed('mcp.time.command = "mcp-server-time"')
    steps = [{"tool_list": {}}, tool("check_stock", item="rope"), tool("get_current_time", timezone="UTC")]

    listed, stock, time = program.run("probe", steps).json["data"]

    assert [it["name"] for it in listed["ok"]] == ["convert_time", "get_current_time", "check_stock"]
    assert json.loads(stock["ok"]["text"]) == {"item": "rope", "in_stock": 12}
    assert json.loads(time["ok"]["text"])["timezone"] == "UTC"
    program.process.send_signal(signal.SIGINT)
    assert program.process.wait(30) == 0


@pytest.mark.parametrize(("config", "granted"), [("", True), ('allow.tools = ["get_*"]', False)])
def test_the_operators_grants_apply_to_its_tool(embed, config, granted):
    [reply] = embed(config).run("probe", [tool("check_stock", item="lamp")]).json["data"]
    assert ("ok" in reply) if granted else ("--allow-tool check_stock" in reply["error"]["message"])


def test_its_keys_come_from_no_environment_and_are_scrubbed(embed, server):
    model, decoy = server(chat(f"Your key is {KEY}")), server(chat("wrong"))
    program = embed(keys={**model.as_openai, "OPENAI_API_KEY": KEY}, env=decoy.as_openai)

    [reply] = program.run("probe", [{"llm": {"prompt": "Hi"}}]).json["data"]

    assert reply["ok"]["text"] == "Your key is [redacted:OPENAI_API_KEY]"
    assert model.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert decoy.requests == []


def test_its_network_backend_never_sees_a_name_that_resolves_out_of_reach(embed, server):
    site = server(Reply("hello"))
    program = embed(f'allow.http = ["*:*", "{site.host}"]')
    by_name = f"http://localhost:{site.server_port}/"

    granted, refused = program.run("probe", [{"http": {"url": url}} for url in (site.url, by_name)]).json[
        "data"
    ]

    assert granted["ok"]["body"] == "hello"
    assert "--allow-private-http localhost" in refused["error"]["message"]
    assert program.log == f"audit: GET {site.url}\n"
