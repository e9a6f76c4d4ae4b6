"""Chooses an agent's input. docs/capabilities/context.md has the rule, which every SDK follows."""

import dataclasses
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeVar, get_args, get_origin, overload

from islet import _json
from islet._convert import Mismatch, construct, convert, convert_fields
from islet._fields import UNIONS, fields_of, is_record, unwrap
from islet._scan import object_spans

T = TypeVar("T")
Object = dict[str, Any]

_MAX_DEPTH = 127
_MAX_INDEX = 2**32 - 2
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_NO_OBJECT = "No valid JSON object found in prompt"


class _Broken(NamedTuple):
    """A span that is not JSON."""

    text: str
    reason: str


_Candidate = Object | _Broken


def _long_integer(digits: str) -> int | float:
    try:
        return int(digits)
    except ValueError:
        return float(digits)


_long_integer_decoder = json.JSONDecoder(parse_int=_long_integer, parse_constant=_json._refuse)


def _loads(span: str) -> Any:
    if len(span) > _MAX_DEPTH and _json._depth(span) > _MAX_DEPTH:
        raise ValueError(f"it is nested too deeply: the limit is {_MAX_DEPTH} levels")
    try:
        return _json.loads_checked(span)
    except json.JSONDecodeError:
        raise
    except ValueError:
        # Python refuses an integer of thousands of digits, even in a member that nothing reads.
        return _long_integer_decoder.decode(span)


def _read(span: str) -> list[_Candidate]:
    """A span's object and then its `config`, which is where a Friday job puts the payload."""
    try:
        found = _loads(span)
    except ValueError as error:
        return [_Broken(span, str(error))]
    config = found.get("config")
    return [found, config] if isinstance(config, dict) else [found]


def _from_prompt(prompt: str, spans: Iterable[str]) -> Iterator[_Candidate]:
    # A prompt is often one object, and parsing is several times faster than scanning.
    if prompt.startswith("{") and not isinstance((whole := _read(prompt))[0], _Broken):
        return iter(whole)
    return chain.from_iterable(map(_read, spans))


def _document_order(name: str) -> int:
    """JavaScript lists the members that are named like an array's items first, and cannot do otherwise."""
    return min(int(name), _MAX_INDEX + 1) if _INDEX.fullmatch(name) else _MAX_INDEX + 1


def _candidates(prompt: str, raw: Object, config: Object, fields: set[str] | None) -> Iterator[_Candidate]:
    """Each object that might be the input, in order."""
    yield config
    documents = [name for name, value in config.items() if isinstance(value, dict)]
    yield from map(config.__getitem__, sorted(documents, key=_document_order))
    yield raw
    yield from _from_prompt(prompt, _spans_that_may_name(prompt, fields))


def _spans_that_may_name(prompt: str, fields: set[str] | None) -> Iterator[str]:
    """A prompt may hold thousands of objects about something else. Only an escape could disguise a field."""
    signs = ["{"] if fields is None else ["\\", *(f'"{field}"' for field in fields)]
    for span in object_spans(prompt, only_json_like=True):
        for sign in signs:
            if sign in span:
                yield span
                break


def _field_names(schema: Any) -> set[str] | None:
    """The keys that a type reads, or None if it reads any."""
    schema, _ = unwrap(schema)
    if get_origin(schema) in UNIONS:
        choices = [_field_names(choice) for choice in get_args(schema) if choice is not type(None)]
        return None if None in choices else set().union(*filter(None, choices))
    if _json.is_model(schema):
        return {field.alias or name for name, field in schema.__fields__.items()}
    return {field.name for field in fields_of(schema)} if is_record(schema) else None


def _likeness(candidate: _Candidate, fields: set[str] | None) -> int:
    """How many of `fields` it has. Broken JSON is judged by its quoted words, so that a typo is reported."""
    if fields is None:
        return 1
    if isinstance(candidate, _Broken):
        return sum(f'"{field}"' in candidate.text for field in fields)
    return len(fields & candidate.keys())


def _first_fit(
    schema: Any,
    fields: set[str] | None,
    build: Callable[[Object], T],
    candidates: Iterable[_Candidate],
    *,
    optional: bool = False,
) -> T:
    """With `optional`, a type that needs no field gets its defaults even if there is no object at all."""
    best = 0
    nearest: Mismatch | _Broken | None = None
    for candidate in candidates:
        optional = optional or isinstance(candidate, dict)
        if not (likeness := _likeness(candidate, fields)):
            continue
        try:
            if not isinstance(candidate, _Broken):
                return build(candidate)
            fault: Mismatch | _Broken = candidate
        except Mismatch as mismatch:
            fault = mismatch
        if likeness > best:
            best, nearest = likeness, fault
    if isinstance(nearest, _Broken):
        raise ValueError(f"{_NO_OBJECT}: {reprlib.repr(nearest.text)} is not JSON: {nearest.reason}")
    if nearest is None:
        if not optional:
            raise ValueError(_NO_OBJECT)
        try:
            return build({})
        except Mismatch as mismatch:
            nearest = mismatch
    raise ValueError(f"The input doesn't match {getattr(schema, '__name__', schema)}: {nearest}")


def typed_input(prompt: str, raw: Object, config: Object, schema: type[T]) -> T:
    fields = _field_names(schema)
    with_members = filter(None, _candidates(prompt, raw, config, fields))
    typed: T = _first_fit(schema, fields, lambda found: convert(found, schema), with_members, optional=True)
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
    candidates = _from_prompt(prompt, object_spans(prompt))
    if schema is None:
        return _first_fit(dict, None, lambda found: found, candidates)
    _require_dataclass(schema)
    return _first_fit(schema, _field_names(schema), lambda found: _fill(schema, found), candidates)


def parse_operation(prompt: str, schemas: Mapping[str, type[T]]) -> T:
    """The prompt's first JSON object whose `operation` names one of the dataclasses, and which fills it."""
    problem = ""
    for found in _from_prompt(prompt, object_spans(prompt)):
        if isinstance(found, _Broken):
            continue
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
