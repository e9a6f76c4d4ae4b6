"""Durable jobs, from the command line and as a reader of the broker sees them."""

import json
from collections import defaultdict

from harness import islet
from workers import call


def submit(broker, steps, *flags):
    done = call(broker, "probe", steps, "--durable", "--detach", *flags)
    assert done.status == 0, done.stdout + done.stderr
    return done.json["job"]


def result(broker, job, *flags):
    return islet("result", job, "--nats", broker.url, "--json", *(flags or ("--deadline", "90s")))


def api(broker, subject, body=None):
    data = json.dumps(body).encode() if body else b""
    answer = json.loads(broker.session(lambda client: client.request(f"$JS.API.{subject}", data, 10)).data)
    assert "error" not in answer, answer
    return answer


def tickets(broker):
    return api(broker, "STREAM.INFO.ISLET_QUEUE")["state"]["messages"]


def hasten_redelivery(broker):
    """Saves waiting for a dead worker. Tickets now come round between the heartbeats of a live one, too."""
    config = {**api(broker, "CONSUMER.INFO.ISLET_QUEUE.probe")["config"], "ack_wait": 10**9}
    api(broker, "CONSUMER.DURABLE.CREATE.ISLET_QUEUE.probe", {"stream_name": "ISLET_QUEUE", "config": config})


def logs(broker):
    """The stored messages of each job, as (mark, payload)."""

    async def read(client):
        stream, found = client.jetstream(timeout=30), defaultdict(list)
        count = (await stream.stream_info("ISLET_LOGS")).state.messages
        messages = await stream.subscribe("islet._log.*", ordered_consumer=True)
        for _ in range(count):
            message = await messages.next_msg(30)
            found[message.subject.split(".")[-1]].append(
                (json.loads(message.headers["Islet-Record"]), message.data)
            )
        return found

    return broker.session(read)


def count(log, kind):
    return sum(mark["kind"] == kind and not mark["more"] for mark, _ in log)


def stored(log, kind):
    return b"".join(payload for mark, payload in log if mark["kind"] == kind)
