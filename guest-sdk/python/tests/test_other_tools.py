"""Dependencies that are declared for Poetry, uv or setuptools."""

import random

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from islet_builder import BuildError
from islet_builder.other_tools import unread
from islet_builder.poetry_versions import specifiers
from islet_builder.requirements import requirements_of

POETRY = '[tool.poetry.dependencies]\npython = "^3.11"\n'
OWN_INDEX = '[[tool.poetry.source]]\nname = "own"\nurl = "https://own.test/simple"\n'


@pytest.fixture
def lines(tmp_path):
    def read(project, files=None, sources=None):
        for name, content in {"pyproject.toml": project, **(files or {})}.items():
            (tmp_path / name).write_text(content)
        found = requirements_of(tmp_path, "", sources)
        return found and found["lines"]

    return read


@pytest.mark.parametrize(
    ("entry", "line"),
    [
        ('"^1.2.3"', "lib>=1.2.3,<2"),
        ('"^0.0"', "lib>=0.0,<0.1"),
        ('"^2.0b1"', "lib>=2.0b1,<3"),
        ('"~1.2"', "lib>=1.2,<1.3"),
        ('"*"', "lib"),
        ('"1.2"', "lib==1.2"),
        ('">= 1.2 < 2, !=1.5.*"', "lib>=1.2,<2,!=1.5.*"),
        ('"^2.0 || ^1.4"', "lib>=1.4,<3"),
        ('{ version = "1.*", extras = ["a", "b"] }', "lib[a,b]>=1,<2"),
        ('{ version = "<2", allow-prereleases = true }', "lib<2,>=0.dev0"),
        ('{ git = "git@host.test:a/b.git", rev = "c" }', "lib @ git+ssh://git@host.test/a/b.git@c"),
        (
            '{ url = "https://host.test/a.zip", subdirectory = "b" }',
            "lib @ https://host.test/a.zip#subdirectory=b",
        ),
    ],
)
def test_an_entry_becomes_a_line(lines, entry, line):
    assert lines(f"{POETRY}lib = {entry}") == [line]


@pytest.mark.parametrize(
    ("python", "platform", "chosen"),
    [
        ("3.14.2", "wasi", ["==2"]),
        ("3.9.0", "wasi", ["==1"]),
        ("3.14.2", "linux", ["==3"]),
        ("3.15.0", "wasi", []),
    ],
)
def test_each_of_several_constraints_has_its_condition(lines, python, platform, chosen):
    project = """lib = [
        { version = "1", python = "~2.7 || >=3.8,<3.14" },
        { version = "2", python = "3.14", platform = "!=linux" },
        { version = "3", platform = "linux || darwin", markers = "os_name == 'a' or os_name == 'b'" },
    ]"""
    environment = {"python_full_version": python, "sys_platform": platform, "os_name": "a"}
    parsed = map(Requirement, lines(POETRY + project))
    assert [str(each.specifier) for each in parsed if each.marker.evaluate(environment)] == chosen


def test_optional_entries_groups_and_the_sdk_need_nothing(lines):
    project = 'a = { version = "1", optional = true }\nislet_sdk = "1 || 3"\n'
    assert lines(f'{POETRY}{project}[tool.poetry.group.dev.dependencies]\nb = "*"') is None


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ('"^1 || ^3"', "pip cannot express"),
        ('"latest"', "cannot read the version"),
        ("1", "`version` has the wrong type"),
        ('{ hg = "a" }', "`hg` is not supported"),
        ('{ version = "1", source = "own" }', "source `own`"),
    ],
)
def test_an_unsupported_entry_is_named(lines, entry, reason):
    with pytest.raises(BuildError, match=rf"pyproject\.toml: tool\.poetry\.dependencies\.lib: .*{reason}"):
        lines(f"{POETRY}lib = {entry}")


def test_a_source_is_used_only_where_no_other_index_could_win(lines):
    project = f'{POETRY}lib = {{ source = "own" }}\n{OWN_INDEX}'
    assert lines(project) == ["lib", "--index-url https://own.test/simple"]
    for more in 'priority = "explicit"', '[[tool.poetry.source]]\nname = "PyPI"':
        with pytest.raises(BuildError, match="source `own`"):
            lines(project + more)


def test_beside_standard_dependencies_poetry_only_refines(lines):
    project = '[project]\ndependencies = ["A>=1; os_name == \'b\'", "odd", "gone"]\n'
    poetry = f'a = "<3"\nodd = "1 || 3"\nunlisted = "*"\ngone = {{ path = "nowhere" }}\n{OWN_INDEX}'
    assert lines(project + POETRY + poetry)[3:] == ["a<3 ; (os_name == 'b')"]


def test_beside_standard_extras_poetry_s_table_must_be_dynamic(lines):
    project = '[project]\noptional-dependencies = { x = ["b"] }\n'
    assert lines(f'{project}{POETRY}a = "*"') is None
    assert lines(f'{project}dynamic = ["dependencies"]\n{POETRY}a = "*"') == ["a"]


def test_an_exported_list_wins(lines):
    project = POETRY + 'a = "1"'
    assert lines(project, {"requirements.txt": "b==1"}) == ["b==1"]
    assert lines(project, {"requirements.txt": "-e .\nislet-sdk"}) == ["a==1"]


def test_an_agent_that_imports_no_package_needs_nothing_from_other_tools(lines):
    sources = {"agent.py": "import islet, json, own", "own/__init__.py": ""}
    assert lines(POETRY + 'a = "1"', sources=sources) is None
    assert lines(POETRY + 'a = "1"', sources=sources | {"own/more.py": "import a"}) == ["a==1"]


def test_setuptools_lists_are_read(lines):
    dynamic = (
        '[project]\ndynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies.file = "needs.in"'
    )
    assert lines(dynamic, {"needs.in": "a  # why\nb"}) == ["a", "b"]
    assert lines("", {"setup.cfg": "[options]\ninstall_requires = file: needs.in"}) == ["a", "b"]
    listed = "[options]\ninstall_requires =\n  c>=1\n  d; os_name == 'e'\n"
    assert lines("", {"setup.cfg": listed}) == ["c>=1", "d; os_name == 'e'"]


def test_uv_locates_only_listed_packages(lines):
    project = """
        project.dependencies = ["a_b", "gone"]
        [tool.uv.sources]
        A-b = { git = "https://host.test/a", branch = "main", marker = "os_name == 'c'" }
        gone = { path = "nowhere" }
        unlisted = { url = "https://host.test/u.zip" }
    """
    assert lines(project) == ["a_b", "gone", "a-b @ git+https://host.test/a@main ; (os_name == 'c')"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Pipfile", '[packages]\na = "*"'),
        ("setup.py", "setup(install_requires=NEEDS)"),
        ("environment.yml", "dependencies:\n- a"),
        ("pyproject.toml", 'project.dynamic = ["dependencies"]'),
    ],
)
def test_a_list_that_is_not_read_is_named_and_stops_nothing(lines, tmp_path, name, content):
    assert lines("", {name: content}) is None
    (advice,) = unread(tmp_path)
    assert name in advice
    assert "requirements.txt" in advice


def fits(form, given, version):
    """Poetry's rules as its documentation words them: which leading numbers may not change."""
    padded = (*given, 0, 0)[:3]
    if form == "{}":
        return version == padded
    nonzero = [place for place, part in enumerate(given, 1) if part]
    fixed = {"^{}": min(nonzero, default=len(given)), "~{}": min(len(given), 2), "{}.*": len(given)}[form]
    return version >= padded and version[:fixed] == padded[:fixed]


def test_a_translation_allows_the_same_versions():
    chance = random.Random(1)
    numbers = [0, 1, 2, 9, 10]
    versions = {f"{a}.{b}.{c}": (a, b, c) for a in numbers for b in numbers for c in numbers}
    joined = 0
    for _ in range(600):
        sides = [
            (chance.choice(["^{}", "~{}", "{}.*", "{}"]), chance.choices(numbers, k=chance.randint(1, 3)))
            for _ in range(chance.randint(1, 2))
        ]
        constraint = " || ".join(form.format(".".join(map(str, given))) for form, given in sides)
        try:
            translated = SpecifierSet(",".join(specifiers(constraint)))
        except ValueError:
            assert len(sides) > 1, constraint
            continue
        joined += len(sides) > 1
        expected = [text for text, version in versions.items() if any(fits(*side, version) for side in sides)]
        assert list(translated.filter(versions)) == expected, constraint
    assert joined > 10
