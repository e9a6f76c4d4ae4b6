#!/usr/bin/env python3
"""Remakes the examples' recordings, with the binary that the tests use.

    scripts/record-examples.py [NAME...]

The model is scripted, and every web service is a stand-in on loopback with invented data. The recording gets the
address that the example's prompt or source has in place of the stand-in's.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "e2e"))

from harness import ROOT, islet
from scripted_provider import PROVIDERS, Turn
from servers import Reply, Request, Server

SCRIPTED = PROVIDERS["openai"]
# Long enough for a trace to show what overlaps.
WEB_SECONDS = 0.12
MODEL_SECONDS = 0.4


@dataclass
class Example:
    prompt: str
    # What the model says, by a text in the request's last message.
    turns: dict[str, Turn]
    # Each origin's pages, by a text in the path and query.
    sites: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The variable that names the one origin, if it is not in the prompt or source.
    origin_variable: str | None = None


def place(name: str, latitude: float, longitude: float) -> dict[str, Any]:
    return {"results": [{"name": name, "country": "Portugal", "latitude": latitude, "longitude": longitude}]}


def weather(low: int, high: int, rain: list[int]) -> dict[str, Any]:
    daily = {"temperature_2m_min": [low] * 2, "temperature_2m_max": [high] * 2}
    return {"daily": {**daily, "precipitation_probability_max": rain}}


def release(repo: str, tag: str, notes: str) -> dict[str, str]:
    return {"tag_name": tag, "html_url": f"https://github.example/{repo}/releases/{tag}", "body": notes}


def says(**data: Any) -> Turn:
    return Turn(json.dumps(data))


INVOICE = "Invoice 17 from Acme Ltd, due 1 March 2027. Two anvils: 80 EUR. VAT: 16 EUR. Total: 96 EUR."
LINES = [{"description": "Two anvils", "amount": 80}, {"description": "VAT", "amount": 16}]
ISSUES = [
    {"number": 3, "title": "Add a dark theme", "body": "It would be nice to have one."},
    {
        "number": 2,
        "title": "Saving deletes my notes",
        "body": "The app crashes on save, and all my data is lost.",
    },
]
PAGES = ["https://encyclopedia.example/islet", "https://encyclopedia.example/skerry"]
LIMA_TO_TOKYO = {"source_timezone": "America/Lima", "time": "09:00", "target_timezone": "Asia/Tokyo"}
LISBON, PORTO = {"latitude": 38.7, "longitude": -9.1}, {"latitude": 41.1, "longitude": -8.6}

EXAMPLES = {
    "extract-invoice": Example(
        INVOICE,
        {
            "Acme": says(
                vendor="Acme Ltd", number="17", due_date="2027-03-01", currency="EUR", lines=LINES, total=96
            )
        },
    ),
    "time-assistant": Example(
        "When it is 09:00 in Lima, what time is it in Tokyo?",
        {
            "T23:00": Turn("When it is 09:00 in Lima, it is 23:00 in Tokyo."),
            "in Lima": Turn(calls=[("convert_time", LIMA_TO_TOKYO)]),
        },
    ),
    "issue-triage-python": Example(
        json.dumps({"operation": "triage", "repo": "acme/notes"}),
        {
            "dark theme": says(urgency="later", reason="It is a wish."),
            "deletes": says(urgency="now", reason="Saving crashes the app and loses data."),
        },
        {"https://github.example": {"/repos/acme/notes/issues": ISSUES}},
        "GITHUB_API_URL",
    ),
    "research-python": Example(
        json.dumps({"question": "What is an islet?", "urls": PAGES}),
        {
            "- An islet": Turn(
                "An islet is a very small island. A rocky one is called a skerry.", piece_size=8
            ),
            "very small": says(facts=["An islet is a very small island."]),
            "rocky": says(facts=["A skerry is a rocky islet."]),
        },
        {
            "https://encyclopedia.example": {
                "/islet": "<p>An islet is a very small island.</p>",
                "/skerry": "<p>A skerry is a rocky islet.</p>",
            }
        },
    ),
    "release-digest-typescript": Example(
        json.dumps({"repos": ["acme/docs", "acme/tls", "acme/unreleased"]}),
        {
            "spelling": says(summary="Spelling mistakes in the manual are fixed.", urgency="routine"),
            "certificate": says(summary="Forged certificates are no longer accepted.", urgency="security"),
        },
        {
            "https://github.example": {
                "/acme/docs/": release("acme/docs", "v1.4.1", "Fixes spelling mistakes in the manual."),
                "/acme/tls/": release(
                    "acme/tls", "v2.0.3", "Security fix: a forged certificate was accepted."
                ),
            }
        },
        "GITHUB_API_URL",
    ),
    "trip-planner-typescript": Example(
        "Lisbon or Porto this weekend? I hate rain.",
        {
            "precipitation": Turn("Lisbon: its chance of rain is 10% at most, against 85% in Porto."),
            "Portugal": Turn(calls=[("forecast", {**at, "days": 2}) for at in (LISBON, PORTO)]),
            "I hate rain": Turn(calls=[("find_place", {"name": name}) for name in ("Lisbon", "Porto")]),
        },
        {
            "https://geocoding-api.open-meteo.com": {
                "Lisbon": place("Lisbon", **LISBON),
                "Porto": place("Porto", **PORTO),
            },
            "https://api.open-meteo.com": {
                "=38.7": weather(11, 17, [5, 10]),
                "=41.1": weather(8, 14, [70, 85]),
            },
        },
    ),
}


def site(pages: dict[str, Any]) -> Callable[[Request], Reply]:
    def answer(request: Request) -> Reply:
        page = next((page for text, page in pages.items() if text in request.path), None)
        return Reply(page or "Not Found", 200 if page else 404, delay=WEB_SECONDS)

    return answer


def model(turns: dict[str, Turn]) -> Callable[[Request], Reply]:
    def answer(request: Request) -> Reply:
        last = request.json["messages"][-1]["content"]
        reply = SCRIPTED.play(next(turn for text, turn in turns.items() if text in last))(request)
        reply.delay = MODEL_SECONDS
        return reply

    return answer


def replaced(text: str, pairs: dict[str, str]) -> str:
    for old, new in pairs.items():
        text = text.replace(old, new)
    return text


def record(name: str, example: Example, scratch: Path) -> str:
    servers = {origin: Server(site(pages)) for origin, pages in example.sites.items()}
    stand_ins = {origin: server.url for origin, server in servers.items()}
    source = ROOT / "examples" / name
    if any(origin in file.read_text() for origin in stand_ins for file in source.glob("agent.*")):
        source = shutil.copytree(source, scratch / name, ignore=shutil.ignore_patterns("node_modules"))
        for file in source.glob("agent.*"):
            file.write_text(replaced(file.read_text(), stand_ins))

    # The example's own grants name real hosts, and only its MCP servers are wanted here.
    (scratch / "islet.toml").touch()
    flags = [flag for server in servers.values() for flag in ("--allow-http", server.host)]
    flags += ["--config", scratch / "islet.toml"] if servers else []
    if example.origin_variable:
        flags += ["--env", f"{example.origin_variable}={next(iter(stand_ins.values()))}"]
    env = SCRIPTED.env(Server(model(example.turns)))

    recording = scratch / "recording.jsonl"
    prompt = replaced(example.prompt, stand_ins)
    done = islet("run", source, prompt, "--model", SCRIPTED.model, "--record", recording, *flags, env=env)
    if done.status != 0:
        sys.exit(f"{name} failed:\n{done.stderr}")
    return replaced(recording.read_text(), {url: origin for origin, url in stand_ins.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description="Remakes the examples' recordings.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument(
        "--into", type=Path, default=ROOT / "examples", help="where to write NAME/recording.jsonl"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - EXAMPLES.keys():
        parser.error(f"no recording is made for {', '.join(sorted(unknown))}")
    for name in options.names or EXAMPLES:
        target = options.into / name / "recording.jsonl"
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            target.write_text(record(name, EXAMPLES[name], Path(scratch)))
        print(target)


if __name__ == "__main__":
    main()
