"""Building Python agents: what goes into a component, and that both forms behave alike."""

import sys

import pytest
from harness import ROOT, islet
from projects import write
from python_agents import run, source

SECRET = "kept-out-of-the-component"

PLAIN = {
    "agent.py": source(
        """
        import csv, email.utils, importlib, random, uuid
        from datetime import datetime
        from zoneinfo import ZoneInfo
        if prompt == "fail":
            glue.fail()
        RUNS.append(prompt)
        when = datetime.strptime("2030-07-01", "%Y-%m-%d").replace(tzinfo=ZoneInfo("Europe/Oslo"))
        lazy = [email.utils.format_datetime(when), next(csv.reader(["a,b"])), "é".encode("cp1252").hex()]
        plugin = importlib.import_module(f"glue.{prompt}").NAME
        return ok({"same": [*lazy, plugin, RUNS, os.environ], "fresh": [random.random(), uuid.uuid4()]})
        """,
        top="""
        import glue
        from typing import TypedDict
        print("x" * 20_000)
        RUNS = []
        class Shape(TypedDict):
            same: list
        """,
        declared="output_schema=Shape",
    ),
    "glue/__init__.py": "def fail():\n    raise ValueError('on purpose')\n",
    "glue/plugin.py": "NAME = 'plugged'\n",
    "glue/notes.txt": SECRET,
    "unused.py": f"KEY = '{SECRET}'\n",
    ".env": f"KEY={SECRET}\n",
}

VARYING = {
    "agent.py": source(
        """
        when = dateutil.parser.parse(ctx.parse_input(prompt, Request).when)
        return ok({"same": [when, version("python-dateutil"), TOKEN, len(LOG.handlers)], "fresh": FRESH})
        """,
        top="""
        import logging, random, time, uuid
        from importlib.metadata import version
        import dateutil.parser, pydantic
        LOG = logging.getLogger("agent")
        LOG.addHandler(logging.StreamHandler())
        TOKEN = os.environ.get("TOKEN")
        FRESH = [uuid.uuid4(), random.Random().random(), time.time_ns()]
        class Request(pydantic.BaseModel):
            when: str
        """,
    ),
    "pyproject.toml": """
        [project]
        dependencies = ["friday-agent-sdk==0.1.9", "pydantic==1.10.27"]
        [dependency-groups]
        dev = ["numpy"]
    """,
    "requirements.txt": "python-dateutil==2.9.0.post0\nsix==1.17.0\n",
}


def both_forms(tmp_path_factory, files):
    folder = write(tmp_path_factory.mktemp("agent"), files)
    component = tmp_path_factory.mktemp("built") / "agent.wasm"
    done = islet("build", folder, "-o", component, env={"BUILDER_KEY": SECRET}, cwd=folder)
    assert done.status == 0, done.stderr
    return {"dev": folder, "snapshot": component}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return both_forms(tmp_path_factory, PLAIN)


@pytest.fixture(scope="module")
def varying(tmp_path_factory):
    return both_forms(tmp_path_factory, VARYING)


def same_part_of_two_runs(*arguments):
    first, second = run(*arguments).data, run(*arguments).data
    assert all(one != other for one, other in zip(first["fresh"], second["fresh"], strict=True))
    assert first["same"] == second["same"]
    return first["same"]


@pytest.mark.parametrize("form", ["dev", "snapshot"])
def test_late_imports_work_and_each_run_is_fresh(plain, form):
    expected = ["Mon, 01 Jul 2030 00:00:00 +0200", ["a", "b"], "e9", "plugged", ["plugin"], {}]
    assert same_part_of_two_runs(plain[form], "plugin") == expected


@pytest.mark.parametrize("form", ["dev", "snapshot"])
def test_a_traceback_has_source_lines(plain, form):
    done = run(plain[form], "fail")
    assert done.error["message"] == "ValueError: on purpose"
    assert 'File "glue/__init__.py", line 2' in done.stderr
    assert "raise ValueError('on purpose')" in done.stderr


@pytest.mark.parametrize("form", ["dev", "snapshot"])
def test_dependencies_work_and_the_top_level_is_fresh(varying, form):
    same = same_part_of_two_runs(varying[form], '{"when": "2 January 2030"}', "--env", "TOKEN=granted")
    assert same == ["2030-01-02T00:00:00", "2.9.0.post0", "granted", 1]


def test_the_schema_is_published(plain):
    assert '"required":["same"]' in "".join(islet("inspect", plain["snapshot"], "--json").stdout.split())


def test_nothing_private_is_built_in_and_nothing_is_left_behind(plain):
    built = plain["snapshot"].read_bytes()
    assert b"plugged" in built
    assert SECRET.encode() not in built
    assert str(plain["dev"]).encode() not in built
    files = {str(file.relative_to(plain["dev"])) for file in plain["dev"].rglob("*") if file.is_file()}
    assert files == PLAIN.keys()


def test_an_unchanged_agent_is_not_built_again(plain, tmp_path):
    done = islet("build", plain["dev"] / "agent.py", "-o", tmp_path / "again.wasm")
    assert "Building" not in done.stderr
    assert (tmp_path / "again.wasm").read_bytes() == plain["snapshot"].read_bytes()


@pytest.mark.parametrize(
    "top",
    [
        "import sys; sys.stdout.isatty(); os.path.exists('.env')",
        "os.write(2, b'while building')",
        "import time; time.sleep(3600)",
        "import time; end = time.time() + 0.01\nwhile time.time() < end: pass",
    ],
    ids=["streams and files", "output", "sleep", "spin"],
)
def test_what_the_top_level_asks_of_the_system_does_not_break_a_run(tmp_path, top):
    body = "print('printed'); return ok(os.path.exists('x'))"
    built = islet("build", write(tmp_path, {"agent.py": source(body, top)}), cwd=tmp_path)
    assert built.status == 0, built.stderr
    done = run(tmp_path / "test.wasm")
    assert (done.data, done.stderr) == (False, "| printed\n")


def test_a_build_error_points_at_the_author_s_line(tmp_path):
    done = islet("build", write(tmp_path, {"agent.py": "x = 1\nmissing()\n"}), cwd=tmp_path)
    assert done.status == 2
    assert 'File "agent.py", line 2' in done.stderr
    assert "componentize" not in done.stderr


def test_a_native_wheel_is_refused_by_name(tmp_path):
    done = run(write(tmp_path, {"agent.py": source("pass"), "requirements.txt": "pydantic==2.*\n"}))
    assert done.status == 2
    assert "only native wheels: pydantic-core" in done.error["message"]


def test_a_long_step_names_the_agent_and_says_how_far_it_is(tmp_path):
    # Lines that come in the first three seconds of a step are left out of a log.
    slow = f'#!/bin/sh\n[ "$4" != dependencies ] || sleep 3\nexec {sys.executable} "$@"\n'
    folder = write(tmp_path, {"agent.py": source("pass"), "requirements.txt": "numpy\n", "python": slow})
    (folder / "python").chmod(0o755)
    done = run(folder, env={"ISLET_PYTHON": folder / "python"})
    assert f"Installing the dependencies of {folder}: checking numpy " in done.stderr


def test_poetrys_table_is_read_and_a_file_that_is_not_read_is_named(tmp_path):
    agent = {"agent.py": source("return ok(six.__version__)", "import six")}
    table = '[tool.poetry.dependencies]\npython = "^3.11"\nsix = "~1.17.0"\n'
    assert run(write(tmp_path / "poetry", {**agent, "pyproject.toml": table})).data == "1.17.0"
    refused = run(write(tmp_path / "pipenv", {**agent, "Pipfile": '[packages]\nsix = "*"\n'}))
    assert "Islet does not read Pipfile" in refused.error["message"]


def test_a_missing_python_is_named():
    done = run(ROOT / "examples/echo-python", env={"ISLET_PYTHON": "no-such-python"})
    assert "cannot find no-such-python" in done.error["message"]
