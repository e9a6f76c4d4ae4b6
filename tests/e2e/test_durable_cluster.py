"""500 jobs on three brokers and three workers, while each kind of process fails."""

import json
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count as numbers
from types import SimpleNamespace

from broker import free_port
from harness import wait_until
from jobs import api, count, logs, stored, submit, tickets
from nats.errors import Error as NatsError
from servers import Reply, chat

JOBS = 500
CALLS = ["llm", "POST", "GET", "POST", "llm"]


def start_cluster(nats):
    ports = [free_port() for _ in range(3)]
    routes = [f"nats://127.0.0.1:{port}" for port in ports]
    return [
        nats(
            jetstream=True,
            server_name=f"n{port}",
            cluster={"name": "c", "listen": f"127.0.0.1:{port}", "routes": routes},
        )
        for port in ports
    ]


def steps_of(job, url):
    def step(position, kind):
        name = f"{job}/{position}"
        if kind == "llm":
            return {"llm": {"prompt": name}}
        return {
            "http": {
                "method": kind,
                "url": f"{url}/{name}",
                "headers": {"Authorization": "Bearer ${API_TOKEN}"},
            }
        }

    return [step(*each) for each in enumerate(CALLS)]


def call_of(request):
    """The job, the step, and the worker whose key it came with."""
    name = request.json["messages"][0]["content"] if "chat" in request.path else request.path[1:]
    job, position = name.split("/")
    return job, int(position), request.headers["Authorization"].removeprefix("Bearer ")


def test_every_job_has_one_outcome_and_no_call_is_wrongly_repeated(nats, serve, probe, server):
    def answer(request):
        text = "/".join(map(str, call_of(request)[:2]))
        return chat(text, delay=0.05) if "chat" in request.path else Reply(text, delay=0.05)

    services, brokers, serial = server(answer), start_cluster(nats), numbers()
    cluster = SimpleNamespace(url=",".join(broker.url for broker in brokers))

    def start_worker():
        key = f"the-key-of-worker-{next(serial)}"
        grants = "--allow-http", services.host, "--secret", f"API_TOKEN={services.host}"
        env = {**services.as_openai, "OPENAI_API_KEY": key, "API_TOKEN": key}
        worker = serve(
            probe.component, "--nats", cluster.url, "--durable", "--max-runs", 10, *grants, env=env
        )
        worker.key = key
        return worker

    def await_calls(worker, more):
        def made():
            return sum(call_of(request)[2] == worker.key for request in services.requests[:])

        wanted = made() + more
        wait_until(lambda: made() >= wanted, f"calls by {worker.key}", 120)

    def queue(job):
        return submit(cluster, steps_of(job, services.url), "--job-id", job)

    names = [f"job-{number}" for number in range(JOBS)]
    queue(names[0])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(queue, names)) == names
    assert api(brokers[0], "STREAM.INFO.ISLET_LOGS")["config"]["num_replicas"] == 3

    with ThreadPoolExecutor() as pool:
        paused, *mortal = pool.map(lambda _: start_worker(), range(3))
    await_calls(paused, 40)
    paused.process.send_signal(signal.SIGSTOP)
    for turn in range(4):
        await_calls(mortal[turn % 2], 40)
        mortal[turn % 2].kill()
        mortal[turn % 2] = start_worker()
        if turn == 1:
            leader = api(brokers[0], "STREAM.INFO.ISLET_LOGS")["cluster"]["leader"]
            next(broker for broker in brokers if broker.settings["server_name"] == leader).restart()

    def was_replaced():
        calls = [call_of(request) for request in services.requests[:]]
        begun = {job for job, _, key in calls if key == paused.key}
        return any(job in begun and key != paused.key for job, _, key in calls)

    wait_until(was_replaced, "the paused worker's jobs to be taken over", 120)
    paused.process.send_signal(signal.SIGCONT)
    paused.await_log("another worker has taken it over")

    def is_worked_off():
        try:
            return tickets(brokers[0]) == 0
        except (AssertionError, TimeoutError, OSError, NatsError):
            return False

    wait_until(lambda: time.sleep(0.5) or is_worked_off(), "the queue to empty", 240)

    stored_logs, calls = logs(brokers[0]), defaultdict(list)
    for job, position, key in map(call_of, services.requests):
        calls[job].append((position, key))
    assert sorted(stored_logs) == sorted(names)
    for job, log in stored_logs.items():
        assert count(log, "outcome") == 1 and log[-1][0]["kind"] == "outcome", job
        positions = [position for position, _ in calls[job]]
        for position, (kind, step) in enumerate(
            zip(CALLS, json.loads(stored(log, "outcome"))["data"], strict=True)
        ):
            if kind == "POST":
                assert positions.count(position) <= 1, (job, calls[job])
            if "error" in step:
                assert (kind, step["error"]["kind"]) == ("POST", "outcome-unknown") and count(
                    log, "claim"
                ) > 1
            else:
                assert step["ok"].get("text", step["ok"].get("body")) == f"{job}/{position}"
        # A step begins only once the reply before it is in the journal, so to go back is to repeat a journalled
        # call. The paused worker may yet send the one call that it had in hand, before it finds itself replaced.
        last_of_paused = max(
            (at for at, (_, key) in enumerate(calls[job]) if key == paused.key), default=None
        )
        in_order = [position for at, position in enumerate(positions) if at != last_of_paused]
        assert in_order == sorted(in_order), (job, calls[job])
        assert len(positions) - len(set(positions)) < count(log, "claim"), (job, calls[job])
        assert b"the-key-of" not in b"".join(payload for _, payload in log)
    assert sum(count(log, "claim") > 1 for log in stored_logs.values()) >= 10, "the failures hit running jobs"
