"""500 jobs on three brokers and three workers, while each kind of process fails, is replaced or runs out of room."""

import contextlib
import json
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count as numbers
from types import SimpleNamespace

from broker import free_port
from harness import wait_until
from jobs import api, command, count, logs, statuses, stored, submit, tickets
from nats.errors import Error as NatsError
from servers import Reply, chat, chat_stream
from workers import with_text_replaced

JOBS = 500
CALLS = ["llm", "POST", "GET", "stream", "POST", "large", "llm"]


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
        if kind in ("llm", "stream"):
            return {"llm": {"prompt": name, "streaming": kind == "stream"}}
        method, headers = "POST" if kind == "POST" else "GET", {"Authorization": "Bearer ${API_TOKEN}"}
        call = {"http": {"method": method, "url": f"{url}/{name}", "headers": headers, "timeout_ms": 300_000}}
        # Its reply is in the journal, and not in the outcome.
        return {"order": [call]} if kind == "large" else call

    return [step(*each) for each in enumerate(CALLS)]


def call_of(request):
    """The job, the step, and the worker whose key it came with."""
    name = request.json["messages"][0]["content"] if "chat" in request.path else request.path[1:]
    job, position = name.split("/")
    return job, int(position), request.headers["Authorization"].removeprefix("Bearer ")


def slowly(pieces):
    for piece in pieces:
        yield piece
        time.sleep(0.1)


def answer(request):
    job, position, _ = call_of(request)
    match CALLS[position]:
        case "stream":
            return chat_stream(slowly([job, "/", str(position)]))
        case "llm":
            return chat(f"{job}/{position}", delay=0.03)
        case kind:
            return Reply("x" * 20_000 if kind == "large" else f"{job}/{position}", delay=0.03)


def eventually(ask, what):
    """For a cluster that may be choosing a leader."""

    def answered():
        time.sleep(0.3)
        with contextlib.suppress(AssertionError, TimeoutError, OSError, NatsError):
            return ask()

    return wait_until(answered, what, 240)


def fill_the_logs(broker):
    async def write(client):
        while True:
            while (await client.jetstream().stream_info("ISLET_LOGS")).state.bytes < 6 << 20:
                await client.request("islet._log.ballast", b"x" * 100_000, 10)
            if (await client.request("islet._room", b"", 10)).data == b"0":
                return True

    return broker.session(write)


def test_every_job_has_one_outcome_and_no_call_is_wrongly_repeated(
    nats, serve, probe, echo, server, tmp_path
):
    is_full = threading.Event()

    def hold_the_last_jobs(request):
        if (
            int(call_of(request)[0].removeprefix("job-")) >= JOBS - 100
            and CALLS[call_of(request)[1]] == "GET"
        ):
            is_full.wait(240)
        return answer(request)

    services, brokers, serial, workers = server(hold_the_last_jobs), start_cluster(nats), numbers(), []
    cluster = SimpleNamespace(url=",".join(broker.url for broker in brokers))
    versions = [probe.component, tmp_path / "second.wasm", tmp_path / "third.wasm"]
    for path, text in zip(versions[1:], [b"Fakes the calls", b"Takes the calls"], strict=True):
        path.write_bytes(with_text_replaced(probe.component, b"Makes the calls", text))

    def start_worker(version=0):
        key = f"the-key-of-worker-{next(serial)}"
        grants = "--allow-http", services.host, "--secret", f"API_TOKEN={services.host}"
        env = {**services.as_openai, "OPENAI_API_KEY": key, "API_TOKEN": key}
        flags = "--nats", cluster.url, "--durable", "--max-runs", 10, "--drain-timeout", "100ms"
        worker = serve(versions[version], *flags, *grants, env=env)
        worker.key = key
        workers.append(worker)
        return worker

    def await_calls(worker, more, kind=None):
        def made():
            calls = [call_of(request) for request in services.requests[:]]
            return [job for job, at, key in calls if key == worker.key and kind in (None, CALLS[at])]

        wanted = len(made()) + more
        return wait_until(lambda: made()[wanted - 1 :], f"calls by {worker.key}", 120)[-1]

    def await_new_job(worker):
        def first_callers():
            return {job: key for job, _, key in map(call_of, services.requests[::-1])}.values()

        wait_until(lambda: worker.key in first_callers(), f"a job to begin on {worker.key}", 120)

    def queue(job):
        return submit(cluster, steps_of(job, services.url), "--job-id", job, "--max-store", "12MiB")

    def cancel(job):
        if command(cluster, "cancel", job).status == 0:
            cancelled[job] = time.monotonic()

    names, cancelled = [f"job-{number}" for number in range(JOBS)], {}
    queue(names[0])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(queue, names)) == names
    assert api(brokers[0], "STREAM.INFO.ISLET_LOGS")["config"]["num_replicas"] == 3
    cancel(names[-1])

    with ThreadPoolExecutor() as pool:
        paused, *mortal = pool.map(lambda _: start_worker(), range(3))
    for job in names[-10:-1]:
        cancel(await_calls(mortal[0], 1, "POST") if len(cancelled) % 2 else job)
    await_calls(paused, 10)
    paused.process.send_signal(signal.SIGSTOP)
    for turn, version in enumerate([0, 0, 1, 1, 2, 2]):
        await_new_job(mortal[turn % 2])
        await_calls(mortal[turn % 2], 5, "stream")
        mortal[turn % 2].kill() if turn in (0, 1, 5) else mortal[turn % 2].drain()
        mortal[turn % 2] = start_worker(version)
        if turn == 1:
            leader = api(brokers[0], "STREAM.INFO.ISLET_LOGS")["cluster"]["leader"]
            next(broker for broker in brokers if broker.settings["server_name"] == leader).restart()
    journals = eventually(lambda: logs(brokers[0]), "the logs")

    eventually(lambda: fill_the_logs(brokers[0]), "the store to fill")
    is_full.set()
    time.sleep(2)
    assert any("store is full" in worker.log for worker in mortal) and tickets(brokers[0]) > 20
    serve(echo, "--nats", cluster.url, "--durable", "--max-store", "40MiB")
    # A node that restarts goes through the removals again.
    brokers[1].restart()

    def was_replaced():
        calls = [call_of(request) for request in services.requests[:]]
        begun = {job for job, _, key in calls if key == paused.key}
        return any(job in begun and key != paused.key for job, _, key in calls)

    wait_until(was_replaced, "the paused worker's jobs to be taken over", 120)
    paused.process.send_signal(signal.SIGCONT)
    paused.await_log("another worker has taken it over")
    eventually(lambda: tickets(brokers[0]) == 0, "the queue to empty")

    stored_logs, calls = eventually(lambda: logs(brokers[0]), "the logs"), defaultdict(list)
    for request in services.requests:
        job, position, key = call_of(request)
        calls[job].append((position, key))
        # One that was on its way when the cancel took effect may arrive a moment later.
        assert request.at < cancelled.get(job, request.at) + 1, (job, position)
    assert statuses(cluster) == {job: "cancelled" if job in cancelled else "ok" for job in names}
    for job in names:
        log, positions = stored_logs[job], [position for position, _ in calls[job]]
        assert count(log, "outcome") == 1 and log[-1][0]["kind"] == "outcome", job
        assert len({mark.get("component") for mark, _ in [*journals[job], *log]}) == 1, job
        assert all(positions.count(at) <= 1 for at, kind in enumerate(CALLS) if kind == "POST"), (
            job,
            calls[job],
        )
        moved = len({key for _, key in calls[job]}) > 1 or log[-1][0]["attempts"] > 1
        steps = (
            [] if job in cancelled else zip(CALLS, json.loads(stored(log, "outcome"))["data"], strict=True)
        )
        for position, (kind, step) in enumerate(steps):
            if "error" in step:
                assert (kind, step["error"]["kind"], moved) == ("POST", "outcome-unknown", True), job
            elif kind != "large":
                assert step["ok"].get("text", step["ok"].get("body")) == f"{job}/{position}"
                assert kind != "stream" or "".join(step["pieces"]) == f"{job}/{position}"
        # A step begins only once the reply before it is in the journal, so to go back is to repeat a journalled
        # call. The paused worker may yet send the one call that it had started, before it finds itself replaced.
        last_of_paused = max(
            (at for at, (_, key) in enumerate(calls[job]) if key == paused.key), default=None
        )
        in_order = [position for at, position in enumerate(positions) if at != last_of_paused]
        assert in_order == sorted(in_order), (job, calls[job])
        assert max(Counter(calls[job]).values(), default=1) == 1, (job, calls[job])
        assert b"the-key-of" not in b"".join(payload for _, payload in [*journals[job], *log])

    # That all of it hit running jobs.
    assert sum(len({key for _, key in made}) > 1 for made in calls.values()) >= 20
    assert len({log[-1][0].get("component") for log in stored_logs.values()} - {None}) == 3
    assert any("fetched probe" in worker.log for worker in workers)
    assert any(b'"rewind"' in stored(log, "journal") for log in journals.values())
    assert any(calls[job] for job in cancelled) and not calls[names[-1]]
    assert sum(count(log, "claim") == 0 for log in stored_logs.values()) > len(cancelled), (
        "journals made room"
    )
