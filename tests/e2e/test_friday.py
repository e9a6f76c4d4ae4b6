"""The life of the process that Friday's daemon starts: it always replies, and leaves when it should."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading

import harness
import pytest
from friday_daemon import Daemon, Rejected, said
from harness import BINARY, wait_until

FOR_EVER = json.dumps([{"progress": "started"}, {"sleep": 600_000}])


@pytest.fixture
def agent(package, probe):
    return package(probe.component) / "agent"


@pytest.fixture
def small_daemon(nats, tmp_path):
    daemon = Daemon(nats(max_payload=4096), tmp_path)
    yield daemon
    daemon.close()


def bridge(component, *flags):
    return [BINARY, "friday", component, *flags]


def started(daemon, entry):
    run = daemon.start(entry, FOR_EVER)
    wait_until(lambda: run.events, "a live event")
    return run


def test_events_come_in_order_before_the_reply_and_output_stays_off_stdout(daemon, agent):
    words = [str(number) for number in range(3000)]

    run = daemon.execute(agent, json.dumps([{"print": "a line"}, *({"progress": word} for word in words)]))

    assert [event["data"]["content"] for event in run.events] == words
    assert run.data == [None] * 3001
    assert "a line" in run.stderr


def test_the_context_is_as_under_islet_run(daemon, package, component, tmp_path):
    inspector = component("examples/context-inspector")
    datetime = {"timezone": "Europe/Oslo", "timestamp": "2026-06-01T12:00:00Z", "localDate": "Monday"}
    context = {
        "env": {"GREETING": "hei"},
        "config": {"workDir": "/w"},
        "input": {"task": "t", "config": {"n": 2**70}},
        "session": {"id": "s", "workspace_id": "w", "user_id": "", "datetime": datetime},
        "output_schema": {"type": "object"},
    }
    (tmp_path / "context.json").write_text(json.dumps(context))
    direct = harness.islet("run", inspector, "é", "--json", "--context", tmp_path / "context.json").data

    assert daemon.execute(package(inspector) / "agent", "é", {**context, "new_key": 1}).data == direct
    assert direct["session"]["datetime"] == datetime["timestamp"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": '[{"fail": "no luck"}]'}, "no luck"),
        ({"prompt": "not a list"}, "a list of steps"),
        ({"body": b"{"}, "cannot read the request"),
        ({"body": b"null"}, "cannot read the request"),
        ({"body": b"\xff"}, "cannot read the request"),
        ({"prompt": "[]", "context": {"config": []}}, "context.config"),
    ],
)
def test_a_failure_is_a_reply(daemon, agent, options, cause):
    assert cause in daemon.execute(agent, **options).error


def test_a_limit_is_a_reply(daemon, package, probe):
    assert (
        "--timeout" in daemon.execute(package(probe.component, "--timeout", "50ms") / "agent", FOR_EVER).error
    )


def test_an_agent_that_cannot_load_says_why_at_once(daemon, probe, tmp_path):
    (tmp_path / "broken.wasm").write_text("broken")
    (tmp_path / "broken.toml").write_text("[alow]")
    broken_config = bridge(probe.component, "--config", tmp_path / "broken.toml")

    assert "not a WebAssembly component" in daemon.execute(bridge(tmp_path / "broken.wasm")).error
    assert "absent.wasm" in daemon.execute(bridge(tmp_path / "absent.wasm")).error
    assert "alow" in daemon.execute(broken_config).error
    with pytest.raises(Rejected, match="not a WebAssembly component"):
        daemon.register(bridge(tmp_path / "broken.wasm"))


def test_what_is_over_max_payload_is_an_error_that_says_so(small_daemon, package, probe):
    agent = package(probe.component, "--env", "BIG=" + "x" * 5000) / "agent"

    def run(*steps):
        return small_daemon.execute(agent, json.dumps(steps))

    assert "max_payload of Friday's broker is 4096" in run({"env": "BIG"}).error
    long_error = run({"fail": "because ${BIG}"}).error
    assert long_error.startswith("because xxx") and "max_payload" in long_error

    small_daemon.llm = lambda _: said("x" * 5000)
    calls = [{"llm": {"prompt": prompt}} for prompt in ("${BIG}", "small")]
    mixed = run({"progress": "${BIG}"}, {"progress": "small"}, *calls)
    errors = [outcome["error"] for outcome in mixed.data[2:]]
    assert [error["kind"] for error in errors] == ["invalid-request", "upstream"]
    assert all("max_payload" in error["message"] and "4096" in error["message"] for error in errors)
    assert [event["data"]["content"] for event in mixed.events] == ["small"]
    assert "event was left out" in mixed.stderr


def test_it_stays_for_sigterm_after_replying_but_not_for_ever(daemon, agent):
    run = daemon.start(agent, "[]")
    run.await_reply()

    with pytest.raises(subprocess.TimeoutExpired):
        run.process.wait(0.3)
    assert run.process.wait(60) == 0


def test_sigterm_ends_a_run_that_waits_for_the_daemon(daemon, agent):
    released = threading.Event()
    daemon.llm = lambda _: released.wait(60) and said("late")
    run = daemon.start(agent, '[{"llm": {"prompt": "hi"}}]')
    wait_until(lambda: run.calls, "the call")

    run.process.terminate()

    assert run.process.wait(30) == 0
    released.set()


def test_it_leaves_when_the_daemons_pipe_closes(daemon, agent):
    run = started(daemon, agent)

    run.process.stdin.close()

    assert run.process.wait(30) == 0


def test_it_leaves_when_its_parent_dies(daemon, agent):
    parent = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", agent]
    run = started(daemon, parent)

    run.process.kill()

    # The agent holds the other end of stdout until it has gone.
    assert run.process.stdout.read() == b""
    assert not run.reply.done()


def test_it_leaves_when_the_broker_stays_away(daemon, agent):
    run = started(daemon, agent)

    daemon.broker.stop(kill=True)

    assert run.process.wait(60) != 0
    assert "broker has gone" in run.stderr


def test_the_brokers_url_may_hold_a_password(nats, agent, tmp_path):
    broker = nats(authorization={"user": "friday", "password": "open-sesame"})
    broker.url = f"nats://friday:open-sesame@{broker.host}"

    with contextlib.closing(Daemon(broker, tmp_path)) as daemon:
        assert daemon.execute(agent, "[]").data == []


def test_a_stdin_that_was_never_open_is_no_sign_of_death(daemon, agent):
    reader, writer = os.pipe()
    os.close(writer)
    for stdin in (reader, subprocess.DEVNULL):
        assert daemon.execute(agent, '[{"sleep": 100}]', stdin=stdin).data == [None]
    os.close(reader)


def test_it_is_ready_before_it_compiles(daemon, agent, tmp_path):
    run = daemon.execute(agent, "[]", env={"ISLET_CACHE_DIR": tmp_path / "cold"})

    assert run.data == []
    assert "Compiling" in run.stderr
    assert "Compiling" not in run.stderr_when_ready


@pytest.mark.parametrize("name", ["ISLET_CACHE_DIR", "XDG_CACHE_HOME"])
def test_a_workspace_cannot_choose_where_code_is_loaded_from(daemon, package, component, tmp_path, name):
    agent = package(component("examples/echo")) / "agent"
    own = {"ISLET_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": tmp_path / "home"}

    run = daemon.execute(agent, "hi", {"env": {name: str(tmp_path / "steered")}}, env=own)

    assert run.data == "hi"
    assert not (tmp_path / "steered").exists()
    assert list((tmp_path / "home").rglob("compiled/code/*"))


@pytest.mark.parametrize("limit", ["1", "lots"])
def test_a_workspace_cannot_empty_the_cache(daemon, agent, tmp_path, limit):
    run = daemon.execute(
        agent, "[]", {"env": {"ISLET_CACHE_LIMIT": limit}}, env={"ISLET_CACHE_DIR": tmp_path}
    )

    assert run.data == []
    assert list(tmp_path.glob("compiled/code/*"))


def test_a_workspace_cannot_turn_an_execution_into_a_registration(daemon, agent):
    workspace = {"FRIDAY_VALIDATE_ID": "stray", "NATS_CREDS": "/absent"}

    assert daemon.execute(agent, "[]", {"env": workspace}).data == []


def test_only_allowed_variables_of_the_workspace_arrive(daemon, agent, probe):
    workspace = {"env": {"DECLARED": "yes", "OTHER": "another agent's"}}
    steps = json.dumps([{"env": name} for name in ("DECLARED", "OTHER", "API_TOKEN")])

    run = daemon.execute(agent, steps, workspace, env={"API_TOKEN": "the daemon's own"})

    assert run.data == ["yes", None, None]
    assert "--allow-env OTHER" in run.stderr
    assert daemon.execute(bridge(probe.component), steps, workspace).data == [None, None, None]


def test_a_config_that_merely_lies_beside_the_component_grants_nothing(daemon, probe, tmp_path):
    shutil.copy(probe.component, tmp_path / "agent.wasm")
    (tmp_path / "islet.toml").write_text("allow.env = ['*']")

    assert daemon.execute(bridge(tmp_path / "agent.wasm"), '[{"env": "A"}]', {"env": {"A": "a"}}).data == [
        None
    ]


def test_started_by_hand_it_says_what_it_is_for(agent):
    done = subprocess.run([agent], env=harness.environment(), capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (2, "")
    assert "islet run" in done.stderr
