"""Runs the benchmarks and prints a table of ratios. `scripts/bench` builds what this needs."""

import argparse
import resource
import sys
from collections.abc import Callable, Iterable

import builds
import durable
import edit_to_result
import fleet
import friday_launch
import library
import neighbours
import scaling
import survey
from rig import Row

GROUPS: dict[str, Callable[[], Iterable[Row]]] = {
    "echo": library.echo,
    "throughput": fleet.throughput,
    "friday": friday_launch.measure,
    "waiting": fleet.waiting,
    "neighbours": neighbours.measure,
    "durable": durable.durable,
    "temporal": durable.temporal,
    "listing": durable.listing,
    "calls": library.calls,
    "overlap": library.overlap,
    "edit": edit_to_result.measure,
    "builds": builds.measure,
    "scaling": scaling.scaling,
    "survey": survey.survey,
}


def figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") + unit


def line(row: Row) -> str:
    unit = f" {row.unit}"
    bound = unit if row.ratio is None else "x"
    target = " ".join(
        f"{word} {figure(limit, bound)}" for word, limit in [("≥", row.at_least), ("≤", row.at_most)] if limit
    )
    verdict = f"{target}: **missed**" if row.missed else target
    cells = [row.measure, figure(row.ours, unit), figure(row.peer, unit), figure(row.ratio, "x"), verdict]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Prints the benchmarks' table; fails if a target is missed."
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)} (default: all)")
    chosen = parser.parse_args().groups or list(GROUPS)
    if unknown := set(chosen) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    # The slow model holds a socket for each of 10,000 runs.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))

    print("| Measure | Islet | Peer | Ratio | Target |\n|---|--:|--:|--:|---|")
    missed = False
    for group in chosen:
        for row in GROUPS[group]():
            print(line(row), flush=True)
            missed |= row.missed
    return missed


if __name__ == "__main__":
    sys.exit(main())
