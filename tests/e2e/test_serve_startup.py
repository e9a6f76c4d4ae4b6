"""A worker answers for each agent as soon as that one is ready."""

import os
import signal
import sys

import hostile_wat
import pytest
from broker import free_port
from harness import islet
from projects import write
from python_agents import source
from workers import Worker, answer_of


@pytest.fixture
def starting(tmp_path, nats):
    """A worker on every front with a quick agent, and a slow one whose build waits until `finish` is called."""
    gate, broker, port = tmp_path / "gate", nats(jetstream=True), free_port()
    os.mkfifo(gate)
    python = write(tmp_path, {"python": f'#!/bin/sh\ncat {gate} 2>/dev/null; exec {sys.executable} "$@"\n'})
    (python / "python").chmod(0o755)
    slow = write(tmp_path / "slow", {"agent.py": source("return ok('late')")})
    fronts = ["--http", f"127.0.0.1:{port}", "--nats", broker.url, "--durable"]
    agents = [slow, hostile_wat.write(tmp_path, "quick")]
    worker = Worker(tmp_path / "log", *agents, *fronts, env={"ISLET_PYTHON": python / "python"})
    worker.port, worker.broker, worker.slow = port, broker.url, slow

    def finish():
        if gate.exists():
            with gate.open("w"):
                gate.unlink()

    worker.finish = finish
    worker.await_log("serving quick")
    yield worker
    finish()
    worker.kill()


def ids(worker):
    return [agent["id"] for agent in answer_of(worker.send("GET", "/agents")).json]


def test_a_ready_agent_answers_while_another_is_built(starting):
    def call(agent, *flags):
        return islet("call", agent, "--json", "--nats", starting.broker, *flags).data

    assert (starting.run("quick", "").json["data"], call("quick"), call("quick", "--durable")) == (
        "survived",
    ) * 3
    assert ids(starting) == ["quick"]
    early, unknown = starting.start_run("test", ""), starting.start_run("nobody", "")

    starting.finish()
    assert (answer_of(early).json["data"], answer_of(unknown).status) == ("late", 404)
    starting.await_ready()
    assert (call("test"), call("test", "--durable")) == ("late", "late")
    assert ids(starting) == ["test", "quick"]


def test_an_agent_that_cannot_be_built_ends_the_worker(starting):
    write(starting.slow, {"agent.py": "missing()"})
    starting.finish()
    assert (starting.process.wait(300), starting.process.stdout.read()) == (2, "")
    assert "NameError" in starting.log


def test_a_signal_ends_it_without_waiting_for_a_build(starting):
    starting.process.send_signal(signal.SIGTERM)
    assert starting.process.wait(20) == 0
