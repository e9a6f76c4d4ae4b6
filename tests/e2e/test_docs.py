"""The examples in the manual's shared pages do what the pages say."""

import json
import re
import shlex

import pytest
from harness import ROOT, TARGET, islet
from projects import blocks, shell
from servers import Reply, chat, chat_stream

DOCS = ROOT / "docs"
PAGES = sorted((DOCS / "capabilities").glob("*.md"))
PROGRESS = re.compile(r"(Building|Compiling|Installing|Bundling|Waiting) ")
MANIFEST = f"""
[package]
name = "docs-example"
description = "An example from the manual"
version = "1.0.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
islet-sdk = {{ path = {json.dumps(str(ROOT / "guest-sdk/rust"))} }}

[workspace]
"""


def write_project(folder, language, source):
    if language == "rust":
        (folder / "src").mkdir()
        (folder / "src/lib.rs").write_text(source)
        (folder / "Cargo.toml").write_text(MANIFEST)
        (folder / "Cargo.lock").write_text((ROOT / "Cargo.lock").read_text())
    elif language == "python":
        (folder / "agent.py").write_text(source)
    else:
        (folder / "agent.ts").write_text(source)
        (folder / "package.json").write_text(
            '{"version": "1.0.0", "description": "An example from the manual"}'
        )
        (folder / "node_modules").symlink_to(ROOT / "node_modules")


@pytest.mark.parametrize("language", ["rust", "python", "ts"])
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_language_prints_what_the_page_shows(page, language, server, tmp_path):
    model = server(chat('{"name": "Lima"}'), lambda _: chat_stream(["Try the ", "ceviche."]))
    site = server(lambda request: Reply(status=200 if request.path == "/" else 404))
    [source], [session] = blocks(page, language), blocks(page, "console")
    command, *shown = session.replace("8000", str(site.server_port)).splitlines()
    write_project(tmp_path, language, source)

    env = {**model.as_openai, "CARGO_TARGET_DIR": TARGET}
    done = islet(*shlex.split(command.removeprefix("$ islet")), cwd=tmp_path, env=env)

    assert [line for line in (done.stderr + done.stdout).splitlines() if not PROGRESS.match(line)] == shown


def test_the_readmes_first_command_runs_an_agent():
    first = blocks(ROOT / "README.md", "sh")[0].splitlines()[0]
    assert "hello" in shell(first, ROOT, env={"CARGO_TARGET_DIR": TARGET})


def test_the_readmes_agent_summarises_a_page(server, tmp_path):
    model, site = server(chat("A summary.")), server(Reply("A long page."))
    [source] = blocks(ROOT / "README.md", "rust")
    write_project(tmp_path, "rust", source)
    grants = ("--allow-http", site.host, "--model", "openai:scripted")
    done = islet(
        "run", tmp_path, site.url, "--json", *grants, env={**model.as_openai, "CARGO_TARGET_DIR": TARGET}
    )
    assert done.data == "A summary."
    assert model.requests[0].json["messages"][-1]["content"] == "A long page."


def test_the_configuration_examples_load(component, tmp_path):
    one, several = blocks(DOCS / "configuration.md", "toml")
    (tmp_path / ".env").write_text("GITHUB_TOKEN=a token\nWEATHER_KEY=another\nREPORT_DAY=Monday\n")
    (tmp_path / "reports.wasm").write_bytes(component("examples/context-inspector").read_bytes())

    def variables(config):
        (tmp_path / "islet.toml").write_text(config)
        run = ("run", "reports.wasm", "--json", "--config", "islet.toml")
        return set(islet(*run, cwd=tmp_path, env={"GITHUB_TOKEN": "a token"}).data["env"])

    assert variables(one) >= {"GITHUB_TOKEN", "WEATHER_KEY", "REPORT_DAY", "TEAM"}
    assert variables(several) - {"GREETING"} == {"GITHUB_TOKEN"}


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("examples/*/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
