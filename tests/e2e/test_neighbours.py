"""One agent or caller does not harm another."""

import signal
import stat
import threading

import hostile_wat
import mcp_servers
import pytest
from harness import islet, wait_until
from jobs import http, result, submit
from mcp_servers import call, is_running, value
from servers import Reply, chat
from workers import answer_of

SLEEP = [{"sleep": 600_000}]


def fill(worker, agent, prompt, count):
    """Sends `count` runs that do not end, and gives their connections once each is admitted or refused."""
    connections = [worker.start_run(agent, prompt) for _ in range(count)]
    busy = f'runs_total{{agent="{agent}",kind="busy"}}'
    wait_until(lambda: worker.metric("active_runs") + worker.metric(busy) >= count, "the runs", 120)
    return connections


def test_an_agent_may_take_all_slots_but_its_neighbours_reserve(serve, probe, echo):
    worker = serve(probe.component, echo, "--http", 0, "--max-runs", 16)
    held = fill(worker, "probe", SLEEP, 20)
    assert worker.metric("active_runs") == 14 and len(held) == 20
    assert "this agent has its share" in worker.run("probe", []).json["error"]["message"]
    assert [worker.run("echo", "hi").status for _ in range(20)] == [200] * 20


def test_a_backlog_of_jobs_leaves_the_reserve_too(broker, worker, echo):
    running = worker(echo, "--http", 0, "--max-runs", 4)
    for _ in range(6):
        submit(broker, SLEEP)
    running.await_active(3)
    assert running.run("echo", "hi").status == 200
    assert (
        running.ask("POST", "/agents/echo/jobs", '{"prompt": "hi"}', {"Prefer": "wait=30"}).json["data"]
        == "hi"
    )


def test_an_instance_with_several_memories_takes_several_slots(serve, echo, tmp_path):
    more = "(core module $m (memory 1))" + "(core instance (instantiate $m))" * 3
    (tmp_path / "wide.wasm").write_bytes(
        hostile_wat.agent(id="wide", component=more, execute=hostile_wat.SLEEP)
    )
    worker = serve(tmp_path / "wide.wasm", echo, "--http", 0, "--max-runs", 40)
    held = fill(worker, "wide", "", 40)
    wait_until(lambda: worker.metric("active_runs") <= 35, "the refusals")
    assert worker.run("echo", "hi").status == 200 and len(held) == 40


def test_sleeping_interpreters_count_for_what_they_hold(serve, echo, tmp_path):
    (tmp_path / "agent.py").write_text("""import time
from islet import agent
@agent(id="sleeper", version="1.0.0", description="Sleeps")
def run(prompt, ctx):
    ctx.stream.progress("asleep")
    time.sleep(600)
""")
    worker = serve(tmp_path / "agent.py", echo, "--http", 0, "--max-memory-total", "400MiB")
    streams = [
        worker.start_run("sleeper", "", {"Accept": "text/event-stream"}).getresponse() for _ in range(30)
    ]
    assert [stream.readline() for stream in streams] == [b"event: event\n"] * 30
    assert 30 << 19 < worker.metric("memory_bytes") < 30 * (8 << 20), "each has a memory of 20 MiB"
    assert worker.run("echo", "hi").status == 200


def growing(tmp_path, mib, then=""):
    """An agent that takes `mib` after a moment, so that several are admitted first."""
    grow = f"{hostile_wat.sleep(500)} (drop (memory.grow (i32.const {mib * 16}))) {then}"
    (tmp_path / "greedy.wasm").write_bytes(hostile_wat.agent(id="greedy", execute=grow))
    return tmp_path / "greedy.wasm"


def test_an_admitted_run_waits_for_memory_and_a_neighbour_need_not(serve, echo, tmp_path):
    worker = serve(
        growing(tmp_path, 30, hostile_wat.sleep(300)), echo, "--http", 0, "--max-memory-total", "64MiB"
    )
    runs = [worker.start_run("greedy", "") for _ in range(5)]
    wait_until(lambda: worker.metric("memory_bytes") > 30 << 20, "one to grow")
    assert worker.run("echo", "hi").status == 200
    assert [answer_of(run).json.get("data") for run in runs] == ["survived"] * 5


def test_only_when_all_wait_is_one_stopped(serve, tmp_path):
    again = f"{hostile_wat.sleep(300)} (drop (memory.grow (i32.const {20 * 16})))"
    worker = serve(growing(tmp_path, 25, again), "--http", 0, "--max-memory-total", "64MiB")
    answers = [answer_of(run).json for run in [worker.start_run("greedy", "") for _ in range(2)]]
    assert sorted(answer.get("data") or answer["error"]["kind"] for answer in answers) == [
        "memory",
        "survived",
    ]


def test_a_reply_that_finds_the_worker_full_waits_and_is_not_lost(broker, serve, probe, server, tmp_path):
    is_full = threading.Event()
    site = server(lambda _: Reply("x" * (12 << 20), delay=0 if is_full.wait(60) else 300))
    greedy = growing(tmp_path, 52, hostile_wat.sleep(5000))
    agents = f'greedy.path = "{greedy}"\nprobe.path = "{probe.component}"\nprobe.allow.http = ["{site.host}"]'
    (tmp_path / "islet.toml").write_text(f"[agents]\n{agents}")
    flags = "--nats", broker.url, "--durable", "--http", 0, "--max-memory-total", "64MiB"
    worker = serve("--config", tmp_path / "islet.toml", *flags)
    job = submit(broker, [{"order": [http(site, "/pay", "POST", timeout_ms=4000)]}])
    wait_until(lambda: site.requests, "the call")
    hog = worker.start_run("greedy", "")
    wait_until(lambda: worker.metric("memory_bytes") > 52 << 20, "the worker to fill")

    is_full.set()

    assert result(broker, job).data == [[0]] and answer_of(hog).status == 200
    assert "200, 12.00 MiB" in islet("trace", job, "--nats", broker.url).stdout


def test_runs_that_compute_take_turns_with_a_neighbour(serve, probe, echo):
    """Each of the neighbour's runs would otherwise wait for a time slice of every one of them."""
    worker = serve(probe.component, echo, "--http", 0, "--max-cpu", "200ms", env={"TOKIO_WORKER_THREADS": 2})
    held = fill(worker, "probe", [{"spin": {}}], 100)
    assert [worker.run("echo", "hi").status for _ in range(100)] == [200] * 100
    assert worker.metric('runs_total{agent="probe",kind="cpu"}') == 0 and len(held) == 100


def test_a_rate_limit_holds_up_only_its_own_model(probe, server):
    other_was_called = threading.Event()

    def answer(request):
        if request.json["model"] == "other":
            other_was_called.set()
        elif not other_was_called.is_set():
            return Reply({"error": {"message": "slow down"}}, 429, {"Retry-After": "3"})
        return chat(request.json["model"])

    model = server(answer)
    limited, other = ({"llm": {"prompt": "Hi", "model": f"openai:{name}"}} for name in ("limited", "other"))
    steps = [{"race": [limited], "timeout_ms": 1000}, {"race": [limited, other], "timeout_ms": 1500}]
    first, (position, _) = probe.run(steps, env=model.as_openai).data
    assert (first, position) == (None, 1)
    assert [request.json["model"] for request in model.requests] == ["limited", "other"]


def as_caller(worker, steps, workspace, user="u"):
    return worker.run("probe", steps, context={"session": {"workspace_id": workspace, "user_id": user}}).json[
        "data"
    ]


@pytest.mark.parametrize("shared", [False, True])
def test_each_caller_has_its_own_mcp_server_unless_it_is_shared(serve, probe, tmp_path, shared):
    log = mcp_servers.Log(tmp_path / "log")
    config = mcp_servers.config(tmp_path, test=mcp_servers.misbehaving("--log", log.path, shared=shared))
    worker = serve(probe.component, "--http", 0, *config)
    callers = [("a", "u"), ("a", "u"), ("a", "v"), ("b", "u"), ("", "")]
    pids = [value(as_caller(worker, [call("who")], *caller)[0])["pid"] for caller in callers]
    assert pids[0] == pids[1] and len(set(pids)) == (1 if shared else 4)
    as_caller(worker, [call("swap")], "a")
    assert ("swapped" in mcp_servers.names(as_caller(worker, [mcp_servers.LIST], "b")[0])) == shared
    worker.drain()
    assert len(log.sent("end of input")) == len(set(pids))


def test_a_new_version_shuts_the_old_ones_servers_down_in_order(serve, probe, tmp_path):
    log = mcp_servers.Log(tmp_path / "log")
    worker = serve(
        probe.component,
        "--http",
        0,
        *mcp_servers.config(tmp_path, test=mcp_servers.misbehaving("--log", log.path)),
    )
    pids = [value(as_caller(worker, [call("who")], workspace, "")[0])["pid"] for workspace in ("", "a")]
    worker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not any(map(is_running, pids)), "the servers to end")
    assert len(log.sent("end of input")) == 2


def test_an_artifact_belongs_to_its_workspace(serve, probe, tmp_path):
    worker = serve(probe.component, "--http", 0, "--artifacts", tmp_path / "artifacts")
    create = call(
        "create_artifact", data={"type": "file", "content": "notes"}, title="T", summary="Long enough"
    )
    read = [call("get_artifact", artifactId=value(as_caller(worker, [create], "a")[0])["id"])]
    assert value(as_caller(worker, read, "a", "another user")[0])["contents"] == "notes"
    for [outcome] in as_caller(worker, read, "b"), worker.run("probe", read).json["data"]:
        assert outcome["ok"]["is_error"] and "there is no artifact" in outcome["ok"]["text"]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "artifacts").rglob("*")}
    assert modes == {0o600, 0o700}


def costly_to_compile():
    """One function whose many locals are all live across many branches."""
    each = range(3000)
    locals_, uses = (
        "(local i32)" * len(each),
        "".join(f"(i32.store (i32.const 0) (local.get {n}))" for n in each),
    )
    step = "(if (i32.load (i32.const 4)) (then (local.set {0} (i32.load (i32.const 8)))))"
    body = "".join(step.format(n % len(each)) for n in range(20_000))
    return hostile_wat.agent(
        id="echo",
        module=f'(func (export "costly") {locals_} (loop {body} {uses} (br_if 0 (i32.load (i32.const 0)))))',
    )


@pytest.mark.parametrize("limit", [{"ISLET_COMPILE_CPU": "2s"}, {"ISLET_COMPILE_MEMORY": "200MiB"}])
def test_a_component_that_is_costly_to_compile_does_not_stop_a_worker(serve, echo, tmp_path, limit):
    path = tmp_path / "echo.wasm"
    path.write_bytes(echo.read_bytes())
    assert islet("inspect", path).status == 0
    worker = serve(path, "--http", 0, env=limit)
    path.write_bytes(costly_to_compile())
    worker.await_log("Compiling")
    assert worker.run("echo", "during").json["data"] == "during"
    worker.await_log("still serving")
    assert f"raise {next(iter(limit))}" in worker.log
    assert worker.run("echo", "after").json["data"] == "after"
