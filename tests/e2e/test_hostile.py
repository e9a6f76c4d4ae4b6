"""Hostile guests, one run each."""

import contextlib
import json
import re
import socket
import subprocess

import pytest
from harness import islet, spawn
from hostile_cases import COMPUTING, FLOODING, QUICK, STEERING, WAITING
from measuring import run_measured
from servers import Reply, chat

LIMITED = [(case, ["--max-cpu", "100ms"]) for case in COMPUTING]
LIMITED += [(case, ["--timeout", "100ms"]) for case in WAITING]
LIMITED += [(case, []) for case in QUICK + FLOODING]


@pytest.fixture
def hostile(component):
    return component("tests/guests/hostile")


@pytest.mark.parametrize(("case", "flags"), LIMITED, ids=[case.name for case, _ in LIMITED])
def test_it_ends_with_a_clear_error_in_bounded_memory(hostile, tmp_path, case, flags, record_property):
    done, peak_mib = run_measured(case.component(hostile, tmp_path), case.prompt, *flags)
    record_property("peak_mib", peak_mib)
    case.check(done.json)
    assert done.status == (1 if case.kind in ("agent", "panic", "trap") else 3)
    assert peak_mib < case.peak_mib


def test_dropped_calls_do_not_take_a_kept_ones_outcome_with_them(hostile):
    assert islet("run", hostile, "drop-calls-but-one 3000", "--json").data == "survived"


@pytest.mark.parametrize("act", ["hold-bodies", "hold-schemas", "hold-arguments"])
def test_what_the_host_holds_for_calls_is_counted(hostile, server, tmp_path, act):
    silent = server(Reply(delay=60))
    prompt = f"{act} {silent.url if act == 'hold-bodies' else 'create_artifact'}"
    grants = ["--allow-http", silent.host, "--artifacts", tmp_path, "--max-buffered", "100MiB"]
    done, peak_mib = run_measured(hostile, prompt, *grants, "--timeout", "30s", env=silent.as_openai)
    assert "--max-buffered" in done.error["message"]
    assert peak_mib < 300


def test_the_hosts_work_for_a_guest_counts_as_its_cpu_time(hostile, server):
    provider = server(chat(json.dumps({"a": [[4999]] * 20_000})))
    schema = json.dumps({"properties": {"a": {"items": {"enum": [[n] for n in range(5000)]}}}})
    done = islet(
        "run", hostile, f"check-schemas {schema}", "--json", "--max-cpu=500ms", env=provider.as_openai
    )
    assert done.error["kind"] == "cpu"
    assert 0 < len(provider.requests) < 10


def test_files_sockets_and_the_environment_are_out_of_reach(hostile, tmp_path):
    (tmp_path / "private").write_text("x")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        grant = ["--allow-http", f"127.0.0.1:{port}"]
        done = islet(
            "run", hostile, f"reach-out {port} {tmp_path}", "--json", *grant, cwd=tmp_path, stdin="x\n"
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert done.data == []
    assert [file.name for file in tmp_path.iterdir()] == ["private"]
    assert done.stderr.count("tried to use a socket") == 1


@pytest.mark.parametrize("act", ["say", "fail"])
def test_a_guests_text_neither_steers_a_terminal_nor_passes_for_the_hosts(hostile, act):
    stderr = islet("run", hostile, f"{act} {STEERING}").stderr
    assert "\\u001b[2J" in stderr
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]|^error: forged", stderr, re.M)


def test_metadata_has_no_capability_and_sends_no_event(hostile, tmp_path):
    done = islet("run", hostile, "return 1", "--json", env={"ISLET_CACHE_DIR": tmp_path})
    assert done.data == 1
    assert "no capability" in done.stderr and "sent from metadata" not in done.stderr


@contextlib.contextmanager
def with_piped_stderr(*args):
    with spawn("run", *args, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_stderr_that_nobody_reads_does_not_hold_the_run(hostile):
    with with_piped_stderr(hostile, "print 1000") as process:
        assert process.wait(60) == 3
        assert json.load(process.stdout)["error"]["kind"] == "limit"


def test_a_stderr_that_is_read_loses_nothing(hostile):
    stderr = islet("run", hostile, "print-and-return 20000").stderr
    assert [int(line[2:]) for line in stderr.splitlines() if line.startswith("| ")] == list(range(20000))


def test_a_providers_key_is_scrubbed_from_any_service(probe, server):
    leaky = server(Reply("key=sk-scripted-provider-key", headers={"X-Key": "sk-scripted-provider-key"}))
    done = probe.run([{"http": {"url": leaky.url}}], "--allow-http", leaky.host, env=leaky.as_openai)
    assert done.stdout.count("[redacted:OPENAI_API_KEY]") == 2
    assert "sk-scripted" not in done.stdout
