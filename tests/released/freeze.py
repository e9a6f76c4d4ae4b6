"""Makes a release's fixtures with the binary in ISLET_BINARY. README.md says what the folder must hold first."""

import base64
import contextlib
import hashlib
import json
import shutil
import sys
import tempfile
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import jobs
import mcp_servers
from broker import Broker
from friday_daemon import Daemon
from harness import Probe, islet, wait_until
from mcp_servers import LIST, call
from servers import Hangup, Reply, Server, chat, chat_calling, chat_stream
from workers import Worker

YEAR = 365 * 24 * 3600
RETENTION = ("--retention", f"{100 * YEAR}s")
ZONE = {"timezone": "Europe/Paris", "localDate": "2026-06-01", "localTime": "14:00", "latitude": 48.9}
CONTEXT = {
    "env": {"REGION": "us"},
    "config": {"big": 2**64},
    "input": {"task": "Café 🌍"},
    "session": {"id": "s", "workspace_id": "w", "user_id": "u", "datetime": ZONE},
    "output_schema": {"type": "array"},
    "skills": [{"name": "tidy", "description": "Tidies", "instructions": "Be tidy"}],
}
PACKAGE = """
allow = { http = ["api.example.com"], tools = ["get_*"], models = ["openai:*"], env = ["REPORT_*"] }
env.MODE = "fast"
secrets.API_TOKEN = { hosts = ["api.example.com"], headers = ["X-Api-Key"], query = ["key"] }
mcp.issues = { command = "issue-server", friday-links.ISSUES_TOKEN = { provider = "github", key = "access_token" } }
mcp.docs = { url = "https://docs.example/mcp", token-env = "DOCS_TOKEN", only-tools = ["read"] }
friday.http = "daemon"

[limits]
timeout = "1h 30m"
max-cpu = "90s"
max-memory = "512MiB"
max-buffered = "64MiB"
max-llm-calls = 1
max-tokens-total = 5000
max-http-calls = 1
max-tool-calls = 5
"""


def llm(prompt, **rest):
    return {"llm": {"prompt": prompt, **rest}}


def http(url, method="GET", **rest):
    return {"http": {"url": url, "method": method, **rest}}


def site(request):
    ms = request.path.rpartition("/")[2]
    return Reply(ms, delay=int(ms) / 1000) if ms.isdigit() else Reply(request.body)


def half_a_stream(seconds):
    yield "half"
    threading.Event().wait(seconds)
    raise Hangup


def model(request):
    """Says the last message back, unless that asks for something else."""
    said, tools = request.json["messages"][-1]["content"], request.json.get("tools")
    if said == "Add":
        return chat_calling((tools[0]["function"]["name"], {"a": 2, "b": 3}))
    if said == "Refuse":
        return Reply({"error": {"message": "no"}}, 400)
    if said in ("Break off", "Stall"):
        return chat_stream(half_a_stream(600 if said == "Stall" else 0.2))
    if request.json.get("stream"):
        return chat_stream([said[:4], said[4:]])
    return chat(said, delay=600 if said == "In flight" else 0)


def every_step(url):
    conversation = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "parts": [{"image": {"media_type": "image/png", "data": [137, 80]}}]},
        {"role": "assistant", "parts": [{"tool_call": {"id": "c0", "name": "add", "arguments": {"a": 2}}}]},
        {"role": "tool", "parts": [{"tool_result": {"call_id": "c0", "name": "add", "content": "5"}}]},
    ]
    tuning = {"model": "openai:other", "max_tokens": 9, "temperature": 0.1, "provider_options": {"seed": 1}}
    headers = {"Authorization": "Bearer ${API_TOKEN}", "Accept": "*/*"}
    return [
        *({"context": {}}, {"env": "ABSENT"}, {"clock": {}}, {"random": {}}, {"extras": "Its"}),
        *({"intent": "Starting"}, {"progress": "Café 🌍", "tool": "t"}, {"emit": "data-n", "data": [1.5]}),
        llm("Go on", messages=conversation, timeout_ms=60_000, **tuning),
        llm('{"name": "Lima"}', output_schema={"type": "object"}),
        llm("Add", tools=[{"name": "add", "input_schema": {"type": "object"}}], tool_choice="add"),
        llm("One piece at a time", streaming=True),
        {"arrived": {"prompt": "All that has come", "streaming": True}},
        http(f"{url}/echo", "POST", body=[0, 255, 254], query={"q": "é"}, headers=headers, retries=1),
        *(LIST, call("echo", 60_000, n=1), call("refuse", variable="VALUE")),
        {"order": [http(f"{url}/after/{ms}") for ms in (600, 0, 300)]},
        {"race": [http(f"{url}/after/600000")], "timeout_ms": 50},
        {"ids": [http(f"{url}/after/600000")]},
        # One error of each kind.
        http("http://127.0.0.1:1/"),
        http(f"{url}/after/600000", timeout_ms=50, follow_redirects=False),
        llm("Hot", temperature=9),
        llm("Both", streaming=True, output_schema={}),
        llm("Refuse"),
        llm("Break off", streaming=True),
        llm("Nowhere", model="groq:scripted"),
        *(call("die"), call("echo")),
        *({"sleep": 10}, {"elapsed": 10}, {"clock": {}}, {"random": {}}),
    ]


def save(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


class Freezer:
    def __init__(self, folder, scratch, cleanup):
        self.folder, self.scratch, self.cleanup = folder, scratch, cleanup
        self.probe, self.site, self.model = Probe(folder / "probe.wasm"), Server(site), Server(model)
        settings = {"env.VALUE": "x", "only-tools": ["echo", "refuse", "die", "hang"]}
        tools = mcp_servers.config(scratch, test=mcp_servers.misbehaving(**settings))
        self.grants = (*tools, "--allow-http", self.site.host, "--env", f"DECLARED={self.site.url}")
        self.context = ("--context", scratch / "context.json")
        save(scratch / "context.json", CONTEXT)

    def recordings(self):
        folder, expected = self.folder / "recordings", {}
        secret = ("--secret", f"API_TOKEN={self.site.host}", "--max-tool-calls", 3)
        for name, agent, prompt, flags in [
            ("rust", "probe.wasm", every_step(self.site.url), secret),
            ("rust-failed", "probe.wasm", [{"progress": "Asking"}, llm("Hi"), {"fail": "no"}], ()),
            ("rust-stopped", "probe.wasm", [{"progress": "Zzz"}, {"sleep": 600_000}], ("--timeout", "1s")),
            ("python", "recordings/python", "Café 🌍", ()),
            ("typescript", "recordings/typescript", "Café 🌍", ()),
        ]:
            done = islet(
                *("run", self.folder / agent, "-", "--json", "--record", folder / f"{name}.jsonl"),
                *(*self.grants, *self.context, *flags),
                stdin=prompt if isinstance(prompt, str) else json.dumps(prompt),
                env={**self.model.as_openai, "API_TOKEN": "scripted-token", "GROQ_BASE_URL": "no URL"},
            )
            assert (done.status == 0) == ("-" not in name), done.stdout + done.stderr
            (folder / f"{name}.jsonl").chmod(0o644)
            events = [line for line in done.stderr.splitlines() if line.startswith("·")]
            expected[name] = {"agent": agent, "status": done.status, "events": events}
        save(self.folder / "expected/recordings.json", expected)

    def worker(self, broker, provider):
        args = (self.probe.component, "--nats", broker.url, "--durable", *RETENTION, *self.grants)
        worker = Worker(self.scratch / "worker.log", *args, env=provider.as_openai)
        self.cleanup.callback(worker.kill)
        return worker.await_ready()

    def jobs(self):
        # Small, so that records take several messages.
        broker = Broker(self.scratch / "jobs", jetstream=True, max_payload=2048)
        self.cleanup.callback(broker.stop, kill=True)
        worker, long = self.worker(broker, self.model), llm("Long " * 500)
        done = [{"env": "REGION"}, {"progress": "Before"}, {"clock": {}}, {"random": {}}, {"sleep": 10}, long]
        done += [http(f"{self.site.url}/echo", "POST", body=[0, 255]), call("echo", n=1), {"clock": {}}]
        in_flight = {"all": [llm("Stall", streaming=True), llm("In flight"), call("hang")]}
        rest = [in_flight, llm("After"), call("echo", n=2), {"random": {}}, {"progress": "After"}]

        def submit(job, steps):
            jobs.submit(broker, steps, "--job-id", job, *self.context)

        def is_half_run():
            journal = jobs.stored(jobs.logs(broker)["half-run"], "journal")
            return b'"half"' in journal and b'"hang"' in journal

        submit("finished", [*done, {"extras": "Its"}])
        submit("failed", [llm("Hi"), {"fail": "no"}])
        expected = {job: jobs.result(broker, job).json for job in ("finished", "failed")}
        submit("half-run", [*done, *rest])
        wait_until(lambda: is_half_run() and jobs.tickets(broker) == 1, "calls in flight")
        worker.kill()
        # The broker would hold the dead worker's ticket on a machine whose clock is behind this one's.
        sent = jobs.api(broker, "CONSUMER.INFO.ISLET_QUEUE.probe")["delivered"]
        ack = f"$JS.ACK.ISLET_QUEUE.probe.1.{sent['stream_seq']}.{sent['consumer_seq']}.0.0"
        broker.session(lambda client: client.request(ack, b'-NAK {"delay": %d}' % (-10 * YEAR * 10**9)))
        submit("queued", [{"env": "REGION"}, llm("Queued"), http("${DECLARED}/queued", "POST", body="Hi")])
        broker.stop()
        shutil.make_archive(self.folder / "jetstream", "zip", broker.folder / "store")

        broker.start()
        self.worker(broker, Server(lambda request: chat(request.json["messages"][-1]["content"])))
        save(
            self.folder / "expected/jobs.json", {**expected, "half-run": jobs.result(broker, "half-run").json}
        )

    def artifacts(self):
        flags, about = (
            ("--artifacts", self.folder / "artifacts"),
            {"title": "Café", "summary": "What it says"},
        )
        binary = {"content": base64.b64encode(bytes(range(256))).decode(), "contentEncoding": "base64"}
        contents = [{"content": "\ufeff# Café\r\n🌍\n", "originalName": "report.md"}]
        contents.append({**binary, "mimeType": "image/png"})
        steps = [call("create_artifact", data={"type": "file", **data}, **about) for data in contents]
        created = map(mcp_servers.value, self.probe.run(steps, *flags).data)
        save(self.folder / "expected/artifacts.json", dict(zip(["text", "binary"], created, strict=True)))

    def package(self):
        made, config = self.scratch / "package", self.scratch / "package.toml"
        config.write_text(PACKAGE)
        done = islet("package", self.probe.component, "-o", made, "--config", config, "--allow-mcp", "time")
        assert done.status == 0, done.stderr
        shutil.copytree(made, self.folder / "package", ignore=shutil.ignore_patterns("agent", "agent.wasm"))
        broker = Broker(self.scratch / "friday")
        self.cleanup.callback(broker.stop)
        with contextlib.closing(Daemon(broker, self.scratch)) as daemon:
            save(self.folder / "expected/package.json", daemon.register(made / "agent").metadata)


def main():
    folder = Path(sys.argv[1]).resolve()
    if (folder / "SHA256SUMS").exists():
        sys.exit(f"{folder} is frozen already")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        freezer = Freezer(folder, Path(scratch), cleanup)
        save(folder / "expected/probe.json", islet("inspect", folder / "probe.wasm", "--json").json)
        freezer.recordings()
        freezer.jobs()
        freezer.artifacts()
        freezer.package()
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    sums = [f"{hashlib.sha256(it.read_bytes()).hexdigest()}  {it.relative_to(folder)}\n" for it in files]
    (folder / "SHA256SUMS").write_text("".join(sums))


if __name__ == "__main__":
    main()
