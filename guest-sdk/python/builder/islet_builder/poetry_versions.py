"""Poetry's version constraints, as pip writes them. What pip cannot express raises ValueError."""

import re

_CLAUSE = re.compile(
    r"(\^|~=?|[<>]=?|!=|==?|)\s*v?((\d+!)?(\d+(?:\.\d+)*)"
    r"(?:[-_.]?(?:alpha|beta|preview|pre|rc|a|b|c|post|rev|r|dev)[-_.]?\d*|-\d+)*(?:\+[a-z\d.]+)?)"
    r"((?:\.\*)*)(?:\s*,\s*|\s+|$)",
    re.I,
)
_ENDLESS = (float("inf"),)


def _clause(operator: str, version: str, epoch: str, release: str, wildcard: str) -> list[str]:
    parts = [int(part) for part in release.split(".")]
    if wildcard and operator == "!=":
        return [f"!={version}.*"]
    if wildcard and operator in ("", "=", "=="):
        kept = len(parts)
    elif operator == "^":
        kept = next((place for place, part in enumerate(parts[:3], 1) if part), len(parts[:3]))
    elif operator == "~":
        kept = len(parts[:2])
    elif operator == "~=":
        kept = max(len(parts) - 1, 1)
    else:
        return [("==" if operator in ("", "=") else operator) + version]
    limit = ".".join(map(str, [*parts[: kept - 1], parts[kept - 1] + 1]))
    return [f">={version}", f"<{epoch}{limit}"]


def alternatives(constraint: str) -> list[list[str]]:
    """The specifiers of each side of `||`."""
    found = []
    for text in re.split(r"\s*\|\|?\s*", constraint.strip()):
        clauses: list[str] = []
        rest = "" if re.fullmatch(r"v?[xX*](\.[xX*])*", text) else text
        while rest:
            if not (match := _CLAUSE.match(rest)):
                raise ValueError(f"cannot read the version `{constraint}`")
            clauses += _clause(*match.groups(""))
            rest = rest[match.end() :]
        found.append(clauses)
    return found


def _range(clauses: list[str]) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """From the first release that fits to the first that does not, if the clauses say no more than that."""
    lows: list[tuple[float, ...]] = [(0,)]
    highs: list[tuple[float, ...]] = [_ENDLESS]
    for clause in clauses:
        if not (match := re.fullmatch(r"(>=|<)(\d+(?:\.\d+)*?)(?:\.0)*", clause)):
            return None
        (highs if match[1] == "<" else lows).append(tuple(map(int, match[2].split("."))))
    return max(lows), min(highs)


def specifiers(constraint: str) -> list[str]:
    """pip has no `or`, so alternatives must join into one range."""
    sides = alternatives(constraint)
    if len(sides) == 1:
        return sides[0]
    refusal = ValueError(f"pip cannot express `{constraint}`; choose one of the alternatives")
    ranges = sorted(found for side in sides if (found := _range(side)))
    if len(ranges) < len(sides):
        raise refusal
    low, high = ranges[0]
    for start, end in ranges[1:]:
        if start > high:
            raise refusal
        high = max(high, end)
    bounds = [(">=", low), ("<", high)]
    return [operator + ".".join(map(str, bound)) for operator, bound in bounds if bound != _ENDLESS]


def python_marker(constraint: str) -> str:
    """Empty if any Python will do."""
    sides = []
    for clauses in alternatives(constraint):
        if not clauses:
            return ""
        # `3.14` means any 3.14.x here.
        whole = (re.sub(r"^==\d+\.\d+$", r"\g<0>.*", clause) for clause in clauses)
        sides.append(
            " and ".join(re.sub(r"(\W+)(.*)", r'python_full_version \1 "\2"', each) for each in whole)
        )
    return " or ".join(sides)
