"""Finds an agent's input among everything that a platform puts in a prompt and a context."""

import dataclasses
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeVar, get_args, get_origin, overload

from islet import _json
from islet._convert import Mismatch, construct, convert, convert_fields
from islet._fields import UNIONS, fields_of, is_record, unwrap
from islet._scan import object_spans

T = TypeVar("T")
Object = dict[str, Any]


class _Prompt:
    """A prompt's objects, each followed by its `config`, which is where a Friday job puts the payload."""

    def __init__(self, text: str, *, typed: bool = False) -> None:
        self._text = text
        self._typed = typed
        self._broken: list[str] = []

    def __iter__(self) -> Iterator[Object]:
        for found in self._objects():
            yield found
            if isinstance(config := found.get("config"), dict):
                yield config

    def _objects(self) -> Iterator[Object]:
        # A prompt is often one object, and parsing is several times faster than scanning.
        if self._text.startswith("{") and isinstance(whole := _json.loads_or_text(self._text), dict):
            yield whole
            return
        for span in object_spans(self._text, only_json_like=self._typed):
            try:
                yield _json.loads(span)
            except ValueError:
                self._broken.append(span)

    def syntax_error(self, names: set[str] | None) -> str:
        """What is wrong with the first span that is not JSON and quotes one of the names, if there is one."""
        for span in self._broken:
            if names is None or any(f'"{name}"' in span for name in names):
                try:
                    _json.loads(span)
                except ValueError as error:
                    return f": {reprlib.repr(span)} is not JSON: {error}"
        return ""


def _member_names(schema: Any) -> set[str] | None:
    """The keys that a type reads, or None if it reads any."""
    schema, _ = unwrap(schema)
    if get_origin(schema) in UNIONS:
        choices = [_member_names(choice) for choice in get_args(schema) if choice is not type(None)]
        return None if None in choices else set().union(*filter(None, choices))
    if _json.is_model(schema):
        return {field.alias or name for name, field in schema.__fields__.items()}
    return {field.name for field in fields_of(schema)} if is_record(schema) else None


def _first_fit(
    schema: Any, build: Callable[[Object], T], prompt: _Prompt, given: Iterable[Object] | None = None
) -> T:
    names = _member_names(schema)
    nearest: tuple[int, Mismatch] | None = None
    # Typed input may be absent altogether, if its type needs nothing.
    may_default = given is not None
    for candidate in chain(given or (), prompt):
        may_default = True
        # Where every field is optional anything fits, so an object must have one of them to count.
        if shared := 1 if names is None else len(names & candidate.keys()):
            try:
                return build(candidate)
            except Mismatch as mismatch:
                if nearest is None or shared > nearest[0]:
                    nearest = shared, mismatch
    if nearest is None:
        if (syntax := prompt.syntax_error(names)) or not may_default:
            raise ValueError(f"No valid JSON object found in prompt{syntax}")
        try:
            return build({})
        except Mismatch as mismatch:
            nearest = 0, mismatch
    raise ValueError(f"The input doesn't match {getattr(schema, '__name__', schema)}: {nearest[1]}")


def typed_input(prompt: str, raw: Object, config: Object, schema: type[T]) -> T:
    documents = [value for value in config.values() if isinstance(value, dict)]
    given = filter(None, [config, *documents, raw])
    typed: T = _first_fit(schema, lambda found: convert(found, schema), _Prompt(prompt, typed=True), given)
    return typed


def _fill(schema: type[T], found: Object) -> T:
    filled: T = construct(schema, convert_fields(found, fields_of(schema), check=False))
    return filled


def _require_dataclass(schema: object) -> None:
    if not (isinstance(schema, type) and dataclasses.is_dataclass(schema)):
        raise TypeError(f"{getattr(schema, '__name__', schema)} is not a dataclass")


@overload
def parse_input(prompt: str, schema: None = None) -> Object: ...
@overload
def parse_input(prompt: str, schema: type[T]) -> T: ...
def parse_input(prompt: str, schema: type[Any] | None = None) -> Any:
    """The prompt's first JSON object or, given a dataclass, the first that has its required fields.

    As in Friday, values stay as JSON gave them. `ctx.parse_input` checks them and builds nested types.
    """
    if schema is None:
        return _first_fit(dict, lambda found: found, _Prompt(prompt))
    _require_dataclass(schema)
    return _first_fit(schema, lambda found: _fill(schema, found), _Prompt(prompt))


def parse_operation(prompt: str, schemas: Mapping[str, type[T]]) -> T:
    """The prompt's first JSON object whose `operation` names one of the dataclasses, and which fills it."""
    problem = ""
    for found in _Prompt(prompt):
        operation = found.get("operation")
        if isinstance(operation, str) and operation in schemas:
            _require_dataclass(schemas[operation])
            try:
                return _fill(schemas[operation], found)
            except Mismatch as mismatch:
                problem = problem or f" The input for {operation} doesn't match: {mismatch}"
    raise ValueError(
        f"No valid operation config found in prompt. Known operations: {list(schemas)}.{problem}"
    )
