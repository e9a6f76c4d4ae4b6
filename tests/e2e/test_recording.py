"""`--record` and `--replay`."""

import json
import subprocess

import pytest
from harness import islet, spawn
from servers import Reply, chat, chat_stream


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def replay(probe, recording):
    return lambda *flags: islet("run", probe.component, "--replay", recording, "--json", *flags)


def edit(recording, old, new):
    """Changes the recorded prompt, which for the probe is the same as editing the agent."""
    header, rest = recording.read_text().split("\n", 1)
    assert old in header
    recording.write_text(header.replace(old, new, 1) + "\n" + rest)


def test_a_replay_gives_the_same_with_no_server_key_or_grant(probe, server, recording, replay):
    api = server(lambda request: Reply(b"\xff" + request.path.encode(), delay=int(request.path[1:]) / 10))
    model = server(lambda _: chat_stream(["a", "b"]), chat('{"n": 1}'))
    steps = [
        {"clock": {}},
        {"random": {}},
        {"order": [{"http": {"url": f"{api.url}/{n}"}} for n in (4, 0, 2)]},
        {"race": [{"http": {"url": f"{api.url}/600"}}], "timeout_ms": 20},
        {"progress": "half way"},
        {"all": [{"llm": {"prompt": "p", "streaming": True}}, {"http": {"url": f"{api.url}/0"}}]},
        {"llm": {"prompt": "p", "output_schema": {}}},
        {"tool": {"name": "refused"}},
        {"sleep": 10},
        {"clock": {}},
    ]
    live = probe.run(steps, "--record", recording, "--allow-http", api.host, env=model.as_openai)
    sent = len(api.requests + model.requests)
    again = replay()
    assert (live.status, again.json, again.stderr) == (0, live.json, "· half way\n")
    assert len(api.requests + model.requests) == sent
    assert model.as_openai["OPENAI_API_KEY"] not in recording.read_text()
    assert probe.call({"random": {}}) != live.data[1]


def test_a_replay_does_not_wait(probe, recording, replay):
    probe.run([{"sleep": 7}], "--record", recording)
    edit(recording, ": 7}", ": 3600000}")
    assert replay("--timeout", "60s").data == [None]


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("first", "other", ['-    "name": "first"', '+    "name": "other"']),
        ("}}]", '}}, {\\"tool_list\\": {}}]', ["no call 1", '+  "tool_list"']),
        ('\\"tool\\"', '\\"clock\\"', ["without making a recorded call", '-    "name": "first"']),
    ],
    ids=["different", "more", "fewer"],
)
def test_asking_for_something_else_stops_and_shows_the_difference(probe, recording, replay, old, new, shown):
    probe.run([{"tool": {"name": "first"}}], "--record", recording)
    edit(recording, old, new)
    done = replay()
    assert (done.status, done.error["kind"]) == (3, "diverged")
    assert all(text in done.error["message"] for text in shown), done.error["message"]


def test_a_replay_says_how_its_result_differs(probe, recording, replay):
    probe.run([{"sleep": 1}], "--record", recording)
    assert replay().stderr == ""
    edit(recording, "}]", '}, {\\"progress\\": \\"new\\"}]')
    done = replay()
    assert done.data == [None, None]
    assert "the result differs from the recorded one" in done.stderr
    assert "+    null," in done.stderr


def test_only_its_owner_can_read_it_and_credential_headers_are_digests(probe, server, recording):
    api = server(Reply())
    recording.write_text("an older file")
    recording.chmod(0o644)
    request = {
        "url": api.url,
        "headers": {"Authorization": "Bearer ${DECLARED}${DECLARED}", "Accept": "text/x"},
    }
    probe.run([{"http": request}], "--record", recording, "--allow-http", api.host, "--env", "DECLARED=half")
    assert recording.stat().st_mode & 0o777 == 0o600
    [start] = [
        entry["start"] for entry in map(json.loads, recording.read_text().splitlines()) if "start" in entry
    ]
    headers = dict(start["request"]["http"]["headers"])
    assert (headers["Authorization"][:7], headers["Accept"]) == ("sha256:", "text/x")
    assert "halfhalf" not in recording.read_text()


def test_a_plain_credential_is_refused_and_the_old_recording_kept(probe, recording):
    recording.write_text("an older file")
    done = probe.run([], "--record", recording, "--env", "API_TOKEN=plain value")
    assert done.status == 2
    assert "--secret API_TOKEN=HOST" in done.error["message"]
    assert recording.read_text() == "an older file"


def test_a_killed_run_leaves_a_readable_prefix(probe, recording, replay):
    steps = json.dumps([{"progress": "reached"}, {"sleep": 600_000}])
    with spawn("run", probe.component, steps, "--record", recording, stderr=subprocess.PIPE) as process:
        assert b"reached" in process.stderr.readline()
        process.kill()
    with recording.open("a") as file:
        file.write('{"wake":{"a')
    done = replay()
    assert "reached" in done.stderr
    assert "its run was killed" in done.error["message"]


def test_a_run_that_the_host_stopped_replays_as_stopped(probe, recording, replay):
    live = probe.run([{"sleep": 600_000}], "--record", recording, "--timeout", "50ms")
    assert replay().error == live.error


def test_a_recording_saved_on_windows_replays(probe, recording, replay):
    live = probe.run([{"clock": {}}, {"tool_list": {}}], "--record", recording)
    recording.write_bytes(b"\xef\xbb\xbf" + recording.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert replay().data == live.data


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "not a recording"),
        (lambda text: text.replace('"version":2', '"version":99'), "format 99"),
        (lambda text: text.replace('{"clock"', '{"clack"'), "line 2 is damaged"),
        (lambda text: text.replace("\n", "\r"), "CR alone"),
        (lambda text: text.replace('"version":2', '"version":2.0'), "floating point"),
    ],
    ids=["empty", "newer", "damaged", "cr", "header"],
)
def test_an_unreadable_recording_names_the_cause(probe, recording, replay, damage, cause):
    probe.run([{"clock": {}}], "--record", recording)
    recording.write_text(damage(recording.read_text()))
    done = replay()
    assert done.status == 2
    assert cause in done.error["message"]
