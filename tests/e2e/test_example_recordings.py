"""The recording that comes with each example that uses a model."""

import json
import re
import sys
from pathlib import Path

import pytest
from harness import ROOT, TARGET, islet
from projects import blocks, shell

EXAMPLES = ROOT / "examples"
SOURCES = [*EXAMPLES.glob("*/agent.*"), *EXAMPLES.glob("*/src/*.rs")]
NAMES = sorted({file.relative_to(EXAMPLES).parts[0] for file in SOURCES if "ctx.llm" in file.read_text()})


def entries(name, kind, root=EXAMPLES):
    lines = map(json.loads, (root / name / "recording.jsonl").read_text().splitlines())
    return [line[kind] for line in lines if kind in line]


def is_scripted(name):
    [model] = {it["reply"]["llm"]["model"] for it in entries(name, "reply") if "llm" in it["reply"]}
    return model.endswith(":scripted")


@pytest.mark.parametrize("name", NAMES)
def test_the_readme_s_command_replays_it_with_no_key(name):
    readme = EXAMPLES / name / "README.md"
    [command] = [line for block in blocks(readme, "sh") for line in block.splitlines() if "--replay" in line]
    [end] = entries(name, "end")
    assert json.loads(shell(f"{command} --json", ROOT, env={"CARGO_TARGET_DIR": TARGET})) == end["outcome"]
    assert "\nok in " in islet("trace", EXAMPLES / name / "recording.jsonl").stdout
    assert ("replies are scripted" in " ".join(readme.read_text().split())) == is_scripted(name)


@pytest.mark.parametrize("name", NAMES)
def test_it_holds_nothing_of_the_machine_that_made_it(name):
    text = (EXAMPLES / name / "recording.jsonl").read_text()
    assert not re.search(r"/(tmp|home|root|Users|work)/|127\.0\.0\.1|localhost", text)
    assert str(Path.home()) + "/" not in text


def test_the_script_remakes_the_scripted_ones(tmp_path):
    shell(
        f"{sys.executable} scripts/record-examples.py --into {tmp_path}",
        ROOT,
        env={"CARGO_TARGET_DIR": TARGET},
    )
    remade = sorted(folder.name for folder in tmp_path.iterdir())
    assert remade == [name for name in NAMES if is_scripted(name)]
    for name in remade:
        assert entries(name, "end", tmp_path)[0]["outcome"] == entries(name, "end")[0]["outcome"]
