"""Which files and requirements the builder takes from an author's folder."""

import pytest

from islet_builder import BuildError
from islet_builder.requirements import requirements_of
from islet_builder.sources import find_entry, gather


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path

    return write


def test_only_imported_modules_are_taken(folder):
    imported = {
        "agent.py": "import os, a as x, b.c\ndef f():\n    from d import e\n    import_module('plugin')\n",
        "a.py": "if True: import deeper",
        "b/c.py": "",
        "b/more/other.py": "",
        "d.py": "",
        "plugin.py": "",
        "deeper.py": "",
    }
    left = {
        ".env": "KEY=1",
        "b/data.json": "{}",
        "b/.hidden/x.py": "",
        "test_agent.py": "",
        "passwords.py": "",
    }
    assert gather(find_entry(folder(imported | left))).keys() == imported.keys()


def test_source_is_read_as_python_reads_it(folder):
    root = folder(
        {"agent.py": b"\xef\xbb\xbfimport a\r\n", "a.py": b"# coding: latin-1\n'\xe9'", "bad.py": b"\n\n\xff"}
    )
    assert gather(root / "agent.py") == {"agent.py": "import a\n", "a.py": "# coding: latin-1\n'é'"}
    with pytest.raises(BuildError, match=r"bad\.py.*UTF-8"):
        gather(root / "bad.py")


def test_a_folder_s_entry_is_its_one_agent(folder):
    assert find_entry(folder({"bot.py": "@agent(id='x')", "util.py": ""})).name == "bot.py"
    with pytest.raises(BuildError, match=r"several agents \(bot.py, other.py\)"):
        find_entry(folder({"other.py": "@islet.agent(id='y')"}))


def test_the_sdk_and_dev_groups_need_nothing(folder):
    project = """
        [project]
        dependencies = ["Friday_Agent.SDK>=0.1", "islet-sdk @ file:///nowhere"]
        optional-dependencies = { dev = ["numpy"] }
        [dependency-groups]
        dev = ["pytest"]
    """
    assert (
        requirements_of(folder({"pyproject.toml": project, "requirements.txt": "-e .\n--pre\n"}), "") is None
    )


def test_requirements_are_read_as_people_save_them(folder):
    root = folder(
        {
            "requirements.txt": "\ufeff# pinned\r\n\r\nsix==1.0 \\\r\n --hash=sha256:0  # why\r\n-r sub/more.txt\r\n",
            "sub/more.txt": "idna\n-c limits.txt\n-r ../requirements.txt\n",
            "sub/limits.txt": "idna<9\n",
        }
    )
    assert requirements_of(root, "") == {
        "lines": ["six==1.0   --hash=sha256:0", "idna"],
        "constraints": ["idna<9"],
        "stamps": [],
    }


def test_a_script_s_own_block_wins(folder):
    script = '# /// script\n# dependencies = [\n#   "six",\n# ]\n# ///\n'
    assert requirements_of(folder({"requirements.txt": "idna"}), script)["lines"] == ["six"]


def test_a_changed_local_package_is_a_changed_requirement(folder):
    root = folder({"requirements.txt": "-e ./lib[extra]", "lib/lib.py": "1"})
    before = requirements_of(root, "")
    assert before["lines"] == [(root / "lib").as_uri() + "[extra]"]
    assert requirements_of(folder({"lib/lib.py": "22"}), "") != before


@pytest.mark.parametrize("project", ["[project", '[project]\ndependencies = "six"'])
def test_a_broken_pyproject_is_named(folder, project):
    with pytest.raises(BuildError, match=r"pyproject\.toml"):
        requirements_of(folder({"pyproject.toml": project}), "")
