"""The NATS front of `islet serve`, as any NATS client sees it."""

import asyncio
import contextlib
import json

import pytest
from harness import wait_until
from nats.errors import NoRespondersError
from nats.errors import TimeoutError as NatsTimeout
from nats.micro.service import ServiceInfo, ServicePing, ServiceStats
from servers import chat
from workers import call, request_body


def ask(broker, agent, body, headers=None):
    return broker.session(lambda client: client.request(f"islet.{agent}.execute", body, 60, headers=headers))


def value(reply):
    envelope = json.loads(reply.data)
    assert envelope["tag"] == "ok", envelope
    return json.loads(envelope["val"])["data"]


async def gather_replies(client, subject, count):
    inbox = await client.subscribe(client.new_inbox())
    await client.publish(subject, reply=inbox.subject)
    return [json.loads((await inbox.next_msg(30)).data) for _ in range(count)]


def test_the_reply_is_fridays_with_kind_and_usage_in_headers(nats, serve, probe, server):
    broker = nats()
    serve(probe.component, "--nats", broker.url, env=server(chat("hi")).as_openai)
    reply = ask(broker, "probe", request_body([{"llm": {"prompt": "a"}}]))
    assert value(reply)[0]["ok"]["text"] == "hi"
    assert json.loads(reply.headers["Islet-Usage"])["promptTokens"] == 3
    failed = ask(broker, "probe", request_body([{"fail": "no"}]))
    assert json.loads(failed.data) == {"tag": "err", "val": "no"}
    assert (failed.headers["Islet-Error"], failed.headers["Nats-Service-Error-Code"]) == ("agent", "422")
    for body in b"", b"\xff", b"[]", b'{"prompt": 1}':
        assert ask(broker, "probe", body).headers["Islet-Error"] == "input"


def test_events_come_in_order_before_the_reply(nats, serve, probe):
    broker = nats()
    serve(probe.component, "--nats", broker.url)

    async def talk(client):
        inbox = await client.subscribe(client.new_inbox())
        body = request_body([{"progress": str(number)} for number in range(3000)])
        await client.publish("islet.probe.execute", body, inbox.subject, {"Islet-Stream": inbox.subject})
        return [json.loads((await inbox.next_msg(30)).data) for _ in range(3001)]

    *events, reply = broker.session(talk)
    assert [event["data"]["content"] for event in events] == [str(number) for number in range(3000)]
    assert reply["tag"] == "ok"


def test_a_caller_cannot_make_it_publish_elsewhere(nats, serve, probe):
    broker = nats()
    serve(probe.component, "--nats", broker.url)
    body = request_body([{"progress": "x"}])

    async def talk(client):
        watched = [await client.subscribe(subject) for subject in ("orders", "$KV.>", "islet.other.execute")]
        for subject in "$KV.a.b", "islet.other.execute":
            await client.publish("islet.probe.execute", body, subject)
        for subject in "orders", "_INBOX.*", "_INBOX.a b", "_INBOX." + "a" * 5000:
            reply = await client.request("islet.probe.execute", body, 30, headers={"Islet-Stream": subject})
            assert reply.headers["Islet-Error"] == "input"
        assert value(await client.request("islet.probe.execute", body, 30)) == [None]
        return [subscription.pending_msgs for subscription in watched]

    assert broker.session(talk) == [0, 0, 0]


def test_what_is_over_max_payload_still_gets_an_answer(nats, serve, probe):
    broker = nats(max_payload=4096)
    serve(probe.component, "--nats", broker.url, "--env", "DECLARED=" + "x" * 5000)
    result = call(broker, "probe", [{"env": "DECLARED"}]).error
    assert result["kind"] == "limit" and "max_payload" in result["message"]
    assert call(broker, "probe", [{"fail": "${DECLARED}"}]).error["kind"] == "agent"
    event = call(broker, "probe", [{"progress": "${DECLARED}"}])
    assert event.data == [None] and "islet-event-too-large" in event.stderr
    request = call(broker, "probe", "x" * 5000).error
    assert request["kind"] == "input" and "max_payload" in request["message"]


def test_every_request_of_a_flood_is_answered(nats, serve, probe):
    broker = nats()
    serve(probe.component, "--nats", broker.url, "--max-runs", 4)
    body = request_body([{"sleep": 1000}])

    async def talk(client):
        return await asyncio.gather(*(client.request("islet.probe.execute", body, 60) for _ in range(1000)))

    assert {(reply.headers or {}).get("Islet-Error") for reply in broker.session(talk)} == {None, "busy"}


def test_standard_tools_list_workers(nats, serve, probe, component):
    broker = nats()
    for _ in range(2):
        serve(probe.component, component("examples/echo"), "--nats", broker.url)
    for steps in [], [], [{"fail": "no"}]:
        ask(broker, "probe", request_body(steps))

    async def talk(client):
        pings = [ServicePing.from_dict(it) for it in await gather_replies(client, "$SRV.PING", 2)]
        [info] = await gather_replies(client, f"$SRV.INFO.islet.{pings[0].id}", 1)
        stats = [ServiceStats.from_dict(it) for it in await gather_replies(client, "$SRV.STATS.islet", 2)]
        return pings, ServiceInfo.from_dict(info), [worker.endpoints[0] for worker in stats]

    pings, info, probes = broker.session(talk)
    assert len({ping.id for ping in pings}) == 2 and info.id == pings[0].id
    assert [(it.name, it.subject, it.queue_group, it.metadata["version"]) for it in info.endpoints] == [
        (name, f"islet.{name}.execute", "islet", "0.1.0") for name in ("probe", "echo")
    ]
    assert (sum(it.num_requests for it in probes), sum(it.num_errors for it in probes)) == (3, 1)
    assert sum(it.processing_time for it in probes) > 0


def test_workers_share_load_and_a_drain_loses_no_run(nats, serve, probe):
    broker = nats()
    names = ["a", "b", "c", "stays"]
    *leaving, _ = [
        serve(probe.component, "--nats", broker.url, "--env", f"DECLARED={name}") for name in names
    ]
    served_by = []

    async def keep_asking(client, steps, done):
        while not done.is_set():
            served_by.append(value(await client.request("islet.probe.execute", request_body(steps), 30))[-1])

    async def drain_in_turn(done):
        await asyncio.to_thread(wait_until, lambda: set(served_by[:]) == set(names), "all to serve")
        for worker in leaving:
            await asyncio.to_thread(worker.drain)
        done.set()

    async def talk(client):
        done = asyncio.Event()
        work = [[{"sleep": 300}, {"env": "DECLARED"}]] * 16 + [[{"env": "DECLARED"}]] * 200
        await asyncio.gather(drain_in_turn(done), *(keep_asking(client, steps, done) for steps in work))

    broker.session(talk)
    assert served_by[-1] == "stays"


def test_a_draining_worker_leaves_the_group_and_answers_what_it_cancels(nats, serve, probe):
    broker = nats()
    worker = serve(probe.component, "--nats", broker.url, "--drain-timeout", "off")

    async def talk(client):
        inbox = await client.subscribe(client.new_inbox())
        body = request_body([{"progress": "begun"}, {"sleep": 100_000}])
        await client.publish("islet.probe.execute", body, inbox.subject, {"Islet-Stream": inbox.subject})
        await inbox.next_msg(30)
        worker.process.terminate()
        with pytest.raises(NoRespondersError):
            for _ in range(1000):
                await client.request("islet.probe.execute", request_body([]), 30)
        await asyncio.to_thread(worker.await_log, "draining")
        await asyncio.to_thread(worker.drain)
        return await inbox.next_msg(30)

    assert broker.session(talk).headers["Islet-Error"] == "cancelled"


def test_it_outlives_a_broker_restart(nats, serve, probe):
    broker = nats()
    worker = serve(probe.component, "--nats", broker.url)
    assert value(ask(broker, "probe", request_body([]))) == []
    broker.stop(kill=True)
    worker.await_log("lost the connection")
    broker.start()

    def answered():
        with contextlib.suppress(NoRespondersError, NatsTimeout):
            return ask(broker, "probe", request_body([]))

    assert value(wait_until(answered, "the worker to return")) == []
    assert broker.session(lambda client: gather_replies(client, "$SRV.PING", 1))[0]["name"] == "islet"
    broker.stop()
    worker.drain()
