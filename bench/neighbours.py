"""A quiet agent beside one that is sent far more than its share."""

import contextlib
import json
import socket
import urllib.request
from collections.abc import Iterator
from urllib.parse import urlsplit

from rig import ECHO, Row, ask_native, component, harness, worker

SLEEP = [{"sleep": 600_000}]
SPIN: list[dict[str, object]] = [{"spin": {}}]
REQUESTS = 1000


def send(address: str, steps: object) -> socket.socket:
    """The run lasts until the socket is closed, unless it is refused."""
    body, place = json.dumps({"prompt": json.dumps(steps)}), urlsplit(address)
    connection = socket.create_connection(("127.0.0.1", place.port))
    head = "POST /agents/probe/run HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def runs_seen(address: str) -> int:
    """Those in progress, and those that were refused."""
    lines = urllib.request.urlopen(f"{address}/metrics").read().decode().splitlines()
    counted = (line for line in lines if line.startswith("islet_active_runs") or 'kind="busy"' in line)
    return sum(int(line.split()[-1]) for line in counted)


def quiet_p99(spinning: int, sleeping: int) -> float:
    """It fails if the quiet agent is ever busy."""
    agents = component(ECHO["Rust"]), component("tests/guests/probe")
    with worker(*agents, "--max-cpu", "off", "--timeout", "off") as address, contextlib.ExitStack() as runs:
        sent = 0
        for steps, count in (SPIN, spinning), (SLEEP, sleeping):
            for _ in range(count):
                runs.enter_context(send(address, steps))
            sent += count
            harness.wait_until(lambda sent=sent: runs_seen(address) >= sent, "the neighbour's runs", 120)
        url = f"{address}/agents/echo/run"
        return float(ask_native("http-load", url, '{"prompt": "hello"}', '"ok":true', 1, REQUESTS)["p99"])


def measure() -> Iterator[Row]:
    few, many = quiet_p99(2, 0), quiet_p99(200, 1000)
    measure = "A quiet agent's p99 beside 200 spinning and 1,000 sleeping runs, against 2 spinning"
    yield Row(measure, "ms", many, few, many / few, at_most=5)
