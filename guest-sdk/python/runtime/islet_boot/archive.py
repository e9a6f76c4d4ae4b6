"""Imports without a file system: the agent, its dependencies and the standard library all live in memory."""

import io
import linecache
import marshal
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

AGENT = "/agent/"
DEPENDENCIES = "/dependencies/"
STDLIB = "/python/"
SDK = "/islet/"


class Tree:
    """Files under one root. A module is its `.py` file, or the bare marshalled code in a `.pyc` beside it."""

    def __init__(self, root: str, names: Iterable[str], read: Callable[[str], bytes | str]) -> None:
        self.root = root
        self.read = read
        self.names = set(names)
        self.modules = {name.removesuffix("c") for name in self.names if name.endswith((".py", ".pyc"))}
        parents = {tuple(name.split("/")[:-1]) for name in self.modules}
        self.folders = {"/".join(parts[:depth]) for parts in parents for depth in range(1, len(parts) + 1)}
        self.zip: zipfile.ZipFile | None = None
        self._code: dict[str, CodeType] = {}

    def data(self, name: str) -> bytes:
        content = self.read(name)
        return content.encode() if isinstance(content, str) else content

    def code(self, name: str) -> CodeType:
        if name not in self._code:
            if f"{name}c" in self.names:
                self._code[name] = marshal.loads(self.data(f"{name}c"))
            else:
                shown = name if self.root == AGENT else self.root + name
                self._code[name] = compile(self.read(name), shown, "exec", dont_inherit=True)
        return self._code[name]

    def spec(self, module: str, name: str) -> ModuleSpec:
        spec = ModuleSpec(module, _Loader(self, name), origin=self.root + name)  # type: ignore[arg-type]
        spec.has_location = True
        return spec


class _Loader:
    def __init__(self, tree: Tree, name: str) -> None:
        self._tree = tree
        self._name = name

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self._tree.code(self._name), vars(module))

    def get_source(self, module: str) -> str | None:
        source = self._tree.read(self._name) if self._name in self._tree.names else None
        return decode_source(source) if isinstance(source, bytes) else source

    def get_data(self, path: str) -> bytes:
        if (name := path.removeprefix(self._tree.root)) not in self._tree.names:
            raise FileNotFoundError(path)
        return self._tree.data(name)

    def get_resource_reader(self, module: str) -> object:
        if (archive := self._tree.zip) is None:
            return None
        return SimpleNamespace(files=lambda: zipfile.Path(archive, self._name[: self._name.rfind("/") + 1]))


class _Folder:
    """The finder for one entry of `sys.path` or of a package's `__path__`."""

    def __init__(self, path: str) -> None:
        path = f"{path.rstrip('/')}/"
        tree = next((tree for tree in _trees if path.startswith(tree.root)), None)
        if tree is None:
            raise ImportError(path)
        self._tree = tree
        self._prefix = path.removeprefix(tree.root)

    def find_spec(self, module: str, target: object = None) -> ModuleSpec | None:
        tree, stem = self._tree, self._prefix + module.rpartition(".")[2]
        if f"{stem}/__init__.py" in tree.modules:
            spec = tree.spec(module, f"{stem}/__init__.py")
        elif f"{stem}.py" in tree.modules:
            return tree.spec(module, f"{stem}.py")
        elif stem in tree.folders:
            spec = ModuleSpec(module, None)
        else:
            return None
        spec.submodule_search_locations = [tree.root + stem]
        return spec

    def iter_modules(self, prefix: str) -> Iterator[tuple[str, bool]]:
        for name in sorted(name for name in self._tree.modules if name.startswith(self._prefix)):
            first, _, rest = name.removeprefix(self._prefix).partition("/")
            if first != "__init__.py" and rest in ("", "__init__.py"):
                yield prefix + first.removesuffix(".py"), bool(rest)


class _Distributions:
    """Answers `importlib.metadata`, which many packages ask for their own version."""

    def find_spec(self, module: str, path: Sequence[str] | None, target: object = None) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[object]:
        from importlib.metadata import PathDistribution

        for tree in _trees:
            for name in sorted(name for name in tree.names if name.endswith(".dist-info/METADATA")):
                wanted = context.name and context.name.lower().replace("-", "_").replace(".", "_")
                if tree.zip and (not wanted or wanted == name.partition("-")[0].lower().replace(".", "_")):
                    yield PathDistribution(zipfile.Path(tree.zip, name.removesuffix("METADATA")))


_trees: list[Tree] = []


def _mount(tree: Tree) -> Tree:
    _trees.append(tree)
    # CPython's order: the script's folder, the standard library, then what is installed.
    sys.path.insert(0 if tree.root == AGENT else len(sys.path), tree.root.rstrip("/"))
    return tree


def mount_zip(root: str, data: bytes) -> None:
    """Anything may come before the zip in `data`."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    _mount(Tree(root, archive.namelist(), archive.read)).zip = archive


def mount_sources(sources: dict[str, str]) -> Tree:
    for name, source in sources.items():
        # With no modification time, linecache never looks for the file.
        linecache.cache[name] = (len(source), None, [f"{line}\n" for line in source.split("\n")], name)
    return _mount(Tree(AGENT, sources, sources.__getitem__))


def install(stdlib: bytes, sdk: dict[str, str]) -> None:
    """From here on, nothing is imported from a folder."""
    mount_zip(STDLIB, stdlib)
    _mount(Tree(SDK, sdk, sdk.__getitem__))
    sys.path_hooks[:] = [_Folder]
    sys.path_importer_cache.clear()
    sys.meta_path.append(_Distributions())


def sdk_modules() -> list[str]:
    files = sorted(name for tree in _trees if tree.root == SDK for name in tree.modules)
    return [file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in files]
