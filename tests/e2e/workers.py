"""`islet serve` as a process, and ways to ask it for a run."""

import http.client
import json
import re
import subprocess
from dataclasses import dataclass

import harness
from harness import wait_until


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def kind(self):
        return self.json["error"]["kind"]


def request_body(prompt, **rest):
    """A prompt that is not text is a list of the probe's steps."""
    return json.dumps({"prompt": prompt if isinstance(prompt, str) else json.dumps(prompt), **rest}).encode()


class Worker:
    def __init__(self, log, *args, command=(harness.BINARY, "serve"), env=None, **options):
        self.log_file = log
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                [*command, *map(str, args)],
                env=harness.environment(env),
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                **options,
            )

    def await_ready(self):
        ready = self.ready = self.process.stdout.readline()
        assert ready.startswith("listening on"), self.log
        address = re.search(r"http://127\.0\.0\.1:(\d+)", ready)
        self.port = address and int(address[1])
        return self

    @property
    def log(self):
        return self.log_file.read_text()

    def await_log(self, text, count=1):
        wait_until(lambda: self.log.count(text) >= count, f"{text!r} in {self.log_file}", 120)

    def send(self, method, path, body=None, headers=None):
        """Gives the connection, with the answer still unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body, {"Content-Type": "application/json", **(headers or {})})
        return connection

    def start_run(self, agent, prompt, headers=None, **rest):
        return self.send("POST", f"/agents/{agent}/run", request_body(prompt, **rest), headers)

    def run(self, *args, **options):
        return answer_of(self.start_run(*args, **options))

    def ask(self, *args, **options):
        return answer_of(self.send(*args, **options))

    def metric(self, series):
        lines = self.ask("GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"islet_{series} "))

    def await_active(self, count):
        wait_until(lambda: self.metric("active_runs") == count, f"{count} active runs")

    def drain(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def answer_of(connection):
    response = connection.getresponse()
    answer = Answer(response.status, response.headers, response.read().decode())
    connection.close()
    return answer


def call(broker, agent, prompt, *flags, **options):
    text = prompt if isinstance(prompt, str) else json.dumps(prompt)
    return harness.islet("call", agent, "-", "--nats", broker.url, "--json", *flags, stdin=text, **options)


def with_text_replaced(component, old, new):
    """The bytes of another version of a component."""
    original = component.read_bytes()
    assert old in original and len(old) == len(new)
    return original.replace(old, new)
