"""A call in flight on the host."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import types

from islet import CapabilityError, ErrorKind
from islet._pending import Pending
from islet_runtime.loop import HostLoop

T = TypeVar("T")

_KINDS: dict[type, ErrorKind] = {
    types.CallError_Denied: "denied",
    types.CallError_OverBudget: "over-budget",
    types.CallError_TimedOut: "timed-out",
    types.CallError_InvalidRequest: "invalid-request",
    types.CallError_Unsupported: "unsupported",
    types.CallError_Interrupted: "interrupted",
    types.CallError_OutcomeUnknown: "outcome-unknown",
    types.CallError_Other: "other",
}


class HostCall(Pending[T]):
    """Owns a handle, and never passes a spent one, which would trap. Losing this object cancels the call."""

    def __init__(
        self, error: type[CapabilityError], start: Callable[[], Any], finish: Callable[[Any], T]
    ) -> None:
        self._error = error
        self._finish = finish
        self._refusal = "the call is already over"
        self.handle: Any = None
        try:
            self.handle = start()
        except (TypeError, ValueError, RecursionError) as cause:
            # Like the host's own refusals, this one is the call's outcome.
            self._refusal = str(cause)

    def result(self) -> T:
        handle, self.handle = self.handle, None
        if handle is None:
            raise self._error(self._refusal, "invalid-request")
        try:
            return self._finish(handle)
        except Err as refusal:
            # `Err` is frozen, which breaks context managers, so it must not even be the context of our error.
            failure = refusal.value
        except ValueError as cause:
            raise self._error(f"cannot decode the reply: {cause}", "decode") from None
        if isinstance(failure, types.CallError_Upstream):
            raise self._error(failure.value.message, "upstream", failure.value.status)
        raise self._error(failure.value, _KINDS[type(failure)])

    async def ready(self) -> None:
        loop = asyncio.get_running_loop()
        if self.handle is not None and isinstance(loop, HostLoop):
            await loop.until_ready(self)

    def cancel(self) -> None:
        handle, self.handle = self.handle, None
        if handle is not None:
            handle.__exit__(None, None, None)
