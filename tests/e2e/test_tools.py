"""An agent's tool calls to real MCP servers, and the grants that allow them."""

import re
import socket
import subprocess
import tomllib

import pytest
from harness import ROOT, environment, wait_until
from mcp_servers import LIST, call, config, names, value
from projects import blocks
from servers import Reply

TIME = {"command": "mcp-server-time", "args": ["--local-timezone", "UTC"]}
EVERYTHING = {"command": "mcp-server-everything", "args": ["stdio"]}
NOW = call("get_current_time", timezone="Asia/Tokyo")
# The server has no setting for its address, and would listen on all of them.
ON_LOOPBACK = """data:text/javascript,import { Server } from "node:net";
const { listen } = Server.prototype;
Server.prototype.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };"""


class EverythingOnHttp:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.table = {"url": f"http://127.0.0.1:{self.port}/mcp"}
        self.start()

    def start(self):
        script = ROOT / "node_modules" / ".bin" / "mcp-server-everything"
        command = ["node", "--import", ON_LOOPBACK, script, "streamableHttp"]
        self.process = subprocess.Popen(
            command, env=environment({"PORT": self.port}), stdout=subprocess.DEVNULL
        )
        wait_until(self.is_listening, "server-everything", seconds=60)

    def is_listening(self):
        assert self.process.poll() is None, "server-everything did not start; run `npm ci`"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def on_http():
    started = EverythingOnHttp()
    yield started
    started.stop()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_server_everything(probe, tmp_path, request, transport):
    table = EVERYTHING if transport == "stdio" else request.getfixturevalue("on_http").table
    steps = [
        LIST,
        call("echo", message="héllo \U0001f30d\nline"),
        call("get-structured-content", location="Chicago"),
        call("get-tiny-image"),
        call("get-sum", a="one"),
        call("no-such-tool"),
        {"order": [call("trigger-long-running-operation", duration=1, steps=4), call("get-sum", a=1, b=2)]},
    ]
    listed, echoed, structured, image, bad, unknown, order = probe.run(
        steps, *config(tmp_path, all=table)
    ).data

    echo = next(tool for tool in listed["ok"] if tool["name"] == "echo")
    assert echo["description"]
    assert echo["input_schema"]["required"] == ["message"]
    # It adds tools for clients that offer these.
    assert not re.search("sampling|roots|elicitation", " ".join(names(listed)))
    assert echoed["ok"]["text"] == "Echo: héllo \U0001f30d\nline"
    assert set(value(structured)) == {"temperature", "conditions", "humidity"}
    assert "image" in [part["type"] for part in image["ok"]["raw"]["content"]]
    assert bad["ok"]["is_error"]
    assert unknown["error"]["kind"] == "invalid-request"
    assert "no-such-tool" in unknown["error"]["message"]
    assert order == [1, 0]


def test_a_restarted_http_server_gets_a_new_session(probe, tmp_path, on_http, server):
    def restart(_request):
        on_http.stop()
        on_http.start()
        return Reply()

    trigger = server(restart)
    steps = [call("echo", message="a"), {"http": {"url": trigger.url}}, call("echo", message="b")]
    flags = (*config(tmp_path, all=on_http.table), "--allow-http", trigger.host)

    before, restarted, after = probe.run(steps, *flags).data

    assert restarted["ok"]["status"] == 200
    assert (before["ok"]["text"], after["ok"]["text"]) == ("Echo: a", "Echo: b")


def test_a_declared_server_needs_its_grant(probe):
    listed, refused = probe.run([LIST, NOW]).data
    assert names(listed) == []
    assert refused["error"]["kind"] == "denied"
    assert "--allow-mcp time" in refused["error"]["message"]

    steps = [LIST, NOW, call("get_current_time", timezone="Nowhere/Land")]
    listed, now, failed = probe.run(steps, "--allow-mcp", "time").data
    assert names(listed) == ["convert_time", "get_current_time"]
    assert value(now)["datetime"].endswith("+09:00")
    assert failed["ok"]["is_error"]


def test_allow_tool_narrows_the_tools_of_two_servers(probe, tmp_path):
    flags = (*config(tmp_path, all=EVERYTHING, time=TIME), "--allow-tool", "get_*", "--allow-tool", "echo")

    listed, now, echoed, refused = probe.run(
        [LIST, NOW, call("echo", message="x"), call("get-env")], *flags
    ).data

    assert names(listed) == ["echo", "get_current_time"]
    assert value(now)["timezone"] == "Asia/Tokyo"
    assert echoed["ok"]["text"] == "Echo: x"
    assert refused["error"]["kind"] == "denied"
    assert "--allow-tool get-env" in refused["error"]["message"]


def test_the_example_in_the_manual(probe, tmp_path, on_http):
    example = blocks(ROOT / "docs/mcp.md", "toml")[0]
    url = tomllib.loads(example)["mcp"]["tracker"]["url"]
    (tmp_path / "islet.toml").write_text(example.replace(url, on_http.table["url"]))

    listed = probe.call(LIST, "--config", tmp_path / "islet.toml", env={"TRACKER_TOKEN": "any-token"})

    assert {"get_current_time", "echo"} <= set(names(listed))
    assert "convert_time" not in names(listed)
