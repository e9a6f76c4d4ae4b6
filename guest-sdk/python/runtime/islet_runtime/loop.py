"""An asyncio event loop whose only source of events is the host's `wait`."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, Protocol

from wit_world.imports import calls

from islet_runtime.values import U32_MAX

# Asking the host costs time for each call in flight, so a loop with tasks to run asks only this often.
_BUSY_TURNS = 16


class Waitable(Protocol):
    """A call. Its handle is None once it is finished or cancelled."""

    handle: Any


class HostLoop(asyncio.BaseEventLoop):
    """Is its own selector, as the base class needs no more of one than `select`."""

    _ready: Any

    def __init__(self) -> None:
        super().__init__()
        self._selector = self
        self._waiting: dict[asyncio.Future[None], Waitable] = {}
        self._busy_turns = 0

    async def until_ready(self, call: Waitable) -> None:
        future = self.create_future()
        self._waiting[future] = call
        try:
            await future
        finally:
            del self._waiting[future]

    def select(self, timeout: float | None) -> list[asyncio.Future[None]]:
        self._busy_turns = self._busy_turns + 1 if self._ready else 0
        if self._busy_turns % _BUSY_TURNS:
            return []
        futures = [future for future in self._waiting if not future.done()]
        handles = [self._waiting[future].handle for future in futures]
        if None in handles:
            return [future for future, handle in zip(futures, handles, strict=True) if handle is None]
        if not handles and timeout is None:
            raise RuntimeError("every task is waiting for another, and no call or timer could wake one")
        if not handles and timeout == 0:
            return []
        milliseconds = None if timeout is None else min(math.ceil(timeout * 1000), U32_MAX)
        return [futures[position] for position in calls.wait(handles, milliseconds)]

    def _process_events(self, ready: list[asyncio.Future[None]]) -> None:
        for future in ready:
            future.set_result(None)

    def _write_to_self(self) -> None:
        """There is no other thread to be woken by."""

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """There are no threads, so the function runs on this one."""

        async def call() -> Any:
            return func(*args)

        return self.create_task(call())


async def _to_thread(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # Under Friday, `to_thread(ctx.http.fetch, url)` is how calls overlap. The method's async twin keeps that.
    owner = getattr(func, "__self__", None)
    if type(owner).__module__.startswith("islet") and (
        twin := getattr(owner, f"{func.__name__}_async", None)
    ):
        return await twin(*args, **kwargs)
    await asyncio.sleep(0)
    return func(*args, **kwargs)


def install() -> None:
    """Makes `asyncio.run` and its relatives use the host's loop."""
    for module in (asyncio, asyncio.events):
        vars(module)["new_event_loop"] = HostLoop
    vars(asyncio)["to_thread"] = _to_thread
