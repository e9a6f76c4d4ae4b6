"""Durable runs on one broker."""

import contextlib
import json
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import mcp_servers
import pytest
from harness import islet, spawn, wait_until
from jobs import api, brief, count, hasten_redelivery, http, logs, result, seen, stored, submit, tickets
from nats.js.errors import NotFoundError
from servers import Reply, chat, chat_stream
from workers import call


@pytest.fixture
def broker(nats):
    return nats(jetstream=True, max_payload=16384)


def test_a_job_waits_for_a_worker_and_runs_once(broker, worker, site):
    steps = [http(site, "/pay", "POST")]
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: submit(broker, steps, "--job-id", "order-1"), range(4))) == {"order-1"}
    assert tickets(broker) == 1
    pending = result(broker, "order-1", "--deadline", "100ms")
    assert (pending.status, pending.error["kind"]) == (3, "outcome-unknown")
    worker("--allow-http", site.host)
    outcome = result(broker, "order-1")
    assert (brief(outcome.data[0]), outcome.json["usage"]["httpCalls"]) == ("1", 1)
    assert call(broker, "probe", steps, "--durable", "--job-id", "order-1").json == outcome.json
    assert (
        "exists, with another"
        in call(broker, "probe", [], "--durable", "--job-id", "order-1").error["message"]
    )
    assert seen(site) == {"/pay": 1}
    wait_until(lambda: tickets(broker) == 0, "the queue to empty")


def test_the_order_of_keys_makes_no_other_job(broker, tmp_path):
    def submit_with(config):
        (tmp_path / "context").write_text(f'{{"config": {config}}}')
        return call(
            broker, "probe", [], "--durable", "--detach", "--job-id", "a", "--context", tmp_path / "context"
        )

    same = ['{"a": 1, "b": {"c": 2, "d": 3}}', '{"b": {"d": 3,"c": 2},\n"a": 1}']
    assert [submit_with(config).status for config in [*same, '{"a": 1}']] == [0, 0, 2]


def test_a_failed_job_and_its_run_lead_to_each_other(broker, worker):
    running = worker(env={"ISLET_LOG_FORMAT": "json"})
    run = call(broker, "probe", [{"fail": "no"}], "--durable", "--job-id", "doomed").json["run"]
    running.await_log("job doomed ended as agent")
    lines = [line for line in map(json.loads, running.log.splitlines()) if line.get("run_id") == run]
    assert [line["job_id"] for line in lines] == ["doomed"] * 2 and lines[0]["message"] == "run ended"
    assert f"run: {run}" in islet("result", "doomed", "--nats", broker.url).stderr
    plain = call(broker, "probe", [{"fail": "no"}]).json["run"]
    assert f'"run_id":"{plain}"' in running.log


def test_the_timeout_counts_only_the_agents_work(broker, worker, site):
    worker("--allow-http", site.host, "--timeout", "1s")
    sleeper, hung = submit(broker, [{"sleep": 2500}, http(site, "/")]), submit(broker, [http(site, "/hang")])
    assert brief(result(broker, sleeper).data[1]) == "1"
    assert result(broker, hung).error["kind"] == "timeout"


def test_a_ticket_that_comes_before_its_job_is_kept(broker, worker):
    worker()
    hasten_redelivery(broker)
    broker.session(lambda client: client.jetstream().publish("islet._queue.probe.late"))
    wait_until(lambda: api(broker, "CONSUMER.INFO.ISLET_QUEUE.probe")["num_ack_pending"], "its delivery")
    assert call(broker, "probe", [], "--durable", "--job-id", "late", "--deadline", "20s").data == []
    assert api(broker, "STREAM.INFO.ISLET_QUEUE")["state"]["last_seq"] == 1


def test_waiting_looks_like_a_plain_call(broker, worker):
    worker()
    done = call(broker, "probe", [{"progress": str(number)} for number in range(500)], "--durable")
    assert done.data == [None] * 500
    assert [line for line in done.stderr.splitlines() if line.startswith("·")] == [
        f"· {n}" for n in range(500)
    ]
    failed = call(broker, "probe", [{"fail": "no"}], "--durable")
    assert (failed.status, failed.error) == (1, {"kind": "agent", "message": "no"})
    job = islet("call", "probe", "[]", "--nats", broker.url, "--durable", "--detach").stdout.strip()
    assert islet("result", job, "--nats", broker.url).stdout == "[]\n"


def test_mistakes_are_named(broker, nats):
    assert result(broker, "unheard-of").error["kind"] == "not-found"
    assert "letters, digits" in result(broker, "a.*").stderr
    assert "--durable" in call(broker, "probe", [], "--detach").stderr
    assert "--jetstream" in call(nats(), "probe", [], "--durable").error["message"]
    submit(broker, [])
    newer = {"Islet-Record": '{"version": 3}'}
    broker.session(lambda client: client.jetstream().publish("islet._log.newer", headers=newer))
    assert "upgrade Islet" in result(broker, "newer").error["message"]


def test_requests_replies_and_outcomes_may_be_larger_than_max_payload(broker, worker, server):
    site = server(lambda request: Reply(request.body * 2))
    worker("--allow-http", site.host)
    done = call(broker, "probe", [http(site, "/", "POST", body="é" * 100_000)], "--durable")
    assert brief(done.data[0]) == "é" * 200_000


def test_after_a_crash_each_call_is_replayed_repeated_or_reported(broker, worker, site, server, tmp_path):
    crashed = threading.Event()

    def half_a_stream():
        yield "half"
        crashed.wait(300)

    def generate(request):
        prompt = request.json["messages"][0]["content"]
        if prompt == "stream":
            return chat_stream(["whole"] if crashed.is_set() else half_a_stream())
        return chat(
            prompt * 20_000 if prompt == "long" else prompt,
            delay=0 if crashed.is_set() or prompt == "long" else 300,
        )

    model, tool_log = server(generate), mcp_servers.Log(tmp_path / "tools.log")

    def start_worker(name):
        tools = mcp_servers.misbehaving("--log", tool_log.path, "--read-only", "meet", "--name", name)
        flags = "--allow-http", site.host, "--max-http-calls", 4, *mcp_servers.config(tmp_path, test=tools)
        return worker(*flags, env=model.as_openai)

    first = start_worker("first")
    cases = {
        "journalled": [{"llm": {"prompt": "long"}}, http(site, "/pay", "POST"), http(site, "/hang-get")],
        "unsafe": [http(site, "/hang-post", "POST")],
        "keyed": [http(site, "/hang-keyed", "POST", headers={"Idempotency-Key": "1"})],
        "llm": [{"llm": {"prompt": "slow"}}],
        "stream": [{"llm": {"prompt": "stream", "streaming": True}}],
        "budget": [http(site, "/a"), http(site, "/b"), http(site, "/hang-c"), http(site, "/d")],
        "overlap": [{"all": [http(site, "/quick", "POST"), http(site, "/hang-slow", "POST")]}],
        "tools": [{"all": [mcp_servers.call("hang"), mcp_servers.call("meet", 60_000, count=2)]}],
        "tool-again": [http(site, "/hang-tool"), mcp_servers.call("meet", 60_000, count=2)],
    }
    jobs = [submit(broker, steps, "--job-id", name) for name, steps in cases.items()]
    observed = [{"progress": "before"}, {"clock": {}}, {"random": {}}, {"sleep": 50}, {"clock": {}}]
    steps = json.dumps([*observed, http(site, "/hang-events"), {"progress": "after"}, {"clock": {}}])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    caller = spawn("call", "probe", steps, "--nats", broker.url, "--durable", "--job-id", "events", **pipes)

    def all_in_flight():
        hanging = sum(path.startswith("/hang") for path in seen(site))
        if (hanging, len(model.requests), len(tool_log.sent("tools/call"))) == (7, 3, 2):
            journals = {job: stored(log, "journal") for job, log in logs(broker).items()}
            awaited = {"stream": b'"piece"', "overlap": b'"reply"', "events": b"/hang-events"}
            return all(line in journals[job] for job, line in awaited.items()) and journals

    clocks = [
        entry["clock"]
        for entry in map(json.loads, wait_until(all_in_flight, "calls")["events"].splitlines())
        if "clock" in entry
    ]
    start_worker("second")
    first.kill()
    crashed.set()
    crashed_at = time.monotonic()

    data = {job: result(broker, job).data for job in jobs}
    assert (
        next(request.at for request in site.requests[::-1] if request.path == "/hang-get") - crashed_at < 15
    )
    assert [brief(step) for step in data["journalled"]] == ["long" * 20_000, "1", "2"]
    assert [brief(data[job][0]) for job in ("unsafe", "keyed", "llm")] == ["outcome-unknown", "2", "slow"]
    assert (brief(data["stream"][0]), data["stream"][0]["pieces"]) == ("whole", ["whole"])
    assert [brief(step) for step in data["budget"]] == ["1", "1", "2", "over-budget"]
    assert [brief(step) for step in data["overlap"][0]] == ["1", "outcome-unknown"]
    assert brief(data["tools"][0][0]) == "outcome-unknown" and "ok" in data["tools"][0][1]
    assert {path for path, times in seen(site).items() if times > 1} == {
        f"/hang-{name}" for name in ("get", "keyed", "c", "tool", "events")
    }
    assert Counter(request.json["messages"][0]["content"] for request in model.requests) == {
        "long": 1,
        "slow": 2,
        "stream": 2,
    }
    assert Counter(sent["params"]["name"] for sent in tool_log.sent("tools/call")) == {"hang": 1, "meet": 3}
    assert result(broker, "journalled").json["usage"]["promptTokens"] == 3

    stdout, stderr = caller.communicate(timeout=60)
    assert [line for line in stderr.splitlines() if line.startswith("·")] == ["· before", "· after"]
    _, start, _, _, slept, _, _, end = json.loads(stdout)
    assert slept - start == clocks[-1] - clocks[0] and end - slept > 1_000_000


def test_a_stalled_worker_cannot_write_over_its_successor(broker, worker, server):
    woken = threading.Event()
    site = server(lambda _: woken.wait(300) and Reply("stale"), Reply("fresh"))
    stalled = worker("--allow-http", site.host)
    hasten_redelivery(broker)
    job = submit(broker, [http(site, "/read"), http(site, "/pay", "POST")])
    wait_until(lambda: site.requests, "the first call")
    worker("--allow-http", site.host)
    wait_until(
        lambda: api(broker, "CONSUMER.INFO.ISLET_QUEUE.probe")["delivered"]["consumer_seq"] > 2, "redelivery"
    )
    assert count(logs(broker)[job], "claim") == 1, "a worker that is alive keeps its job"

    stalled.process.send_signal(signal.SIGSTOP)
    assert [brief(step) for step in result(broker, job).data] == ["fresh", "fresh"]
    before = logs(broker)
    woken.set()
    stalled.process.send_signal(signal.SIGCONT)
    stalled.await_log("another worker has taken it over")
    assert logs(broker) == before
    assert seen(site) == {"/read": 2, "/pay": 1}


def test_a_job_that_keeps_killing_workers_fails_and_its_neighbour_does_not(broker, worker, server):
    workers = []

    def answer(request):
        together = len(workers) <= 3
        if request.path == "/innocent":
            return Reply("done", delay=300 if together else 1)
        wait_until(lambda: not together or seen(site)["/innocent"] >= len(workers), "the neighbour")
        time.sleep(0.3)
        workers[-1].process.kill()
        return Reply(delay=300)

    site = server(answer)
    workers.append(worker("--allow-http", site.host))
    hasten_redelivery(broker)
    killer, innocent = (submit(broker, [http(site, path)]) for path in ("/kill", "/innocent"))
    for _ in range(5):
        workers[-1].process.wait(60)
        workers.append(None)
        workers[-1] = worker("--allow-http", site.host)
    assert "begun 5 times" in result(broker, killer).error["message"]
    assert brief(result(broker, innocent).data[0]) == "done"
    assert seen(site)["/kill"] == 5


def test_a_run_goes_on_through_a_broker_restart(broker, worker, server):
    stopped = threading.Event()
    site = server(lambda _: Reply(str(stopped.wait(60))))
    running = worker("--allow-http", site.host, "--timeout", "2s")
    job = submit(broker, [http(site, "/first", "POST"), http(site, "/second", "POST")])
    wait_until(lambda: site.requests, "the first call")
    broker.stop()
    running.await_log("lost the connection")
    stopped.set()
    time.sleep(2.5)
    assert seen(site) == {"/first": 1}, "the guest sees no reply that is not stored"
    broker.start()
    assert [brief(step) for step in result(broker, job).data] == ["True", "True"]
    assert count(logs(broker)[job], "claim") == 1


def test_a_backlog_is_worked_off_within_max_runs(broker, worker, server):
    lock, running, peak = threading.Lock(), set(), []

    def answer(request):
        with lock:
            running.add(request.path)
            peak.append(len(running))
        time.sleep(0.2)
        running.remove(request.path)
        return Reply("done")

    site = server(answer)
    jobs = [submit(broker, [http(site, f"/{number}")]) for number in range(10)]
    worker("--allow-http", site.host, "--max-runs", 2)
    assert [brief(result(broker, job).data[0]) for job in jobs] == ["done"] * 10
    assert max(peak) <= 2


def test_a_record_whose_writer_died_counts_for_nothing(broker, worker, site):
    def tear(job, kind):
        async def write(client):
            name, subject = ("INTAKE", "_intake.request") if kind == "job" else ("LOGS", "_log")
            stream, subject = client.jetstream(), f"islet.{subject}.{job}"
            mark, after = {"version": 2, "attempts": 0}, 0
            with contextlib.suppress(NotFoundError):
                last = await stream.get_last_msg(f"ISLET_{name}", subject)
                mark, after = json.loads(last.headers["Islet-Record"]), last.seq
            mark |= {"kind": kind, "writer": "dead", "after": after, "record_after": after, "more": True}
            await stream.publish(subject, b'{"cut sho', headers={"Islet-Record": json.dumps(mark)})

        broker.session(write)

    first = worker("--allow-http", site.host, "--drain-timeout", "100ms")
    tear("torn", "job")
    submit(broker, [http(site, "/pay", "POST"), http(site, "/hang")], "--job-id", "torn")
    wait_until(lambda: seen(site)["/hang"], "the call")
    first.drain()
    tear("torn", "journal")
    tear("torn", "outcome")
    assert result(broker, "torn", "--deadline", "100ms").error["kind"] == "outcome-unknown"
    worker("--allow-http", site.host)
    assert [brief(step) for step in result(broker, "torn").data] == ["1", "2"]


def test_a_worker_that_runs_out_of_memory_does_not_fail_the_job(broker, worker):
    flags = "--env", "DECLARED=" + "x" * 100_000, "--max-attempts", 1
    small = worker(*flags, "--max-memory-total", "8MiB")
    job = submit(broker, [{"env": "${DECLARED}" * 100}])
    small.await_log("ran out of memory")
    small.drain()
    worker(*flags)
    assert result(broker, job).data == [None]
