"""`islet call`."""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import islet, spawn, wait_until
from servers import Reply, chat
from workers import call


def test_output_is_as_for_run(nats, serve, probe, server, tmp_path):
    broker, env = nats(), server(chat("hi")).as_openai
    serve(probe.component, "--nats", broker.url, env=env)
    (tmp_path / "context.json").write_text('{"env": {"DECLARED": "é"}}')
    succeeding = [{"progress": "half\x1b[2J way"}, {"env": "DECLARED"}, {"llm": {"prompt": "a"}}]
    for steps in succeeding, [{"fail": "no"}]:
        for flags in [], ["--json"]:
            args = json.dumps(steps), "--context", tmp_path / "context.json", *flags
            called = islet("call", "probe", *args, env={"NATS_URL": broker.url})
            ran = islet("run", probe.component, *args, env=env)
            # A worker's failure also names its run.
            named = r'run: \w{16}\n|,"run":"\w{16}"'
            assert bool(re.search(named, called.stdout + called.stderr)) == bool(ran.status)
            shown = [re.sub(named, "", text) for text in (called.stdout, called.stderr)]
            assert [called.status, *shown] == [ran.status, ran.stdout, ran.stderr]


def test_events_are_shown_while_the_run_goes_on(nats, serve, probe):
    broker = nats()
    serve(probe.component, "--nats", broker.url)
    steps = json.dumps([{"progress": "begun"}, {"sleep": 100_000}])
    with spawn("call", "probe", steps, "--nats", broker.url, stderr=subprocess.PIPE) as caller:
        assert b"begun" in caller.stderr.readline()
        caller.terminate()
        assert b"the caller cancelled the run" in caller.stderr.read()
    assert caller.returncode == 3


def test_only_busy_is_tried_again(nats, serve, probe, server):
    broker, released = nats(), threading.Event()
    gate = server(lambda _: Reply(str(released.wait(60))))
    worker = serve(
        probe.component, "--nats", broker.url, "--http", 0, "--max-runs", 1, "--allow-http", gate.host
    )
    occupant = worker.start_run("probe", [{"sleep": 100_000}])
    worker.await_active(1)
    refusals = 'runs_total{agent="probe",kind="busy"}'
    with ThreadPoolExecutor() as pool:
        patient = pool.submit(call, broker, "probe", [{"http": {"url": gate.url}}, {"fail": "no"}])
        wait_until(lambda: worker.metric(refusals) >= 3, "retries")
        occupant.close()
        wait_until(lambda: gate.requests, "the run")
        hasty = call(broker, "probe", [], "--deadline", "3s")
        released.set()
    assert (hasty.status, hasty.error["kind"]) == (3, "busy") and "nothing ran" in hasty.error["message"]
    assert patient.result().error["kind"] == "agent"
    assert len(gate.requests) == 1


def test_a_dead_worker_leaves_the_outcome_unknown(nats, serve, probe, server):
    broker = nats()
    site = server(lambda _: worker.process.kill() or Reply(delay=30))
    worker = serve(probe.component, "--nats", broker.url, "--allow-http", site.host)
    done = call(broker, "probe", [{"http": {"url": site.url}}], "--deadline", "2s")
    assert (done.status, done.error["kind"]) == (3, "outcome-unknown")


def test_nothing_to_call_is_said_at_once(nats):
    broker = nats()
    unserved = call(broker, "echo", "hi", timeout=60)
    assert (unserved.status, unserved.error["kind"]) == (2, "not-found")
    assert "a-z" in call(broker, "echo.>", "hi").stderr
    assert "--nats" in islet("call", "echo", "hi").stderr
    broker.stop()
    assert f"cannot connect to NATS at {broker.url}" in call(broker, "echo", "hi").error["message"]
