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
from jobs import api, count, hasten_redelivery, logs, result, stored, submit, tickets
from nats.js.errors import NotFoundError
from servers import Reply, chat, chat_stream
from workers import call, with_text_replaced


@pytest.fixture
def broker(nats):
    return nats(jetstream=True, max_payload=16384)


@pytest.fixture
def worker(serve, broker, probe):
    def start(*flags, component=probe.component, **options):
        return serve(component, "--nats", broker.url, "--durable", *flags, **options)

    return start


@pytest.fixture
def site(server):
    """Answers with the number of the request, and leaves the first one for a path in /hang unanswered."""

    def answer(request):
        number = seen(site)[request.path]
        return Reply(str(number), delay=300 if request.path.startswith("/hang") and number == 1 else 0)

    site = server(answer)
    return site


def seen(server):
    return Counter(request.path for request in server.requests[:])


def http(site, path, method="GET", **more):
    return {"http": {"url": site.url + path, "method": method, "timeout_ms": 300_000, **more}}


def brief(step):
    """A call's body or text, or the kind of its error."""
    return step["error"]["kind"] if "error" in step else step["ok"].get("body", step["ok"].get("text"))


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
    submit(broker, [], "--retention", "2h")
    assert api(broker, "STREAM.INFO.ISLET_LOGS")["config"]["max_age"] == 2 * 3600 * 10**9
    newer = {"Islet-Record": '{"version": 2}'}
    broker.session(lambda client: client.jetstream().publish("islet._log.newer", headers=newer))
    assert "upgrade Islet" in result(broker, "newer").error["message"]


def test_requests_replies_and_outcomes_may_be_larger_than_max_payload(broker, worker, server):
    site = server(lambda request: Reply(request.body * 2))
    worker("--allow-http", site.host)
    done = call(broker, "probe", [http(site, "/", "POST", body="é" * 100_000)], "--durable")
    assert brief(done.data[0]) == "é" * 200_000


def test_credentials_stay_off_the_broker(broker, worker, probe, server, tmp_path):
    (tmp_path / "env").write_text("API_TOKEN=plain\nUNUSED_TOKEN=unused")
    for flags in ("--env", "API_TOKEN=plain"), ("--env-file", tmp_path / "env"):
        refused = islet("serve", probe.component, "--nats", broker.url, "--durable", *flags, timeout=60)
        assert refused.status == 2 and "--secret API_TOKEN=HOST" in refused.stderr
    (tmp_path / "context").write_text('{"env": {"API_TOKEN": "plain"}}')
    assert (
        "--secret"
        in call(broker, "probe", [], "--durable", "--context", tmp_path / "context").error["message"]
    )

    mirror = server(lambda request: Reply({"error": {"message": request.headers["Authorization"]}}, 401))
    (tmp_path / "env").write_text("API_TOKEN=the-workers-own-secret\nUNUSED_TOKEN=unused")
    running = worker(
        *(
            "--allow-http",
            mirror.host,
            "--secret",
            f"API_TOKEN={mirror.host}",
            "--env-file",
            tmp_path / "env",
        ),
        *("--allow-env", "LATER_*"),
        env=mirror.as_openai,
    )
    steps = [http(mirror, "/", headers={"Authorization": "Bearer ${API_TOKEN}"}), {"llm": {"prompt": "a"}}]
    job = submit(broker, [*steps, {"env": "API_TOKEN"}])
    assert result(broker, job).status == 0
    everything = b"".join(payload for _, payload in logs(broker)[job]).decode()
    keys = [request.headers["Authorization"].removeprefix("Bearer ") for request in mirror.requests]
    assert keys == ["the-workers-own-secret", mirror.as_openai["OPENAI_API_KEY"]]
    assert "Bearer" in everything and not any(key in everything for key in keys)

    (tmp_path / "env").write_text("LATER_TOKEN=plain")
    running.process.send_signal(signal.SIGHUP)
    running.await_log("LATER_TOKEN looks like a credential")


def test_after_a_crash_each_call_is_replayed_repeated_or_reported(broker, worker, site, server, tmp_path):
    crashed = threading.Event()

    def half_a_stream():
        yield "half"
        crashed.wait(300)

    def generate(request):
        prompt = request.json["messages"][0]["content"]
        if prompt == "stream":
            return chat_stream(half_a_stream())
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
            return b'"piece"' in journals["stream"] and b'"reply"' in journals["overlap"] and journals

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
    assert (brief(data["stream"][0]), data["stream"][0]["pieces"]) == ("interrupted", ["half"])
    assert [brief(step) for step in data["budget"]] == ["1", "1", "2", "over-budget"]
    assert [brief(step) for step in data["overlap"][0]] == ["1", "outcome-unknown"]
    assert brief(data["tools"][0][0]) == "outcome-unknown" and "ok" in data["tools"][0][1]
    assert {path for path, times in seen(site).items() if times > 1} == {
        f"/hang-{name}" for name in ("get", "keyed", "c", "tool", "events")
    }
    assert Counter(request.json["messages"][0]["content"] for request in model.requests) == {
        "long": 1,
        "slow": 2,
        "stream": 1,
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


def test_a_job_is_handed_back_and_waits_for_its_own_component(broker, worker, probe, site, tmp_path):
    flags = "--allow-http", site.host, "--max-attempts", 1, "--drain-timeout", "100ms"
    other = tmp_path / "other.wasm"
    other.write_bytes(with_text_replaced(probe.component, b"Makes the calls", b"Fakes the calls"))

    def begin_and_drain(path):
        first = worker(*flags)
        job = submit(broker, [http(site, f"/pay{path}", "POST"), http(site, path)])
        wait_until(lambda: seen(site)[path], "the call")
        first.drain()
        return job

    job = begin_and_drain("/hang-1")
    declining = worker(*flags, component=other)
    declining.await_log("waiting up to 15m")
    right = worker(*flags)
    assert [brief(step) for step in result(broker, job).data] == ["1", "2"]
    for each in declining, right:
        each.drain()

    job = begin_and_drain("/hang-2")
    worker(*flags, "--component-wait", "1s", component=other)
    error = result(broker, job).error
    assert error["kind"] == "component" and logs(broker)[job][1][0]["component"] in error["message"]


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
    running = worker("--allow-http", site.host)
    job = submit(broker, [http(site, "/first", "POST"), http(site, "/second", "POST")])
    wait_until(lambda: site.requests, "the first call")
    broker.stop()
    running.await_log("lost the connection")
    stopped.set()
    time.sleep(1)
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
            stream, subject = client.jetstream(), f"islet._log.{job}"
            mark, after = {"version": 1, "attempts": 0}, 0
            with contextlib.suppress(NotFoundError):
                last = await stream.get_last_msg("ISLET_LOGS", subject)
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
    flags = "--env", "DECLARED=" + "x" * 100_000
    small = worker(*flags, "--max-memory-total", "8MiB")
    job = submit(broker, [{"env": "${DECLARED}" * 100}])
    small.await_log("ran out of memory")
    small.drain()
    worker(*flags)
    assert result(broker, job).data == [None]
