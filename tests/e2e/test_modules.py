"""The modules of the host, the worker and the command depend on each other in one direction only."""

import graphlib
import re
from collections import defaultdict

import pytest
from harness import ROOT


def expand(tree):
    """The paths in `a::{b, c::{d, e}}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = (group[1] + member.strip() for member in group[2].split(",") if member.strip())
        tree = tree.replace(group[0], ",".join(members), 1)
    return [tuple(path.split(" as ")[0].strip().split("::")) for path in tree.split(",")]


def modules_of(source):
    """Each module's code without comments and tests, by its path."""
    modules = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if "tests" not in parts:
            code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
            modules[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = code
    return modules


def absolute(path, module):
    match path:
        case ("crate", *rest):
            return tuple(rest)
        case ("super", *rest):
            return absolute(tuple(rest), module[:-1])
        case ("self", *rest):
            return (*module, *rest)
    return (*module, *path)


def find_cycle(modules):
    """A parent and its children may use each other. Siblings, with all that is inside them, may not."""
    exported = {
        (*module, path[-1]): absolute(path, module)
        for module, code in modules.items()
        for tree in re.findall(r"pub(?:\([\w: ]+\))? use ([^;]+);", code)
        for path in expand(tree)
        if len(path) > 1
    }

    def home(path):
        for length in range(len(path), -1, -1):
            if path[:length] in modules:
                return path[:length]
            if path[:length] in exported:
                return home(exported[path[:length]] + path[length:])

    uses = defaultdict(set)
    for module, code in modules.items():
        trees = re.findall(r"\buse ((?:crate|super)::[^;]+);", code)
        inline = re.findall(r"(?<!use )(?<!in )\b(?:crate|super)(?:::\w+)+", code)
        for path in (path for tree in trees + inline for path in expand(tree)):
            used = home(absolute(path, module))
            fork = next((n for n, (a, b) in enumerate(zip(module, used, strict=False)) if a != b), None)
            if fork is not None:
                uses["::".join(module[: fork + 1])].add("::".join(used[: fork + 1]))
    assert uses
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        return error.args[1]


@pytest.mark.parametrize("crate", ["host", "worker", "cli"])
def test_no_modules_form_a_cycle(crate):
    assert find_cycle(modules_of(ROOT / "host-runner" / crate / "src")) is None


def test_a_cycle_is_found_through_groups_and_re_exports():
    modules = {
        (): "pub use a::A;",
        ("a",): "",
        ("a", "inner"): "use crate::{b::{self, B}};",
        ("b",): "fn f(_: crate::A) {}",
    }
    assert set(find_cycle(modules)) == {"a", "b"}
    assert find_cycle({**modules, ("b",): ""}) is None
