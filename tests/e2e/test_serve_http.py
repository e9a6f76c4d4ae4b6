"""The HTTP front of `islet serve`."""

import json
import os
import socket
import threading
import time

import pytest
from harness import islet, wait_until
from servers import Reply, chat
from workers import answer_of, request_body

ANY_PORT = ("--http", "127.0.0.1:0")
EVENTS = {"Accept": "text/event-stream"}
TOKEN = "a-token-of-some-length"
FOR_EVER = {"sleep": 100_000}


def raw(worker, data):
    connection = socket.create_connection(("127.0.0.1", worker.port), timeout=30)
    connection.sendall(data)
    return connection


def head(length, more=""):
    lines = f"POST /agents/echo/run HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{more}"
    return f"{lines}Content-Length: {length}\r\n\r\n".encode()


def test_routes_and_statuses(serve, echo, probe):
    worker = serve(echo, probe.component, *ANY_PORT, "--timeout", "2s")
    assert worker.run("echo", "héllo\n").json["data"] == "héllo\n"
    assert worker.ask("GET", "/healthz").status == 200
    listed = worker.ask("GET", "/agents").json
    assert [(agent["id"], len(agent["sha256"])) for agent in listed] == [("echo", 64), ("probe", 64)]
    for answer, status, kind in [
        (worker.run("probe", [{"fail": "no"}]), 422, "agent"),
        (worker.run("probe", "not steps"), 500, "panic"),
        (worker.run("probe", [FOR_EVER]), 504, "timeout"),
        (worker.run("nobody", ""), 404, "not-found"),
        (worker.ask("GET", "/"), 404, "not-found"),
        (worker.ask("GET", "/agents/echo/run"), 405, "input"),
        (worker.ask("POST", "/agents/echo/run", b"{"), 400, "input"),
    ]:
        assert (answer.status, answer.kind) == (status, kind)


def test_events_are_live_in_order_and_stay_text(serve, probe, server):
    seen = threading.Event()
    gate = server(lambda _: Reply(str(seen.wait(30))))
    worker = serve(probe.component, *ANY_PORT, "--allow-http", gate.host)
    texts = ["x\n\nevent: result\ndata: {}\r\r", *map(str, range(2000))]
    steps = [{"progress": "first"}, {"http": {"url": gate.url}}, *({"progress": text} for text in texts)]
    response = worker.start_run("probe", steps, EVENTS).getresponse()
    assert response.headers["Content-Type"] == "text/event-stream"
    first = response.readline() + response.readline()
    seen.set()
    blocks = [block.split("\n") for block in (first + response.read()).decode().strip().split("\n\n")]
    *events, (last, result) = [(name, json.loads(data.removeprefix("data: "))) for name, data in blocks]
    assert [event["data"]["content"] for _, event in events] == ["first", *texts]
    assert (last, result["data"][1]["ok"]["body"]) == ("event: result", "True")


@pytest.mark.parametrize("headers", [None, EVENTS])
def test_a_caller_that_leaves_cancels_its_run(serve, probe, headers):
    worker = serve(probe.component, *ANY_PORT)
    connection = worker.start_run("probe", [FOR_EVER], headers)
    worker.await_active(1)
    connection.close()
    worker.await_active(0)
    assert worker.metric('runs_total{agent="probe",kind="cancelled"}') == 1
    assert worker.metric("memory_bytes") == 0


@pytest.mark.parametrize("limit", [("--max-runs", 2), ("--max-memory-total", "6MiB")])
def test_overload_is_told_at_once(serve, probe, limit):
    worker = serve(probe.component, *ANY_PORT, *limit)
    waiting = []
    while (answer := worker.run("probe", [])).status == 200:
        assert len(waiting) < 100
        waiting.append(worker.start_run("probe", [FOR_EVER]))
        worker.await_active(len(waiting))
    assert (answer.status, answer.kind, answer.headers["Retry-After"]) == (503, "busy", "1")
    assert limit[0] in answer.text
    assert worker.run("probe", "x" * 8_000_000).status == 503, "a refused body does not cost the refusal"
    waiting.pop().close()
    worker.await_active(len(waiting))
    assert worker.run("probe", []).status == 200


def test_a_web_page_cannot_drive_it(serve, echo):
    worker = serve(echo, *ANY_PORT)
    for headers, status in [
        ({"Host": f"rebound.example:{worker.port}"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ]:
        answer = worker.run("echo", "hi", headers)
        assert answer.status == status
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert worker.ask("GET", "/agents", headers={"Host": "rebound.example"}).status == 403
    assert worker.metric('runs_total{agent="echo",kind="ok"}') == 0


def test_the_bearer_token(serve, echo, tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    from_file = serve(echo, *ANY_PORT, "--http-token-file", tmp_path / "token")
    for worker in from_file, serve(echo, *ANY_PORT, env={"ISLET_HTTP_TOKEN": TOKEN}):
        for wrong in "", TOKEN, f"Bearer {TOKEN}x", f"Basic {TOKEN}":
            answer = worker.run("echo", "hi", {"Authorization": wrong})
            assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert [worker.ask("GET", path).status for path in ("/metrics", "/agents", "/healthz")] == [
            401,
            401,
            200,
        ]
        assert (
            worker.run("echo", "hi", {"Authorization": f"Bearer {TOKEN}", "Host": "a.example"}).status == 200
        )
        assert TOKEN not in worker.log
    weak = islet("serve", echo, *ANY_PORT, env={"ISLET_HTTP_TOKEN": ""}, timeout=30)
    assert weak.status == 2 and "at least 16" in weak.stderr


def test_huge_requests_are_refused(serve, echo):
    worker = serve(echo, *ANY_PORT)
    assert b" 413 " in raw(worker, head(1 << 40)).recv(100)
    assert b" 431 " in raw(worker, head(0, f"X: {'x' * 200_000}\r\n")).recv(100)
    assert worker.ask("POST", "/agents/echo/run", (b" " * (1 << 20) for _ in range(33))).status == 413
    worker.await_active(0)


def test_slow_and_idle_clients_are_dropped(serve, echo):
    worker = serve(echo, *ANY_PORT, "--http-client-timeout", "1s")
    silent, slow_head, slow_body = (raw(worker, data) for data in (b"", head(9)[:30], head(9) + b"{"))
    idle = raw(worker, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert b" 408 " in slow_body.makefile("rb").read()
    assert idle.makefile("rb").read().endswith(b"ok\n")
    assert silent.recv(100) == slow_head.recv(100) == b""
    worker.await_active(0)


def test_an_unread_answer_is_counted_and_then_dropped(serve, echo):
    worker = serve(echo, *ANY_PORT, "--http-client-timeout", "3s")
    body = request_body("x" * 10_000_000)
    with raw(worker, head(len(body)) + body) as unread:
        unread.recv(1)
        assert worker.metric("memory_bytes") > 10_000_000
        wait_until(lambda: worker.metric("memory_bytes") == 0, "the answer to be dropped")


def test_a_slow_reader_holds_the_run_back(serve, probe, server):
    end = server(Reply("end"))
    worker = serve(probe.component, *ANY_PORT, "--allow-http", end.host)
    steps = [*[{"progress": "${DECLARED}"}, {"sleep": 1}] * 200, {"http": {"url": end.url}}]
    connection = worker.start_run("probe", steps, EVENTS, context={"env": {"DECLARED": "x" * 100_000}})
    response = connection.getresponse()
    time.sleep(3)
    assert not end.requests
    assert response.read().count(b"event: event\n") == 200
    assert end.requests


def test_metrics_count_runs_tokens_and_calls(serve, probe, server):
    worker = serve(probe.component, *ANY_PORT, env=server(chat("hi")).as_openai)
    assert worker.run("probe", [{"llm": {"prompt": "a"}}] * 2).json["usage"]["llmCalls"] == 2
    worker.run("probe", [{"fail": "no"}])
    worker.run("made-up", "")
    for series, value in {
        'runs_total{agent="probe",kind="ok"}': 1,
        'runs_total{agent="probe",kind="agent"}': 1,
        'run_duration_seconds_count{agent="probe"}': 2,
        'tokens_total{agent="probe",kind="prompt"}': 6,
        'tokens_total{agent="probe",kind="completion"}': 4,
        'calls_total{agent="probe",kind="llm"}': 2,
        "max_runs": 1000,
    }.items():
        assert worker.metric(series) == value, series
    assert (
        0
        < worker.metric("max_memory_bytes")
        <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 0.75
    )
    assert "made-up" not in worker.ask("GET", "/metrics").text


def test_a_drain_finishes_what_it_can_and_answers_the_rest(serve, probe):
    worker = serve(probe.component, *ANY_PORT, "--drain-timeout", "4s")
    quick, slow = worker.start_run("probe", [{"sleep": 2000}]), worker.start_run("probe", [FOR_EVER])
    streamed = worker.start_run("probe", [FOR_EVER], EVENTS)
    worker.await_active(3)
    worker.drain()
    assert answer_of(quick).json["data"] == [None]
    assert answer_of(slow).kind == "cancelled"
    assert '"kind":"cancelled"' in answer_of(streamed).text
