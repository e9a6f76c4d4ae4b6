"""A scripted Friday daemon: real processes and a real broker, with scripted models, HTTP and tools.

    daemon.llm = lambda request: said("hi")
    daemon.tools["add"] = lambda args: mcp_text(args["a"] + args["b"])
    run = daemon.execute(package(component, "--allow-tool", "add") / "agent", "the prompt")
    run.data, run.events, run.requests("llm.generate")

`daemon` and `package` are fixtures. Each script runs on a thread of its own, so it may block.
"""

import asyncio
import concurrent.futures
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

import friday_schema as schema
import harness
import nats

PATIENCE = 120


def said(text, finish_reason="stop", tokens=(3, 2)):
    """A model's reply in text. The daemon adds `model`."""
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return {"text": text, "usage": usage, "finish_reason": finish_reason}


def structured(value, **options):
    """A model's reply to a request with `output_schema`."""
    reply = {**said(None, **options), "object": value}
    del reply["text"]
    return reply


def tool_turn(*calls, text="", **options):
    """A model's reply to a request in which Islet offers tools. Each call is `(name, arguments)`."""
    calls = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return structured({"text": text, "tool_calls": calls}, **options)


def mcp_text(value, is_error=False):
    text = value if isinstance(value, str) else json.dumps(value)
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def in_turn(*replies):
    """A script that gives these replies in order."""
    left = iter(replies)
    return lambda _: next(left)


def strict_json(text):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


class Rejected(Exception):
    """The daemon refuses a registration."""


@dataclass
class Registered:
    metadata: dict
    entry: Path


class Daemon:
    """`llm` and `http` take a request and give the reply; each of `tools` takes the arguments. Bytes go as they are."""

    def __init__(self, broker, home):
        self.broker, self.url, self.home = broker, broker.url, home
        self.python = sys.executable
        self.llm = self.http = lambda _: {"error": "nothing is scripted"}
        self.tools = {}
        self.list_tools = lambda _: {"tools": [self.describe(name) for name in self.tools]}
        self.executions = []
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(128))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.client = self.wait(nats.connect(self.url, allow_reconnect=False))

    def describe(self, name):
        arguments = {"type": "object", "properties": {}, "additionalProperties": False}
        return {"name": name, "description": f"The {name} tool", "inputSchema": {"jsonSchema": arguments}}

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(PATIENCE)

    def listen(self, subject, callback):
        """One subscription keeps its messages in order."""
        self.wait(self.client.subscribe(subject, cb=callback))
        self.wait(self.client.flush())

    def launch(self, entry, env, **options):
        """`entry` is a file, whose suffix picks the command, or a whole command as a list."""
        command = (
            entry if isinstance(entry, list) else [self.python, entry] if entry.suffix == ".py" else [entry]
        )
        env = harness.environment({**env, "NATS_URL": self.url})
        return subprocess.Popen(command, env=env, cwd=self.home, **options)

    def register(self, entry, env=None):
        """Validates the agent and copies its folder, giving the metadata as sent and the entry in the copy."""
        validate_id, published = str(uuid.uuid4()), concurrent.futures.Future()

        async def hear(message):
            published.set_result(message.data)

        self.listen(f"agents.validate.{validate_id}", hear)
        env = {**(env or {}), "FRIDAY_VALIDATE_ID": validate_id}
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with self.launch(entry, env, **quiet) as process:
            try:
                stderr = process.communicate(timeout=PATIENCE)[1].decode()
            finally:
                process.kill()
        assert concurrent.futures.wait([published], 10).done, f"nothing was published\n{stderr}"
        metadata = strict_json(published.result())
        if faults := schema.faults(schema.METADATA, metadata):
            raise Rejected(f"{faults}\n{stderr}")
        copy = self.home / "agents" / f"{metadata['id']}@{metadata['version']}"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(entry.parent, copy)
        (copy / "metadata.json").write_text(json.dumps({**metadata, "entrypoint": entry.name}))
        return Registered(metadata, copy / entry.name)

    def start(self, entry, prompt="", context=None, **options):
        """Starts an execution, for a test that steps in before its end."""
        self.executions.append(Execution(self, entry, prompt, context or {}, **options))
        return self.executions[-1]

    def execute(self, entry, prompt="", context=None, **options):
        """One whole execution. `context` is laid over the daemon's usual one."""
        return self.start(entry, prompt, context, **options).finish()

    def close(self):
        for execution in self.executions:
            execution.end()
        self.wait(self.client.close())
        self.loop.call_soon_threadsafe(self.loop.stop)
        shutil.rmtree(self.home / "agents", ignore_errors=True)


class Execution:
    """`env` adds to the daemon's environment, `body` replaces the request, and `capabilities=False` serves none."""

    def __init__(
        self, daemon, entry, prompt, context, env=None, body=None, capabilities=True, stdin=subprocess.PIPE
    ):
        self.daemon, self.id = daemon, str(uuid.uuid4())
        self.events, self.calls, self.faults, self.answers = [], [], [], set()
        self.reply = concurrent.futures.Future()
        session = {"id": self.id, "workspace_id": "workspace", "user_id": "", "datetime": ""}
        self.context = {"env": {}, "config": {}, "input": {}, "session": session, **context}
        self.body = json.dumps({"prompt": prompt, "context": self.context}).encode() if body is None else body
        daemon.listen(f"agents.{self.id}.*", self.hear)
        if capabilities:
            daemon.listen(f"caps.{self.id}.*.*", self.serve)
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        env = {**(env or {}), **self.context["env"], "FRIDAY_SESSION_ID": self.id}
        self.process = daemon.launch(entry, env, stdin=stdin, stdout=subprocess.PIPE, stderr=self.log)

    async def hear(self, message):
        # The reply shares the events' subscription, so that an event which comes after it is lost, as it would be.
        match message.subject.rpartition(".")[2]:
            case "ready":
                self.stderr_when_ready = self.stderr
                subject = f"agents.{self.id}"
                await self.daemon.client.publish(f"{subject}.execute", self.body, reply=f"{subject}.inbox")
            case "stream" if not self.reply.done():
                self.events.append(strict_json(message.data))
            case "inbox" if self.reply.done():
                self.faults.append("a second reply")
            case "inbox":
                self.reply.set_result(message.data)

    async def serve(self, message):
        capability, request = message.subject.split(".", 2)[2], strict_json(message.data)
        self.calls.append((capability, request))

        async def answer():
            try:
                reply = await asyncio.to_thread(self.answer, capability, request)
            except Exception as error:
                self.faults.append(f"the script for {capability} raised {error!r}")
                reply = {"error": repr(error)}
            reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            fits = len(reply) <= self.daemon.client.max_payload
            await message.respond(reply if fits else b'{"error":"MAX_PAYLOAD_EXCEEDED"}')

        self.answers.add(asyncio.create_task(answer()))

    def answer(self, capability, request):
        rules, refusal = {
            "llm.generate": (schema.LLM_REQUEST, "Invalid LLM request"),
            "http.fetch": (schema.HTTP_REQUEST, "Invalid HTTP request"),
            "tools.call": (schema.TOOL_CALL, "invalid tool call payload"),
            "tools.list": ({}, None),
        }[capability]
        if faults := schema.faults(rules, request):
            self.faults.append(f"{refusal}: {faults}")
            return {"error": self.faults[-1]}
        match capability:
            case "llm.generate":
                return self.generate(request)
            case "http.fetch" if "body" in request and request.get("method", "GET") in ("GET", "HEAD"):
                return {"error": "HTTP fetch failed: Request with GET/HEAD method cannot have body."}
            case "http.fetch":
                return self.daemon.http(request)
            case "tools.list":
                return self.daemon.list_tools(request)
        unknown = {"error": f"Unknown tool: {request['name']}"}
        return self.daemon.tools.get(request["name"], lambda _: unknown)(request["args"])

    def generate(self, request):
        defaults = self.context.get("llm_config", {})
        model = request.get("model") or defaults.get("model")
        if not model:
            return {"error": "No model specified and no default in agent LLM config"}
        model = model if ":" in model else f"{defaults['provider']}:{model}"
        reply = self.daemon.llm(request)
        return {"model": model, **reply} if isinstance(reply, dict) and "error" not in reply else reply

    def requests(self, capability):
        return [request for name, request in self.calls if name == capability]

    def await_reply(self):
        def settled():
            # A reply may still be on its way from a process that has just ended.
            gone = self.process.poll() is not None
            return concurrent.futures.wait([self.reply], 2 if gone else 0.1).done or gone

        harness.wait_until(settled, "the reply", PATIENCE)
        assert self.reply.done(), f"the agent ended without a reply\n{self.stderr}"
        self.envelope = strict_json(self.reply.result())
        assert not schema.faults(schema.ENVELOPE, self.envelope)

    def finish(self):
        """Waits for the reply and ends the process, as the daemon does."""
        self.await_reply()
        self.process.terminate()
        self.status = self.process.wait(PATIENCE)
        assert self.process.stdout.read() == b"", "nobody reads an agent's stdout"
        assert not self.faults
        return self

    def end(self):
        with self.process:
            self.process.kill()
        self.log.close()

    @property
    def stderr(self):
        return Path(self.log.name).read_text()

    @property
    def result(self):
        """The data and extras of a run that must have succeeded."""
        assert self.envelope["tag"] == "ok", self.envelope["val"] + self.stderr
        return strict_json(self.envelope["val"])

    @property
    def data(self):
        return self.result["data"]

    @property
    def error(self):
        """The message of a run that must have failed."""
        assert self.envelope["tag"] == "err", self.envelope["val"]
        return self.envelope["val"]


class Packages:
    """Gives the folder that `islet package` makes of an agent with some flags, once for all tests."""

    def __init__(self, root):
        self.root, self.made = root, {}

    def __call__(self, agent, *flags, config=None):
        """`config` is the text of an islet.toml."""
        key = (agent, flags, config)
        if key not in self.made:
            folder = Path(tempfile.mkdtemp(dir=self.root))
            if config is not None:
                (folder / "grants.toml").write_text(config)
                flags = (*flags, "--config", folder / "grants.toml")
            done = harness.islet("package", agent, "-o", folder / "package", *flags)
            assert done.status == 0, done.stderr
            self.made[key] = folder / "package"
        return self.made[key]
