"""A process's memory: how much it takes, and how much it may."""

import re
import resource
import subprocess
import sys
from pathlib import Path

from harness import BINARY, Finished, environment

# A child inherits the peak of the process that starts it, so a small one has to stand between.
REPORT_PEAK = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], timeout=120).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
sys.exit(status)
"""


def run_measured(component, prompt, *flags, env=None):
    """The outcome of a run, and its peak resident memory in MiB."""
    command = [sys.executable, "-ISc", REPORT_PEAK, BINARY, "run", component, prompt, "--json", *flags]
    done = subprocess.run(command, env=environment(env), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    outcome, peak = done.stdout.splitlines()
    return Finished(done.returncode, outcome.decode(), ""), int(peak)


def resident_mib(pid, field="VmRSS"):
    """A running process's resident memory or, with `VmHWM`, its peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def address_space(mib):
    """The options that start a command under `ulimit -v`, with the threads of a large machine."""
    limit = (mib << 20, mib << 20)
    threads = {"RAYON_NUM_THREADS": 16, "TOKIO_WORKER_THREADS": 16}
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, limit), "env": threads}
