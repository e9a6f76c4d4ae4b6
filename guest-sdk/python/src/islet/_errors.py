"""What a capability raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal, TypeVar

ErrorKind = Literal[
    "denied",
    "over-budget",
    "timed-out",
    "invalid-request",
    "unsupported",
    "upstream",
    "interrupted",
    "outcome-unknown",
    "other",
    "tool",
    "decode",
]


class CapabilityError(Exception):
    """A call failed. `kind` says how, and `status` is the HTTP status of an `upstream` failure."""

    def __init__(self, message: object = "", kind: ErrorKind = "other", status: int | None = None) -> None:
        Exception.__init__(self, message)
        self.message = str(message)
        self.kind = kind
        self.status = status


class LlmError(CapabilityError):
    """A generation failed or was refused."""


class HttpError(CapabilityError):
    """A request failed or was refused."""


class ToolCallError(CapabilityError):
    """A tool could not be listed or called, or reported a failure."""


E = TypeVar("E", bound=CapabilityError)


@cache
def _combined(bases: tuple[type, type]) -> type:
    return type(bases[0].__name__, bases, {"__module__": bases[0].__module__})


def also(error: type[E], builtin: type[Exception], message: str, kind: ErrorKind) -> E:
    """A capability's error that `except builtin` catches too."""
    bases: tuple[type, type] = (error, builtin)
    made: E = _combined(bases)(message, kind)
    return made


def outside_host(error: type[E], capability: str) -> E:
    message = f"{capability} needs the Islet host: use `islet run`, or islet.testing.make_test_context()"
    return also(error, RuntimeError, message, "unsupported")


@contextmanager
def raising(error: type[CapabilityError], kind: ErrorKind = "other") -> Iterator[None]:
    """Turns any other exception into the capability's own."""
    try:
        yield
    except error:
        raise
    except Exception as cause:
        raise error(cause, kind) from cause


def describe(exception: BaseException) -> str:
    """An exception's type and message, on which people and models can act."""
    name, message = type(exception).__name__, str(exception)
    return f"{name}: {message}" if message else name
