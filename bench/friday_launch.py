"""Launch to reply under Friday: each echo agent as an Islet package, against Friday's own SDK.

The clock runs from just before the process starts until its reply is read. The peer's Python is started
directly, without the `uv run` that a daemon may put before it.
"""

import json
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from rig import ECHO, ROOT, SETTLING_SECONDS, Broker, Row, harness

# How many times quicker than the peer each language should be.
TARGETS = {"Rust": 25, "TypeScript": 12, "Python": 10}
PEER_AGENT = ROOT / ECHO["Python"] / "agent.py"
PROMPT = "hello, benchmark"
WARM_UP_ROUNDS = 3
ROUNDS = 60


class Daemon:
    """The daemon's side of an execution, on a bare socket: an event loop would add its own time to both sides."""

    def __init__(self, broker: Broker) -> None:
        self.socket = socket.create_connection(("127.0.0.1", broker.port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.lines = self.socket.makefile("rb")
        self.env = harness.environment({"NATS_URL": broker.url, "PYTHONDONTWRITEBYTECODE": None})
        self.socket.sendall(b'CONNECT {"verbose":false}\r\nSUB agents.*.ready 1\r\nSUB reply 2\r\nPING\r\n')
        self.read_until(b"PONG")

    def read_until(self, start: bytes) -> bytes:
        for line in self.lines:
            if line.startswith(start):
                return line
            if line.startswith(b"PING"):
                self.socket.sendall(b"PONG\r\n")
        raise ConnectionError("the broker has gone")

    def next_message(self) -> bytes:
        size = int(self.read_until(b"MSG").split()[-1])
        return self.lines.read(size + 2)[:size]

    def launch_to_reply(self, command: list[str]) -> float:
        session = {"id": str(uuid.uuid4()), "workspace_id": "bench", "user_id": "", "datetime": ""}
        body = json.dumps(
            {"prompt": PROMPT, "context": {"env": {}, "config": {}, "input": {}, "session": session}}
        )
        request = f"PUB agents.{session['id']}.execute reply {len(body)}\r\n{body}\r\n".encode()
        env = {**self.env, "FRIDAY_SESSION_ID": session["id"]}
        stdin, held_open = os.pipe()

        started = time.perf_counter()
        pid = os.posix_spawn(command[0], command, env, file_actions=[(os.POSIX_SPAWN_DUP2, stdin, 0)])
        try:
            self.next_message()
            self.socket.sendall(request)
            reply = self.next_message()
            elapsed = time.perf_counter() - started
        finally:
            os.kill(pid, signal.SIGTERM)
            os.waitpid(pid, 0)
            os.close(stdin)
            os.close(held_open)
        envelope = json.loads(reply)
        if envelope["tag"] != "ok" or PROMPT not in envelope["val"]:
            raise RuntimeError(f"{command[-1]} did not echo: {envelope}")
        return elapsed * 1000


def launcher(language: str, folder: Path) -> list[str]:
    done = harness.islet("package", ROOT / ECHO[language], "-o", folder / language)
    if done.status != 0:
        raise RuntimeError(done.stderr)
    return [str(folder / language / "agent")]


def measure() -> list[Row]:
    """A row for each language. The sides take turns, so that a change in the machine's load meets them all."""
    python = subprocess.check_output([ROOT / "scripts" / "friday-peer"], text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        sides = {language: launcher(language, Path(scratch)) for language in TARGETS}
        sides["peer"] = [python, str(PEER_AGENT)]
        time.sleep(SETTLING_SECONDS)
        broker = Broker(Path(scratch) / "nats")
        try:
            daemon = Daemon(broker)
            timed = [
                {side: daemon.launch_to_reply(command) for side, command in sides.items()}
                for _ in range(WARM_UP_ROUNDS + ROUNDS)
            ]
        finally:
            broker.stop(kill=True)
    medians = {side: statistics.median(times[side] for times in timed[WARM_UP_ROUNDS:]) for side in sides}
    peer = medians.pop("peer")
    return [
        Row(
            f"Friday launch to reply, against its own SDK: {language}",
            "ms",
            ours,
            peer,
            peer / ours,
            at_least=TARGETS[language],
        )
        for language, ours in medians.items()
    ]
