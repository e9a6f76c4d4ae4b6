"""The interpreter that is prepared once, and then takes any agent's bundle."""

import os
from importlib import import_module

from islet_boot import archive, exports
from islet_runtime import environment, loop, order, snapshot
from islet_runtime.guest import Guest, rehearse
from islet_runtime.heap import freeze
from islet_runtime.program import Program, preload

# What reporting an exception imports on first use.
_FOR_ERRORS = "ast linecache tokenize unicodedata annotationlib"
# What API glue tends to import. The rest of the standard library loads when asked for.
_COMMON = "_strptime csv email.utils hashlib hmac html logging pathlib secrets string textwrap zoneinfo"


class Runtime(Guest):
    def mount(self, bundle: bytes) -> None:
        self.program = Program(bundle)

    def prepare(self, bundle: bytes, plan: bytes | None) -> bytes | None:
        self.mount(bundle)
        if plan is None:
            self.known_metadata, plan = snapshot.load_ahead(self.program)
            if plan is not None:
                return plan
        else:
            self.known_metadata = snapshot.follow(plan)
        snapshot.compile_ahead(self.program)
        rehearse()
        freeze()
        return None


def install() -> None:
    for module in archive.sdk_modules():
        import_module(module)
    loop.install()
    order.install()
    vars(os)["environ"] = environment.process
    preload(f"{_FOR_ERRORS} {_COMMON}".split())
    exports.target = Runtime()
    rehearse()
    freeze()
