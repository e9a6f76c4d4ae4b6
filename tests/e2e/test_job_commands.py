"""Listing, cancelling, retrying and exporting jobs on the command line, and the worker's own broker."""

import json
import stat
import subprocess

import pytest
from harness import islet, wait_until
from jobs import brief, command, count, http, logs, result, seen, statuses, submit, tickets
from mcp_servers import is_running
from servers import chat
from workers import call


def test_jobs_are_listed_newest_first_and_filtered(broker, worker, site, server):
    assert statuses(broker) == {} and "no jobs" in islet("jobs", "--nats", broker.url).stderr
    running = worker(
        "--allow-http", site.host, "--max-runs", 1, "--http", 0, env=server(chat("Hi")).as_openai
    )
    for job, steps in {"good": [{"llm": {"prompt": "Hi"}}], "bad": [{"fail": "no"}]}.items():
        call(broker, "probe", steps, "--durable", "--job-id", job)
    submit(broker, [http(site, "/hang")], "--job-id", "slow")
    wait_until(lambda: seen(site), "the call")
    submit(broker, [], "--job-id", "next")
    call(broker, "other", "Hi", "--durable", "--detach", "--job-id", "unserved")

    expected = {"unserved": "queued", "next": "queued", "slow": "running", "bad": "failed", "good": "ok"}
    assert list(statuses(broker).items()) == list(expected.items())
    for status in ["queued", "running", "waiting", "ok", "failed", "cancelled"]:
        assert list(statuses(broker, "--status", status)) == [
            job for job in expected if expected[job] == status
        ]
    assert list(statuses(broker, "--agent", "other")) == ["unserved"]
    assert list(statuses(broker, "--agent", "probe", "--status", "queued")) == ["next"]
    cut = command(broker, "jobs", "--limit", 2)
    assert len(cut.json) == 2 and "--limit" in cut.stderr
    assert (
        command(broker, "jobs", "--agent", "*").status
        == command(broker, "jobs", "--status", "done").status
        == 2
    )

    good = command(broker, "jobs").json[-1]
    assert (good["agent"], good["version"], good["usage"]["promptTokens"]) == ("probe", "0.1.0", 3)
    assert good["submittedAt"] <= good["startedAt"] <= good["endedAt"]
    heading, *rows = [line.split() for line in islet("jobs", "--nats", broker.url).stdout.splitlines()]
    assert heading[:4] == ["JOB", "AGENT", "VERSION", "STATUS"] and rows[3][:4] == [
        "bad",
        "probe",
        "0.1.0",
        "failed",
    ]
    assert [running.metric(f'jobs_{kind}{{agent="probe"}}') for kind in ("queued", "taken")] == [1, 1]
    wait_until(lambda: running.metric('oldest_queued_job_age_seconds{agent="probe"}') >= 1, "the job to age")


def test_a_running_job_is_cancelled_with_what_it_spent(broker, worker, site, server):
    worker("--allow-http", site.host, env=server(chat("Hi")).as_openai)
    job = submit(broker, [{"llm": {"prompt": "Hi"}}, http(site, "/hang"), http(site, "/pay", "POST")])
    wait_until(lambda: seen(site), "the call")

    cancelled = command(broker, "cancel", job).json

    assert (cancelled["status"], cancelled["usage"]["promptTokens"]) == ("cancelled", 3)
    assert result(broker, job).error["kind"] == "cancelled"
    assert islet("cancel", job, "--nats", broker.url).stdout == f"job {job} is cancelled\n"
    wait_until(lambda: tickets(broker) == 0, "the queue to empty")
    assert seen(site) == {"/hang": 1} and count(logs(broker)[job], "outcome") == 1

    assert command(broker, "retry", job).json["status"] in ("queued", "running", "ok")
    assert [brief(step) for step in result(broker, job).data] == ["Hi", "2", "1"]
    assert "already ended: ok" in command(broker, "cancel", job).error["message"]
    assert command(broker, "cancel", "unheard-of").error["kind"] == "not-found"


def test_a_job_is_cancelled_with_no_worker_up_and_never_runs(broker, worker, site):
    job = submit(broker, [http(site, "/pay", "POST")])
    unserved = call(broker, "other", "Hi", "--durable", "--detach").json["job"]
    for each in job, unserved:
        assert command(broker, "cancel", each).json["status"] == "cancelled"
    before = result(broker, job).error
    worker("--allow-http", site.host)
    wait_until(lambda: tickets(broker) == 0, "the queue to empty")
    assert result(broker, job).error == before and seen(site) == {}
    assert statuses(broker, "--status", "cancelled").keys() == {job, unserved}


def test_the_job_of_a_dead_worker_is_cancelled_by_another(broker, worker, site):
    first = worker("--allow-http", site.host)
    job = submit(broker, [http(site, "/hang")])
    wait_until(lambda: seen(site), "the call")
    first.kill()
    worker("--allow-http", site.host)
    assert command(broker, "cancel", job).json["status"] == "cancelled"
    assert seen(site) == {"/hang": 1}


def test_a_retry_goes_on_from_the_journal_but_not_after_the_agents_own_failure(broker, worker, site):
    worker("--allow-http", site.host, "--timeout", "1s")
    job, failed = (
        submit(broker, [http(site, "/pay", "POST"), http(site, "/hang")]),
        submit(broker, [{"fail": "no"}]),
    )
    assert [result(broker, each).error["kind"] for each in (job, failed)] == ["timeout", "agent"]

    assert islet("retry", job, "--nats", broker.url).status == 0

    assert [brief(step) for step in result(broker, job).data] == ["1", "2"]
    wait_until(lambda: statuses(broker) == {job: "ok", failed: "failed"}, "the index")
    assert list(statuses(broker, "--status", "failed")) == [failed]
    assert "submit a new job" in command(broker, "retry", failed).error["message"]
    assert "is ok" in command(broker, "retry", job).error["message"]


def test_an_exported_job_is_drawn_and_replays(broker, worker, probe, site, tmp_path):
    (tmp_path / "context").write_text('{"config": {"a": 1}, "session": {"id": "s"}}')
    steps = [
        {"env": "DECLARED"},
        {"progress": "Going"},
        http(site, "/pay", "POST"),
        {"clock": {}},
        {"random": {}},
    ]
    job = submit(broker, steps, "--context", tmp_path / "context")
    assert "has not run" in islet("trace", job, "--nats", broker.url).stderr
    worker("--allow-http", site.host, "--env", "DECLARED=pinned")
    outcome, file = result(broker, job).json, tmp_path / "job.jsonl"

    assert islet("export", job, "-o", file, "--nats", broker.url).status == 0

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert islet("run", probe.component, "--replay", file, "--json").json == outcome
    drawn = islet("trace", job, "--nats", broker.url).stdout
    assert "POST" in drawn and "\nok in " in drawn and drawn == islet("trace", file).stdout
    assert "is no file" in islet("trace", "missing", cwd=tmp_path).stderr


def brokers_of(folder):
    found = subprocess.run(["pgrep", "-f", f"^[^ ]*nats-server -c {folder}/"], capture_output=True, text=True)
    return found.stdout.split()


@pytest.mark.parametrize("ending", ["drain", "kill"])
def test_a_worker_runs_a_broker_of_its_own(serve, probe, site, tmp_path, ending):
    folder = tmp_path / "it's $data"
    flags, data = (
        ("--durable", "--http", 0, "--allow-http", site.host, "--drain-timeout", "100ms"),
        ("--data", folder),
    )
    assert "serve --durable" in islet("jobs", *data).stderr
    first = serve(probe.component, *flags, *data)
    steps = json.dumps([http(site, "/pay", "POST"), http(site, "/hang")])
    job = islet("call", "probe", steps, "--durable", "--detach", *data).stdout.strip()
    wait_until(lambda: seen(site)["/hang"], "the call")
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in ("", "url", "nats.conf")] == [
        0o700,
        0o600,
        0o600,
    ]
    without_token = "nats://" + (folder / "url").read_text().split("@")[1]
    assert (
        without_token.startswith("nats://127.0.0.1:")
        and "authorization" in islet("jobs", "--nats", without_token).stderr
    )
    [pid] = brokers_of(str(folder).replace("$", r"\$"))

    getattr(first, ending)()

    wait_until(lambda: not is_running(pid), "the broker to end")
    assert islet("jobs", *data).status == 2
    serve(probe.component, *flags, *data)
    assert [brief(step) for step in islet("result", job, "--json", *data).data] == ["1", "2"]


def test_one_folder_has_one_worker_which_ends_if_its_broker_does(serve, probe, tmp_path):
    first = serve(probe.component, "--durable", "--http", 0, cwd=tmp_path)
    assert islet("call", "probe", "[]", cwd=tmp_path).stdout == "[]\n"
    assert (tmp_path / ".islet" / ".gitignore").read_text() == "*\n"
    second = islet("serve", probe.component, "--durable", "--http", 0, cwd=tmp_path, timeout=60)
    assert second.status == 2 and "another worker is using it" in second.stderr
    [pid] = brokers_of(tmp_path / ".islet")
    subprocess.check_call(["kill", "-KILL", pid])
    assert first.process.wait(60) == 3 and "nats-server ended" in first.log
