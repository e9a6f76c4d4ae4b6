"""Jobs over HTTP. Every answer is checked against the worker's own OpenAPI document."""

import json
import re

import jsonschema
import openapi_spec_validator
import pytest
from harness import islet, wait_until
from jobs import brief, http, seen
from workers import request_body

WAIT = {"Prefer": "wait=60"}


class Api:
    def __init__(self, worker):
        self.worker, self.document = worker, worker.ask("GET", "/openapi.json").json

    def __call__(self, method, path, body=None, **headers):
        answer = self.worker.ask(
            method, path, body, {name.replace("_", "-"): it for name, it in headers.items()}
        )
        paths = self.document["paths"]
        [template] = [it for it in paths if re.fullmatch(re.sub(r"{\w+}", "[^/]+", it), path.split("?")[0])]
        responses = paths[template][method.lower()]["responses"]
        assert str(answer.status) in responses or answer.status >= 400
        described = responses.get(str(answer.status), self.document["components"]["responses"]["Failure"])
        media_type = answer.headers["Content-Type"].split(";")[0]
        schema = {**described["content"][media_type]["schema"], "components": self.document["components"]}
        jsonschema.validate(answer.json if media_type == "application/json" else answer.text, schema)
        return answer

    def submit(self, steps, **headers):
        return self("POST", "/agents/probe/jobs", request_body(steps), **headers)


@pytest.fixture
def api(worker, site):
    return Api(worker("--http", 0, "--allow-http", site.host))


def test_the_document_is_valid_and_every_path_in_it_is_served(api):
    openapi_spec_validator.validate(api.document)
    assert api.document["info"]["version"] == islet("--version").stdout.split()[1]
    api.submit([], Idempotency_Key="done", **WAIT)
    for template, methods in api.document["paths"].items():
        [method] = map(str.upper, methods)
        path = template.replace("{id}", "probe").replace("{job}", "done")
        assert api(method, path, request_body([]) if method == "POST" else None).status in (200, 202, 409), (
            path
        )
        assert api.worker.ask("DELETE", path).status == 405


def test_a_job_is_queued_once_and_read_back(api, site):
    steps = [http(site, "/pay", "POST")]
    accepted = api.submit(steps, Idempotency_Key='"order-1"')
    assert (accepted.status, accepted.json, accepted.headers["Location"]) == (
        202,
        {"job": "order-1"},
        "/jobs/order-1",
    )
    done = api("GET", "/jobs/order-1", **WAIT).json
    assert (done["status"], done["ok"], brief(done["data"][0]), done["usage"]["httpCalls"]) == (
        "ok",
        True,
        "1",
        1,
    )
    assert api.submit(steps, Idempotency_Key="order-1", **WAIT).json["data"] == done["data"]
    assert seen(site) == {"/pay": 1}

    failed = api.submit([{"fail": "no"}], **WAIT)
    assert (failed.status, failed.json["failure"], failed.json["error"]["message"]) == (200, "agent", "no")
    large = api.submit([{"env": "x"}] * 5000, **WAIT).json
    assert large["data"] == [None] * 5000
    assert api.submit([http(site, "/hang")], Prefer="wait=0").status == 202


def test_mistakes_are_named(api, serve, probe):
    api.submit([], Idempotency_Key="taken")
    for answer, status, words in [
        (api.submit([{"clock": {}}], Idempotency_Key="taken"), 400, "with another"),
        (api.submit([], Idempotency_Key="a.*"), 400, "Idempotency-Key"),
        (api.submit([], Prefer="wait=soon"), 400, "seconds"),
        (api("POST", "/agents/nobody/jobs", request_body([])), 404, "no such agent"),
        (api("GET", "/jobs/unheard-of"), 404, "no job"),
        (api("GET", "/jobs/unheard-of/events"), 404, "no job"),
        (api("GET", "/jobs/a*b"), 400, "letters"),
        (api("GET", "/jobs?state=ok"), 400, "state"),
        (api("GET", "/jobs?agent=%3E"), 400, "agent's id"),
        (api("GET", "/jobs?limit=0"), 400, "limit"),
        (api("GET", "/jobs?after=x"), 400, "after"),
        (serve(probe.component, "--http", 0).ask("GET", "/jobs"), 404, "--durable"),
    ]:
        assert answer.status == status and words in answer.json["error"]["message"]


@pytest.mark.parametrize("path", ["run", "jobs"])
def test_an_unknown_key_is_refused_by_name(api, path):
    for body, key in [
        ({"durable": True}, "durable"),
        ({"context": {"sesion": {}}}, "context.sesion"),
        ({"context": {"session": {"userId": "u"}}}, "context.session.userId"),
    ]:
        answer = api("POST", f"/agents/probe/{path}", request_body([], **body))
        assert answer.status == 400 and f'"{key}"' in answer.json["error"]["message"]
    known = {"llm_config": {}, "config": {"any": {"key": 1}}, "session": None}
    assert api("POST", f"/agents/probe/{path}", request_body([], context=known)).status in (200, 202)


def test_pages_hold_every_job_once(api):
    names = [f"job-{number}" for number in range(150)]
    for number, name in enumerate(names):
        api.worker.ask(
            "POST",
            "/agents/probe/jobs",
            request_body([] if number % 70 else [{"fail": "no"}]),
            {"Idempotency-Key": name, **WAIT},
        )
    wait_until(lambda: api.worker.metric('jobs_taken{agent="probe"}') == 0, "the last job to be indexed")

    def listed(query):
        page, after = {"next": ""}, ""
        while page["next"] is not None:
            page = api("GET", f"/jobs?{query}{after}").json
            yield from (job["job"] for job in page["jobs"])
            after = f"&after={page['next']}"

    assert list(listed("limit=40")) == list(listed("agent=probe")) == names[::-1]
    assert list(listed("status=failed&limit=1")) == ["job-140", "job-70", "job-0"]


def frames(text):
    blocks = [
        dict(line.split(": ", 1) for line in block.splitlines())
        for block in text.split("\n\n")
        if ": " in block
    ]
    return [(block.get("id"), block["event"], json.loads(block["data"])) for block in blocks]


def test_events_are_resumed_from_the_last_one_seen_and_end_with_a_cancel(api, site):
    job = api.submit(
        [
            {"progress": "one"},
            {"progress": "two\n\nevent: result"},
            http(site, "/hang"),
            {"progress": "three"},
        ]
    ).json["job"]
    wait_until(lambda: seen(site), "the call")
    live = api.worker.send("GET", f"/jobs/{job}/events").getresponse()
    assert live.readline() == b"id: 1\n"
    assert api("POST", f"/jobs/{job}/retry").status == 409

    assert api("POST", f"/jobs/{job}/cancel").json["status"] == "cancelled"

    *_, (last_id, _, _), (_, name, report) = frames("id: 1\n" + live.read().decode())
    assert (last_id, name, report["error"]["kind"]) == ("2", "result", "cancelled")
    assert api("POST", f"/jobs/{job}/retry").status == 202
    event, (_, _, report) = frames(api("GET", f"/jobs/{job}/events", Last_Event_ID=last_id).text)
    assert (event[0], event[2]["data"]["content"], report["status"]) == ("3", "three", "ok")
    assert api("POST", f"/jobs/{job}/cancel").status == 409
    assert "islet_journal" in api("GET", f"/jobs/{job}/recording").text.splitlines()[0]
