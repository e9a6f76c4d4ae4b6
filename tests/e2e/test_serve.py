"""What holds on both fronts of `islet serve`: grants, fairness and new versions."""

import os
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import islet, wait_until
from servers import Reply, chat
from workers import answer_of, with_text_replaced

ANY_PORT = ("--http", "127.0.0.1:0")


def test_each_agent_has_its_own_grants(serve, probe, component, server, tmp_path):
    site = server(Reply("hello"))
    config = tmp_path / "fleet.toml"
    for granted, outcome in ("probe", "ok"), ("echo", "error"):
        paths = {"probe": probe.component, "echo": component("examples/echo")}
        lines = [f'agents.{name}.path = "{path}"' for name, path in paths.items()]
        config.write_text("\n".join([*lines, f'agents.{granted}.allow.http = ["{site.host}"]']))
        worker = serve("--config", config, *ANY_PORT)
        assert list(worker.run("probe", [{"http": {"url": site.url}}]).json["data"][0]) == [outcome]


def test_mistakes_stop_it_from_starting(probe, component, server):
    for args, message in [
        ((probe.component, component("examples/echo"), "--allow-tool", "x", *ANY_PORT), "[agents.NAME]"),
        ((probe.component, probe.component, *ANY_PORT), "both have the id probe"),
        ((probe.component, "--http", server(Reply()).host), "cannot listen on"),
        (ANY_PORT, "name an agent"),
    ]:
        done = islet("serve", *args, timeout=120)
        assert done.status == 2 and message in done.stderr, done.stderr


def test_a_caller_cannot_widen_grants_or_limits(serve, probe, server):
    site, model = server(Reply("hello")), server(chat("hi"))
    worker = serve(
        probe.component, *ANY_PORT, "--max-llm-calls", 1, "--env", "DECLARED=ours", env=model.as_openai
    )
    wider = {"allow": {"http": [site.host]}, "limits": {"max-llm-calls": 9}}
    env = {"DECLARED": "theirs", "OTHER": "x", "OPENAI_BASE_URL": site.url}
    assert worker.run("probe", [], **wider).status == worker.run("probe", [], context=wider).status == 400
    context = {"config": wider, "env": env, "llm_config": {"base_url": site.url}}
    ask = {"llm": {"prompt": "a"}}
    steps = [{"env": "DECLARED"}, {"env": "OTHER"}, ask, ask, {"http": {"url": site.url}}]
    declared, other, first, *refused = worker.run("probe", steps, context=context).json["data"]
    assert (declared, other, first["ok"]["text"]) == ("ours", None, "hi")
    assert [step["error"]["kind"] for step in refused] == ["over-budget", "denied"]
    assert not site.requests


def test_spinning_runs_do_not_starve_the_others(serve, probe, component):
    worker = serve(probe.component, component("examples/echo"), *ANY_PORT, env={"TOKIO_WORKER_THREADS": 1})
    spinners = [worker.start_run("probe", [{"spin": {}}]) for _ in range(4)]
    worker.await_active(4)
    assert [worker.run("echo", "hi").json["data"] for _ in range(3)] == ["hi"] * 3
    assert worker.metric("active_runs") == len(spinners)


def test_runs_share_their_backoff(serve, probe, server):
    model = server(Reply({}, 429, {"Retry-After": "3"}), chat("hi"))
    worker = serve(probe.component, *ANY_PORT, env=model.as_openai)
    first = worker.start_run("probe", [{"llm": {"prompt": "first"}}])
    wait_until(lambda: model.requests, "the first call")
    second = worker.start_run("probe", [{"sleep": 1000}, {"llm": {"prompt": "second"}}])
    assert all("ok" in answer_of(run).json["data"][-1] for run in (first, second))
    limited, *later = model.requests
    assert len(later) == 2 and all(request.at - limited.at >= 3 for request in later)


def test_a_new_version_is_swapped_in_and_a_bad_one_is_not(serve, probe, component, server, tmp_path):
    swapped, done = threading.Event(), threading.Event()
    gate = server(lambda _: Reply(str(swapped.wait(200))))
    path = tmp_path / "agent.wasm"
    shutil.copy(probe.component, path)
    worker = serve(path, *ANY_PORT, "--allow-http", gate.host)
    begun = worker.start_run("probe", [{"http": {"url": gate.url, "timeout_ms": 200_000}}])

    def keep_asking():
        statuses = set()
        while not done.wait(0.02):
            statuses.add(worker.run("probe", []).status)
        return statuses

    with ThreadPoolExecutor() as pool:
        asked = pool.submit(keep_asking)
        try:
            path.write_bytes(probe.component.read_bytes()[:1000])
            worker.await_log("it is damaged")
            shutil.copy(component("examples/echo"), path)
            worker.await_log("now has the id echo")
            assert worker.ask("GET", "/agents").json[0]["description"].startswith("Makes the calls")
            path.write_bytes(with_text_replaced(probe.component, b"Makes the calls", b"Fakes the calls"))
            worker.await_log("now serving probe")
        finally:
            done.set()
            swapped.set()
    assert worker.ask("GET", "/agents").json[0]["description"].startswith("Fakes the calls")
    assert asked.result() == {200}
    assert answer_of(begun).json["data"][0]["ok"]["body"] == "True"


def test_a_new_version_cannot_change_a_granted_command(serve, probe, tmp_path):
    path = tmp_path / "agent.wasm"
    shutil.copy(probe.component, path)
    worker = serve(path, *ANY_PORT, "--allow-mcp", "time")
    path.write_bytes(with_text_replaced(probe.component, b"mcp-server-time", b"no-such-program"))
    worker.await_log("now serving probe")
    assert "no-such-program" in worker.ask("GET", "/agents").text
    assert "get_current_time" in worker.run("probe", [{"tool_list": {}}]).text


def test_sighup_reads_the_env_file_again(serve, probe, tmp_path):
    (tmp_path / "env").write_text("DECLARED=old")
    worker = serve(probe.component, *ANY_PORT, "--env-file", tmp_path / "env")
    (tmp_path / "env").write_text("DECLARED=new")
    os.kill(worker.process.pid, signal.SIGHUP)
    worker.await_log("now serving probe")
    assert worker.run("probe", [{"env": "DECLARED"}]).json["data"] == ["new"]


def test_it_takes_more_callers_than_its_inherited_file_limit(serve, probe):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    worker = serve(probe.component, *ANY_PORT, preexec_fn=lower_limit)
    waiting = [worker.start_run("probe", [{"sleep": 100_000}]) for _ in range(100)]
    worker.await_active(len(waiting))
