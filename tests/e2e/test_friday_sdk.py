"""The scripted daemon proves itself on Friday's own SDK, and the same agent then behaves alike on Islet."""

import subprocess

import friday_schema as schema
import pytest
from friday_daemon import mcp_text, said, structured
from harness import ROOT

SOURCE = "tests/guests/friday-sdk"
GRANTS = (
    "--allow-tool",
    "add",
    "--allow-tool",
    "absent",
    "--allow-http",
    "example.test",
    "--allow-mcp",
    "issues",
)
CONTEXT = {
    "env": {"REGION": "north"},
    "config": {"depth": 2},
    "input": {"task": "look around"},
    "skills": [{"name": "maps", "description": "Reads maps", "instructions": "Hold it upright"}],
}


@pytest.fixture(params=["friday-agent-sdk", "islet"])
def entry(request, daemon, package, component):
    if request.param == "islet":
        return package(component(SOURCE), *GRANTS, config="friday.http = 'daemon'") / "agent"
    daemon.python = subprocess.check_output([ROOT / "scripts" / "friday-peer"], text=True).strip()
    return ROOT / SOURCE / "agent.py"


def test_registration(daemon, entry):
    assert daemon.register(entry).metadata == {
        "id": "tour",
        "version": "1.2.3",
        "description": "Tours the contract",
        "displayName": "Tour",
        "summary": "A tour",
        "constraints": "Only in tests",
        "expertise": {"examples": ["Show me around"]},
        "useWorkspaceSkills": True,
        "llm": {"provider": "anthropic", "model": "scripted", "temperature": 0.5, "max_tokens": 77},
        "environment": {
            "required": [{"name": "REGION", "description": "Where", "validation": "^[a-z]+$"}],
            "optional": [{"name": "TONE", "default": "dry", "linkRef": {"provider": "style", "key": "tone"}}],
        },
        "mcp": {
            "issues": {
                "transport": {"type": "stdio", "command": "issue-server", "args": ["--root", "${HOME}"]},
                "env": {
                    "MODE": "read",
                    "ISSUES_TOKEN": {"from": "link", "provider": "issues", "key": "token"},
                },
                "tools": {"deny": ["delete_issue"]},
            }
        },
    }


def test_execution(daemon, entry):
    daemon.llm = lambda request: structured({"n": 1}) if "output_schema" in request else said("Welcome")
    daemon.http = lambda request: {"status": 200, "headers": {}, "body": f"at {request['url']}"}
    daemon.tools["add"] = lambda args: mcp_text(args["a"] + args["b"])
    registered = daemon.register(entry)

    run = daemon.execute(registered.entry, "Hello", {**CONTEXT, "llm_config": registered.metadata["llm"]})

    assert run.result == {
        "data": {
            "region": "north",
            "config": {"depth": 2},
            "task": "look around",
            "workspace": "workspace",
            "skills": ["maps"],
            "text": "Welcome",
            "object": {"n": 1},
            "page": "at https://example.test/page",
            "tools": ["add"],
            "sum": mcp_text(3),
            "absent": "Unknown tool: absent",
        },
        "reasoning": "It was asked",
        "artifactRefs": [{"id": "a1", "type": "file", "summary": "A map"}],
        "outlineRefs": [{"service": "tour", "title": "The route"}],
    }
    assert run.events == [
        {"type": "data-intent", "data": {"content": "Touring"}},
        {"type": "data-tool-progress", "data": {"toolName": "guide", "content": "Done"}},
    ]
    assert run.requests("llm.generate")[0]["messages"] == [{"role": "user", "content": "Hello"}]
    assert daemon.execute(registered.entry, "fail", CONTEXT).error == "as asked"


@pytest.mark.parametrize(
    "fault",
    [
        {"summary": None},
        {"llm": {"provider": "groq"}},
        {"llm": {"temperature": None}},
        {"expertise": {}},
        {"mcp": {"a": {"transport": {"type": "stdio", "command": "a", "env": {}}}}},
        {"mcp": {"a": {"transport": {"type": "http", "url": "u"}, "tools": {"allow": [], "deny": []}}}},
        {
            "mcp": {
                "a": {"transport": {"type": "http", "url": "u"}, "env": {"A": {"from": "link", "key": "k"}}}
            }
        },
    ],
)
def test_the_scripted_daemon_refuses_what_the_real_one_does(fault):
    sound = {"id": "a", "version": "1", "description": "d", "unknown": None}
    assert not schema.faults(schema.METADATA, sound)
    assert schema.faults(schema.METADATA, {**sound, **fault})
