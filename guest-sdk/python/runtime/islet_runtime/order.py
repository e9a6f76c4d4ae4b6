"""Takes addresses out of asyncio's order.

asyncio keeps futures in sets, and they hash by address, which any edit may move. The agent's calls would then come in
another order, and its recordings would not replay. Here futures are numbered as they are made.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Iterable, Iterator
from typing import Any

_numbers = itertools.count()
_wait, _as_completed = asyncio.wait, asyncio.as_completed


class Future(asyncio.Future[Any]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._number = next(_numbers)
        super().__init__(*args, **kwargs)

    def __hash__(self) -> int:
        return self._number


class Task(Future, asyncio.Task[Any]):
    pass


class _OldestFirst(set[Any]):
    """A plain set's order would still depend on how many futures were made before these."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=hash))

    def pop(self) -> Any:
        oldest = min(super().__iter__(), key=hash) if self else super().pop()
        self.remove(oldest)
        return oldest


async def wait(fs: Any, **options: Any) -> tuple[set[Any], set[Any]]:
    done, pending = await _wait(fs, **options)
    return _OldestFirst(done), _OldestFirst(pending)


def as_completed(fs: Iterable[Awaitable[Any]], *, timeout: float | None = None) -> Any:
    """Starts coroutines in the order given."""
    if not asyncio.isfuture(fs) and isinstance(fs, Iterable):
        fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
    return _as_completed(fs, timeout=timeout)


def install() -> None:
    tasks = vars(asyncio.tasks)
    tasks["_GatheringFuture"].__bases__ = (Future,)
    eager = tasks["create_eager_task_factory"](Task)
    for names in (tasks, vars(asyncio)):
        names.update(Task=Task, wait=wait, as_completed=as_completed, eager_task_factory=eager)
    for names in (vars(asyncio.futures), vars(asyncio)):
        names.update(Future=Future)
