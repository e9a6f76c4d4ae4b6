"""MCP servers that are large, slow, noisy or broken."""

import json
import resource
import signal
import subprocess
import sys

import pytest
from harness import NOWHERE, spawn, wait_until
from mcp_servers import LIST, MISBEHAVING, Log, call, config, is_running, misbehaving, names, ps, value

WHO = call("who")
FROM_RUNNER = {"env.SETTING": "from_environment", "env.SERVICE_KEY": "from_environment"}
RUNNER = {"SETTING": "a private setting", "SERVICE_KEY": "key-0123456789", "UNRELATED": "not for servers"}


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "server.log")


@pytest.fixture
def table(log):
    """Gives the [mcp.ID] table of a misbehaving server on a transport, which it starts if that is HTTP."""
    started = []

    def make(transport, *flags):
        flags = ("--log", log.path, *flags)
        if transport == "stdio":
            return misbehaving(*flags)
        command = [sys.executable, MISBEHAVING, "--http", transport, *flags]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        return {"url": f"http://127.0.0.1:{int(started[-1].stdout.readline())}/mcp"}

    yield make
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def run(probe, tmp_path):
    return lambda steps, env=None, **servers: probe.run(steps, *config(tmp_path, **servers), env=env)


def kind(outcome):
    assert "error" in outcome, outcome
    return outcome["error"]["kind"]


def test_nothing_starts_until_a_tool_is_used(run, table, log):
    assert run([{"progress": "hi"}], a=table("stdio")).data == [None]
    assert log.entries() == []


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_calls_overlap_on_one_connection_that_offers_nothing_and_ends_politely(run, table, log, transport):
    [met] = run([{"all": [call("meet", 30_000, count=32)] * 32}], a=table(transport)).data

    assert [value(each) for each in met] == log.pids() * 32
    assert [each["params"]["capabilities"] for each in log.sent("initialize")] == [{}]
    assert log.sent("end of input" if transport == "stdio" else "end of session")


def test_a_long_list_is_read_once_page_by_page(run, table, log):
    first, called, second = run([LIST, call("extra_999"), LIST], a=table("stdio", "--extra-tools", 1000)).data

    assert {f"extra_{number}" for number in range(1000)} < set(names(first))
    assert value(called)["name"] == "test"
    assert first == second
    cursors = [each["params"].get("cursor") for each in log.sent("tools/list")]
    assert len(cursors) == len(set(cursors)) > 100


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_an_announced_change_is_seen_by_the_next_call(run, table, transport):
    _, added, removed, listed = run(
        [call("swap"), call("swapped"), call("swap"), LIST], a=table(transport)
    ).data

    assert value(added)["name"] == "test"
    assert kind(removed) == "invalid-request"
    assert "swapped" in names(listed)


def test_a_server_of_the_version_without_a_handshake(run, table):
    assert value(run([WHO], a=table("stdio", "--no-handshake")).data[0])["name"] == "test"


def test_a_filtered_tool_is_neither_listed_nor_called(run, table, log):
    listed, refused = run([LIST, call("die")], a={**table("stdio"), "except-tools": ["die"]}).data

    assert "die" not in names(listed)
    assert kind(refused) == "invalid-request"
    assert log.sent("tools/call") == []


def test_the_first_id_wins_a_name_even_if_it_starts_later(run):
    done = run([WHO, LIST], a=misbehaving("--name", "a", "--start-after", 0.5), b=misbehaving("--name", "b"))

    assert value(done.data[0])["name"] == "a"
    assert names(done.data[1]).count("who") == 1
    assert done.stderr.count("MCP server a hides the tools") == 1


def test_a_server_that_went_down_keeps_its_names(run):
    once = {
        "command": "sh",
        "args": ["-c", 'mkdir started && exec "$@"', "sh", sys.executable, str(MISBEHAVING)],
    }

    _, died, after = run([LIST, call("die"), WHO], a=once, b=misbehaving()).data

    assert (kind(died), kind(after)) == ("outcome-unknown", "upstream")


def test_broken_servers_leave_the_others_callable(run, table, log):
    servers = {
        "a": {"command": "no-such-program"},
        "b": {"url": NOWHERE},
        "c": table("stdio", "--start-after", 300),
        "d": misbehaving("--name", "d"),
    }
    done = run([WHO, call("who", 4000), LIST], **servers)

    assert [value(each)["name"] for each in done.data[:2]] == ["d", "d"]
    assert kind(done.data[2]) == "upstream"
    assert "no-such-program" in done.stderr
    assert "MCP server c is slow to start" in done.stderr
    log.assert_all_ended()


def test_a_child_gets_only_its_grant_and_results_hide_only_credentials(run, tmp_path):
    steps = [call("environment"), WHO]
    seen, who = map(value, run(steps, RUNNER, a=misbehaving(**FROM_RUNNER, **{"env.PLAIN": "1"})).data)

    # Python adds the last two by itself.
    assert set(seen) - {"LC_CTYPE", "__CF_USER_TEXT_ENCODING"} == {
        "PATH",
        "HOME",
        "PLAIN",
        "SETTING",
        "SERVICE_KEY",
    }
    assert (seen["SETTING"], seen["SERVICE_KEY"]) == (RUNNER["SETTING"], "[redacted:SERVICE_KEY]")
    assert who["cwd"] == str(tmp_path.resolve())


def test_a_missing_variable_is_named_and_nothing_starts(run, table, log):
    [failed] = run([WHO], {"SETTING": "x"}, a={**table("stdio"), **FROM_RUNNER}).data

    assert "MCP server a needs the variable SERVICE_KEY" in failed["error"]["message"]
    assert log.entries() == []


def test_a_start_up_error_has_the_status_and_the_end_of_stderr(run):
    script = 'seq 100000 >&2; printf "\\033[2Jcannot use $SETTING" >&2; exit 3'
    done = run([WHO], RUNNER, a={"command": "sh", "args": ["-c", script], **FROM_RUNNER})

    message = done.data[0]["error"]["message"]
    assert kind(done.data[0]) == "upstream"
    assert "exit status: 3" in message
    assert message.endswith("cannot use [redacted:SETTING]")
    assert len(message) < 2000
    assert "\x1b" not in message + done.stderr


@pytest.mark.parametrize("level", ["info", "debug"])
def test_stderr_goes_to_the_debug_log_and_no_error_holds_a_value(run, level):
    steps = [
        call("chatter", variable="SETTING"),
        call("refuse", variable="SETTING"),
        call("refuse", variable="SETTING", code=-32602),
        call("refuse", variable="SETTING", code=-32603),
    ]
    done = run(steps, {**RUNNER, "ISLET_LOG": level}, a=misbehaving(**FROM_RUNNER))

    said, is_error, invalid, internal = done.data
    assert value(said) == "said"
    assert is_error["ok"]["is_error"]
    assert (kind(invalid), kind(internal)) == ("invalid-request", "upstream")
    assert ("chatter with [redacted:SETTING]" in done.stderr) == (level == "debug")
    assert RUNNER["SETTING"] not in done.stdout + done.stderr
    assert "\x1b" not in done.stderr


def test_a_bearer_token_is_sent_and_never_shown(run, table):
    server = {**table("json", "--token", "right-token"), "token-env": "TOKEN"}
    assert value(run([WHO], {"TOKEN": "right-token"}, a=server).data[0])["name"] == "test"

    done = run([WHO], {"TOKEN": "wrong-token", "ISLET_LOG": "debug"}, a=server)
    assert done.data[0]["error"]["status"] == 401
    assert "wrong-token" not in done.stdout + done.stderr


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_a_call_that_times_out_or_is_dropped_is_cancelled(run, table, log, transport):
    steps = [WHO, call("hang", 500), {"race": [call("hang")], "timeout_ms": 500}, {"sleep": 500}, WHO]
    before, timed_out, _, _, after = run(steps, a=table(transport)).data

    assert kind(timed_out) == "timed-out"
    assert value(before) == value(after)
    hanging = [each["id"] for each in log.sent("tools/call") if each["params"]["name"] == "hang"]
    assert [each["params"]["requestId"] for each in log.sent("notifications/cancelled")] == hanging != []


def test_a_death_leaves_calls_unknown_and_the_next_call_restarts(run, table, log):
    # The stubborn server's child holds the pipes open.
    steps = [WHO, {"all": [call("hang"), call("die")]}, WHO]
    before, lost, after = run(steps, a=table("stdio", "--stubborn")).data

    assert [kind(each) for each in lost] == ["outcome-unknown"] * 2
    assert "exit status: 7" in lost[0]["error"]["message"]
    assert value(before)["pid"] != value(after)["pid"]
    assert [each["params"]["name"] for each in log.sent("tools/call")].count("die") == 1
    log.assert_all_ended()


def test_restarts_leak_no_file_handle(probe, tmp_path, table, log):
    def limit_handles():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    flags = config(tmp_path, a=table("stdio"))
    outcomes = probe.run([call("die")] * 24, *flags, preexec_fn=limit_handles).data

    assert [kind(each) for each in outcomes] == ["outcome-unknown"] * 24
    assert len(log.pids()) == 24
    log.assert_all_ended()


@pytest.mark.parametrize("transport", ["json", "sse"])
def test_an_http_server_that_dies_in_a_call(run, table, transport):
    lost, _, after = run([call("die"), {"sleep": 500}, WHO], a=table(transport)).data
    assert (kind(lost), kind(after)) == ("outcome-unknown", "upstream")


def test_an_expired_session_is_replaced(run, table, log):
    _, after = run([call("forget"), {"all": [WHO] * 8}], a=table("json")).data

    assert [value(each)["name"] for each in after] == ["test"] * 8
    assert (len(log.sent("initialize")), len(log.sent("tools/call"))) == (2, 9)


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_garbage_is_skipped_and_a_malformed_result_is_an_error(run, table, log, transport):
    garbage, nonsense, after = run([call("garbage"), call("nonsense"), WHO], a=table(transport)).data

    assert value(garbage) == "still here"
    assert kind(nonsense) == "upstream"
    assert [value(after)["pid"]] == log.pids()


@pytest.mark.parametrize(
    ("transport", "expected"),
    [("stdio", "outcome-unknown"), ("sse", "outcome-unknown"), ("json", "upstream")],
)
def test_an_endless_message_is_cut_off(run, table, transport, expected):
    endless, after = run([call("endless"), WHO], a=table(transport)).data

    assert kind(endless) == expected
    assert transport == "sse" or "32 MiB" in endless["error"]["message"]
    assert value(after)["name"] == "test"


def test_an_endless_list_is_cut_off(run, table):
    assert "does not end" in run([LIST], a=table("stdio", "--endless-pages")).data[0]["error"]["message"]


def test_no_digit_of_an_integer_changes_unseen(run, table):
    send_huge = {"tool": {"name": "echo", "arguments": json.dumps({"n": 10**30 + 1})}}
    fits, refused = run([call("echo", n=2**64 - 1), send_huge], a=table("stdio")).data

    assert value(fits) == {"n": 2**64 - 1}
    assert kind(refused) == "invalid-request"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_server_and_its_children_end_with_the_runner(probe, tmp_path, table, log, ending):
    flags = config(tmp_path, a=table("stdio", "--stubborn"))
    runner = spawn("run", probe.component, json.dumps([call("hang")]), *flags)
    try:
        wait_until(lambda: log.sent("tools/call"), "the call", seconds=120)
        assert [is_running(pid) for pid in log.pids()] == [True, True]
        warden = ps("pgid", log.pids()[0])
        runner.send_signal(ending)
        runner.wait(30)
    finally:
        runner.kill()

    log.assert_all_ended()
    wait_until(lambda: not is_running(warden), "the warden to end")
