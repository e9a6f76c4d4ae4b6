"""Exceptions, as their author needs to see them."""

import traceback

from islet._errors import describe
from islet_boot import STAGE
from islet_boot.archive import SDK
from islet_runtime.values import text

_OURS = (SDK, f"{STAGE}/", "/world/", "<frozen importlib")
_ASYNCIO = "/python/asyncio/"

# From the builder: the project's files that may list a missing module, and that it does not read.
import_advice: list[str] = []


def _hint(error: BaseException) -> str | None:
    if isinstance(error, ModuleNotFoundError):
        general = (
            "An agent can import the modules beside it, the pure-Python standard library, and the pure-Python "
            "dependencies in its pyproject.toml or requirements.txt."
        )
        return " ".join([general, *import_advice])
    if isinstance(error, OSError) and not isinstance(error, TimeoutError):
        return "An agent has no files, sockets or subprocesses. Use ctx.http and ctx.tools."
    if isinstance(error, RuntimeError) and "new thread" in str(error):
        return "An agent has no threads. To overlap calls, use an `async def` handler and asyncio.gather."
    return None


def _trim(report: traceback.TracebackException) -> None:
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OURS)]
    while frames and frames[0].filename.startswith(_ASYNCIO):
        del frames[0]
    report.stack = traceback.StackSummary.from_list(frames)
    for related in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if related is not None:
            _trim(related)


def summary(error: BaseException) -> str:
    """The type and message. A group of one, as a TaskGroup raises, is its member."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    try:
        return text(describe(error), "a message")
    except Exception:
        return type(error).__name__


def full_report(error: BaseException) -> str:
    """The traceback with source lines, less the SDK's own frames."""
    report = traceback.TracebackException.from_exception(error)
    _trim(report)
    return text("".join(report.format()) + (_hint(error) or ""), "a traceback").rstrip()
