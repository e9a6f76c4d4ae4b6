"""The Rust examples, run as their READMEs say."""

import json

from harness import ROOT, islet
from servers import Reply, chat, chat_calling

EXAMPLES = ROOT / "examples"


def test_echo_is_small_and_echoes(component):
    echo = component("examples/echo")
    assert echo.stat().st_size <= 200_000
    assert islet("run", echo, 'é "null" 🏝', "--json").data == 'é "null" 🏝'


def test_context_inspector_gives_back_every_field(tmp_path):
    context = {
        "env": {"GREETING": "hei"},
        "config": {"big": 10**30},
        "input": {"task": "look", "config": {"n": 1}},
        "output_schema": {"type": "object"},
        "skills": [{"name": "tone", "description": "How to write", "instructions": "Be brief"}],
    }
    ids = {"id": "s", "workspace_id": "w", "user_id": "u"}
    datetime = {
        "timezone": "Europe/Oslo",
        "timestamp": "2027-01-02T09:00:00Z",
        "localDate": "2027-01-02",
        "localTime": "10:00",
        "timezoneOffset": "+01:00",
    }
    file = tmp_path / "context.json"
    file.write_text(json.dumps({**context, "session": {**ids, "datetime": datetime}}))

    data = islet("run", EXAMPLES / "context-inspector", "hi", "--context", file, "--json").data

    zone = {
        "timezone": "Europe/Oslo",
        "local_date": "2027-01-02",
        "local_time": "10:00",
        "timezone_offset": "+01:00",
    }
    assert data == {
        "prompt": "hi",
        **context,
        "session": {**ids, "datetime": "2027-01-02T09:00:00Z", "zone": zone},
    }


def test_extract_invoice_gets_its_object_after_one_repair(server):
    lines = [{"description": "Anvils", "amount": 96}]
    invoice = {
        "vendor": "Acme",
        "number": "17",
        "due_date": None,
        "currency": "EUR",
        "lines": lines,
        "total": 96,
    }
    provider = server(chat(json.dumps({**invoice, "total": "lots"})), chat(json.dumps(invoice)))

    flags = ["--model", "openai:scripted", "--json"]
    done = islet("run", EXAMPLES / "extract-invoice", "Invoice 17", *flags, env=provider.as_openai)

    assert done.data == invoice
    assert done.json["reasoning"] == "The lines add up to the total."
    assert "The ISO 4217 code" in provider.requests[0].body.decode()


def test_time_assistant_uses_the_real_server_and_its_own_function(server):
    convert = {"source_timezone": "UTC", "time": "09:00", "target_timezone": "Asia/Tokyo"}
    provider = server(chat_calling(("convert_time", convert), ("user_timezone", {})), chat("It is 18:00."))
    flags = ["--model", "openai:scripted", "--json"]
    done = islet("run", EXAMPLES / "time-assistant", "09:00 UTC in Tokyo?", *flags, env=provider.as_openai)

    assert done.data == "It is 18:00."
    offered = {tool["function"]["name"] for tool in provider.requests[0].json["tools"]}
    assert offered == {"get_current_time", "convert_time", "user_timezone"}
    converted, zone = provider.requests[1].json["messages"][-2:]
    assert "T18:00:00+09:00" in converted["content"]
    assert "time zone is unknown" in zone["content"]


def test_repo_report_fans_out_and_returns_refs(server, tmp_path):
    def github(request):
        name = request.path.removeprefix("/repos/")
        if name == "a/gone":
            return Reply("Not Found", status=404)
        return Reply({"full_name": name, "stargazers_count": len(name), "open_issues_count": 1})

    api = server(github)
    prompt = 'Compare {these}: {"repos": ["a/b", "a/gone", "a/longest"]}'
    flags = ["--env", f"GITHUB_API_URL={api.url}", "--env", "GITHUB_TOKEN=t", "--allow-http", api.host]
    done = islet("run", EXAMPLES / "repo-report", prompt, *flags, "--artifacts", tmp_path, "--json")

    assert [repo["full_name"] for repo in done.data["repos"]] == ["a/longest", "a/b"]
    assert done.data["problems"] == [f"a/gone: HTTP 404 from {api.url}/repos/a/gone: Not Found"]
    assert {request.headers["Authorization"] for request in api.requests} == {"Bearer t"}
    [artifact], [outline] = done.json["artifactRefs"], done.json["outlineRefs"]
    assert artifact["summary"] == "a/longest leads with 9 stars"
    assert outline["artifactId"] == artifact["id"]
    assert any(
        "| `a/longest` | 9 | 1 |" in file.read_text() for file in tmp_path.rglob("*") if file.is_file()
    )
