"""The sessions in the pages on fleets and durable jobs print what the pages show."""

import re
import shlex
import shutil
import subprocess

import pytest
from broker import free_port
from harness import BINARY, ROOT, environment
from projects import blocks


@pytest.mark.parametrize("page", ["fleet", "durable"])
def test_the_sessions(page, nats, serve, component, tmp_path):
    shutil.copy(component("examples/echo"), tmp_path / "echo.wasm")
    sessions = "".join(blocks(ROOT / "docs" / f"{page}.md", "console"))
    sessions = sessions.replace("8080", str(free_port()))
    sessions = sessions.replace("nats://127.0.0.1:4222", nats().url)
    commands = [
        part.split("\n", 1)
        for part in re.split(r"^\$ ", sessions.replace("\\\n", ""), flags=re.MULTILINE)[1:]
    ]
    assert commands
    for command, shown in commands:
        if command.startswith("islet serve"):
            printed = serve(*shlex.split(command)[2:-1], cwd=tmp_path).ready
        else:
            words = [BINARY if word == "islet" else word for word in shlex.split(command)]
            env = environment({"no_proxy": "127.0.0.1"})
            printed = subprocess.check_output(words, env=env, cwd=tmp_path, text=True, timeout=60)
        assert printed.strip() == shown.strip()
