"""What a run spent is counted, however it ends."""

import json
import signal
import subprocess

import pytest
from harness import spawn, wait_until
from jobs import http, result, seen, submit
from servers import Hangup, Reply, chat
from workers import answer_of

ASK = {"llm": {"prompt": "Hi"}}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def model(server):
    return server(chat("Hello", tokens=(100, 50)))


def spent(usage):
    return usage["promptTokens"] + usage["completionTokens"]


def counted(worker):
    return sum(
        worker.metric(f'tokens_total{{agent="probe",kind="{kind}"}}') for kind in ("prompt", "completion")
    )


def logged(worker):
    worker.await_log("run ended")
    [line] = [line for line in map(json.loads, worker.log.splitlines()) if line["message"] == "run ended"]
    return line["kind"], line["prompt_tokens"] + line["completion_tokens"]


@pytest.mark.parametrize("ending", ["the caller leaves", "a drain", "Ctrl-C on call"])
def test_a_served_run_that_is_cut_short_is_counted(nats, serve, probe, model, site, ending):
    broker, steps = nats(), [ASK] * 3 + [http(site, "/hang")]
    flags = "--http", 0, "--nats", broker.url, "--allow-http", site.host, "--drain-timeout", "100ms"
    worker = serve(probe.component, *flags, env={**model.as_openai, "ISLET_LOG_FORMAT": "json"})
    if ending == "Ctrl-C on call":
        caller = spawn("call", "probe", json.dumps(steps), "--json", "--nats", broker.url, **PIPES)
    else:
        caller = worker.start_run("probe", steps)
    wait_until(lambda: seen(site), "the last call")

    if ending == "the caller leaves":
        caller.close()
    elif ending == "a drain":
        worker.drain()
        assert spent(answer_of(caller).json["usage"]) == 450
    else:
        caller.send_signal(signal.SIGINT)
        outcome = json.loads(caller.communicate(timeout=60)[0])
        assert (outcome["error"]["kind"], spent(outcome["usage"])) == ("cancelled", 450)

    assert logged(worker) == ("cancelled", 450)
    if ending != "a drain":
        wait_until(lambda: counted(worker) == 450, "the metrics")


def test_ctrl_c_on_a_local_run_prints_what_it_spent(probe, model, site):
    steps = json.dumps([ASK] * 3 + [http(site, "/hang")])
    run = spawn(
        "run", probe.component, steps, "--json", "--allow-http", site.host, env=model.as_openai, **PIPES
    )
    wait_until(lambda: seen(site), "the last call")
    run.send_signal(signal.SIGINT)
    assert spent(json.loads(run.communicate(timeout=60)[0])["usage"]) == 450


def test_each_attempt_of_a_job_counts_only_its_own_spending(broker, worker, model, site):
    flags = "--http", 0, "--allow-http", site.host, "--drain-timeout", "100ms"
    first = worker(*flags, env=model.as_openai)
    job = submit(broker, [ASK, http(site, "/hang"), ASK, ASK])
    wait_until(lambda: seen(site), "the call")
    first.drain()
    second = worker(*flags, env=model.as_openai)
    assert (spent(result(broker, job).json["usage"]), counted(second)) == (450, 300)


def test_a_reply_that_is_cut_after_its_status_is_charged_each_time(probe, server):
    def cut():
        yield '{"choices": ['
        raise Hangup

    model, step = server(lambda _: Reply(cut())), {"llm": {"prompt": "Hi", "max_tokens": 100}}
    usage = probe.run([step], env=model.as_openai).json["usage"]
    assert len(model.requests) == 3 and 300 < usage["estimatedTokens"] < 360
    refusing = server(Reply({"error": {"message": "no"}}, 400))
    assert "estimatedTokens" not in probe.run([step], env=refusing.as_openai).json["usage"]


def test_calls_that_the_budget_keeps_in_are_not_counted(probe, server):
    model = server(chat("Hello", tokens=(10, 90)))
    steps = [{"all": [{"llm": {"prompt": "Hi", "max_tokens": 90}}] * 80}]
    usage = probe.run(steps, "--max-tokens-total", 1000, env=model.as_openai).json["usage"]
    assert usage["llmCalls"] == len(model.requests) == 10


@pytest.mark.parametrize("text", ["日本語の文章です" * 1500, "31415926" * 1500, "🌍" * 6000])
def test_dense_text_does_not_slip_past_the_token_limit(probe, model, text):
    outcome = probe.call({"llm": {"prompt": text}}, "--max-tokens-total", 10_000, env=model.as_openai)
    assert outcome["error"]["kind"] == "over-budget" and model.requests == []


def test_english_that_fits_is_sent(probe, model):
    text = "The quick brown fox jumps over the lazy dog, and then it rests. " * 500
    assert "ok" in probe.call({"llm": {"prompt": text}}, "--max-tokens-total", 10_000, env=model.as_openai)


def test_the_span_of_a_cut_object_has_its_usage(probe, server, collector):
    model = server(chat('{"a": ', "length", tokens=(100, 50)))
    done = probe.run(
        [{"llm": {"prompt": "Hi", "output_schema": {"type": "object"}}}], env=model.as_openai | collector.env
    )
    assert "cut off" in done.data[0]["error"]["message"] and spent(done.json["usage"]) == 150
    [span] = [span for span in collector.spans if span.name == "chat scripted"]
    assert span.attributes["gen_ai.usage.output_tokens"] == 50


@pytest.mark.parametrize("key", ["sk-dummy123", "sk-1234", "hunter"])
def test_a_short_key_that_a_provider_quotes_is_hidden(probe, server, tmp_path, key):
    model = server(
        lambda it: Reply({"error": {"message": f"Incorrect key: {it.headers['Authorization']}"}}, 401)
    )
    done = probe.run([ASK], "--record", tmp_path / "r.jsonl", env={**model.as_openai, "OPENAI_API_KEY": key})
    assert "Incorrect key: Bearer [redacted:OPENAI_API_KEY]" in done.stdout
    assert key not in done.stdout + done.stderr + (tmp_path / "r.jsonl").read_text()


def test_a_word_that_stands_in_for_a_key_stays_in_replies(probe, server):
    model = server(chat("Install ollama first"))
    assert (
        probe.call(ASK, env={**model.as_openai, "OPENAI_API_KEY": "ollama"})["ok"]["text"]
        == "Install ollama first"
    )
