"""Python values from JSON values, checked against a type."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from islet._fields import ARRAYS, MAPPINGS, TEXTUAL, UNIONS, Field, fields_of, is_record, unwrap
from islet._json import is_model

_SCALARS = {str: "a string", int: "an integer", float: "a number", bool: "true or false", type(None): "null"}
# What Python reads a number such as 1e999 as.
_OVERFLOWS = (float("inf"), float("-inf"))


class Mismatch(ValueError):
    """A value does not fit its type. The path fills in as the error travels outward."""

    path = ""

    def __str__(self) -> str:
        problem = super().__str__()
        return f"{self.path.removeprefix('.')}: {problem}" if self.path else problem


def _expected(what: str, value: object) -> Mismatch:
    literal = {True: "true", False: "false"}[value] if isinstance(value, bool) else reprlib.repr(value)
    return Mismatch(f"expected {what}, got {'null' if value is None else literal}")


def convert(value: Any, annotation: Any) -> Any:
    """Builds `annotation` from `value`. Unknown keys are dropped, and an unknown type takes anything."""
    if annotation is Any or (
        type(value) is annotation and annotation in _SCALARS and value not in _OVERFLOWS
    ):
        return value
    annotation, _ = unwrap(annotation)
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind in UNIONS:
        return _first_fit(value, arguments)
    if kind is Literal:
        return _choose(value, arguments)
    if not isinstance(kind, type):
        return value
    if kind in _SCALARS:
        return _scalar(value, kind)
    if kind in TEXTUAL:
        return _textual(value, kind)
    if issubclass(kind, Enum):
        return _choose(value, kind)
    if is_record(kind):
        return construct(kind, convert_fields(value, fields_of(kind)))
    if is_model(kind):
        return construct(kind, _object(value))
    if kind in MAPPINGS:
        keys, values = arguments or (Any, Any)
        return {_key(key, keys): _member(item, values, key) for key, item in _object(value).items()}
    return _array(value, kind, arguments) if kind in ARRAYS else value


def convert_fields(value: object, fields: Iterable[Field], *, check: bool = True) -> dict[str, Any]:
    """The keywords for a record's constructor or a function."""
    given, members, missing = _object(value), {}, []
    for field in fields:
        if field.name in given:
            members[field.name] = _member(given[field.name], field.annotation if check else Any, field.name)
        elif field.required and check and type(None) in get_args(unwrap(field.annotation)[0]):
            members[field.name] = None
        elif field.required:
            missing.append(field.name)
    if missing:
        raise Mismatch(f"missing {', '.join(missing)}")
    return members


def construct(record: Callable[..., Any], members: Mapping[str, Any]) -> Any:
    """Calls a constructor, whose own checks may refuse the members."""
    try:
        return record(**members)
    except (TypeError, ValueError) as error:
        raise Mismatch(str(error)) from error


def _object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _expected("an object", value)
    return value


def _member(value: object, annotation: Any, step: str | int) -> Any:
    try:
        return convert(value, annotation)
    except Mismatch as mismatch:
        mismatch.path = (f"[{step}]" if isinstance(step, int) else f".{step}") + mismatch.path
        raise


def _key(key: str, annotation: Any) -> Any:
    is_number = annotation is int and key.removeprefix("-").isdecimal()
    return int(key) if is_number else _member(key, annotation, key)


def _scalar(value: Any, kind: type) -> Any:
    if type(value) is kind and value not in _OVERFLOWS:
        return value
    # JSON has one kind of number, so 2 is a float and 2.0 is an integer.
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    if kind is float and type(value) is int and value.bit_length() < 1024:
        return float(value)
    raise _expected(_SCALARS[kind], value)


def _textual(value: object, kind: type) -> object:
    name, read = TEXTUAL[kind]
    try:
        if isinstance(value, str) or (name == "decimal" and type(value) in (int, float)):
            return read(str(value))
    except (ValueError, ArithmeticError):
        pass
    raise _expected(f"a {name}", value)


def _choose(value: object, choices: Iterable[Any]) -> Any:
    options = [(choice, choice.value if isinstance(choice, Enum) else choice) for choice in choices]
    for choice, plain in options:
        if plain == value and isinstance(plain, bool) == isinstance(value, bool):
            return choice
    raise _expected(f"one of {', '.join(repr(plain) for _, plain in options)}", value)


def _first_fit(value: object, choices: tuple[Any, ...]) -> Any:
    if type(value) in _SCALARS and type(value) in choices and value not in _OVERFLOWS:
        return value
    mismatches = []
    for choice in choices:
        if choice is not type(None):
            try:
                return convert(value, choice)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
    raise mismatches[0] if len(mismatches) == 1 else Mismatch("; or ".join(map(str, mismatches)))


def _array(value: object, kind: type, arguments: tuple[Any, ...]) -> Any:
    if not isinstance(value, list):
        raise _expected("an array", value)
    if kind is tuple and arguments and arguments[-1] is not ...:
        if len(value) != len(arguments):
            raise _expected(f"an array of {len(arguments)} items", value)
        return tuple(_member(item, arguments[index], index) for index, item in enumerate(value))
    items = [_member(item, arguments[0] if arguments else Any, index) for index, item in enumerate(value)]
    try:
        return kind(items) if kind in (tuple, set, frozenset) else set(items) if kind is Set else items
    except TypeError as error:
        raise Mismatch(str(error)) from error
