"""Secrets: the guest holds a placeholder, and the value goes only where the operator said."""

import base64
import json
import urllib.parse

import pytest
from servers import Reply, chat

VALUE = "s3cr3t/+= value&9"
PLACEHOLDER = "islet-secret-API_TOKEN-placeholder"
BEARER = {"Authorization": "Bearer ${API_TOKEN}"}


@pytest.fixture
def run(probe):
    """Runs with the secret granted toward `api`, and HTTP toward every port of this machine."""

    def run(api, steps, *flags, env=None):
        grants = ("--secret", f"API_TOKEN={api.host}", "--allow-http", "127.0.0.1:*")
        done = probe.run(
            steps, *grants, *flags, env={"API_TOKEN": VALUE, "ISLET_LOG": "trace", **(env or {})}
        )
        assert VALUE not in done.stdout + done.stderr
        return done

    return run


def test_the_guest_sees_a_placeholder_and_the_host_sends_the_value(run, server):
    api = server(Reply())
    basic = "Basic " + base64.b64encode(f"me:{PLACEHOLDER}".encode()).decode()
    steps = [
        {"env": "API_TOKEN"},
        *({"http": {"url": api.url, "headers": it}} for it in [BEARER, {"Authorization": basic}]),
    ]
    assert run(api, steps).data[0] == PLACEHOLDER
    sent = [request.headers["Authorization"] for request in api.requests]
    assert sent == [f"Bearer {VALUE}", "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()]


def test_named_headers_and_parameters_take_it(run, server, tmp_path):
    api = server(Reply())
    (tmp_path / "islet.toml").write_text(
        '[secrets.API_TOKEN]\nhosts = ["a.test"]\nheaders = ["X-Key"]\nquery = ["key"]'
    )
    request = {"url": api.url, "headers": {"x-key": "${API_TOKEN}"}, "query": {"key": "${API_TOKEN}"}}
    [result] = run(api, [{"http": request}], "--config", tmp_path / "islet.toml").data
    [seen] = api.requests
    assert (seen.headers["X-Key"], urllib.parse.parse_qs(seen.path[2:])) == (VALUE, {"key": [VALUE]})
    assert result["ok"]["url"].endswith(PLACEHOLDER)


def test_a_placeholder_anywhere_else_is_refused(run, server, tmp_path):
    api, other = server(Reply()), server(chat("unreached"))
    steps = [
        {"http": {"url": other.url, "headers": BEARER}},
        {"http": {"url": api.url, "headers": {"X-Note": "${API_TOKEN}"}}},
        {"http": {"url": api.url, "query": {"q": "${API_TOKEN}"}}},
        {"http": {"url": api.url + "/${API_TOKEN}"}},
        {"http": {"url": api.url, "method": "POST", "body": "${API_TOKEN}"}},
        {"tool": {"name": "get_artifact", "arguments": {"artifactId": "${API_TOKEN}"}}},
        {"llm": {"prompt": "${API_TOKEN}"}},
    ]
    for result in run(api, steps, "--artifacts", tmp_path, env=other.as_openai).data:
        assert result["error"]["kind"] == "denied"
        assert "placeholder of secret API_TOKEN" in result["error"]["message"]
    assert api.requests + other.requests == []


def test_an_echo_is_scrubbed_in_every_form(run, server, tmp_path):
    def echo(request):
        sent = request.headers["Authorization"]
        forms = [
            sent,
            base64.b64encode(sent.encode()).decode(),
            urllib.parse.quote(sent),
            urllib.parse.quote_plus(sent),
        ]
        return Reply(json.dumps(forms).replace("/", "\\/"), headers={"X-Echo": sent})

    api, recording = server(echo), tmp_path / "run.jsonl"
    request = {"url": api.url, "headers": {**BEARER, "Accept-Encoding": "zstd"}}
    reply = run(api, [{"http": request}], "--record", recording).data[0]["ok"]
    assert [form.count("[redacted:API_TOKEN]") for form in json.loads(reply["body"])] == [1, 1, 1, 1]
    assert ["x-echo", "Bearer [redacted:API_TOKEN]"] in reply["headers"]
    assert "zstd" not in api.requests[0].headers["Accept-Encoding"]
    assert "s3cr3t" not in recording.read_text()


def test_a_redirect_takes_it_nowhere_else(run, server):
    other = server(Reply())
    leak = f"{other.url}/?seen={urllib.parse.quote(VALUE)}"
    api = server(*(Reply(status=307, headers={"Location": location}) for location in [other.url, leak]))
    followed, leaked = run(api, [{"http": {"url": api.url, "headers": BEARER}}] * 2).data
    assert followed["ok"]["status"] == 200
    assert leaked["error"]["kind"] == "denied"
    assert [request.headers["Authorization"] for request in other.requests] == [None]


@pytest.mark.parametrize("source", ["env file", "context"])
def test_the_value_may_come_from_a_file_or_the_context(run, server, tmp_path, source):
    api, file = server(Reply()), tmp_path / "values"
    values = {"API_TOKEN": VALUE, "DECLARED": f"a copy: {VALUE}"}
    lines = "".join(f"{name}={value}\n" for name, value in values.items())
    file.write_text(lines if source == "env file" else json.dumps({"env": values}))
    flag = "--env-file" if source == "env file" else "--context"
    done = run(
        api,
        [{"http": {"url": api.url, "headers": BEARER}}, {"env": "DECLARED"}],
        flag,
        file,
        env={"API_TOKEN": None},
    )
    assert api.requests[0].headers["Authorization"] == f"Bearer {VALUE}"
    assert done.data[1] == "a copy: [redacted:API_TOKEN]"


def test_a_missing_secret_fails_before_anything_is_sent(run, server):
    api = server(Reply())
    done = run(api, [{"http": {"url": api.url}}], env={"API_TOKEN": None})
    assert done.status == 2
    assert "secret API_TOKEN has no value" in done.error["message"]
    assert api.requests == []
