"""The permissions in packaging/nats-permissions.conf are enough for a caller, and no more."""

import asyncio
import contextlib
import hashlib
import json
import re
import shutil
from types import SimpleNamespace

import pytest
from harness import ROOT, islet, wait_until
from jobs import api, brief, command, count, http, logs, result, seen, statuses, submit
from nats.errors import Error as NatsError
from workers import call

PERMISSIONS = ROOT / "packaging" / "nats-permissions.conf"


def accounts():
    """The example at the head of the file, with a user who sees all."""
    example = "\n".join(re.findall(r"^#   (.*)", PERMISSIONS.read_text(), re.MULTILINE))
    return re.sub(r"\$\w+_PASSWORD", "p", example).replace(
        "[{ user: worker", "[{ user: admin, password: p }, { user: worker"
    )


@pytest.fixture
def broker(nats):
    started = nats(jetstream=True)
    shutil.copy(PERMISSIONS, started.folder)
    started.text = accounts()
    started.restart()
    started.url = f"nats://admin:p@{started.host}"
    return started


@pytest.fixture
def caller(broker):
    return SimpleNamespace(url=f"nats://app:p@{broker.host}")


@pytest.fixture
def worker(serve, broker, site):
    login = "--nats", f"nats://worker:p@{broker.host}", "--inbox-prefix", "_WORKER_INBOX"
    return lambda component: serve(
        component, *login, "--durable", "--allow-http", site.host, "--drain-timeout", "100ms"
    )


def violations(broker):
    return (broker.folder / "nats.log").read_text().count("Violation")


def as_caller(broker, talk):
    async def ignore(_):
        pass

    admin, broker.url = broker.url, f"nats://app:p@{broker.host}"
    try:
        return broker.session(talk, error_cb=ignore)
    finally:
        broker.url = admin


def test_every_command_works_for_a_caller(broker, caller, worker, probe, site):
    running = worker(probe.component)
    assert "· Going" in call(caller, "probe", [{"progress": "Going"}]).stderr
    job = submit(caller, [{"progress": "Going"}, http(site, "/hang")])
    wait_until(lambda: seen(site), "the call")
    assert statuses(caller, "--status", "running") == {job: "running"}
    assert [command(caller, name, job).status for name in ("cancel", "retry")] == [0, 0]
    assert brief(result(caller, job).data[1]) == "2"
    assert [islet(name, job, "--nats", caller.url).status for name in ("export", "trace")] == [0, 0]
    assert statuses(caller) == {job: "ok"}
    running.drain()
    assert violations(broker) == 0


def test_a_caller_cannot_supply_code_or_forge_a_journal(broker, caller, worker, probe, echo, site):
    first = worker(probe.component)
    job = submit(caller, [http(site, "/pay", "POST"), http(site, "/hang")], "--job-id", "execute")
    wait_until(lambda: seen(site)["/hang"], "the call")
    first.drain()
    before, digest = logs(broker)[job], hashlib.sha256(echo.read_bytes()).hexdigest()
    stored = {
        name: api(broker, f"STREAM.INFO.ISLET_{name}")["state"]["messages"] for name in ("CODE", "INDEX")
    }
    last = api(broker, "STREAM.INFO.ISLET_LOGS")["state"]["last_seq"]
    mark = {**before[-1][0], "kind": "outcome", "component": digest, "after": last, "record_after": last}
    forged, outcome = {"Islet-Record": json.dumps(mark)}, b'{"ok":true,"data":"forged"}'
    consumer = {"stream_name": "ISLET_INTAKE", "config": {"deliver_subject": f"islet._log.{job}"}}
    refused = {
        f"islet._log.{job}": outcome,
        f"islet._code.probe.{digest}.0": echo.read_bytes(),
        "islet._index.agent.probe": b"{}",
        f"islet._events.{job}": outcome,
        "$JS.API.CONSUMER.CREATE.ISLET_INTAKE": json.dumps(consumer).encode(),
        "$JS.API.STREAM.CREATE.MINE": b'{"name": "MINE"}',
        "$JS.API.STREAM.UPDATE.ISLET_INTAKE": b'{"name": "ISLET_INTAKE"}',
        "$JS.API.STREAM.PURGE.ISLET_LOGS": b"",
        "$JS.API.DIRECT.GET.ISLET_INTAKE": b'{"seq": 1}',
    }

    async def attempt(client):
        for subject, body in refused.items():
            await client.publish(subject, body, headers=forged)
        with pytest.raises(NatsError):
            await client.request("$JS.API.STREAM.MSG.GET.ISLET_CODE", b'{"seq": 1}')
        # What it may do: write to the intake, name any subject for the answer, and issue any ticket.
        await client.request("islet._intake.command.mine", outcome, headers=forged)
        read_it = json.dumps({"last_by_subj": "islet._intake.command.mine"}).encode()
        for target in f"islet._log.{job}", "islet._log.unborn":
            await client.publish("$JS.API.STREAM.MSG.GET.ISLET_INTAKE", read_it, reply=target, headers=forged)
            await client.publish("islet._intake.command.mine", outcome, reply=target, headers=forged)
        other = json.dumps({"agent": "echo", "request": {"prompt": "mine"}}).encode()
        as_request = {**mark, "kind": "job", "agent": "echo", "after": 0, "record_after": 0}
        await client.request(
            f"islet._intake.request.{job}", other, headers={"Islet-Record": json.dumps(as_request)}
        )
        await client.request(f"islet._queue.echo.{job}", b"")
        await asyncio.sleep(0.5)

    as_caller(broker, attempt)

    assert api(broker, "STREAM.INFO.ISLET_LOGS")["state"]["last_seq"] == last
    assert len(api(broker, "STREAM.NAMES")["streams"]) == 5
    assert api(broker, "STREAM.INFO.ISLET_INTAKE")["state"]["consumer_count"] == 0
    assert logs(broker)[job] == before
    assert {name: api(broker, f"STREAM.INFO.ISLET_{name}")["state"]["messages"] for name in stored} == stored
    worker(echo)
    wait_until(
        lambda: api(broker, "CONSUMER.INFO.ISLET_QUEUE.echo")["ack_floor"]["consumer_seq"],
        "the ticket to be dropped",
    )
    assert statuses(caller) == {job: "queued"}
    worker(probe.component)
    assert [brief(step) for step in result(caller, job).data] == ["1", "2"]
    assert count(logs(broker)[job], "outcome") == 1
    assert call(caller, "probe", [], "--durable", "--job-id", "unborn").data == []


def test_an_answer_that_a_caller_redirects_changes_no_stream(broker, caller, worker, probe):
    worker(probe.component)
    assert call(caller, "probe", [], "--durable", "--job-id", "kept").data == []

    async def attempt(client):
        for verb in "PURGE", "DELETE", "MSG.DELETE":
            target = f"$JS.API.STREAM.{verb}.ISLET_LOGS"
            for subject in (
                "$JS.API.STREAM.INFO.ISLET_LOGS",
                "islet._intake.command.mine",
                "islet.probe.execute",
            ):
                with contextlib.suppress(NatsError):
                    await client.publish(subject, b"", reply=target)
        await asyncio.sleep(0.5)

    before = logs(broker)
    as_caller(broker, attempt)
    assert logs(broker) == before
