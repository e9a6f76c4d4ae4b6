"""Finds the JSON objects in a prompt. docs/capabilities/context.md has the rule, which every SDK follows."""

import re
from array import array
from collections.abc import Iterator

_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"(?=[,:\]} \t\r\n])'
_OPENING = re.compile(rf"\{{(?=[ \t\r\n]*+{_STRING})")
_ANY_BRACE = re.compile(r"\{")
# Stopping at a backtick keeps anything before a code fence from swallowing it.
_UNQUOTED = r'[^{}"`\\]*+'
# Its last choice matches where the text turns into prose, so no match skips any text.
_TO_NEXT_BRACE = re.compile(rf"{_UNQUOTED}(?:{_STRING}{_UNQUOTED})*+(?:(\{{++)|(\}})|)")


def object_spans(text: str, *, only_json_like: bool = False) -> Iterator[str]:
    """The outermost balanced `{...}` spans of `text`, from the left. They may still be broken.

    Typed input takes only those that open like JSON with members. Friday's `parse_input` takes any.

    The time is linear. A walk that fails marks each brace that it left open, and no walk starts from a
    marked one. A later walk can start inside one of its strings, but then has strings and the rest
    swapped for good, so two failing walks at most cross any position.
    """
    find_opening = (_OPENING if only_json_like else _ANY_BRACE).search
    limit = text.rfind("}") + 1
    unclosed = bytearray(limit)
    position = 0
    while opening := find_opening(text, position, limit):
        start, position = opening.span()
        if unclosed[start]:
            position = unclosed.index(0, start)
        elif end := _span_end(text, start, limit, unclosed):
            position = end
            yield text[start:end]


def _span_end(text: str, start: int, limit: int, unclosed: bytearray) -> int | None:
    """Where the span that opens at `start` ends. If it turns into prose, marks the braces still open."""
    # One pair of bounds for each run of open braces, in a flat array, keeps a hostile prompt cheap.
    still_open = array("l", (start, start + 1))
    for stretch in _TO_NEXT_BRACE.finditer(text, start + 1, limit):
        if stretch.lastindex == 1:
            still_open.extend(stretch.span(1))
        elif stretch.lastindex == 2:
            still_open[-1] -= 1
            if still_open[-1] == still_open[-2]:
                del still_open[-2:]
                if not still_open:
                    return stretch.end()
        else:
            break
    for first, stop in zip(still_open[::2], still_open[1::2], strict=True):
        unclosed[first:stop] = b"\1" * (stop - first)
    return None
