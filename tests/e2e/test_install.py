"""Installing the command and packaging the SDKs, from a copy of the working tree that is then deleted."""

import json
import os
import re
import shutil
import sys
import tarfile
import uuid
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, TARGET, islet
from projects import ENTRIES, shell

# A build may first have to wait for another's lock.
pytestmark = [pytest.mark.timeout(1800), pytest.mark.xdist_group("install")]

LIBRARIES = ("islet-host", "islet-worker")
INSTALLED = (*LIBRARIES, "islet-cli")
CRATES = ("islet-sdk-macros", "islet-sdk", *INSTALLED)
LICENCES = {name: (ROOT / name).read_bytes() for name in ("LICENSE-APACHE", "LICENSE-MIT")}


def checkout(parent):
    """A repository with the working tree's files, committed or not."""
    folder = parent / f"islet-{uuid.uuid4().hex}"
    for name in shell("git ls-files -z --cached --others --exclude-standard", ROOT).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    commit = "git -c user.name=Test -c user.email=test@example.com commit --quiet --message=Copy"
    shell(f"git init --quiet && git add --all && {commit}", folder, env={"GIT_CONFIG_GLOBAL": os.devnull})
    return folder


def features(selection):
    tree = shell(f"cargo tree {selection} --locked --edges no-dev --prefix none --format '{{p}} {{f}}'", ROOT)
    return {line.removesuffix(" (*)") for line in tree.splitlines()}


def install(arguments, scratch):
    """Shares the workspace's compiled dependencies, but not the folder of its own `islet`."""
    differing = features("--package islet-cli") - features("--workspace")
    assert not differing, "give these the workspace's features, or installing compiles Wasmtime again"
    workspace = shell("cargo metadata --no-deps --format-version 1", ROOT, env={"CARGO_TARGET_DIR": TARGET})
    env = {
        "CARGO_BUILD_BUILD_DIR": json.loads(workspace)["build_directory"],
        "CARGO_TARGET_DIR": scratch / "target",
        "CARGO_INCREMENTAL": "0",
    }
    flags = f"--debug --locked --root installed --config '{ROOT}/.cargo/config.toml'"
    # Cargo takes files in its git cache to be unchanging, so it would reuse an earlier test run's build of them.
    unique = 256 + uuid.uuid4().int % 1_000_000
    for crate in INSTALLED:
        flags += f" --config profile.dev.package.{crate}.codegen-units={unique}"
    printed = shell(f"cargo install {flags} {arguments} 2>&1", scratch, env=env)
    assert set(re.findall(r"Compiling (\S+)", printed)) == set(INSTALLED)
    return scratch / "installed/bin/islet"


@pytest.fixture(scope="module")
def crates(tmp_path_factory):
    """The folder of each unpacked crate. Installing from them is what verifies the libraries and the command:
    alone, a library has other features, and so would compile Wasmtime again."""
    scratch = tmp_path_factory.mktemp("crates")
    source, env = checkout(scratch), {"CARGO_TARGET_DIR": scratch / "target"}
    package = "cargo package --locked --package"
    shell(f"{package} islet-sdk --package islet-sdk-macros", source, env=env)
    shell(f"{package} islet-host --package islet-worker --package islet-cli --no-verify", source, env=env)
    # With today's times, so that Cargo never takes an earlier build for theirs.
    shell("for crate in target/package/*.crate; do tar -xmzf $crate; done", scratch)
    shutil.rmtree(source)
    shutil.rmtree(scratch / "target")
    return {name: next(scratch.glob(f"{name}-[0-9]*")) for name in CRATES}


@pytest.fixture(scope="module")
def from_crates(tmp_path_factory, crates):
    scratch = tmp_path_factory.mktemp("from-crates")
    copies = {name: shutil.copytree(crates[name], scratch / name) for name in INSTALLED}
    lock, arguments = copies["islet-cli"] / "Cargo.lock", "--path islet-cli"
    # The unpacked libraries stand in for the published ones.
    for name in LIBRARIES:
        published = rf'(name = "{name}"\nversion.*\n)source.*\nchecksum.*\n'
        lock.write_text(re.sub(published, r"\1", lock.read_text()))
        arguments += f""" --config 'patch.crates-io.{name}.path="{copies[name]}"'"""
    binary = install(arguments, scratch)
    for copy in copies.values():
        shutil.rmtree(copy)
    return binary


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("from-git")
    source = checkout(scratch)
    try:
        return install(f"--git {source.as_uri()} islet-cli", scratch)
    finally:
        cargo_home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        for copy in [source, *cargo_home.glob(f"git/*/{source.name}-*")]:
            shutil.rmtree(copy)


@pytest.mark.parametrize("language", ENTRIES)
@pytest.mark.parametrize("origin", ["from_git", "from_crates"])
def test_an_installed_islet_goes_from_new_to_replay(request, tmp_path, origin, language):
    binary = request.getfixturevalue(origin)
    # Names that Rust's own crates and the SDK's dependencies have.
    name = {"from_git": "test", "from_crates": "quote"}[origin]
    steps = shell(f"islet new {name} --lang {language}", tmp_path, binary)
    enter, run, test, _dev = re.findall(r"^  (.*)", steps, re.MULTILINE)

    assert shell(f"{enter}\n{run}", tmp_path, binary) == "Hello, Ada!\n"
    tested = shell(f"exec 2>&1\n{enter}\n{test}", tmp_path, binary)
    assert re.search(r"\b(1 passed|Ran 1 test|pass 1)\b", tested), tested
    again = f"islet run {name} Bo --record run.jsonl\nislet run {name} --replay run.jsonl"
    assert shell(again, tmp_path, binary) == "Hello, Bo!\n" * 2


def test_each_crate_is_complete(crates):
    for folder in crates.values():
        assert {name: (folder / name).read_bytes() for name in LICENCES} == LICENCES
        assert (folder / "README.md").read_text().startswith("# ")
    assert sorted(os.listdir(crates["islet-sdk"] / "wit")) == sorted(os.listdir(ROOT / "wit"))


def test_the_wheel_imports_and_has_types(tmp_path):
    shutil.copytree(ROOT / "guest-sdk/python", tmp_path / "source")
    shell(f"{sys.executable} -m pip wheel --quiet --no-deps ./source", tmp_path)
    [wheel] = tmp_path.glob("islet_sdk-*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    use = "import islet.testing, friday_agent_sdk.testing as testing; testing.make_test_context()"
    shell(f"{sys.executable} -S -c '{use}'", tmp_path / "site")
    assert {file.parent.name for file in tmp_path.glob("site/*/py.typed")} == {"islet", "friday_agent_sdk"}
    assert {file.name: file.read_bytes() for file in tmp_path.glob("site/*/licenses/*")} == LICENCES


def test_the_npm_tarball_imports_and_has_types(tmp_path):
    shell(f"npm pack --pack-destination {tmp_path}", checkout(tmp_path) / "guest-sdk/typescript")
    [tarball] = tmp_path.glob("islet-sdk-*.tgz")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "use.ts").write_text(
        'import { agent, ok } from "islet-sdk";\n'
        'import { testContext } from "islet-sdk/testing";\n'
        'const result = await agent({ id: "a" }, (prompt) => ok(prompt.toUpperCase())).run("hi", testContext());\n'
        "console.log(result.ok && result.data);\n"
    )
    use = (
        f"npm install --silent --offline ./{tarball.name}\ntsc --strict --module nodenext use.ts\nnode use.js"
    )
    assert shell(use, tmp_path) == "HI\n"
    with tarfile.open(tarball) as packed:
        assert {name: packed.extractfile(f"package/{name}").read() for name in LICENCES} == LICENCES


def test_bash_completes_commands_and_values(tmp_path):
    def complete(*words):
        script = f"""
            eval "$(islet completions bash)"
            COMP_WORDS=(islet {" ".join(words)}) COMP_CWORD={len(words)}
            _islet islet {words[-1]} {("islet", *words)[-2]}
            echo "${{COMPREPLY[@]}}"
        """
        return shell(script, tmp_path).split()

    assert complete("tr") == ["trace"]
    assert complete("new", "--lang", "py") == ["python"]


@pytest.mark.parametrize("name", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_get_a_script(name):
    done = islet("completions", name)
    assert (done.status, "allow-http" in done.stdout) == (0, True)
