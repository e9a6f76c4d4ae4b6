"""`islet new`. test_install.py runs and tests each language's project, with an installed binary."""

import json
import sys

import pytest
from harness import islet
from projects import ENTRIES, blocks, new, shell


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def packages(folder):
    """The packages of the Cargo workspace that `folder` belongs to."""
    return json.loads(shell("cargo metadata --no-deps --format-version 1", folder))["packages"]


@pytest.mark.parametrize("language", ENTRIES)
def test_a_project_stands_alone(tmp_path, language):
    folder = new(tmp_path / "alone", language)
    assert not [path for path in folder.rglob("*") if path.is_symlink()]
    for file, text in contents(folder).items():
        assert not any(
            mark in text for mark in (b"__ID__", b"__SDK__", b"workspace = true", bytes(tmp_path))
        ), file
    assert len(list(folder.rglob("LICENSE-*"))) == 2


def test_python_has_types(tmp_path):
    folder = new(tmp_path / "typed", "python")
    (folder / "misuse.py").write_text("from islet import err\n\nerr(1)\n")
    printed = shell(f"! {sys.executable} -m mypy --strict agent.py test_agent.py misuse.py", folder)
    assert 'Argument 1 to "err" has incompatible type' in printed
    assert "Found 1 error" in printed


@pytest.mark.parametrize(
    ("name", "id"),
    [("My First_Agent", "my-first-agent"), ("2048", "agent-2048"), ("島", "agent"), ("-it's $(x)", "it-s-x")],
)
def test_any_name_gives_an_id_and_a_command_that_enters_it(tmp_path, name, id):
    done = islet("new", "--lang", "python", "--", name, cwd=tmp_path)
    [enter] = [line for line in done.stdout.splitlines() if line.startswith("  cd ")]
    assert f'id="{id}"' in shell(f"{enter}\ncat agent.py", tmp_path)


def test_the_current_folder_keeps_its_readme(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    done = islet("new", ".", "--lang", "python", cwd=tmp_path)
    assert (done.status, (tmp_path / "README.md").read_text()) == (0, "mine")
    assert "  cd " not in done.stdout
    assert (tmp_path / "agent.py").exists()


@pytest.mark.parametrize("obstacle", ["test_agent.py", "islet.toml", "islet"])
def test_nothing_is_overwritten_or_half_made(tmp_path, obstacle):
    (tmp_path / obstacle).write_text("mine")
    done = islet("new", tmp_path, "--lang", "python")
    assert done.status == 2
    assert obstacle in done.stderr
    assert contents(tmp_path) == {tmp_path / obstacle: b"mine"}


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    done = islet("new", tmp_path / "file", "--lang", "rust")
    assert (done.status, (tmp_path / "file").read_text()) == (2, "mine")
    assert "cannot make the folder" in done.stderr


def test_inside_a_workspace_that_does_not_list_it(tmp_path):
    (tmp_path / "Cargo.toml").write_text('[workspace]\nmembers = []\nresolver = "3"\n')
    folder = new(tmp_path / "nested", "rust")
    assert [package["name"] for package in packages(folder)] == ["nested"]
    assert packages(tmp_path) == []
    assert "islet-sdk-macros" in shell("cargo tree", folder)


def test_inside_a_workspace_whose_members_match_it(tmp_path):
    (tmp_path / "Cargo.toml").write_text('[workspace]\nmembers = ["agents/*"]\nresolver = "3"\n')
    for name in ("one", "two"):
        new(tmp_path / "agents" / name, "rust")
    names = sorted(package["name"] for package in packages(tmp_path))
    assert names == ["islet-sdk", "islet-sdk-macros", "one", "two"]
    assert str(tmp_path / "islet-sdk") in shell("cargo tree", tmp_path / "agents/two")


def test_git_keeps_only_the_recordings_that_are_put_in_their_folder(tmp_path):
    folder = new(tmp_path / "kept", "python")
    [commands] = blocks(folder / "recordings/README.md", "sh")
    assert (
        shell(commands + "islet run . Bo --record stray.jsonl", folder)
        == "Hello, Ada!\n" * 2 + "Hello, Bo!\n"
    )
    listed = shell("git init --quiet && git ls-files --others --exclude-standard '*.jsonl'", folder)
    assert listed == "recordings/ada.jsonl\n"
