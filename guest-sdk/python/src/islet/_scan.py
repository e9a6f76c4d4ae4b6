"""Finds the JSON objects in a prompt, in time linear in its length."""

import re
from array import array
from collections.abc import Iterator

# A quote opens a string only where JSON allows one: after `{`, `[`, `,` or `:`, on one line, and before
# `:`, `,`, `}` or `]`. So a stray quote in prose cannot swallow the objects after it.
_STRING = r'\s*+"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"(?=\s*+[:,}\]])'
_TOKEN = re.compile(rf"(\{{++)(?:{_STRING})?|(\}})|[\[,:]{_STRING}")
_FENCE = re.compile(r"```json\s*+(?=\{)", re.IGNORECASE)
_OPENS_LIKE_JSON = re.compile(r'\{\s*+["}]')


def object_spans(text: str, *, only_json_like: bool = False) -> Iterator[str]:
    """Each outermost balanced `{...}` from the left, and each that starts a `json` fence. Some are not JSON.

    With `only_json_like`, braces whose content does not open as JSON does are prose, and hide nothing.
    """
    end = text.rfind("}") + 1
    fenced = {fence.end() for fence in _FENCE.finditer(text, 0, end)}
    start = text.find("{", 0, end)
    while start >= 0:
        bounds, resume = _scan(text, start, end, fenced, only_json_like)
        for index in range(0, len(bounds), 2):
            yield text[bounds[index] : bounds[index + 1]]
        start = text.find("{", resume, end)


def _scan(
    text: str, position: int, end: int, fenced: set[int], only_json_like: bool
) -> tuple["array[int]", int]:
    """Reads from a brace to its match or else to `end`. Gives the spans' bounds, flat, and where it stopped."""
    # Flat arrays, and one entry for each run of open braces, keep a hostile prompt cheap.
    runs, bounds = array("l"), array("l")
    last_fenced = -1
    for token in _TOKEN.finditer(text, position, end):
        if token.lastindex == 1:
            runs.extend(token.span(1))
        elif token.lastindex == 2:
            stop = token.end()
            start = runs[-1] = runs[-1] - 1
            if start == runs[-2]:
                del runs[-2:]
            # A span around a fence is not JSON, and must not hide what the fence holds.
            if start > last_fenced and (not only_json_like or _OPENS_LIKE_JSON.match(text, start)):
                while bounds and bounds[-2] > start:
                    del bounds[-2:]
                bounds.extend((start, stop))
                if start in fenced:
                    last_fenced = start
            if not runs:
                return bounds, stop
    return bounds, end
