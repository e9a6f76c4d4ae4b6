"""Strict JSON: Python's own reads and writes NaN, which no other party accepts."""

import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import accumulate
from typing import Any, NoReturn
from uuid import UUID

_NOT_FINITE = "NaN and Infinity cannot be written as JSON"
_MAX_DEPTH = 256
# Brackets as signed bytes of +1 and -1.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_UNMARKED = bytes(byte for byte in range(256) if byte not in b'"[]{}')


def is_model(cls: object) -> bool:
    """Whether this is a model of pydantic 1, the last version that is pure Python."""
    return isinstance(cls, type) and hasattr(cls, "__fields__") and hasattr(cls, "parse_obj")


def _plain(value: Any) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal) and not value.is_finite():
        raise ValueError(_NOT_FINITE)
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, set | frozenset):
        # Hash order differs between builds, and a result should not.
        return sorted(value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    if is_model(type(value)):
        return value.dict(by_alias=True)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
_decoder = json.JSONDecoder(parse_constant=_refuse)


def dumps(value: object) -> str:
    try:
        return _encoder.encode(value)
    except ValueError as error:
        if str(error).startswith("Out of range float"):
            raise ValueError(_NOT_FINITE) from None
        raise


def _depth(text: str) -> int:
    # Each step is one pass in C, which together cost less than the parse.
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_STEPS, _UNMARKED).replace(b'""', b"")
    steps = b"".join(marks.split(b'"')[::2])
    return max(accumulate(memoryview(steps).cast("b")), default=0)


def loads(text: str) -> Any:
    # In WebAssembly, deep recursion ends the run with a trap where it would raise elsewhere.
    if len(text) > _MAX_DEPTH and _depth(text) > _MAX_DEPTH:
        raise ValueError(f"the JSON is nested too deeply: the limit is {_MAX_DEPTH} levels")
    return _decoder.decode(text)


def loads_checked(text: str) -> Any:
    """For JSON from the host, which has already bounded its depth."""
    return _decoder.decode(text)


def loads_or_text(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:
        return text
