"""What each release stored opens, whole, in this one. tests/released/README.md describes the fixtures."""

import hashlib
import json
import re
import shutil
import tomllib
from unittest.mock import ANY

import jobs
import mcp_servers
import pytest
from friday_daemon import mcp_text, said
from harness import BINARY, ROOT, Probe, islet, wait_until
from mcp_servers import LIST, call, value
from servers import Reply, chat, chat_calling, chat_stream
from workers import with_text_replaced

RELEASED = ROOT / "tests" / "released"
RECORDINGS = ["rust", "rust-failed", "rust-stopped", "python", "typescript"]
# As the store was made with, so that nothing in it is ever due for removal.
RETENTION = ("--retention", "876000h")


@pytest.fixture(params=["0.1.0"])
def release(request):
    return RELEASED / request.param


@pytest.fixture
def probe(release):
    """The release's own component, in place of a new build."""
    return Probe(release / "probe.wasm")


def expected(release, name):
    return json.loads((release / "expected" / f"{name}.json").read_text())


def digests(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return {str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def events(done):
    return [line for line in done.stderr.splitlines() if line.startswith("·")]


def llm(prompt, **rest):
    return {"llm": {"prompt": prompt, **rest}}


def test_no_fixture_has_changed(release):
    lines = (release / "SHA256SUMS").read_text().splitlines()
    frozen = {name: digest for digest, name in map(str.split, lines)}
    assert digests(release) == {**frozen, "SHA256SUMS": ANY}


def test_the_component_describes_itself(release, probe):
    shown, then = islet("inspect", probe.component, "--json").json, expected(release, "probe")
    assert {key: shown.get(key) for key in then} == then


def test_the_component_calls_a_model(probe, server):
    model = server(
        chat("Hello"), chat('{"n": 1}'), chat_calling(("add", {"a": 2})), lambda _: chat_stream("ab")
    )
    steps = [
        llm("Hi", model="openai:other", max_tokens=9, temperature=0.5),
        llm("Count", output_schema={"type": "object"}),
        llm("Add", tools=[{"name": "add", "input_schema": {"type": "object"}}], tool_choice="required"),
        llm("Stream", streaming=True),
        {"arrived": {"prompt": "Stream", "streaming": True}},
    ]

    plain, shaped, calling, streamed, [arrived, finished] = probe.run(steps, env=model.as_openai).data

    sent = model.requests[0].json
    assert (sent["model"], sent["temperature"], sent["messages"][0]["content"]) == ("other", 0.5, "Hi")
    assert plain["ok"] == {
        "text": "Hello",
        "tool_calls": [],
        "signature": None,
        "object": None,
        "model": "openai:other",
        "usage": {"prompt_tokens": 3, "completion_tokens": 2},
        "finish_reason": "stop",
    }
    assert shaped["ok"]["object"] == {"n": 1}
    assert calling["ok"]["tool_calls"] == [{"id": "c0", "name": "add", "arguments": {"a": 2}}]
    assert ["".join(streamed["pieces"]), streamed["ok"]["text"]] == ["ab", "ab"]
    assert ["".join(arrived), finished["ok"]["text"]] == ["ab", "ab"]


def test_the_component_overlaps_and_cancels_http_and_tool_calls(probe, server, tmp_path):
    site = server(lambda request: Reply(request.body, 201, delay=600 if request.path == "/hang" else 0))
    hang, quick = ({"http": {"url": site.url + path}} for path in ("/hang", "/quick"))
    steps = [
        {"http": {"url": site.url, "method": "POST", "query": {"q": "1"}, "body": [0, 255]}},
        {"race": [hang, quick]},
        {"race": [hang], "timeout_ms": 20},
        {"ids": [hang, hang]},
        {"all": [LIST, call("echo", n=1), {"http": {"url": "http://127.0.0.1:1/"}}]},
    ]
    tools = mcp_servers.config(tmp_path, test=mcp_servers.misbehaving())

    done = probe.run(steps, "--allow-http", site.host, *tools, "--allow-tool", "echo")

    posted, raced, timed_out, ids, [listed, echoed, refused] = done.data
    assert posted["ok"] == {"status": 201, "headers": ANY, "body": [0, 255], "url": f"{site.url}/?q=1"}
    assert (raced[0], timed_out, ids) == (1, None, [4, 5])
    assert (mcp_servers.names(listed), value(echoed)) == (["echo"], {"n": 1})
    assert refused["error"]["kind"] == "denied"


def test_the_component_reads_its_context_and_reports(probe, tmp_path):
    zone = {"timezone": "UTC", "timestamp": "2026-06-01T12:00:00Z", "latitude": "1"}
    context = {
        "env": {"DECLARED": "given"},
        "config": {"a": 1},
        "input": {"b": 2},
        "session": {"id": "s", "workspace_id": "w", "user_id": "u", "datetime": zone},
        "output_schema": {},
        "skills": [{"name": "n", "description": "d", "instructions": "i"}],
    }
    (tmp_path / "context.json").write_text(json.dumps(context))
    steps = [{"context": {}}, {"env": "ABSENT"}, {"extras": "Its"}, {"print": "Printed"}]
    steps += [{"intent": "Starting"}, {"progress": "Going", "tool": "t"}, {"emit": "data-n", "data": [1]}]

    done = probe.run(steps, "--context", tmp_path / "context.json")

    assert done.data[0] == {
        "env": [["DECLARED", "given"], ["REGION", "eu"]],
        "config": '{"a":1}',
        "input": '{"b":2}',
        "session": ["s", "w", "u", zone["timestamp"], ["UTC", "", "", "", "1", None]],
        "output_schema": "{}",
        "skills": [["n", "d", "i"]],
    }
    assert events(done) == ["· Starting", "· t: Going", "· data-n: [1]"]
    assert "--env ABSENT" in done.stderr and "Printed" in done.stderr
    assert done.json["reasoning"] == "Its reasoning"
    assert done.json["artifactRefs"] == [{"id": "Its id", "type": "Its kind", "summary": "Its summary"}]
    assert done.json["outlineRefs"][0]["artifactLabel"] == "Its label"
    assert probe.run([{"fail": "no"}]).error == {"kind": "agent", "message": "no"}
    panic = probe.run([{"leap": {}}]).error
    assert panic["kind"] == "panic" and "no such step: leap" in panic["message"]


def test_the_component_has_clocks_and_randomness(probe):
    steps = [{"clock": {}}, {"sleep": 20}, {"clock": {}}, {"elapsed": 20}, {"random": {}}]
    before, _, after, elapsed, random = probe.run(steps).data
    assert after - before >= 20_000 and elapsed >= 20_000
    assert probe.call({"random": {}}) != random


def entries(recording, kind):
    return [line[kind] for line in map(json.loads, recording.read_text().splitlines()) if kind in line]


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_replays_exactly(release, name):
    recording, then = release / "recordings" / f"{name}.jsonl", expected(release, "recordings")[name]
    [end] = entries(recording, "end")

    done = islet("run", release / then["agent"], "--replay", recording, "--json")

    assert done.json == end["outcome"]
    assert (done.status, events(done)) == (then["status"], then["events"])


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_is_drawn_whole(release, name):
    recording, then = release / "recordings" / f"{name}.jsonl", expected(release, "recordings")[name]

    done = islet("trace", recording, "--width", 300)

    assert done.status == 0, done.stderr
    rows = {int(call): row for call, row in re.findall(r"^ *(\d+) (.*)", done.stdout, re.MULTILINE)}
    assert list(rows) == [start["call"] for start in entries(recording, "start")]
    for cancel in entries(recording, "cancel"):
        assert "cancelled" in rows[cancel["call"]]
    for error in entries(recording, "error"):
        [kind] = error["error"]
        assert kind in rows[error["call"]]
    for reply in (it for it in entries(recording, "reply") if "llm" in it["reply"]):
        assert "3 → 2 tokens" in rows[reply["call"]]
    assert ["· " + text for text in re.findall(r"^ +· +(.*?) +◆", done.stdout, re.MULTILINE)] == then[
        "events"
    ]
    assert ("\nfailed (" if then["status"] else "\nok in ") in done.stdout


@pytest.fixture
def broker(release, nats):
    started = nats(jetstream=True)
    started.stop()
    shutil.rmtree(started.folder / "store")
    shutil.unpack_archive(release / "jetstream.zip", started.folder / "store")
    started.start()
    return started


def test_finished_jobs_read_back_with_no_worker(release, broker):
    then = expected(release, "jobs")
    for job in ("finished", "failed"):
        assert jobs.result(broker, job).json == then[job]


def test_a_worker_finishes_the_other_jobs_and_repeats_nothing(
    release, probe, broker, serve, server, tmp_path
):
    then, tool_log = expected(release, "jobs"), mcp_servers.Log(tmp_path / "tools.log")
    model = server(
        lambda it: (
            chat_stream(["whole"]) if it.json.get("stream") else chat(it.json["messages"][-1]["content"])
        )
    )
    site = server(lambda request: Reply(request.body))
    tools = mcp_servers.config(tmp_path, test=mcp_servers.misbehaving("--log", tool_log.path))
    # The journal's own host is not granted, so a repeated HTTP call would show in the outcome as `denied`.
    grants = (*tools, "--allow-http", site.host, "--env", f"DECLARED={site.url}")

    serve(probe.component, "--nats", broker.url, "--durable", *RETENTION, *grants, env=model.as_openai)

    region, answer, posted = jobs.result(broker, "queued").data
    assert (region, answer["ok"]["text"], posted["ok"]["body"]) == ("us", "Queued", "Hi")
    # The worker that resumes the job words these errors, so they were never stored.
    for lost in (it for step in then["half-run"]["data"] if isinstance(step, list) for it in step):
        lost.get("error", {})["message"] = ANY
    # That release could only say that the stream broke off. Now it is asked for again.
    then["half-run"]["data"][9][0] = {"ok": ANY, "pieces": ["whole"]}
    for name, more in {"llmCalls": 1, "promptTokens": 3, "completionTokens": 2}.items():
        then["half-run"]["usage"][name] += more
    then["half-run"]["usage"]["estimatedTokens"] = ANY
    # This depends on how many hash maps the guest has made on its way.
    then["half-run"]["data"][12] = ANY
    assert jobs.result(broker, "half-run").json == then["half-run"]
    for job in ("finished", "failed"):
        assert jobs.result(broker, job).json == then[job]
    wait_until(lambda: jobs.tickets(broker) == 0, "the queue to empty")
    prompts = sorted(request.json["messages"][-1]["content"] for request in model.requests)
    assert prompts == ["After", "In flight", "Queued", "Stall"]
    assert [request.path for request in site.requests] == ["/queued"]
    assert [sent["params"]["arguments"] for sent in tool_log.sent("tools/call")] == [{"n": 2}]


def test_the_streams_are_migrated_in_place(release, probe, broker, serve, tmp_path):
    other = tmp_path / "other.wasm"
    other.write_bytes(with_text_replaced(probe.component, b"Makes the calls", b"Fakes the calls"))
    worker = serve(other, "--nats", broker.url, "--durable")

    expected = {"queued": "ok", "half-run": "waiting", "failed": "failed", "finished": "ok"}
    wait_until(lambda: jobs.statuses(broker) == expected, "the jobs to be listed")
    assert list(jobs.statuses(broker)) == list(expected)
    streams = {
        name: jobs.api(broker, f"STREAM.INFO.ISLET_{name}")["config"] for name in ("LOGS", "QUEUE", "INDEX")
    }
    assert [config["max_age"] for config in streams.values()] == [0] * 3
    assert json.loads(streams["INDEX"]["description"])["retention"] == RETENTION[1]
    islet("export", "finished", "-o", tmp_path / "finished.jsonl", "--nats", broker.url)
    replayed = islet("run", probe.component, "--replay", tmp_path / "finished.jsonl", "--json")
    assert replayed.json == jobs.result(broker, "finished").json

    # The half-run job's component was never stored, so it takes a worker that has the file.
    worker.drain()
    serve(probe.component, "--nats", broker.url, "--durable")
    assert jobs.result(broker, "half-run").status == 0


def test_a_job_may_be_given_only_so_long_to_wait_for_its_component(probe, broker, serve, tmp_path):
    (tmp_path / "other.wasm").write_bytes(
        with_text_replaced(probe.component, b"Makes the calls", b"Fakes the calls")
    )
    serve(tmp_path / "other.wasm", "--nats", broker.url, "--durable", "--component-wait", "1s")
    error = jobs.result(broker, "half-run").error
    assert (
        error["kind"] == "component"
        and hashlib.sha256(probe.component.read_bytes()).hexdigest() in error["message"]
    )


def test_artifacts_read_back_and_their_folder_takes_more(release, probe, tmp_path):
    folder, then = shutil.copytree(release / "artifacts", tmp_path / "store"), expected(release, "artifacts")
    another = call(
        "create_artifact", data={"type": "file", "content": ""}, title="New", summary="Another one"
    )
    reads = [call("get_artifact", artifactId=then[kind]["id"]) for kind in ("text", "binary")]

    created, text, binary = map(value, probe.run([another, *reads], "--artifacts", folder).data)

    session = tmp_path / "context.json"
    session.write_text('{"session": {"workspace_id": "any"}}')
    assert value(probe.call(reads[0], "--artifacts", folder, "--context", session)) == text
    assert text == {**then["text"], "contents": "\ufeff# Café\r\n🌍\n"}
    assert binary == {**then["binary"], "hint": ANY}
    # The tool gives no binary content, so users read it from the folder.
    assert (folder / binary["id"] / "content.png").read_bytes() == bytes(range(256))
    assert {it.name for it in folder.iterdir()} == {created["id"], text["id"], binary["id"]}


@pytest.fixture
def old_package(release, tmp_path):
    folder = shutil.copytree(release / "package", tmp_path / "package")
    shutil.copy(release / "probe.wasm", folder / "agent.wasm")
    shutil.copy(BINARY, folder / "agent")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("entry", ["agent", "agent.py"])
def test_a_package_registers_and_keeps_its_grants_and_limits(release, old_package, daemon, entry):
    daemon.llm = lambda _: said("Hello")
    daemon.http = lambda _: {"status": 200, "headers": {}, "body": "A page"}
    daemon.tools = {"get_time": lambda _: mcp_text("noon"), "bash": lambda _: mcp_text("ran")}
    fetch = {"http": {"url": "https://api.example.com/", "headers": {"X-Api-Key": "${API_TOKEN}"}}}
    refused = [llm("Hi", model="groq:other"), call("bash"), {"http": {"url": "http://127.0.0.1:1/"}}]
    variables = {"MODE": "slow", "REPORT_DAY": "Monday", "API_TOKEN": "their-token", "OTHER": "hidden"}
    steps = [{"all": refused}, llm("Hi"), llm("Again"), fetch, fetch, call("get_time"), {"intent": "Done"}]
    steps += [{"env": name} for name in variables]

    registered = daemon.register(old_package / entry)
    run = daemon.execute(registered.entry, json.dumps(steps), {"env": variables})

    assert registered.metadata == expected(release, "package")
    denied, answer, second_answer, page, second_page, time, _, *read = run.data
    assert [it["error"]["kind"] for it in denied] == ["denied"] * 3
    assert (answer["ok"]["text"], page["ok"]["body"], time["ok"]["text"]) == ("Hello", "A page", "noon")
    assert [it["error"]["kind"] for it in (second_answer, second_page)] == ["over-budget"] * 2
    assert read == ["fast", "Monday", "islet-secret-API_TOKEN-placeholder", None]
    [fetched] = run.requests("http.fetch")
    assert {name.lower(): text for name, text in fetched["headers"].items()}["x-api-key"] == "their-token"
    assert run.events == [{"type": "data-intent", "data": {"content": "Done"}}]


def test_a_package_may_be_written_over(probe, old_package, daemon):
    done = islet("package", probe.component, "-o", old_package, "--env", "MODE=new")

    assert done.status == 0, done.stderr
    assert "secrets" not in tomllib.loads((old_package / "islet.toml").read_text())
    assert daemon.execute(old_package / "agent", json.dumps([{"env": "MODE"}])).data == ["new"]
