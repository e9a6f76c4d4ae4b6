"""Checks on what crosses to the host. The bindings trap on a wrong type, past any `except`."""

import math
import re
from collections.abc import Mapping
from typing import Any

from islet import _json

U32_MAX = 2**32 - 1
_SURROGATE = re.compile("[\ud800-\udfff]")


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    # UTF-8 cannot hold a lone surrogate.
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)


def optional_text(value: object, what: str) -> str | None:
    return None if value is None else text(value, what)


def json_text(value: object) -> str:
    return text(_json.dumps(value), "JSON")


def json_object(value: object, what: str) -> str:
    return json_text(dict(mapping(value, what)))


def mapping(value: object, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{what} must be a dict, not {type(value).__name__}")
    return value


def items(value: object, what: str) -> list[Any]:
    if not isinstance(value, list | tuple | None):
        raise TypeError(f"{what} must be a list, not {type(value).__name__}")
    return list(value or ())


def optional_number(value: object, what: str) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    if not 0 <= value <= U32_MAX:
        raise ValueError(f"{what} must be between 0 and {U32_MAX}, not {value}")
    return float(value)


def optional_u32(value: object, what: str) -> int | None:
    number = optional_number(value, what)
    return None if number is None else math.ceil(number)
