"""Hostile guests beside a neighbour, under `islet serve`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import hostile_wat
import pytest
from harness import spawn, wait_until
from hostile_cases import COMPUTING, FLOODING, MIB, QUICK, STEERING, WAITING
from measuring import address_space, resident_mib
from workers import Worker, answer_of, request_body


@pytest.fixture
def start(serve, component, tmp_path):
    """Serves the hostile guest, a neighbour and the guests of `cases`."""

    def started(*flags, cases=(), **options):
        hostile = component("tests/guests/hostile")
        guests = {hostile, hostile_wat.write(tmp_path, "neighbour")}
        guests |= {case.component(hostile, tmp_path) for case in cases}
        return serve(*guests, "--http", "0", *flags, **options)

    return started


def is_well(worker):
    return worker.run("neighbour", "").json.get("data") == "survived"


def assert_nothing_is_held(worker):
    worker.await_active(0)
    wait_until(lambda: worker.metric("memory_bytes") == 0, "all memory to be given back")


@pytest.mark.parametrize(
    ("cases", "flags"),
    [(COMPUTING, ["--max-cpu=100ms"]), (WAITING, ["--timeout=1s"]), (QUICK, []), (FLOODING, [])],
    ids=["computing", "waiting", "quick", "flooding"],
)
def test_the_neighbour_and_the_next_run_are_unharmed(start, cases, flags):
    worker = start("--max-runs=2", *flags, cases=cases)
    for case in cases:
        hostile_run = worker.start_run(case.agent, case.prompt)
        assert is_well(worker), case.name
        case.check(answer_of(hostile_run).json)
        assert worker.run("hostile", "return 1").json["data"] == 1, case.name
    assert_nothing_is_held(worker)
    assert resident_mib(worker.process.pid, "VmHWM") < 200 + max(case.peak_mib for case in cases)


def test_no_way_of_ending_leaks_a_slot(start):
    """The pool has nine slots here, so one that leaked would soon make the worker busy."""
    cases = [*QUICK, COMPUTING[0]]
    worker = start("--max-runs=1", "--max-cpu=50ms", cases=cases)
    for _ in range(10):
        for case in cases:
            case.check(worker.run(case.agent, case.prompt).json)
        abandoned = worker.start_run("hostile", "sleep")
        worker.await_active(1)
        abandoned.close()
        worker.await_active(0)
    assert is_well(worker)


def test_more_endless_guests_than_threads_leave_room_for_others(start):
    worker = start("--max-cpu=off", cases=COMPUTING, env={"TOKIO_WORKER_THREADS": 1})
    endless = [worker.start_run(case.agent, case.prompt) for case in COMPUTING]
    worker.await_active(len(endless))
    assert is_well(worker)
    for run in endless:
        run.close()
    assert_nothing_is_held(worker)


def test_extras_count_toward_the_workers_memory(start):
    worker = start("--max-memory-total=50MiB")
    holding = worker.start_run("hostile", "extras-and-wait 28")
    wait_until(lambda: worker.metric("memory_bytes") > 28 * MIB, "the extras to be counted")
    waiting = worker.start_run("hostile", "extras-and-wait 28")
    wait_until(lambda: worker.metric("memory_bytes") > 56 * MIB, "the second run to pass the limit and wait")
    assert "--max-memory-total" in worker.run("hostile", "extras-and-wait 28").json["error"]["message"]
    holding.close()
    waiting.close()
    assert_nothing_is_held(worker)


def test_a_run_that_has_begun_is_never_called_busy(start):
    worker = start("--max-memory-total=50MiB")
    assert worker.run("hostile", "grow").kind == "memory"
    assert is_well(worker)


def test_guests_with_many_memories_fill_the_pool_only_while_they_run(serve, tmp_path):
    greedy = hostile_wat.write(tmp_path, "greedy", module="(memory 0)" * 3, execute=hostile_wat.SLEEP)
    worker = serve(greedy, hostile_wat.write(tmp_path, "neighbour"), "--http=0", "--max-runs=6")
    holding = [worker.start_run("greedy", "")]
    wait_until(lambda: worker.metric("memory_bytes") >= MIB, "the run to start")
    assert worker.run("greedy", "").kind == "busy"
    assert is_well(worker)
    for run in holding:
        run.close()
    assert_nothing_is_held(worker)
    assert is_well(worker)


def test_a_guests_text_forges_no_event_header_or_subject(start, nats):
    broker = nats()
    worker = start("--nats", broker.url)
    stream = worker.run("hostile", f"say {STEERING}", {"Accept": "text/event-stream"}).text
    names = [line for line in stream.splitlines() if line.startswith("event:")]
    assert names == ["event: event"] * 3 + ["event: result"]

    async def talk(client):
        everything = await client.subscribe(">")
        for act in ("say", "fail"):
            body, headers = request_body(f"{act} {STEERING}"), {"Islet-Stream": "_INBOX.events"}
            reply = await client.request("islet.hostile.execute", body, timeout=30, headers=headers)
        return reply, [await everything.next_msg(30) for _ in range(7)]

    reply, seen = broker.session(talk)
    assert json.loads(reply.data) == {"tag": "err", "val": STEERING}
    assert all(value.isalnum() or value.startswith("{") for value in reply.headers.values())
    assert all(message.subject.startswith(("_INBOX.", "islet.hostile.execute")) for message in seen)
    assert "\x1b" not in worker.log


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_stderr_that_nobody_reads_stops_no_run_and_the_gap_is_reported(component, log_format):
    worker = UnreadWorker(component("tests/guests/hostile"), "--http=0", env={"ISLET_LOG_FORMAT": log_format})
    try:
        worker.await_ready()
        assert worker.run("hostile", "print 1000").kind == "limit"
        assert worker.run("hostile", "print-and-return 1").json["data"] == "survived"
        with ThreadPoolExecutor() as pool:
            reading = pool.submit(worker.process.stderr.read)
            for _ in range(20):
                worker.run("hostile", "print-and-return 1")
            worker.process.terminate()
            log = reading.result(60)
    finally:
        worker.kill()
    assert "lines were dropped" in log
    if log_format == "json":
        lines = [json.loads(line) for line in log.splitlines()]
        assert {line["level"] for line in lines if "lines were dropped" in line["message"]} == {"warn"}


class UnreadWorker(Worker):
    log = "the log is in a pipe"

    def __init__(self, *args, env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = spawn("serve", *args, env=env, text=True, **pipes)


def test_guests_cannot_exhaust_a_small_address_space(start):
    worker = start(**address_space(1024))
    assert "ulimit -v leaves room for" in worker.log
    with ThreadPoolExecutor(40) as pool:
        answers = pool.map(lambda _: worker.run("hostile", "grow").kind, range(40))
        assert {"memory"} <= set(answers) <= {"memory", "busy"}
    assert_nothing_is_held(worker)
    assert is_well(worker)
