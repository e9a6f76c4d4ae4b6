"""`islet run`: input, output, exit status, variables and config."""

import json
import os
import pty
import signal
import subprocess

import pytest
from harness import islet, spawn

DATETIME = {
    "timezone": "Europe/Paris",
    "timestamp": "2026-06-01T12:00:00.000Z",
    "localDate": "Monday, June 1, 2026",
    "localTime": "14:00",
    "timezoneOffset": "+02:00",
}
CONTEXT = {
    "env": {"GREETING": "bonjour", "OTHER_AGENTS_TOKEN": "withheld"},
    "config": {"big": 123456789012345678901234567890, "é": [None]},
    "input": {"task": "t", "config": {"n": 1}},
    "session": {"id": "s", "workspace_id": "w", "user_id": "u", "datetime": DATETIME},
    "output_schema": {"type": "object"},
    "skills": [{"name": "n", "description": "d", "instructions": "i"}],
}


@pytest.fixture
def inspect(component, tmp_path):
    def run(context, *flags):
        file = tmp_path / "context.json"
        file.write_bytes(context if isinstance(context, bytes) else json.dumps(context, indent=2).encode())
        return islet(
            "run", component("examples/context-inspector"), "hi", "--context", file, "--json", *flags
        )

    return run


def test_stdout_holds_only_the_data(probe, echo):
    done = islet("run", probe.component, json.dumps([{"progress": "step"}, {"print": "noise"}]))
    assert (done.status, done.stdout, done.stderr) == (0, "[null,null]\n", "· step\n| noise\n")
    assert islet("run", echo, "héllo").stdout == "héllo\n"


def test_a_large_prompt_comes_from_stdin(echo):
    prompt = 'é"\n' * 2_000_000
    assert islet("run", echo, "-", "--json", stdin=prompt).data == prompt


@pytest.mark.parametrize(
    ("stdin", "cause"), [(b"\xff", "UTF-8"), (b"x" * (33 << 20), "32 MiB")], ids=["bytes", "size"]
)
def test_an_unusable_prompt_is_refused(echo, stdin, cause):
    done = islet("run", echo, "-", "--json", stdin=stdin)
    assert (done.status, done.error["kind"]) == (2, "input")
    assert cause in done.error["message"]


def test_failures_have_their_kind_and_status(probe):
    failed = probe.run([{"fail": "no luck"}])
    assert (failed.status, failed.json) == (
        1,
        {"ok": False, "error": {"kind": "agent", "message": "no luck"}},
    )
    panicked = probe.run([{"nonsense": {}}])
    assert (panicked.status, panicked.error["kind"]) == (1, "panic")
    stopped = probe.run([{"sleep": 60_000}], "--timeout", "50ms")
    assert (stopped.status, stopped.error["kind"]) == (3, "timeout")
    plain = islet("run", probe.component, '[{"fail": "no luck"}]')
    assert (plain.status, plain.stdout, plain.stderr) == (1, "", "error: no luck\n")


def test_a_signal_cancels_the_run(probe):
    steps = json.dumps([{"progress": "started"}, {"sleep": 600_000}])
    process = spawn("run", probe.component, steps, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert b"started" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0])["error"]["kind"] == "cancelled"


def test_a_terminal_gets_a_spinner_and_no_control_characters_from_the_guest(probe):
    title = "\x1b]0;owned\x07"
    steps = json.dumps([{"progress": title}, {"print": title}, {"sleep": 300}, {"fail": title}])
    ours, theirs = pty.openpty()
    process = spawn("run", probe.component, steps, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 1
    assert b"\x1b]" not in shown
    assert shown.count(rb"\u001b]0;owned\u0007") > 3, "three lines, and the spinner's message"


def test_the_context_comes_back_whole(inspect):
    data = inspect(CONTEXT).data
    session = data.pop("session")
    assert data == {
        "prompt": "hi",
        **{key: CONTEXT[key] for key in CONTEXT if key != "session"},
        "env": {"GREETING": "bonjour"},
    }
    assert (session["id"], session["workspace_id"], session["user_id"]) == ("s", "w", "u")
    assert session["datetime"] == DATETIME["timestamp"]
    assert session["zone"]["timezone"] == "Europe/Paris"


def test_a_context_saved_on_windows_reads_the_same(inspect):
    saved = b"\xef\xbb\xbf" + json.dumps(CONTEXT, indent=2).replace("\n", "\r\n").encode() + b"\r\n\r\n"
    assert inspect(saved).data == inspect(CONTEXT).data


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ({"outputSchema": {}}, 'unknown key "outputSchema"'),
        ({"config": [1]}, "context.config must be a JSON object"),
        ({"env": {"PORT": 80}}, "context.env.PORT must be a string"),
        ({"session": {"datetime": "1/2/2027"}}, "ISO 8601"),
        (b'{"config": {},\n}', "line 2"),
        (b'{"config": {"a": ' + b"[" * 500 + b"]" * 500 + b"}}", "nests deeper than 128"),
    ],
    ids=["key", "config", "env", "datetime", "syntax", "depth"],
)
def test_a_bad_context_names_the_cause(inspect, context, cause):
    done = inspect(context)
    assert (done.status, done.error["kind"]) == (2, "input")
    assert cause in done.error["message"]


def test_the_runners_environment_reaches_an_agent_only_by_name(probe):
    steps, runner = [{"env": "DECLARED"}, {"env": "EXTRA"}], {"DECLARED": "a", "EXTRA": "b"}
    ungranted = probe.run(steps, env=runner)
    assert ungranted.data == [None, None]
    assert "--env EXTRA" in ungranted.stderr
    assert "DECLARED" not in ungranted.stderr, "an optional variable that is unset is no cause for a warning"
    assert probe.run(steps, "--env", "DECLARED", "--env", "EXTRA=c=d", env=runner).data == ["a", "c=d"]


def test_an_env_file_is_cut_down(probe, tmp_path):
    file = tmp_path / ".env"
    file.write_bytes(b'\xef\xbb\xbf# note\r\nexport DECLARED="a b"\r\n\r\nX_ONE=$HOME\r\nY=3\r\n')
    done = probe.run(
        [{"env": "DECLARED"}, {"env": "X_ONE"}, {"env": "Y"}], "--env-file", file, "--allow-env", "X_*"
    )
    assert done.data == ["a b", "$HOME", None]
    assert "--allow-env Y" in done.stderr


def test_a_config_beside_a_component_grants_nothing(probe, tmp_path):
    copy = tmp_path / "probe.wasm"
    copy.write_bytes(probe.component.read_bytes())
    (tmp_path / "islet.toml").write_text('[env]\nEXTRA = "granted"\n')
    run = ("run", copy, '[{"env": "EXTRA"}]', "--json")
    assert islet(*run, cwd=tmp_path).data == [None]
    assert islet(*run, "--config", "islet.toml", cwd=tmp_path).data == ["granted"]
    assert islet(*run, "--config", "islet.toml", "--env", "EXTRA=flag", cwd=tmp_path).data == ["flag"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[allow]\nhtp = []", "line 2: unknown field `htp`"),
        ('[allow]\nhttp = ["https://a.test/"]', "leave out the scheme"),
        ('[limits]\nmax-memory = "lots"', "256MiB"),
        ("[secrets.A]", "needs `hosts`"),
        ("[mcp.a]", "either command or url"),
        ('model = "gpt"', "provider:model"),
    ],
)
def test_a_bad_config_names_the_cause(echo, tmp_path, text, cause):
    (tmp_path / "islet.toml").write_text(text)
    done = islet("run", echo, "--json", "--config", tmp_path / "islet.toml")
    assert (done.status, done.error["kind"]) == (2, "config")
    assert cause in done.error["message"]


@pytest.mark.parametrize(
    "grant", ["--allow-tool x", "--allow-mcp x", "--allow-env X", "--allow-model gpt-5", "--secret X=a.test"]
)
def test_a_grant_that_matches_nothing_gets_a_warning(echo, grant):
    done = islet("run", echo, "hi", *grant.split(), env={"X": "long enough"})
    assert done.stdout == "hi\n"
    assert done.stderr.startswith("warning: ")


def test_inspect_shows_what_an_agent_asks_for_and_never_builds(probe, tmp_path):
    shown = islet("inspect", probe.component).stdout
    for flag in ["--allow-http api.example.com", "--allow-mcp time", "mcp-server-time --local-timezone UTC"]:
        assert flag in shown
    metadata = islet("inspect", probe.component, "--json").json
    assert (metadata["id"], metadata["mcp"][0]["config"]["transport"]["type"]) == ("probe", "stdio")
    refused = islet("inspect", tmp_path)
    assert refused.status == 2
    assert "never builds" in refused.stderr
