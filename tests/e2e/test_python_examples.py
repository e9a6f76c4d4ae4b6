"""The Python examples, and the code in docs/python.md."""

import json
import subprocess
import sys

import pytest
from harness import ROOT
from projects import blocks, write
from python_agents import run
from servers import Reply, chat, chat_calling, chat_stream

MODEL = ("--model", "openai:scripted")


# A new block fails here until a test runs it.
GREETER, PLANNER, LINK_CHECKER, HELPER, HELPER_TEST = blocks(ROOT / "docs/python.md", "python")
[PACKAGE_GREETER] = blocks(ROOT / "guest-sdk/python/README.md", "python")


@pytest.mark.parametrize(
    ("text", "prompt", "data"),
    [
        (GREETER, "Ada", {"greeting": "Hello, Ada!"}),
        (PACKAGE_GREETER, "Ada", {"greeting": "Hello, Ada!"}),
        (PLANNER, '{"city": "Oslo", "start": "2030-01-02"}', "A slow trip to Oslo, from Wednesday"),
    ],
    ids=["greeter", "package", "planner"],
)
def test_the_manual_s_plain_agents(tmp_path, text, prompt, data):
    assert run(write(tmp_path, {"agent.py": text}), prompt).data == data


def test_the_manual_s_link_checker(tmp_path, server):
    site, other = server(Reply(status=404)), server(Reply())
    done = run(
        write(tmp_path, {"agent.py": LINK_CHECKER}), f"{site.url} {other.url}", "--allow-http", site.host
    )
    assert done.data == [404, "denied"]


def test_the_manual_s_tool_loop_and_its_test(tmp_path, server):
    model = server(chat_calling(("add", {"a": 2, "b": 3})), chat("5"))
    folder = write(tmp_path, {"agent.py": HELPER, "test_agent.py": HELPER_TEST})
    assert run(folder, "2 + 3?", env=model.as_openai).data == "5"
    assert model.requests[1].json["messages"][-1]["content"] == "5"
    sdk = {"PYTHONPATH": str(ROOT / "guest-sdk/python/src")}
    subprocess.run([sys.executable, "-B", "-m", "pytest", "-q"], cwd=folder, env=sdk, check=True)


def test_echo():
    assert run(ROOT / "examples/echo-python", "héllo").data == {"echo": "héllo"}


def test_issue_triage(server):
    issues = [
        {"number": 3, "title": "Add a theme", "body": None},
        {"number": 2, "title": "A pull request", "body": "", "pull_request": {}},
        {"number": 1, "title": "Files vanish", "body": "All of them"},
    ]
    github = server(Reply(issues))
    model = server(*(chat(json.dumps({"urgency": urgency, "reason": "r"})) for urgency in ("later", "now")))
    prompt = '## Signal Data\n```json\n{"config": {"operation": "triage", "repo": "a/b"}}\n```'
    grants = ("--allow-http", github.host, "--env", f"GITHUB_API_URL={github.url}")
    done = run(ROOT / "examples/issue-triage-python", prompt, *MODEL, *grants, env=model.as_openai)
    assert [(issue["number"], issue["urgency"]) for issue in done.data["issues"]] == [
        (1, "now"),
        (3, "later"),
    ]
    assert done.json["reasoning"] == "1 of 2 issues need attention now"
    assert github.requests[0].path.startswith("/repos/a/b/issues?")


def test_research(server):
    page = Reply("<script>hidden()</script><p>Islets are small.</p>")
    site = server(lambda request: page if request.path == "/islet" else Reply("gone", 404))
    model = server(chat('{"facts": ["They are small"]}'), chat_stream(["Quite ", "small."]))
    prompt = json.dumps({"question": "How big?", "urls": [f"{site.url}/islet", f"{site.url}/gone"]})
    done = run(
        ROOT / "examples/research-python", prompt, *MODEL, "--allow-http", site.host, env=model.as_openai
    )
    assert done.data["answer"] == "Quite small."
    assert [each["problem"] for each in done.data["sources"]] == [None, "upstream: HTTP status 404: gone"]
    assert model.requests[0].json["messages"][-1]["content"].endswith("Page:\nIslets are small.")
