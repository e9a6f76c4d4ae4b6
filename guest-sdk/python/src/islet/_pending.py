"""The seam between a capability's API and whatever does its work: the host, a fake or a callable."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Pending(Generic[T]):
    """A started call. This form does its work when asked for the result; the host's overlaps."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work

    def result(self) -> T:
        """Blocks for the outcome. Call it once."""
        return self._work()

    async def ready(self) -> None:
        """Lets other tasks run until `result` or, in a stream, `next_piece` would not block."""

    def next_piece(self) -> str | None:
        """The next text of a streamed reply, or None at its end."""
        return None

    def cancel(self) -> None:
        """Stops the work, if it is not over."""

    async def outcome(self) -> T:
        try:
            await self.ready()
            return self.result()
        finally:
            self.cancel()
