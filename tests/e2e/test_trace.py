"""`islet trace`."""

import contextlib
import json
import os
import pty
import re
import termios
import unicodedata

import pytest
from harness import ROOT, islet, spawn
from projects import blocks
from servers import Reply, chat

HEADER = {"version": 1, "agent": "drawn", "component": "", "started": 0, "seed": "00" * 32}
SECOND = 1_000_000


def get(call, at, url="https://a.example/"):
    return {"start": {"at": at, "call": call, "request": {"http": {"method": "GET", "url": url}}}}


def answer(call, at):
    response = {"status": 200, "headers": [], "body": "12345", "url": ""}
    return {"reply": {"at": at, "call": call, "reply": {"http": response}}}


def event(at, kind, text):
    return {"event": {"at": at, "event": {"type": kind, "data": {"content": text}}}}


def end(at, data=None):
    return {"end": {"at": at, "outcome": {"ok": True, "data": data}}}


def columns(line):
    return sum(2 if unicodedata.east_asian_width(c) == "W" else 1 for c in line)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def trace(file):
    def draw(*entries, width=100, tail=""):
        lines = [json.dumps(entry) + "\n" for entry in [{"islet_journal": HEADER}, *entries]]
        file.write_text("".join(lines) + tail)
        done = islet("trace", file, "--width", width)
        assert done.status == 0, done.stderr
        return done.stdout

    return draw


def test_a_real_run_shows_each_call_its_tokens_and_its_errors(probe, server, file):
    site = server(lambda request: Reply("gone", 404) if request.path == "/gone" else Reply(delay=600))
    model = server(chat("Hello", tokens=(41, 7)))
    steps = [
        {"progress": "starting out"},
        {"all": [{"llm": {"prompt": "Say hello"}}, {"http": {"url": f"{site.url}/gone"}}]},
        {"race": [{"http": {"url": f"{site.url}/slow"}}], "timeout_ms": 20},
        {"http": {"url": "http://127.0.0.1:1/"}},
        {"fail": "gave up"},
    ]
    probe.run(steps, "--record", file, "--allow-http", site.host, env=model.as_openai)
    drawn = islet("trace", file).stdout
    for pattern in [
        r"model +openai:scripted",
        r"· +starting out +◆",
        r"0 llm +Say hello +━+ .* 41 → 7 tokens",
        r"1 http GET \S+/gone +━+ .* 404, 4 B",
        r"2 http GET \S+/slow +╌+ .* cancelled",
        r"3 http .* denied\n .*--allow-http",
        r"failed \(agent\) in .*\nerror +gave up",
        r"usage +1 LLM call, 48 tokens, 2 HTTP calls, up to 2 at once",
    ]:
        assert re.search(pattern, drawn), f"{pattern}\n{drawn}"


def test_bars_overlap_only_where_calls_do(trace):
    starts = [get(0, 0), get(1, SECOND), answer(0, 2 * SECOND), get(2, 2 * SECOND)]
    drawn = trace(*starts, answer(1, 3 * SECOND), answer(2, 4 * SECOND), end(4 * SECOND))
    rows = [line for line in drawn.splitlines() if " http " in line]
    first, second, third = (set(range(*re.search("━+", row).span())) for row in rows)
    assert max(first) + 1 == min(third)
    assert abs(len(first & second) - len(first) / 2) <= 1
    assert abs(len(second & third) - len(third) / 2) <= 1
    assert all(row.endswith(" 2s  200, 5 B") for row in rows)
    [axis] = [line for line in drawn.splitlines() if "╷0" in line]
    assert axis.index("╷2s") == min(third)


def test_a_killed_run_shows_its_prefix(trace):
    drawn = trace(get(0, 0), get(1, 0), answer(0, SECOND), tail='{"reply":{"at":')
    assert re.search(r"0 http .* 200, 5 B\n1 http .*╌ +unfinished", drawn)
    assert "killed after 1s" in drawn
    assert "no end" in trace()


def test_a_series_of_data_events_is_one_row(trace):
    series = [event(at, "data-answer", "x") for at in range(50)]
    drawn = trace(*series, event(60, "data-intent", "one"), event(61, "data-intent", "two"))
    assert re.findall(r"· +(.*?) +◆", drawn) == ["50 × data-answer", "one", "two"]


@pytest.mark.parametrize("width", [20, 47, 80, 200])
def test_a_guest_s_text_stays_text_and_fits(trace, width):
    text = "\x1b[2J\x1b]0;title\x07\r\nok in 1s\u202e\x9b\t" + "島" * 100_000
    failure = {"error": {"at": 5, "call": 0, "error": {"other": text}}}
    entries = [get(0, 0, text), event(1, "data-intent", text), event(2, text, text), failure]
    drawn = trace(*entries, end(9, text), width=width)
    assert all(line.isprintable() and columns(line) <= width for line in drawn.split("\n"))
    assert len(re.findall("^ok in", drawn, re.MULTILINE)) == 1
    assert len(drawn.splitlines()) < 20


def test_times_that_make_no_sense_are_drawn_anyway(trace):
    latest = 2**64 - 1
    drawn = trace(get(0, latest), answer(0, 0), answer(7, 3), get(1, 0), get(1, 0), end(latest))
    assert drawn.count(" http ") == 3


def test_a_thousand_calls_get_a_row_each(trace):
    calls = [entry for n in range(1000) for entry in (get(n, n * 1000), answer(n, n * 1000 + 900))]
    assert trace(*calls, end(SECOND)).count("900µs  200, 5 B") == 1000


def test_it_fills_the_terminal_in_colour(trace, file):
    trace(get(0, 0), answer(0, SECOND), end(SECOND))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 73))
    process = spawn("trace", file, stdout=terminal, env={"TERM": "xterm", "NO_COLOR": None, "CLICOLOR": None})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    plain, colours = re.subn(r"\x1b\[\d+m", "", shown.decode())
    assert (process.wait(), max(map(len, plain.splitlines())), colours > 0) == (0, 73, True)


def test_other_files_are_refused(file):
    file.write_text("{}\n")
    done = islet("trace", file)
    assert (done.status, done.stdout) == (2, "")
    assert "this is not a recording" in done.stderr


def test_the_manual_s_recording_replays_and_is_drawn_as_shown(tmp_path, file):
    page = ROOT / "docs/recording.md"
    [agent], [recording], [drawn] = (blocks(page, language) for language in ("python", "jsonl", "text"))
    (tmp_path / "agent.py").write_text(agent)
    file.write_text(recording)
    assert islet("run", tmp_path, "--replay", file).stdout == "Paris.\n"
    assert islet("trace", file, "--width", 90).stdout == drawn
