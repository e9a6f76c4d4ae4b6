"""The first module that the interpreter runs. The builder's preamble freezes it in place of `encodings`.

The usual importer lists folders and asks for their times, which differ in each build and would stay in memory. This one
only reads.
"""

import posix
import sys
from _frozen_importlib import ModuleSpec

_ROOTS = ("/python/", "/world/", "/0/", "/bundled/")


def read(path: str) -> bytes:
    file = posix.open(path, posix.O_RDONLY)
    try:
        size = posix.lseek(file, 0, 2)
        posix.lseek(file, 0, 0)
        content = bytearray(size)
        with memoryview(content) as view:
            done = 0
            while done < size:
                done += posix.readinto(file, view[done:])  # type: ignore[attr-defined]
        return bytes(content)
    finally:
        posix.close(file)


class Importer:
    def __init__(self, path: str, source: bytes) -> None:
        self._code = compile(source, path, "exec", dont_inherit=True)

    @classmethod
    def find_spec(cls, module: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for stem in (root + module.replace(".", "/") for root in _ROOTS):
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                try:
                    spec = ModuleSpec(module, cls(file, read(file)), origin=file)  # type: ignore[arg-type]
                except OSError:
                    continue
                spec.has_location = True
                if file.endswith("/__init__.py"):
                    spec.submodule_search_locations = [stem]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        exec(vars(self).pop("_code"), vars(module))


sys.path.clear()
sys.path_hooks.clear()
sys.modules["islet_boot.first"] = sys.modules.pop("encodings")
# After the built-in and frozen modules, but for `encodings`, where this module would be found again.
sys.meta_path.insert(0, Importer)
__import__("encodings")
sys.meta_path.insert(2, sys.meta_path.pop(0))
