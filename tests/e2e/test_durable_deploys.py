"""Deploys and drains cost no job."""

import signal
import subprocess
import threading

import pytest
from harness import islet, spawn, wait_until
from jobs import brief, command, http, logs, result, seen, stored, submit
from servers import Reply, chat_stream
from workers import with_text_replaced

QUICK_DRAIN = ("--drain-timeout", "100ms", "--max-attempts", 1)


@pytest.fixture
def newer(probe, tmp_path):
    path = tmp_path / "newer.wasm"
    path.write_bytes(with_text_replaced(probe.component, b"Makes the calls", b"Fakes the calls"))
    return path


def test_jobs_finish_on_the_version_that_began_them(broker, worker, site, newer, tmp_path):
    flags = "--allow-http", site.host, *QUICK_DRAIN
    old = worker(*flags, "--env", "DECLARED=old")
    steps = [
        [http(site, f"/pay-{n}", "POST"), http(site, f"/hang-{n}"), http(site, "/${DECLARED}")]
        for n in range(5)
    ]
    jobs = [submit(broker, each) for each in steps]
    wait_until(lambda: len(seen(site)) == 10, "the calls")
    old.drain()

    new = worker(
        *flags, "--env", "DECLARED=new", component=newer, env={"ISLET_CACHE_DIR": tmp_path / "empty"}
    )

    assert [[brief(step) for step in result(broker, job).data[:2]] for job in jobs] == [["1", "2"]] * 5
    assert seen(site)["/old"] == 5, "a job keeps the variables that it began with"
    assert result(broker, submit(broker, [{"env": "DECLARED"}])).data == ["new"]
    latest, *earlier = [job["sha256"] for job in command(broker, "jobs").json]
    assert len(set(earlier)) == 1 and latest not in earlier
    assert new.log.count("fetched probe") == 1


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_an_interpreted_agent_is_fetched_too(broker, worker, site, tmp_path, language):
    source = {
        "python": """from islet import agent, ok
@agent(id="probe", version="VERSION", description="Fetches")
def run(prompt, ctx):
    return ok(["VERSION", ctx.http.fetch(prompt).body])
""",
        "typescript": """import { agent, ok } from "islet-sdk";
export default agent({ id: "probe", version: "VERSION", description: "Fetches" },
  async (prompt, ctx) => ok(["VERSION", await (await ctx.http.fetch(prompt)).text()]));
""",
    }[language]
    file = tmp_path / "source" / ("agent.py" if language == "python" else "agent.ts")
    file.parent.mkdir()

    def deploy(version):
        file.write_text(source.replace("VERSION", version))
        return worker("--allow-http", site.host, *QUICK_DRAIN, component=file)

    first = deploy("1.0.0")
    job = submit(broker, f"{site.url}/hang")
    wait_until(lambda: seen(site), "the call", 120)
    first.drain()
    deploy("2.0.0")
    assert result(broker, job).data == ["1.0.0", "2"]
    assert result(broker, submit(broker, site.url)).data == ["2.0.0", "1"]


def test_a_fetched_version_has_only_the_grants_of_its_new_worker(broker, worker, site, newer):
    old = worker("--allow-http", site.host, *QUICK_DRAIN)
    job = submit(broker, [http(site, "/hang")])
    wait_until(lambda: seen(site), "the call")
    old.drain()
    worker(component=newer)
    assert brief(result(broker, job).data[0]) == "denied"


def test_a_drain_waits_for_the_calls_in_flight_and_starts_no_more(broker, worker, server):
    draining = threading.Event()
    site = server(lambda request: Reply(request.path, delay=0 if draining.wait(60) else 300))
    first = worker("--allow-http", site.host, "--max-attempts", 1)
    job = submit(
        broker, [{"all": [http(site, "/a", "POST"), http(site, "/b", "POST")]}, http(site, "/c", "POST")]
    )
    sleeper = submit(broker, [{"sleep": 600_000}])
    wait_until(lambda: len(site.requests) == 2 and sleeper in logs(broker), "both jobs")

    first.process.terminate()
    first.await_log("draining")
    draining.set()
    assert first.process.wait(15) == 0 and "stopping" not in first.log
    assert seen(site) == {"/a": 1, "/b": 1}

    worker("--allow-http", site.host)
    both, last = result(broker, job).data
    assert [brief(step) for step in [*both, last]] == ["/a", "/b", "/c"] and len(site.requests) == 3


def test_a_stream_that_outlasts_the_drain_is_started_again(broker, worker, server, tmp_path):
    drained = threading.Event()

    def stalling():
        yield "stale"
        drained.wait(300)

    model = server(lambda _: chat_stream(["fresh ", "answer"] if drained.is_set() else stalling()))
    (tmp_path / "agent.py").write_text("""from islet import agent, ok
@agent(id="probe", version="1.0.0", description="Streams", llm={"model": "openai:m"})
def run(prompt, ctx):
    pieces = []
    for piece in ctx.llm.stream(prompt):
        ctx.stream.progress(piece)
        pieces.append(piece)
    return ok("".join(pieces))
""")
    first = worker(*QUICK_DRAIN, component=tmp_path / "agent.py", env=model.as_openai)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    caller = spawn("call", "probe", "Hi", "--nats", broker.url, "--durable", "--job-id", "streamed", **pipes)
    wait_until(
        lambda: b'"event"' in stored(logs(broker).get("streamed", []), "journal"), "the first piece", 120
    )
    first.drain()
    drained.set()
    worker(component=tmp_path / "agent.py", env=model.as_openai)

    stdout, stderr = caller.communicate(timeout=60)
    assert stdout == "fresh answer\n"
    events = [line for line in stderr.splitlines() if line.startswith("·")]
    assert events == ["· stale", '· islet-rewind: {"events":1}', "· fresh", "· answer"]
    usage = result(broker, "streamed").json["usage"]
    assert usage["llmCalls"] == 2 and usage["estimatedTokens"] > 0
    exported = islet("export", "streamed", "--nats", broker.url).stdout
    assert "fresh" in exported and "stale" not in exported


def test_interrupting_a_wait_leaves_the_job_and_says_how_to_cancel(broker):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    caller = spawn("call", "probe", "[]", "--nats", broker.url, "--durable", "--job-id", "mine", **pipes)
    assert caller.stderr.readline() == "queued job mine\n"
    caller.send_signal(signal.SIGINT)
    assert "`islet cancel mine`" in caller.communicate(timeout=60)[1]
    assert command(broker, "jobs").json[0]["status"] == "queued"
