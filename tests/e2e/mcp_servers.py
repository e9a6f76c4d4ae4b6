"""Configs for MCP servers, and probe steps that use them."""

import json
import subprocess
import sys

from harness import ROOT, wait_until

MISBEHAVING = ROOT / "tests" / "servers" / "mcp_server.py"
LIST = {"tool_list": {}}


def call(name, timeout_ms=None, **arguments):
    return {"tool": {"name": name, "arguments": arguments, "timeout_ms": timeout_ms}}


def value(outcome):
    assert "ok" in outcome, outcome
    assert not outcome["ok"]["is_error"], outcome
    return outcome["ok"]["value"]


def names(outcome):
    assert "ok" in outcome, outcome
    return [tool["name"] for tool in outcome["ok"]]


def misbehaving(*flags, **keys):
    return {"command": sys.executable, "args": [str(MISBEHAVING), *map(str, flags)], **keys}


def config(folder, **servers):
    """Writes an islet.toml with these [mcp.ID] tables, and gives the flags that name it."""
    lines = [
        f"mcp.{name}.{key} = {json.dumps(setting)}"
        for name, table in servers.items()
        for key, setting in table.items()
    ]
    (folder / "islet.toml").write_text("\n".join(lines))
    return "--config", folder / "islet.toml"


class Log:
    """What a misbehaving server wrote under --log."""

    def __init__(self, path):
        self.path = path

    def entries(self):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def sent(self, method):
        return [entry for entry in self.entries() if entry.get("method") == method]

    def pids(self):
        return [entry["pid"] for entry in self.entries() if "pid" in entry]

    def assert_all_ended(self):
        assert self.pids()
        wait_until(lambda: not any(map(is_running, self.pids())), "the server's processes to end")


def ps(field, pid):
    return subprocess.run(
        ["ps", "-o", f"{field}=", "-p", str(pid)], capture_output=True, text=True
    ).stdout.strip()


def is_running(pid):
    return ps("stat", pid)[:1] not in ("", "Z")
