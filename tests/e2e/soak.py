"""Sends mixed runs through `islet serve`, on HTTP and NATS, and checks each answer, its memory and its handles."""

import argparse
import asyncio
import contextlib
import json
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import harness
import hostile_wat
from broker import Broker
from hostile_cases import MIB, QUICK, Case
from measuring import resident_mib
from servers import Hangup, Reply, Server, chat, chat_stream
from workers import Worker, answer_of, request_body

CLIENTS = 16
ROUNDS = 20
# The allocator keeps some of what is freed, and pools keep a varying number of idle connections.
MEMORY_SLACK_MIB = 12
HANDLE_SLACK = 2 * CLIENTS


def cut_short():
    yield "a"
    raise Hangup


def service(request):
    """A web site and a provider, which fail when asked to."""
    asked = request.json["messages"][0]["content"] if request.body else request.path.lstrip("/")
    replies = {
        "fine": lambda: chat("fine"),
        "stream": lambda: chat_stream(["fi", "ne"]),
        "refused": lambda: Reply(status=400),
        "garbage": lambda: Reply("<html>"),
        "cut": lambda: Reply(cut_short()),
        "cut-stream": lambda: chat_stream(cut_short()),
        "silent": lambda: Reply(delay=1),
    }
    return replies[asked]()


def mix(url):
    """Weights that sum to 9,000 and 1,000, with the agent, its prompt and a test of the answer."""

    def probing(weight, step, expected):
        return weight, "probe", [step], lambda outcome: expected in json.dumps(outcome["data"])

    def failing(weight, step, kind):
        return weight, "probe", [step], lambda outcome: outcome["data"][0]["error"]["kind"] == kind

    def hostile(weight, case):
        return weight, case.agent, case.prompt, case.describes

    def echoing(weight, text):
        return weight, "echo", text, lambda outcome: outcome["data"] == text

    sound = [
        echoing(7400, "hello"),
        echoing(100, "é" * 30_000),
        probing(900, {"progress": "working"}, "null"),
        probing(300, {"sleep": 1}, "null"),
        probing(100, {"http": {"url": f"{url}/fine"}}, '"status": 200'),
        probing(100, {"llm": {"prompt": "fine"}}, '"text": "fine"'),
        probing(100, {"llm": {"prompt": "stream", "streaming": True}}, '"text": "fine"'),
    ]
    bad = [
        *(hostile(30, case) for case in QUICK),
        hostile(2, Case("spin", "cpu", "--max-cpu")),
        hostile(2, Case(f"progress {2 * MIB}", "limit", "event")),
        hostile(20, Case({}, "timeout", "--timeout", "asleep")),
        failing(20, {"llm": {"prompt": "refused"}}, "upstream"),
        failing(20, {"llm": {"prompt": "garbage"}}, "upstream"),
        failing(20, {"llm": {"prompt": "cut-stream", "streaming": True}}, "interrupted"),
        failing(20, {"http": {"url": f"{url}/cut", "retries": 0}}, "upstream"),
        failing(20, {"http": {"url": f"{url}/silent", "timeout_ms": 20}}, "timed-out"),
    ]
    rest = 1000 - sum(weight for weight, *_ in bad)
    return [*sound, *bad, failing(rest, {"tool": {"name": "ungranted"}}, "denied")]


def write_config(folder, build, host):
    hostile = build("tests/guests/hostile")
    agents = {case.agent: (case.component(hostile, folder), "") for case in QUICK}
    agents["hostile"] = hostile, 'limits = { max-cpu = "200ms" }'
    agents["asleep"] = (
        hostile_wat.write(folder, "asleep", execute=hostile_wat.SLEEP),
        'limits.timeout = "20ms"',
    )
    late_recursion = {**hostile_wat.RECURSION, "execute": hostile_wat.sleep(500) + "(call $recurse)"}
    agents["late-recursion"] = hostile_wat.write(folder, "late-recursion", **late_recursion), ""
    agents["echo"] = build("examples/echo"), ""
    agents["probe"] = build("tests/guests/probe"), f'allow.http = ["{host}"]'
    tables = [
        f"[agents.{id}]\npath = {json.dumps(str(path))}\n{rest}\n" for id, (path, rest) in agents.items()
    ]
    (folder / "islet.toml").write_text("".join(tables))
    return folder / "islet.toml"


@contextlib.asynccontextmanager
async def over_http(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def ask(agent, body):
        head = f"POST /agents/{agent}/run HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        length = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"content-length:")[1].split()[0]
        return json.loads(await reader.readexactly(int(length)))

    with contextlib.closing(writer):
        yield ask


@contextlib.asynccontextmanager
async def over_nats(client):
    async def ask(agent, body):
        reply = await client.request(
            f"islet.{agent}.execute", body, 60, headers={"Islet-Stream": "_INBOX.soak"}
        )
        envelope = json.loads(reply.data)
        if envelope["tag"] == "ok":
            return json.loads(envelope["val"])
        return {"error": {"kind": reply.headers["Islet-Error"], "message": envelope["val"]}}

    yield ask


async def send_all(connection, requests, endings):
    async with connection as ask:
        while requests:
            _, agent, prompt, is_expected = requests.pop()
            outcome = await asyncio.wait_for(ask(agent, request_body(prompt)), 60)
            with contextlib.suppress(KeyError):
                if is_expected(outcome):
                    endings[outcome.get("error", {}).get("kind", "ok")] += 1
                    continue
            raise AssertionError(f"{agent} answered {str(prompt)[:200]} with {str(outcome)[:500]}")


async def run_rounds(worker, client, kinds, count):
    """Gives the worker's memory and handles at rest after each round."""
    draw, endings, samples = random.Random(0), Counter(), []
    for done in range(ROUNDS):
        size = count * (done + 1) // ROUNDS - count * done // ROUNDS
        requests = draw.choices(kinds, [weight for weight, *_ in kinds], k=size)
        connections = [over_http(worker.port) if n % 2 else over_nats(client) for n in range(CLIENTS)]
        await asyncio.gather(*(send_all(connection, requests, endings) for connection in connections))
        worker.await_active(0)
        harness.wait_until(lambda: worker.metric("memory_bytes") == 0, "all memory to be given back")
        samples.append((resident_mib(worker.process.pid), len(os.listdir(f"/proc/{worker.process.pid}/fd"))))
        print(f"{endings.total():>8} runs {samples[-1][0]:>7.1f} MiB {samples[-1][1]:>4} handles", flush=True)
    assert endings.total() == count
    print(", ".join(f"{number} {ending}" for ending, number in endings.most_common()))
    return samples


def fill_the_stacks(worker):
    """The pool keeps a stack at the deepest that it has been, which would otherwise look like a slow leak."""
    runs = [worker.start_run("late-recursion", "") for _ in range(4 * CLIENTS)]
    assert all(answer_of(run).kind == "limit" for run in runs)


def check_flat(samples):
    """Compares the last quarter with the second, by when the pool's slots and the allocator are warm."""
    quarter = len(samples) // 4
    limits = [("MiB of memory", MEMORY_SLACK_MIB), ("file handles", HANDLE_SLACK)]
    for (what, slack), series in zip(limits, zip(*samples, strict=True), strict=True):
        before, after = statistics.median(series[quarter : 2 * quarter]), statistics.median(series[-quarter:])
        assert after <= before + slack, f"the worker grew from {before:.0f} to {after:.0f} {what}"


def soak(count, folder, build=harness.build):
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(contextlib.closing(Server(service)))
        broker = Broker(folder / "nats")
        stack.callback(broker.stop)
        flags = ["--config", write_config(folder, build, site.host), "--http=0", "--nats", broker.url]
        worker = Worker(folder / "worker.log", *flags, env=site.as_openai)
        stack.callback(worker.kill)
        worker.await_ready()
        fill_the_stacks(worker)
        started = time.monotonic()
        check_flat(broker.session(lambda client: run_rounds(worker, client, mix(site.url), count)))
        worker.drain()
        print(f"All {count} runs were answered as expected, in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=200_000, help="runs to send (default: 200000)")
    with tempfile.TemporaryDirectory() as scratch:
        soak(parser.parse_args().count, Path(scratch))
