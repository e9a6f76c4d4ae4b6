"""What componentize-py takes for the app. Each export calls `islet_runtime`, which the host brings later."""

import _imp
import json
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any

from islet_boot import STAGE, archive
from islet_boot.first import Importer, read

_PREAMBLE = ModuleSpec("preamble", None, origin=f"{STAGE}/preamble.abi3.so")

# Set by `islet_runtime`.
target: Any = None


class Guest:
    def metadata(self) -> Any:
        return target.metadata()

    def execute(self, prompt: str, context: Any) -> Any:
        return target.execute(prompt, context)


class Source:
    def mount(self, bundle: bytes) -> None:
        target.mount(bundle)


class Snapshot:
    def prepare(self, given: bytes, plan: bytes | None) -> bytes | None:
        """It is called first with the SDK's sources, which makes the runtime, and on that with an agent's bundle."""
        next_plan: bytes | None = None
        if target is None:
            _load_sdk(given)
        else:
            next_plan = target.prepare(given, plan)
        # The C library keeps handles to the host's streams, which the saved component must ask for anew.
        _imp.create_dynamic(_PREAMBLE)
        return next_plan


def _load_sdk(sources: bytes) -> None:
    del sys.modules["random"]
    sys.meta_path.remove(Importer)
    archive.install(_standard_library, json.loads(sources))
    import_module("islet_runtime.runtime").install()


_standard_library = read(f"{STAGE}/stdlib.zip")
# componentize-py imports `random`, which would seed itself from the machine. The runtime seeds the real one.
sys.modules["random"] = SimpleNamespace(seed=lambda: None)  # type: ignore[assignment]
for _name in ("calls", "http", "llm", "report", "stream", "tools", "types"):
    import_module(f"wit_world.imports.{_name}")
import_module("wit_world.exports.guest")
# The names in a zip need it.
import_module("encodings.cp437")
