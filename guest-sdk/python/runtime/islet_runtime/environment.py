"""Variables that tell the operator when the agent reads one that was not granted."""

import sys
from collections.abc import Iterator
from typing import Any

from wit_world.imports import report

from islet_boot.archive import AGENT
from islet_runtime.values import text


class Environment(dict[str, str]):
    """`ctx.env`."""

    def _lacks(self, name: object) -> None:
        if isinstance(name, str):
            report.missing_env(text(name, "a name"))

    def __contains__(self, name: object) -> bool:
        if not (found := super().__contains__(name)):
            self._lacks(name)
        return found

    def __missing__(self, name: str) -> str:
        self._lacks(name)
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name) if name in self else default


class ProcessEnvironment(Environment):
    """`os.environ`, where Friday puts the context's variables too. It is empty until a run begins."""

    running = False

    # These two exist so that the snapshot's watcher, which cannot see into C, notices their use.
    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, value)

    def _lacks(self, name: object) -> None:
        # Libraries probe for settings of their own, which the operator need not hear about.
        frame = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__") in (__name__, "os"):
            frame = frame.f_back
        if self.running and frame.f_globals.get("__file__", "").startswith(AGENT):
            super()._lacks(name)


process = ProcessEnvironment()
