"""The author's code: mounted from a bundle, and run as `python agent.py` would run it."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec
from typing import Any

from islet._agent import Registration, input_type, registered
from islet_boot import archive
from islet_runtime.failure import full_report, import_advice
from islet_runtime.metadata import describe_agent

# CPython imports these before it looks at a script's folder, so a sibling cannot replace them.
_UNSHADOWED = {*sys.builtin_module_names, "abc", "codecs", "encodings", "io", "os", "site", "stat"}


class LoadError(Exception):
    """The agent cannot be loaded. The message is for its author."""


def preload(modules: Iterable[str]) -> None:
    for module in modules:
        # A module that cannot work here raises again when the agent imports it.
        with suppress(ImportError):
            import_module(module)


class Program:
    """A bundle is one line of JSON, `{"entry", "sources", "advice"}`, and then the zip of any dependencies."""

    def __init__(self, bundle: bytes) -> None:
        end = bundle.index(b"\n") + 1
        program = json.loads(bundle[:end])
        if end < len(bundle):
            archive.mount_zip(archive.DEPENDENCIES, bundle)
        import_advice.extend(program["advice"])
        self.tree = archive.mount_sources(program["sources"])
        self.top_level = {name.partition("/")[0].removesuffix(".py") for name in self.tree.modules}
        self._entry: str = program["entry"]
        self._loaded: tuple[Registration, Any] | None = None

    def load(self) -> tuple[Registration, Any]:
        """The agent and the type of its input. The first call runs the entry module."""
        if self._loaded is None:
            self._run_entry()
            self._loaded = registered(), input_type(registered().handler)
        return self._loaded

    def describe(self) -> Any:
        try:
            registration, schema = self.load()
        except BaseException as error:
            raise LoadError(f"cannot load {self._entry}:\n{full_report(error)}") from None
        try:
            return describe_agent(registration.metadata, schema)
        except Exception as error:
            raise LoadError(f"@agent in {self._entry}: {error}") from None

    def _run_entry(self) -> None:
        stem = self._entry.removesuffix(".py")
        if shadowed := (self.top_level & sys.modules.keys()) - _UNSHADOWED - {stem}:
            for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
                del sys.modules[name]
        module = sys.modules["__main__"] = module_from_spec(self.tree.spec("__main__", self._entry))
        # A sibling that imports the entry module by name must not run `@agent` again.
        if stem not in sys.stdlib_module_names:
            sys.modules.setdefault(stem, module)
        sys.argv[:] = [self._entry]
        try:
            exec(self.tree.code(self._entry), vars(module))
        except SystemExit as stop:
            if stop.code not in (None, 0):
                raise
