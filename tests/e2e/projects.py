"""Projects as users make them, and `islet dev` as someone who watches it."""

import json
import os
import queue
import re
import signal
import subprocess
import threading

import harness

ENTRIES = {"rust": "src/lib.rs", "python": "agent.py", "typescript": "agent.ts"}
# New projects share compiled dependencies, so those in Rust need names of their own.
SHARED_BUILDS = {"CARGO_TARGET_DIR": harness.TARGET / "test-projects", "CARGO_PROFILE_DEV_DEBUG": "false"}


def new(folder, language):
    done = harness.islet("new", folder, "--lang", language)
    assert done.status == 0, done.stderr
    return folder


def write(folder, files):
    """Content that is not text is written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def shell(script, cwd, binary=harness.BINARY, env=None):
    """Runs commands that must succeed, with `binary` as `islet`, and gives their stdout."""
    env = harness.environment({**SHARED_BUILDS, **(env or {})})
    env["PATH"] = f"{binary.resolve().parent}:{env['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def blocks(page, language):
    """The fenced blocks of a Markdown file."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


class Dev:
    """`islet dev --json`, in a process group of its own as under a shell. Leaving the block presses Ctrl-C."""

    def __init__(self, *args, env=None, stdin="", **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {**SHARED_BUILDS, **(env or {})}
        self.process = harness.spawn(
            "dev", *args, "--json", env=env, text=True, process_group=0, **pipes, **options
        )
        self.process.stdin.write(stdin)
        self.process.stdin.close()
        self.results, self.log = queue.Queue(), []
        self.readers = [
            threading.Thread(target=self.pour, args=pair)
            for pair in [(self.process.stdout, self.results.put), (self.process.stderr, self.log.append)]
        ]
        for reader in self.readers:
            reader.start()

    @staticmethod
    def pour(lines, into):
        for line in lines:
            into(line)

    def next(self):
        """The outcome of the next run."""
        harness.wait_until(lambda: self.results.qsize() or self.process.poll() is not None, "a run", 500)
        assert self.results.qsize(), "".join(self.log)
        return json.loads(self.results.get())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        for reader in self.readers:
            reader.join()
