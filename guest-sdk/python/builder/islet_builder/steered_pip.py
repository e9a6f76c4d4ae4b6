"""A script that runs the author's pip, steered to resolve for the agent and to download no native wheel.

pip has no option for either: it reads markers for the machine it runs on, and to learn what a wheel needs it
may download all of it. Here a native wheel stands in as a package that needs nothing. pip can still back out
of it, so only one that is in the final choice stops the build.

This reaches into pip. If pip no longer fits, the exit status is 2, and the caller runs plain pip instead.
Events go to stdout, each as `islet: ` and a line of JSON.
"""

import json
import runpy
import sys
from importlib import import_module
from typing import Any

_UNEXPECTED = 2


def _emit(kind: str, value: object) -> None:
    print("\nislet:", json.dumps([kind, value]), flush=True)


def _release(link: Any) -> list[str]:
    """A wheel's name and version."""
    return list(link.filename.split("-")[:2])


def _is_pure(link: Any) -> bool:
    return bool(link.filename.endswith("-none-any.whl"))


def _chain(requirement: Any) -> list[str]:
    """The names from the author's own requirement down to this one."""
    names = []
    while hasattr(requirement, "comes_from"):
        names.append(requirement.name)
        requirement = requirement.comes_from
    return [name for name in reversed(names) if name]


def _steer(python: str, built_in: list[str]) -> None:
    preparer = import_module("pip._internal.operations.prepare").RequirementPreparer
    stand_in = import_module("pip._internal.metadata").get_metadata_distribution
    target = import_module("pip._internal.models.target_python")
    marker = import_module("pip._vendor.packaging.markers").Marker
    normal = import_module("pip._vendor.packaging.utils").canonicalize_name
    prepare, finish = preparer.prepare_linked_requirement, preparer.prepare_linked_requirements_more
    supported, evaluate = target.get_supported, marker.evaluate
    agent = {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.0",
        "os_name": "posix",
        "platform_machine": "wasm32",
        "platform_python_implementation": "CPython",
        "platform_release": "0.0.0",
        "platform_system": "wasi",
        "platform_version": "0.0.0",
        "python_full_version": f"{python}.0",
        "python_version": python,
        "sys_platform": "wasi",
    }
    native: set[str] = set()
    # Off while pip builds a package, since the tools for that run on this machine.
    steering = True

    def pure_first(*args: Any, **options: Any) -> list[Any]:
        pure = supported(version=python.replace(".", ""), platforms=["any"])
        return list(dict.fromkeys([*pure, *supported(*args, **options)]))

    def for_agent(self: Any, environment: Any = None, *args: Any, **options: Any) -> Any:
        if steering:
            environment = {**agent, **(environment or {})}
        return evaluate(self, environment, *args, **options)

    def only_native(finder: Any, link: Any) -> bool:
        name, version = _release(link)
        if _is_pure(link) or normal(name) in built_in:
            return False
        # A hash or a URL can select a native wheel that has a pure one beside it.
        others = (candidate.link for candidate in finder.find_all_candidates(normal(name)))
        return not any(_is_pure(other) and _release(other)[1] == version for other in others)

    def prepare_unless_native(self: Any, requirement: Any, *args: Any, **options: Any) -> Any:
        nonlocal steering
        if not steering:
            return prepare(self, requirement, *args, **options)
        link = requirement.link
        if link.is_wheel:
            name, version = _release(link)
            if only_native(self.finder, link):
                _emit("progress", f"checking {normal(name)} {version}")
                native.add(link.url)
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                return stand_in(metadata.encode(), link.filename, normal(name))
            _emit("progress", f"fetching {normal(name)} {version}")
        else:
            _emit("progress", f"building {requirement.name or link.filename}")
        steering = False
        try:
            return prepare(self, requirement, *args, **options)
        finally:
            steering = True

    def finish_unless_native(self: Any, requirements: Any, *args: Any, **options: Any) -> Any:
        nonlocal steering
        chosen = list(requirements)
        if steering:
            steering = False
            for requirement in chosen:
                _emit("chain", _chain(requirement))
            if refused := [each.link for each in chosen if each.link and each.link.url in native]:
                for link in refused:
                    _emit("native", _release(link))
                sys.exit("only native wheels")
        return finish(self, chosen, *args, **options)

    vars(target)["get_supported"] = pure_first
    marker.evaluate = for_agent
    preparer.prepare_linked_requirement = prepare_unless_native
    preparer.prepare_linked_requirements_more = finish_unless_native


if __name__ == "__main__":
    try:
        _steer(**json.loads(sys.argv.pop(1)))
    except Exception:
        sys.exit(_UNEXPECTED)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
