"""What Python's annotations say about the members of a record or the parameters of a function."""

import dataclasses
import inspect
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin
from uuid import UUID

# Types that JSON holds as a string, with their schema's format and their reader.
TEXTUAL: dict[type, tuple[str, Callable[[str], object]]] = {
    datetime: ("date-time", datetime.fromisoformat),
    date: ("date", date.fromisoformat),
    time: ("time", time.fromisoformat),
    UUID: ("uuid", UUID),
    Decimal: ("decimal", Decimal),
}
UNIONS = (typing.Union, types.UnionType)
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
ARRAYS = (
    list,
    set,
    frozenset,
    tuple,
    abc.Sequence,
    abc.MutableSequence,
    abc.Collection,
    abc.Iterable,
    abc.Set,
)


@dataclass(frozen=True)
class Field:
    name: str
    annotation: Any
    required: bool


def unwrap(annotation: Any) -> tuple[Any, str | None]:
    """The type beneath aliases and qualifiers, and the description that `Annotated` gave it."""
    description = None
    while True:
        if get_origin(annotation) in (Annotated, Required, NotRequired):
            annotation, *notes = get_args(annotation)
            description = description or next((note for note in notes if isinstance(note, str)), None)
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        else:
            return (type(None) if annotation is None else annotation), description


def is_record(annotation: Any) -> bool:
    return isinstance(annotation, type) and (
        dataclasses.is_dataclass(annotation) or typing.is_typeddict(annotation)
    )


def _resolve(annotation: Any, namespace: dict[str, Any], local: Mapping[str, Any] | None = None) -> Any:
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, namespace, dict(local or {}), include_extras=True)["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        # A name imported only for type checkers, or a remark: Python accepts both, so the agent must load.
        return Any


def _annotations(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    else:
        return inspect.get_annotations(owner)


def _read_fields(record: Any) -> tuple[Field, ...]:
    hints = {
        name: _resolve(
            annotation, getattr(sys.modules.get(base.__module__), "__dict__", {}), {base.__name__: base}
        )
        for base in reversed(record.__mro__)
        for name, annotation in _annotations(base).items()
    }
    if typing.is_typeddict(record):
        # With postponed annotations, `__required_keys__` cannot see these two qualifiers.
        marked = {Required: True, NotRequired: False}
        return tuple(
            Field(name, hint, marked.get(get_origin(hint), name in record.__required_keys__))
            for name, hint in hints.items()
        )
    absent = dataclasses.MISSING
    return tuple(
        Field(field.name, hints[field.name], field.default is absent and field.default_factory is absent)
        for field in dataclasses.fields(record)
        if field.init
    )


# The members of a dataclass or a TypedDict.
fields_of: Callable[[Any], tuple[Field, ...]] = cache(_read_fields)


def parameters_of(function: Callable[..., Any]) -> tuple[Field, ...]:
    """The named parameters of a function."""
    if sys.version_info >= (3, 14):
        import annotationlib

        signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    else:
        signature = inspect.signature(function)
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return tuple(
        Field(
            name,
            Any if each.annotation is each.empty else _resolve(each.annotation, namespace),
            each.default is each.empty,
        )
        for name, each in signature.parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    )
