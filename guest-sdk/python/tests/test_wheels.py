"""Resolving dependencies with real pip, and merging their wheels."""

import io
import os
import subprocess
import time
import zipfile
from importlib.metadata import PathDistribution

import pytest
from package_index import NATIVE, PURE, Index, source_tree, zipped

from islet_builder import BuildError, resolver, wheels
from islet_builder.progress import report
from islet_builder.requirements import requirements_of


@pytest.fixture
def index(monkeypatch):
    served = Index()
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", served.url)
    yield served
    served.close()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def resolve(*lines, constraints=()):
    return wheels.resolve({"lines": list(lines), "constraints": list(constraints), "stamps": []})


def modules(merged):
    with zipfile.ZipFile(io.BytesIO(merged)) as archive:
        return {name[:-3]: archive.read(name).decode() for name in archive.namelist() if name.endswith(".py")}


@pytest.mark.parametrize("serves_metadata", [False, True])
def test_a_native_wheel_is_refused_with_its_chain_and_never_fetched(index, serves_metadata):
    index.serves_metadata = serves_metadata
    index.wheel("top", needs=["middle[more]"])
    index.wheel("middle", needs=['heavy; extra == "more"'])
    index.wheel("heavy", "1.0")
    heavy = index.wheel("heavy", "2.0", tag=NATIVE)
    with pytest.raises(BuildError) as refusal:
        resolve("top")
    assert "only native wheels: heavy 2.0.\n  top needs middle, which needs heavy\n" in str(refusal.value)
    assert heavy not in index.asked


def test_a_native_wheel_that_pip_backs_out_of_does_no_harm(index):
    index.wheel("model", "2.0", needs=["core==2.0"])
    index.wheel("model", "1.0")
    core = index.wheel("core", "2.0", tag=NATIVE)
    index.wheel("other", needs=["inner"])
    index.wheel("inner", needs=["model<2"])
    assert modules(resolve("model", "other")).keys() == {"model", "other", "inner"}
    assert "core" in index.asked
    assert core not in index.asked


def test_a_pure_wheel_is_taken_before_a_compiled_one(index):
    index.wheel("both")
    compiled = index.wheel("both", tag=NATIVE)
    assert modules(resolve("both")) == {"both": f"1.0 {PURE}"}
    assert compiled not in index.asked


def test_hashes_are_checked_and_may_name_either_wheel(index):
    for file in index.wheel("both"), index.wheel("both", tag=NATIVE):
        assert modules(resolve(f"both==1.0 --hash=sha256:{index.digest(file)}")) == {"both": f"1.0 {PURE}"}
    with pytest.raises(BuildError, match="DO NOT MATCH THE HASHES"):
        resolve(f"both==1.0 --hash=sha256:{'0' * 64}")


def test_constraints_and_find_links_apply_and_built_in_names_are_dropped(index, tmp_path):
    index.wheel("lib", "1.0", needs=["islet"])
    index.wheel("lib", "2.0", tag=NATIVE)
    index.wheel("islet", tag=NATIVE)
    options = ["--no-index", f"--find-links {write(tmp_path, index.files)}"]
    assert modules(resolve(*options, "lib", constraints=["lib<2"])) == {"lib": f"1.0 {PURE}"}
    assert index.asked == []


def test_markers_are_read_for_the_agent(index):
    markers = {
        "old": 'python_version < "3.14"',
        "new": 'python_full_version >= "3.14.0" and python_version < "3.15"',
        "desktop": 'sys_platform in "linux darwin win32"',
        "wasm": 'platform_machine == "wasm32"',
    }
    index.wheel("top", needs=[f"{name}; {marker}" for name, marker in markers.items()])
    for name in markers:
        index.wheel(name)
    assert modules(resolve("top", f"absent; {markers['old']}")).keys() == {"top", "new", "wasm"}


def test_a_source_package_is_built_with_native_tools_and_judged_by_its_wheel(index):
    index.wheel("tool", tag=NATIVE)
    index.sdist("plain", build_needs=["tool"])
    index.sdist("compiled", tag=NATIVE)
    index.wheel("top", needs=["compiled"])
    assert modules(resolve("plain")) == {"plain": "built"}
    with pytest.raises(BuildError, match=r"only native wheels: compiled 1.0.\n  top needs compiled\n"):
        resolve("top")


@pytest.mark.parametrize(
    "project",
    [
        '[tool.poetry.dependencies]\nlib = { path = "lib", extras = ["more"], python = "^3.14" }',
        '[tool.poetry.dependencies]\nlib = { git = "lib", tag = "v1", extras = ["more"] }',
        '[project]\ndependencies = ["lib[more]>=1"]\n[tool.poetry.dependencies]\nlib = { path = "lib" }',
        '[project]\ndependencies = ["lib[more]>=1"]\n[tool.uv.sources]\nlib = { path = "lib" }',
    ],
)
def test_pip_takes_what_other_tools_locate(index, tmp_path, project):
    index.wheel("lib", "9.0")
    index.wheel("added")
    write(tmp_path / "lib", source_tree("lib", needs=['added; extra == "more"']))
    git = ["git", "-C", tmp_path / "lib", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    alone = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    for command in "init -q", "add .", "commit -qm one", "tag v1":
        subprocess.run([*git, *command.split()], check=True, env=alone)
    requirements = requirements_of(write(tmp_path, {"pyproject.toml": project}), "")
    assert modules(wheels.resolve(requirements)) == {"lib": "built", "added": f"1.0 {PURE}"}


def test_a_pip_that_cannot_be_steered_still_builds_and_refuses(index, monkeypatch, tmp_path):
    script = resolver._STEERED.read_text().replace("RequirementPreparer", "Renamed")
    monkeypatch.setattr(resolver, "_STEERED", write(tmp_path, {"script.py": script}) / "script.py")
    index.wheel("lib")
    heavy = index.wheel("heavy", tag=NATIVE)
    assert modules(resolve("lib")).keys() == {"lib"}
    with pytest.raises(BuildError, match=r"only native wheels: heavy 1\.0"):
        resolve("heavy")
    assert heavy in index.asked


def test_only_progress_is_printed_and_never_a_password(index, capfd, monkeypatch):
    monkeypatch.setenv("PIP_VERBOSE", "2")
    url = index.url.replace("//", "//me:secret@")
    index.wheel("inner", "2.0")
    resolve(f"--index-url {url}", f"top @ {url}/{index.wheel('top', needs=['inner'])}")
    report(f"asking\n{url}/a@b")
    expected = ["fetching top 1.0", "fetching inner 2.0", f"asking {index.url}/a@b"]
    assert capfd.readouterr() == ("".join(f"progress: {line}\n" for line in expected), "")
    with pytest.raises(BuildError, match="Invalid requirement") as refusal:
        resolve(f"not valid @ {url}/top.whl")
    assert "secret" not in str(refusal.value)


def test_a_local_package_gives_the_same_bytes_in_any_folder(index, tmp_path):
    first, second = (resolve(write(tmp_path / name, source_tree("lib")).as_uri()) for name in "ab")
    assert modules(first) == {"lib": "built"}
    assert first == second


def test_the_same_wheels_merge_to_the_same_bytes(tmp_path, monkeypatch):
    def merged(folders, order, year):
        monkeypatch.setattr(time, "time", lambda: (year - 1970) * 366 * 86400)
        paths = []
        for name, folder in zip("ab", folders, strict=True):
            files = {
                f"{name}.py": "",
                "shared.py": name,
                f"{name}-1.dist-info/METADATA": f"Requires-Dist: c @ file:///{folder}/c ; extra == 'x'\n",
                f"{name}-1.dist-info/direct_url.json": folder,
            }
            wheel = zipped(dict(list(files.items())[::order]), (year, 1, 1, 0, 0, 0))
            paths.append(write(tmp_path / folder, {f"{name}.whl": wheel}) / f"{name}.whl")
        return wheels.merge(paths[::order])

    first = merged("xy", 1, 2020)
    assert first == merged("zw", -1, 2030)
    installed = PathDistribution(zipfile.Path(io.BytesIO(first), "a-1.dist-info/"))
    assert installed.requires == ["c ; extra == 'x'"]
    assert {"a.py", "shared.py"} < {str(file) for file in installed.files}
