"""What the broker keeps of jobs, for how long, and on brokers with limits of their own."""

import json
import signal
import time

import pytest
from broker import free_port
from harness import islet, wait_until
from jobs import api, http, logs, on_disk, result, seen, statuses, submit
from servers import Reply
from workers import call

STREAMS = ["INTAKE", "QUEUE", "LOGS", "INDEX", "CODE"]


def config(broker, name):
    return api(broker, f"STREAM.INFO.ISLET_{name}")["config"]


def retention(broker):
    return json.loads(config(broker, "INDEX")["description"])["retention"]


def test_only_jobs_that_have_ended_expire(broker, worker):
    jobs = [submit(broker, [{"sleep": 700}], "--job-id", f"job-{number}") for number in range(6)]
    worker("--retention", "2s", "--max-runs", 1)
    assert [result(broker, job).data for job in jobs] == [[None]] * 6
    wait_until(lambda: statuses(broker) == {}, "the jobs to be removed")
    assert result(broker, jobs[0]).error["kind"] == "not-found"
    assert [api(broker, f"STREAM.INFO.ISLET_{name}")["state"]["messages"] for name in STREAMS[:3]] == [0] * 3
    assert call(broker, "probe", [], "--durable", "--job-id", jobs[0]).data == []


def test_the_retention_is_what_a_worker_last_set(broker, worker):
    submit(broker, [], "--retention", "2h")
    submit(broker, [], "--retention", "1s")
    assert retention(broker) == "2h"
    worker("--retention", "off").drain()
    assert retention(broker) == "off"
    worker().drain()
    assert retention(broker) == "off"

    api(broker, "STREAM.UPDATE.ISLET_LOGS", {**config(broker, "LOGS"), "max_age": 3 * 3600 * 10**9})
    worker()
    assert retention(broker) == "3h" and [config(broker, name)["max_age"] for name in STREAMS] == [0] * 5


LIMITS = {
    "server": ({"jetstream": {"max_file_store": 4 << 20}}, []),
    "account": (
        {
            "jetstream": True,
            "accounts": {"A": {"jetstream": {"max_file": 4 << 20}, "users": [{"user": "a"}]}},
            "no_auth_user": "a",
        },
        [],
    ),
    "streams": ({"jetstream": True}, ["--max-store", "6MiB"]),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_finished_journals_make_room_and_a_store_that_stays_full_says_so(nats, serve, probe, server, limit):
    (settings, flags), site = LIMITS[limit], server(Reply("x" * 200_000))
    broker = nats(**settings)
    worker = serve(
        probe.component, "--nats", broker.url, "--durable", "--http", 0, "--allow-http", site.host, *flags
    )

    def queue(prompt, **options):
        return worker.ask("POST", "/agents/probe/jobs", json.dumps({"prompt": prompt}), **options)

    fetch = json.dumps([{"order": [http(site, "/")]}])
    jobs = [queue(fetch, headers={"Prefer": "wait=30"}).json["job"] for _ in range(30)]
    assert [worker.ask("GET", f"/jobs/{job}").json["data"] for job in jobs] == [[[0]]] * 30
    assert "was removed" in islet("export", jobs[0], "--nats", broker.url).stderr
    assert worker.ask("GET", f"/jobs/{jobs[-1]}/recording").status == 200
    assert worker.ask("GET", "/readyz").status == 200

    # No worker serves this agent, so nothing of its jobs can go.
    refused = wait_until(
        lambda: (done := call(broker, "other", "x" * 400_000, "--durable", "--detach")).status and done,
        "a refusal",
    )
    assert refused.error["kind"] == "busy" and "store is full" in refused.error["message"]
    assert (worker.ask("GET", "/readyz").text, worker.metric("store_full")) == (
        "the broker's store is full\n",
        1,
    )
    assert queue("x" * 900_000).status == 503 and "store is full" in worker.log
    assert [worker.ask("GET", f"/jobs/{job}").json["status"] for job in jobs] == ["ok"] * 30


def test_a_job_whose_worker_dies_at_a_full_account_does_not_start_again(nats, serve, probe, server):
    site = server(lambda request: Reply("x" * (400_000 if request.path == "/large" else 1)))
    broker = nats(**LIMITS["account"][0])
    flags = "--nats", broker.url, "--durable", "--allow-http", site.host
    first = serve(probe.component, *flags)
    assert call(broker, "probe", [], "--durable").data == []
    api(broker, "STREAM.CREATE.BALLAST", {"name": "BALLAST", "subjects": ["ballast"]})
    while api(broker, "INFO")["storage"] < (4 << 20) - 300_000:
        broker.session(lambda client: client.request("ballast", b"x" * 200_000))
    job = submit(
        broker,
        [{"order": [http(site, path, method)]} for path, method in [("/pay", "POST"), ("/large", "GET")]],
    )
    first.await_log("store is full")
    first.kill()
    api(broker, "STREAM.DELETE.BALLAST")

    serve(probe.component, *flags)

    assert result(broker, job).data == [[0], [0]]
    assert seen(site) == {"/pay": 1, "/large": 2}


def test_writers_stop_short_of_a_streams_own_limit(broker):
    """At the very limit, the broker would drop the oldest request."""
    first = submit(broker, [])
    api(broker, "STREAM.UPDATE.ISLET_INTAKE", {**config(broker, "INTAKE"), "max_bytes": 50_000})
    for size in 10_000, 1000, 1:
        while not (done := call(broker, "probe", "x" * size, "--durable", "--detach")).status:
            pass
        assert done.error["kind"] == "busy"
    assert 44_000 < api(broker, "STREAM.INFO.ISLET_INTAKE")["state"]["bytes"] <= 45_000
    assert statuses(broker)[first] == "queued"


def test_a_smaller_store_never_drops_what_is_in_it(broker, worker, probe):
    job = submit(broker, "x" * 500_000)
    refused = islet(
        "serve", probe.component, "--nats", broker.url, "--durable", "--max-store", "1MiB", timeout=60
    )
    assert refused.status == 2 and "already holds" in refused.stderr
    assert statuses(broker) == {job: "queued"}


def leaf_of(hub_port):
    return {"leafnodes": {"remotes": [{"url": f"nats://127.0.0.1:{hub_port}"}]}}


STRICT_ACCOUNT = {"jetstream": {"max_bytes_required": True, "max_file": 64 << 20}, "users": [{"user": "a"}]}
BROKERS = {
    "small-batches": {"jetstream": {"limits": {"max_request_batch": 25, "max_ack_pending": 100}}},
    "short-window": {"jetstream": {"limits": {"duplicate_window": "5s"}}},
    "sizes-required": {"jetstream": True, "accounts": {"A": STRICT_ACCOUNT}, "no_auth_user": "a"},
    "lone-leaf": {"jetstream": {"domain": "edge"}, **leaf_of(1)},
}


@pytest.mark.parametrize("name", BROKERS)
@pytest.mark.parametrize("caller_is_first", [True, False])
def test_brokers_with_limits_of_their_own(nats, serve, probe, name, caller_is_first):
    broker, started = nats(**BROKERS[name]), time.monotonic()
    early = [submit(broker, []) for _ in range(caller_is_first)]
    serve(probe.component, "--nats", broker.url, "--durable")
    assert [result(broker, job).data for job in [*early, submit(broker, [])]] == [[]] * (len(early) + 1)
    assert time.monotonic() - started < 25, "nothing waited out the retries"


def test_a_leaf_reaches_the_hubs_domain(nats, serve, probe):
    port = free_port()
    hub = nats(jetstream={"domain": "hub"}, leafnodes={"listen": f"127.0.0.1:{port}"})
    leaf, domain = nats(jetstream={"domain": "edge"}, **leaf_of(port)), ("--jetstream-domain", "hub")
    serve(probe.component, "--nats", leaf.url, "--durable", *domain)
    assert call(leaf, "probe", [], "--durable", *domain).data == []
    assert list(statuses(hub).values()) == ["ok"] and statuses(leaf) == {}


def test_readiness_follows_the_broker(broker, worker):
    running = worker("--metrics", 0)
    assert running.ask("GET", "/readyz").text == "ok\n"
    broker.stop()
    wait_until(lambda: running.ask("GET", "/readyz").status == 503, "the worker to notice")
    assert running.ask("GET", "/healthz").status == 200
    broker.start()
    wait_until(lambda: running.ask("GET", "/readyz").status == 200, "the worker to recover")


SECRETS = ["crm-4711-value", "stripe-live-value", "webhook-bearer-value", "unasked-value"]


@pytest.mark.parametrize("front", ["call", "http"])
def test_a_requests_secrets_are_not_stored(broker, worker, site, tmp_path, front):
    running = worker("--http", 0, "--secret", f"CRM={site.host}", env={"CRM": SECRETS[0]})
    variables = {"CRM": SECRETS[0], "STRIPE_KEY_LIVE": SECRETS[1], "UNASKED": SECRETS[3], "DECLARED": "kept"}
    context = {
        "env": variables,
        "input": {"headers": {"Authorization": f"Bearer {SECRETS[2]}", "Accept": "a/b"}},
    }
    prompt = json.dumps([{"env": "DECLARED"}, {"print": SECRETS[0]}])
    if front == "call":
        (tmp_path / "context").write_text(json.dumps(context))
        done = call(broker, "probe", prompt, "--durable", "--detach", "--context", tmp_path / "context")
        job, told = done.json["job"], done.stderr
    else:
        accepted = running.ask(
            "POST", "/agents/probe/jobs", json.dumps({"prompt": prompt, "context": context})
        ).json
        job, told = accepted["job"], accepted["notStored"]

    assert result(broker, job).data == ["kept", None]
    assert all(
        f"context.{place}" in told for place in ["env.CRM", "env.UNASKED", "input.headers.Authorization"]
    )
    broker.stop()
    assert (
        b"a/b" in on_disk(broker)
        and [secret for secret in SECRETS if secret.encode() in on_disk(broker)] == []
    )


def test_a_request_that_came_before_any_worker_is_cleaned_by_the_first(broker, worker, site, tmp_path):
    (tmp_path / "context").write_text(json.dumps({"env": {"CRM": SECRETS[0], "DECLARED": "kept"}}))
    again = [{"env": "DECLARED"}], "--job-id", "early", "--context", tmp_path / "context"
    submit(broker, *again)
    worker("--secret", f"CRM={site.host}", env={"CRM": "the workers own"})
    assert result(broker, submit(broker, *again)).data == ["kept"]
    broker.stop()
    assert b"kept" in on_disk(broker) and SECRETS[0].encode() not in on_disk(broker)


def test_the_operator_can_say_that_a_variable_is_plain(broker, worker, probe, tmp_path):
    flags = "--env", "PROJECT_KEY=ABC", "--allow-env", "BOARD_KEY"
    plain = "--plain-env", "PROJECT_KEY", "--plain-env", "BOARD_KEY"
    for command in (
        ("run", probe.component, "[]", "--record", tmp_path / "r.jsonl"),
        ("package", probe.component, "-o", tmp_path / "package"),
    ):
        assert "--plain-env PROJECT_KEY" in islet(*command, *flags).stderr
        assert islet(*command, *flags, *plain).status == 0
    worker(*flags, *plain)
    (tmp_path / "context").write_text('{"env": {"BOARD_KEY": "DEF"}}')
    steps = [{"env": "PROJECT_KEY"}, {"env": "BOARD_KEY"}]
    assert call(broker, "probe", steps, "--durable", "--context", tmp_path / "context").data == ["ABC", "DEF"]


def test_credentials_stay_off_the_broker(broker, worker, probe, server, tmp_path):
    (tmp_path / "env").write_text("API_TOKEN=plain\nUNUSED_TOKEN=unused")
    for flags in ("--env", "API_TOKEN=plain"), ("--env-file", tmp_path / "env"):
        refused = islet("serve", probe.component, "--nats", broker.url, "--durable", *flags, timeout=60)
        assert refused.status == 2 and "--secret API_TOKEN=HOST" in refused.stderr
    (tmp_path / "context").write_text('{"env": {"API_TOKEN": "plain"}}')
    assert (
        "--secret"
        in call(broker, "probe", [], "--durable", "--context", tmp_path / "context").error["message"]
    )

    mirror = server(lambda request: Reply({"error": {"message": request.headers["Authorization"]}}, 401))
    (tmp_path / "env").write_text("API_TOKEN=the-workers-own-secret\nUNUSED_TOKEN=unused")
    running = worker(
        *(
            "--allow-http",
            mirror.host,
            "--secret",
            f"API_TOKEN={mirror.host}",
            "--env-file",
            tmp_path / "env",
        ),
        *("--allow-env", "LATER_*"),
        env=mirror.as_openai,
    )
    steps = [http(mirror, "/", headers={"Authorization": "Bearer ${API_TOKEN}"}), {"llm": {"prompt": "a"}}]
    job = submit(broker, [*steps, {"env": "API_TOKEN"}])
    assert result(broker, job).status == 0
    everything = b"".join(payload for _, payload in logs(broker)[job]).decode()
    keys = [request.headers["Authorization"].removeprefix("Bearer ") for request in mirror.requests]
    assert keys == ["the-workers-own-secret", mirror.as_openai["OPENAI_API_KEY"]]
    assert "Bearer" in everything and not any(key in everything for key in keys)

    (tmp_path / "env").write_text("LATER_TOKEN=plain")
    running.process.send_signal(signal.SIGHUP)
    running.await_log("LATER_TOKEN looks like a credential")
