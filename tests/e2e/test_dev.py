"""`islet dev`."""

import time

import pytest
from harness import islet, wait_until
from projects import ENTRIES, Dev, edit, new, write
from python_agents import source
from servers import Reply, chat


def assert_rests(dev):
    """Ten times as long as noticing a change takes."""
    time.sleep(0.7)
    assert dev.results.empty(), "".join(dev.log)


@pytest.mark.parametrize("language", ENTRIES)
def test_each_save_runs_again_and_errors_name_their_line(tmp_path, language):
    entry = new(tmp_path / f"dev-{language}", language) / ENTRIES[language]
    with Dev(".", "Ada", cwd=tmp_path / f"dev-{language}") as dev:
        assert dev.next()["data"] == "Hello, Ada!"
        assert_rests(dev)

        working = entry.read_text()
        entry.write_text(working + ")\n")
        error = dev.next()["error"]["message"]
        assert entry.name in error
        assert str(working.count("\n") + 1) in error

        # As editors do that save by replacing the file.
        (tmp_path / "saved").write_text(working.replace("Hello", "Howdy"))
        (tmp_path / "saved").replace(entry)
        assert dev.next()["data"] == "Howdy, Ada!"
    assert dev.process.returncode == 0
    assert f"── {ENTRIES[language]} changed\n" in dev.log


@pytest.mark.parametrize(
    ("language", "old", "new_text"),
    [
        ("rust", '"world"', 'include_str!("../../a name.txt")'),
        ("typescript", '"world"', '(await import("../a name.txt")).default'),
    ],
)
def test_an_included_file_counts_wherever_it_lies(tmp_path, language, old, new_text):
    folder = new(tmp_path / f"including-{language}", language)
    edit(folder / ENTRIES[language], old, new_text)
    (tmp_path / "a name.txt").write_text("Ada")
    with Dev(folder) as dev:
        assert dev.next()["data"] == "Hello, Ada!"
        (tmp_path / "a name.txt").write_text("Bo")
        assert dev.next()["data"] == "Hello, Bo!"


def test_config_context_variables_and_modules_are_read_again(tmp_path):
    body = "import words\nreturn ok([prompt, words.WORD, ctx.config['n'], ctx.env['A']])"
    folder = write(tmp_path / "agent", {"agent.py": source(body), "words.py": "WORD = 'a'"})
    write(tmp_path, {"context.json": '{"config": {"n": 1}}', "variables": "A=file"})
    with Dev("agent.py", "-", "--context", tmp_path / "context.json", stdin="piped", cwd=folder) as dev:
        assert "KeyError" in dev.next()["error"]["message"]
        write(folder, {"islet.toml": "[broken"})
        assert dev.next()["error"]["kind"] == "config"
        write(folder, {"islet.toml": 'env-file = "../variables"\n[allow]\nenv = ["A"]'})
        assert dev.next()["data"] == ["piped", "a", 1, "file"]
        write(tmp_path, {"context.json": '{"config": {"n": 2}}'})
        assert dev.next()["data"] == ["piped", "a", 2, "file"]
        write(tmp_path, {"variables": "A=new"})
        assert dev.next()["data"] == ["piped", "a", 2, "new"]
        write(folder, {"words.py": "WORD = 'b'"})
        assert dev.next()["data"] == ["piped", "b", 2, "new"]
        (folder / "words.py").unlink()
        assert "words" in dev.next()["error"]["message"]


@pytest.mark.parametrize(
    "stall", ["ctx.http.fetch(prompt)", "while True: pass"], ids=["waiting", "computing"]
)
def test_a_save_or_ctrl_c_cancels_the_run(tmp_path, server, stall):
    site = server(Reply(delay=600))
    stalling = source(f"ctx.stream.progress('stalled')\n{stall}")
    write(tmp_path, {"agent.py": stalling})
    with Dev(tmp_path, site.url, "--allow-http", site.host, "--max-cpu", "600s") as dev:
        wait_until(lambda: "· stalled\n" in dev.log, "the first run", 500)
        write(tmp_path, {"agent.py": source("return ok('second')")})
        assert dev.next()["data"] == "second"
        write(tmp_path, {"agent.py": stalling})
        wait_until(lambda: dev.log.count("· stalled\n") == 2, "the third run")
    assert (dev.process.returncode, dev.results.empty()) == (0, True)
    assert dev.log.count("── Cancelled\n") == 1


def test_outputs_and_litter_start_no_run(tmp_path):
    write(
        tmp_path, {"agent.py": source("return ok(ctx.tools.create_artifact('t', 'Some short text', 'x').id)")}
    )
    with Dev(tmp_path, "--artifacts", tmp_path / "out") as dev:
        assert dev.next()["ok"]
        litter = [
            "out/made.py",
            "log.txt",
            "result.json",
            ".agent.py.swp",
            ".#agent.py",
            "node_modules/a/a.js",
        ]
        write(tmp_path, dict.fromkeys(["env/pyvenv.cfg", "env/site.py", *litter], "x"))
        assert_rests(dev)


def test_a_recording_answers_each_run(tmp_path, server):
    model = server(chat("paid for once"))
    write(tmp_path, {"agent.py": source("return ok(ctx.llm.generate(prompt, model='openai:m').text)")})
    islet("run", tmp_path, "hi", "--record", tmp_path / "run.jsonl", env=model.as_openai)
    with Dev(tmp_path, "--replay", tmp_path / "run.jsonl") as dev:
        assert dev.next()["data"] == "paid for once"
        edit(tmp_path / "agent.py", ".text", ".text.upper()")
        assert dev.next()["data"] == "PAID FOR ONCE"
    assert len(model.requests) == 1


@pytest.mark.parametrize(("name", "message"), [("absent", "cannot find"), ("agent.wasm", "is not source")])
def test_what_cannot_be_watched_is_refused(tmp_path, name, message):
    (tmp_path / "agent.wasm").touch()
    done = islet("dev", tmp_path / name, timeout=30)
    assert done.status == 2
    assert message in done.stderr
