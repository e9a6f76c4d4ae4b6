"""A self-contained component: the agent is loaded while it is built, so that a run starts at the handler.

An agent whose top level reads the clock, randomness or the environment must not have those values baked in. Such a
first pass gives a plan. A second, in a fresh instance, does all that is safe ahead of time and leaves the rest to each
run.
"""

import dis
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any

from componentize_py_types import Err

from islet_boot import archive
from islet_runtime import environment
from islet_runtime.program import LoadError, Program, preload
from islet_runtime.values import text

_CLOCKS = {"time", "monotonic", "perf_counter", "process_time", "clock_gettime", "localtime", "gmtime"}
_CLOCKS |= {f"{name}_ns" for name in _CLOCKS} | {"strftime", "ctime", "asctime"}
# What the standard library imports only once these names are used.
_IMPLIED = {"strptime": ["_strptime"], "ZoneInfo": ["importlib.resources", "tzdata.zoneinfo"]}
_ACTS_ON_IMPORT = {"antigravity", "this"}


def _varies(function: Any) -> bool:
    """Whether a built-in function may answer differently in each run."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    return (
        name in ("urandom", "now", "utcnow", "today", "random", "getrandbits", "seed")
        or (owner is sys.modules["time"] and name in _CLOCKS)
        or owner is environment.process
    )


def _root_of(module: dict[str, Any]) -> str:
    file = str(module.get("__file__"))
    return next((root for root in (archive.AGENT, archive.DEPENDENCIES) if file.startswith(root)), "")


@contextmanager
def _watching() -> Iterator[set[str]]:
    """Collects the roots whose modules, while being imported, read something that varies."""
    roots: set[str] = set()

    def watch(frame: FrameType, event: str, function: Any) -> None:
        reads_variable = event == "call" and frame.f_globals is vars(environment)
        if reads_variable or (event == "c_call" and _varies(function)):
            while frame.f_back and not (frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals):
                frame = frame.f_back
            roots.add(_root_of(frame.f_globals))

    sys.setprofile(watch)
    try:
        yield roots
    finally:
        sys.setprofile(None)
        roots.discard("")


@contextmanager
def _silenced() -> Iterator[None]:
    # A build shows none of what the top level prints. The streams stay in place, for loggers to hold on to.
    streams = vars(sys.stdout), vars(sys.stderr)
    for stream in streams:
        stream["write"] = len
    try:
        yield
    finally:
        for stream in streams:
            del stream["write"]


def _wanted(code: CodeType) -> Iterator[str]:
    """The standard modules that some code imports, also within functions."""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and step.argval.partition(".")[0] in sys.stdlib_module_names:
            yield step.argval
    for name in code.co_names:
        yield from _IMPLIED.get(name, ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _wanted(constant)


def compile_ahead(program: Program) -> None:
    own = program.top_level | _ACTS_ON_IMPORT
    for name in sorted(program.tree.modules):
        # A sibling that does not compile raises when it is imported.
        with suppress(SyntaxError):
            preload(
                module for module in _wanted(program.tree.code(name)) if module.partition(".")[0] not in own
            )


def load_ahead(program: Program) -> tuple[Any, bytes | None]:
    """The agent's metadata and, if this instance must not be kept, the plan for another."""
    before = set(sys.modules)
    try:
        with _silenced(), _watching() as varying:
            metadata = program.describe()
    except LoadError as error:
        raise Err(text(str(error), "a message")) from None
    if not varying:
        return metadata, None
    loaded = {
        name: getattr(module, "__dict__", {}) for name, module in sys.modules.items() if name not in before
    }
    safe = [name for name, module in loaded.items() if _root_of(module) not in {archive.AGENT, *varying}]
    return metadata, pickle.dumps(
        (metadata, [name for name in safe if name.partition(".")[0] not in program.top_level])
    )


def follow(plan: bytes) -> Any:
    """Imports what the first pass found safe, and gives the metadata."""
    metadata, safe = pickle.loads(plan)
    preload(safe)
    return metadata
