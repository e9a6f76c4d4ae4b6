"""Logs and metrics, and what stays out of all telemetry."""

import json
import re
from datetime import datetime

from collector import TRACE, TRACEPARENT
from harness import ROOT, islet
from mcp_servers import call as tool
from mcp_servers import config, misbehaving
from projects import blocks
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from servers import Reply, chat
from workers import call

JSON = {"ISLET_LOG_FORMAT": "json"}
ASK = {"llm": {"messages": [{"content": "hi"}]}}
MODEL = ("--allow-model", "openai:scripted")
PAGE = ROOT / "docs/telemetry.md"


def lines(log):
    return [json.loads(line) for line in log.splitlines()]


def ends(log):
    return [line for line in lines(log) if line["message"] == "run ended"]


def samples(worker):
    families = text_string_to_metric_families(worker.ask("GET", "/metrics").text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def test_each_line_of_a_run_is_json_with_its_ids(probe, server, collector):
    steps = [{"print": 'a "b"\x1b[2J\u202e'}, {"progress": "half"}, tool("x"), ASK]
    env = {**JSON, **server(chat("hello")).as_openai, **collector.env, "TRACEPARENT": TRACEPARENT}
    done = probe.run(steps, *MODEL, env=env)

    printed, progress, refusal, end = of_run = [line for line in lines(done.stderr) if "run_id" in line]
    span = collector.span("invoke_agent probe")
    ids = {(line["agent"], line["run_id"], line["trace_id"], line["span_id"]) for line in of_run}
    assert ids == {("probe", span.attributes["islet.run.id"], TRACE, span.id)}
    assert (printed["target"], printed["message"]) == ("islet::guest", steps[0]["print"])
    assert "\u202e" not in done.stderr and "half" in progress["message"]
    assert refusal["level"] == "warn" and "is not granted" in refusal["message"]
    assert (end["kind"], end["llm_calls"], end["prompt_tokens"], end["completion_tokens"]) == ("ok", 1, 3, 2)
    assert end["duration_ms"] > 0 and datetime.fromisoformat(end["time"]).tzinfo
    [shown] = blocks(PAGE, "json")
    assert list(json.loads(shown)) == list(end)


def test_a_failed_command_is_json_too(probe):
    *_, end, error = lines(islet("run", probe.component, '[{"fail": "no\\nway"}]', env=JSON).stderr)
    assert end["kind"] == "agent" and "trace_id" not in end
    assert (error["level"], error["kind"], error["message"]) == ("error", "agent", "no\nway")
    assert "write json or text" in probe.run([], env={"ISLET_LOG_FORMAT": "xml"}).stderr


def test_a_worker_logs_the_end_of_every_run(probe, serve):
    worker = serve(probe.component, "--http", 0, env=JSON)
    worker.run("probe", [])
    worker.run("probe", [{"fail": "no"}])
    caller = worker.start_run("probe", [{"sleep": 600_000}])
    worker.await_active(1)
    caller.close()
    worker.await_log("run ended", 3)
    assert [end["kind"] for end in ends(worker.log)] == ["ok", "agent", "cancelled"]
    assert len({end["run_id"] for end in ends(worker.log)}) == 3


def test_friday_logs_json_if_the_daemon_asks(probe, package, daemon):
    [end] = ends(daemon.execute(package(probe.component) / "agent", "[]", env=JSON).stderr)
    assert (end["agent"], end["kind"]) == ("probe", "ok")


def test_a_workers_plain_log_names_the_agent(probe, serve):
    worker = serve(probe.component, "--http", 0)
    worker.run("probe", [{"print": "hello"}, tool("x")])
    *_, printed, refusal = worker.log.splitlines()
    assert printed == "[probe] | hello" and refusal.startswith("[probe] warning: ")


def test_metrics_parse_and_count_every_front(probe, serve, server, nats):
    broker, model = nats(jetstream=True), server(chat("hello"))
    worker = serve(
        probe.component, "--http", 0, "--nats", broker.url, "--durable", *MODEL, env=model.as_openai
    )
    worker.run("probe", [ASK])
    worker.run("probe", [ASK], {"Accept": "text/event-stream"})
    call(broker, "probe", [ASK])
    call(broker, "probe", [{"fail": "no"}])

    found = samples(worker)
    assert (found["islet_runs_total", "probe", "ok"], found["islet_runs_total", "probe", "agent"]) == (3, 1)
    assert (found["islet_calls_total", "probe", "llm"], found["islet_tokens_total", "probe", "prompt"]) == (
        3,
        9,
    )
    assert found["islet_run_duration_seconds_count", "probe"] == 4
    names = {re.sub("_(sum|count|bucket)$", "", name) for name, *_ in found}
    assert names == set(re.findall(r"`(islet_\w+)`", PAGE.read_text()))


def test_a_nats_worker_shows_metrics_without_offering_runs(probe, serve, nats):
    broker = nats()
    worker = serve(probe.component, "--nats", broker.url, "--metrics", 0)
    assert worker.run("probe", []).status == worker.ask("GET", "/agents").status == 404
    assert worker.ask("GET", "/healthz").status == 200
    call(broker, "probe", [])
    assert samples(worker)["islet_runs_total", "probe", "ok"] == 1
    assert "--nats" in islet("serve", probe.component, "--metrics", 0).stderr


def test_no_content_or_secret_reaches_any_telemetry(probe, serve, server, collector, tmp_path):
    model = server(chat("MARKED reply"), Reply({"error": {"message": "MARKED complaint"}}, status=400))
    site = server(Reply("MARKED page"))
    ask = {"llm": {"messages": [{"content": "MARKED question"}]}}
    secret = {"authorization": "${API_TOKEN}"}
    steps = [
        ask,
        ask,
        {
            "http": {
                "url": f"{site.url}/MARKED?q=MARKED",
                "method": "POST",
                "headers": secret,
                "body": "MARKED",
            }
        },
        {"http": {"url": f"{collector.url}/MARKED?q=MARKED"}},
        tool("echo", text="MARKED argument"),
        tool("other", text="MARKED argument"),
        {"progress": "MARKED progress"},
    ]
    grants = (*MODEL, "--secret", f"API_TOKEN={site.host}", "--allow-http", site.host, "--allow-tool", "echo")
    keys = dict.fromkeys(("API_TOKEN", "OPENAI_API_KEY"), "MARKED-0123456789")
    env = {**JSON, **model.as_openai, **collector.env, **keys, "OTEL_EXPORTER_OTLP_HEADERS": "key=MARKED"}
    worker = serve(probe.component, "--http", 0, *grants, *config(tmp_path, a=misbehaving()), env=env)

    results = worker.run("probe", steps, context={"input": {"note": "MARKED"}}).json["data"]
    assert [next(iter(result)) for result in results[:-1]] == ["ok", "error"] * 3
    assert worker.run("probe", [{"fail": "MARKED failure"}]).kind == "agent"
    metrics = worker.ask("GET", "/metrics").text
    worker.drain()

    assert site.requests[0].headers["authorization"] == keys["API_TOKEN"]
    assert len(collector.spans) == 8 and len(ends(worker.log)) == 2
    assert "MARKED" not in worker.log + metrics
    assert not any(b"MARKED" in request.body for request in collector.requests)
