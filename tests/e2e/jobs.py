"""Durable jobs, from the command line and as a reader of the broker sees them."""

import json
from collections import Counter, defaultdict

from harness import islet
from workers import call


def submit(broker, steps, *flags):
    done = call(broker, "probe", steps, "--durable", "--detach", *flags)
    assert done.status == 0, done.stdout + done.stderr
    return done.json["job"]


def result(broker, job, *flags):
    return islet("result", job, "--nats", broker.url, "--json", *(flags or ("--deadline", "90s")))


def command(broker, name, *args):
    return islet(name, *args, "--nats", broker.url, "--json")


def statuses(broker, *flags):
    return {job["job"]: job["status"] for job in command(broker, "jobs", *flags).json}


def seen(server):
    return Counter(request.path for request in server.requests[:])


def http(site, path, method="GET", **more):
    return {"http": {"url": site.url + path, "method": method, "timeout_ms": 300_000, **more}}


def brief(step):
    """A call's body or text, or the kind of its error."""
    return step["error"]["kind"] if "error" in step else step["ok"].get("body", step["ok"].get("text"))


def on_disk(broker):
    return b"".join(file.read_bytes() for file in (broker.folder / "store").rglob("*.blk"))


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
            if message.headers:
                mark = json.loads(message.headers["Islet-Record"])
                found[message.subject.split(".")[-1]].append((mark, message.data))
        return found

    return broker.session(read)


def count(log, kind):
    return sum(mark["kind"] == kind and not mark["more"] for mark, _ in log)


def stored(log, kind):
    whole = b"".join(payload for mark, payload in log if mark["kind"] == kind)
    return whole[log[-1][0].get("journal_bytes", 0) :] if kind == "outcome" else whole
