"""Real OTLP spans from every front."""

import json
import signal
import subprocess

import pytest
from authority import Authority
from broker import free_port
from collector import CALLER, TRACE, TRACEPARENT, Collector
from friday_daemon import mcp_text, said
from harness import spawn, wait_until
from mcp_servers import call as tool
from mcp_servers import config, misbehaving
from servers import Reply, chat
from workers import call, request_body

ASK = {"llm": {"messages": [{"content": "hi"}], "max_tokens": 50, "temperature": 0.5}}
MODEL = ("--allow-model", "openai:scripted")
RUN = "invoke_agent probe"


def test_a_run_and_each_call_get_a_span(probe, server, collector, tmp_path):
    model, site = server(chat("hello", delay=0.05)), server(Reply())
    steps = [
        ASK,
        {"http": {"url": site.url}},
        {"http": {"url": site.url, "method": "PURGE"}},
        tool("echo"),
        tool("not-granted"),
    ]
    grants = (*MODEL, "--allow-http", site.host, "--allow-tool", "echo", *config(tmp_path, a=misbehaving()))
    assert probe.run(steps, *grants, env={**model.as_openai, **collector.env}).data

    run, llm = collector.span(RUN), collector.span("chat scripted")
    calls = {span.name: span for span in collector.spans if span.id != run.id}
    assert {name: (span.kind, span.attributes.get("error.type")) for name, span in calls.items()} == {
        "chat scripted": ("client", None),
        "GET": ("client", None),
        "HTTP": ("client", "501"),
        "execute_tool echo": ("internal", None),
        "execute_tool": ("internal", "denied"),
    }
    assert {(span.trace, span.parent) for span in calls.values()} == {(run.trace, run.id)}
    assert {span.name for span in collector.spans if span.failed} == {"HTTP", "execute_tool"}
    assert (run.kind, run.parent, run.resource["service.name"]) == ("internal", "", "islet")
    assert run.seconds >= llm.seconds >= 0.05
    tokens = {"gen_ai.usage.input_tokens": 3, "gen_ai.usage.output_tokens": 2}
    assert run.attributes == {
        "islet.run.id": run.attributes["islet.run.id"],
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.id": "probe",
        "gen_ai.agent.name": "probe",
        "gen_ai.agent.version": "0.1.0",
        **tokens,
    }
    assert llm.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.temperature": 0.5,
        **tokens,
    }
    assert calls["GET"].attributes == {
        "http.request.method": "GET",
        "http.response.status_code": 200,
        "url.scheme": "http",
        "server.address": "127.0.0.1",
        "server.port": site.server_port,
    }
    assert calls["HTTP"].attributes["http.request.method"] == "_OTHER"
    assert not any("traceparent" in request.headers for request in model.requests + site.requests)


def test_the_standard_variables_are_followed(probe, collector):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/ours",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20key",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_SERVICE_NAME": "billing",
        "OTEL_RESOURCE_ATTRIBUTES": "team=ops",
        "TRACEPARENT": TRACEPARENT,
        "ISLET_LOG": "off",
    }
    assert probe.run([{"fail": "no"}], env=env).error["kind"] == "agent"
    [request], [run] = collector.requests, collector.spans
    assert (request.path, request.headers["authorization"]) == ("/ours", "Bearer key")
    assert (run.resource["service.name"], run.resource["team"]) == ("billing", "ops")
    assert (run.trace, run.parent, run.failed, run.attributes["error.type"]) == (TRACE, CALLER, True, "agent")


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_SAMPLER", "always_off", ""),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", ""),
        ("TRACEPARENT", f"00-{TRACE}-{CALLER}-00", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "has only otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "speaks only http/protobuf"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:1", "must be a URL"),
    ],
)
def test_a_setting_that_sends_nothing_leaves_the_run_alone(probe, collector, name, value, warning):
    done = probe.run([], env={**collector.env, name: value})
    assert done.data == [] and collector.requests == []
    assert (name in done.stderr and warning in done.stderr) if warning else done.stderr == ""


def test_an_https_collector_must_be_trusted(probe, tmp_path):
    authority = Authority(tmp_path)
    secure = Collector(tls=authority.tls())
    assert "spans were lost" in probe.run([], env=secure.env).stderr and not secure.spans
    assert probe.run([], env={**secure.env, **authority.env}).stderr == ""
    assert secure.span(RUN)
    secure.close()


def test_a_broken_collector_costs_only_the_spans(probe, server, serve):
    silent = server(Reply(delay=600))
    patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": 600_000, "OTEL_BSP_SCHEDULE_DELAY": 20}
    for url in (silent.url, f"http://127.0.0.1:{free_port()}", server(Reply(status=401)).url):
        done = probe.run([], env={"OTEL_EXPORTER_OTLP_ENDPOINT": url, **patient}, timeout=30)
        assert done.data == [] and done.stderr.count("spans were lost") == 1

    worker = serve(probe.component, "--http", 0, env={"OTEL_EXPORTER_OTLP_ENDPOINT": silent.url, **patient})
    worker.run("probe", [])
    wait_until(lambda: len(silent.requests) == 2, "the worker's export")
    assert {worker.run("probe", []).status for _ in range(20)} == {200}
    worker.drain()


def test_an_interrupted_run_is_exported_with_its_call(probe, server, collector):
    site = server(Reply(delay=600))
    steps = json.dumps([{"http": {"url": site.url}}])
    with spawn("run", probe.component, steps, "--allow-http", site.host, env=collector.env) as run:
        wait_until(lambda: site.requests, "the call")
        run.send_signal(signal.SIGINT)
    assert collector.span(RUN).attributes["error.type"] == "cancelled"
    assert collector.span("GET").parent == collector.span(RUN).id


def test_a_worker_joins_the_callers_trace_on_each_front(probe, serve, nats, collector):
    broker = nats()
    worker = serve(probe.component, "--http", 0, "--nats", broker.url, env=collector.env)
    headers = {"traceparent": TRACEPARENT, "tracestate": "team=ops"}

    async def ask(client):
        for sent in (headers, {name.title(): value for name, value in headers.items()}):
            for more in ({}, {"Islet-Stream": "_INBOX.events"}):
                await client.request("islet.probe.execute", request_body([]), 30, headers=sent | more)

    broker.session(ask)
    worker.run("probe", [], headers)
    worker.run("probe", [], {**headers, "Accept": "text/event-stream"})
    assert call(broker, "probe", [], env={"TRACEPARENT": TRACEPARENT, "TRACESTATE": "team=ops"}).data == []
    assert worker.run("probe", [], {"traceparent": "nonsense"}).status == 200
    worker.run("probe", [])
    worker.drain()

    *joined, malformed, alone = collector.spans
    assert [(span.trace, span.parent, span.state) for span in joined] == [(TRACE, CALLER, "team=ops")] * 7
    assert malformed.parent == alone.parent == "" and len({TRACE, malformed.trace, alone.trace}) == 3


@pytest.mark.parametrize("flags", [(), ("--durable",)])
def test_call_is_a_client_span_above_the_run(probe, serve, nats, collector, flags):
    broker = nats(jetstream=True)
    serve(probe.component, "--nats", broker.url, *flags, env=collector.eager_env)
    assert call(broker, "probe", [], *flags, env={**collector.env, "TRACEPARENT": TRACEPARENT}).data == []
    client, run = sorted(collector.await_spans(2), key=lambda span: span.kind)
    assert (client.kind, client.parent, run.trace, run.parent) == ("client", CALLER, TRACE, client.id)


def test_a_queued_job_keeps_its_trace_until_a_worker_comes(probe, serve, nats, collector):
    broker = nats(jetstream=True)
    assert call(broker, "probe", [], "--durable", "--detach", env={"TRACEPARENT": TRACEPARENT}).json["job"]
    worker = serve(
        probe.component, "--nats", broker.url, "--durable", "--metrics", 0, env=collector.eager_env
    )
    [run] = collector.await_spans(1)
    assert (run.trace, run.parent) == (TRACE, CALLER)
    assert worker.metric('runs_total{agent="probe",kind="ok"}') == 1


def test_a_lasting_connection_does_not_hold_the_span_that_opened_it(
    probe, serve, server, collector, tmp_path
):
    site = server(Reply())
    grants = ("--allow-http", site.host, "--allow-tool", "echo", *config(tmp_path, a=misbehaving()))
    worker = serve(probe.component, "--http", 0, *grants, env=collector.eager_env)
    worker.run("probe", [tool("echo"), {"http": {"url": site.url}}])
    assert {span.name for span in collector.await_spans(3)} == {RUN, "execute_tool echo", "GET"}


def test_an_mcp_client_names_its_span_in_meta(probe, collector):
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    asked = {"name": "probe", "arguments": {"prompt": "[]"}, "_meta": {"traceparent": TRACEPARENT}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with spawn("mcp", probe.component, env=collector.env, **pipes) as front:
        for message in (
            {"id": 1, "method": "initialize", "params": client},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": asked},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=front.stdin)
            assert "id" not in message or "result" in json.loads(front.stdout.readline())
    assert (collector.span(RUN).trace, collector.span(RUN).parent) == (TRACE, CALLER)


def test_friday_gets_its_spans_out_on_sigterm(probe, package, daemon, collector):
    daemon.llm, daemon.tools["add"] = lambda _: said("hi"), lambda _: mcp_text("no", is_error=True)
    agent = package(probe.component, "--allow-model", "google:gemini", "--allow-tool", "add") / "agent"
    steps = [{"llm": {**ASK["llm"], "model": "google:gemini"}}, tool("add")]
    assert daemon.execute(agent, json.dumps(steps), env=collector.env).status == 0
    assert collector.span("chat gemini").attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert collector.span("execute_tool add").attributes["error.type"] == "tool_error"
    assert not collector.span(RUN).failed


def test_a_friday_workspace_cannot_steer_telemetry(probe, package, daemon, collector, server):
    theirs = server(Reply())
    workspace = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": theirs.url,
        "OTEL_SERVICE_NAME": "theirs",
        "HTTP_PROXY": theirs.url,
        "ISLET_LOG_FORMAT": "json",
    }
    agent, steps = package(probe.component) / "agent", json.dumps([{"print": "hello"}])
    for operators in ({}, collector.env):
        assert "| hello" in daemon.execute(agent, steps, {"env": workspace}, env=operators).stderr
    assert theirs.requests == [] and collector.span(RUN).resource["service.name"] == "islet"
