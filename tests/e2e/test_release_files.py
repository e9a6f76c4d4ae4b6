"""The release files, installed as users do: outside the checkout, and with no Rust."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from configparser import ConfigParser

import harness
import pytest
from broker import free_port
from harness import ROOT
from projects import blocks, shell, write
from workers import Worker

pytestmark = [pytest.mark.timeout(1800), pytest.mark.xdist_group("install")]

PAGE = ROOT / "docs/install.md"
WHEEL, NPM, TARBALL = blocks(PAGE, "sh")[1:4]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """With ISLET_RELEASE_FILES, the files in that folder are tested instead."""
    if given := os.environ.get("ISLET_RELEASE_FILES"):
        return shutil.copytree(given, tmp_path_factory.mktemp("release") / "files")
    out = tmp_path_factory.mktemp("release")
    shell(f"python scripts/release.py --debug --out {out}", ROOT, env={"CARGO_TARGET_DIR": harness.TARGET})
    return out


@pytest.fixture
def user(tmp_path, files):
    """Runs commands in a copy of the release files, with Python and Node on the PATH, but no Rust or Islet."""
    tools, home = tmp_path / "tools", tmp_path / "home"
    tools.mkdir()
    for folder in ("/usr/bin", "/bin"):
        for name in {"sh", "bash", "env", "uname", "readlink", "tar", "gzip", "sha256sum", "install", "git"}:
            if os.path.exists(f"{folder}/{name}") and not (tools / name).exists():
                (tools / name).symlink_to(f"{folder}/{name}")
    for name in ("node", "npm"):
        (tools / name).symlink_to(shutil.which(name))
    subprocess.check_call([sys.executable, "-m", "venv", home / "venv"])
    work = shutil.copytree(files, tmp_path / "work", copy_function=os.link)
    env = harness.environment({"PATH": f"{home}/bin:{home}/venv/bin:{tools}", "npm_config_prefix": home})

    def run(script):
        done = subprocess.run(["bash", "-ec", script], cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    run("! command -v cargo rustc islet")
    run.home, run.work = home, work
    return run


@pytest.mark.parametrize("language", ["python", "typescript"])
@pytest.mark.parametrize("commands", [WHEEL, NPM], ids=["wheel", "npm"])
def test_an_installed_islet_goes_from_new_to_a_result(user, commands, language):
    user(commands)
    user(f"islet new greeter --lang {language}\nislet build greeter")
    assert user("islet run greeter Ada\nislet run greeter.wasm Bo") == "Hello, Ada!\nHello, Bo!\n"


def test_a_local_npm_install_gives_a_worker_its_own_signals(user, echo, tmp_path):
    user("npm init --yes\n" + NPM.replace(" --global", ""))
    launcher = user.work / "node_modules/.bin/islet"
    worker = Worker(
        tmp_path / "log", echo, "--http", "127.0.0.1:0", command=(launcher, "serve")
    ).await_ready()
    worker.process.send_signal(signal.SIGTERM)
    assert (worker.process.wait(30), "draining" in worker.log) == (0, True)

    [platform] = user.work.glob("node_modules/islet-cli-linux-*")
    shutil.rmtree(platform)
    assert f"{platform.name} is missing" in user(f"! {launcher} 2>&1")


def test_the_checksums_cover_every_file(user, files):
    checked = re.findall(r"(.*): OK", user("sha256sum --check SHA256SUMS"))
    assert sorted([*checked, "SHA256SUMS"]) == sorted(os.listdir(files))
    assert len(checked) == 4


def serves_echo(command, folder, echo, env, headers=None):
    """Runs a recipe's command line on a free loopback port."""
    shutil.copy(echo, write(folder, {"islet.toml": '[agents.echo]\npath = "echo.wasm"\n'}) / "echo.wasm")
    command = [re.sub(r"^[\d.]+:8080$", f"127.0.0.1:{free_port()}", word) for word in command]
    worker = Worker(folder / "log", command=command, env=env, cwd=folder).await_ready()
    try:
        return worker.run("echo", "hi", headers).json["data"] == "hi"
    finally:
        worker.kill()


def test_the_unit_starts_the_binary_from_the_tarball(user, echo, tmp_path):
    user(TARBALL.replace("sudo ", "").replace("/usr/local/bin", f"-D --target-directory {user.home}/bin"))
    unit = ConfigParser(interpolation=None)
    unit.read(user.work.glob("islet-*-linux/islet.service"))
    command = (
        unit["Service"]["ExecStart"]
        .replace("/usr/local", str(user.home))
        .replace("/etc/islet", str(tmp_path))
    )
    assert serves_echo(shlex.split(command), tmp_path, echo, {})


def test_the_container_recipe_unpacks_and_starts_the_binary(user, echo, tmp_path):
    recipe = (ROOT / "packaging/Containerfile").read_text().replace("\\\n", "")
    [unpack] = re.findall(r"^RUN (tar .*?)&&", recipe, re.MULTILINE)
    user(unpack.replace("/tmp/", "").replace("/usr/local/bin", str(user.home)))
    entry, arguments = map(json.loads, re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", recipe, re.MULTILINE))
    command, token = [str(user.home / entry[0]), *entry[1:], *arguments], "a-token-of-the-test"
    assert serves_echo(
        command, tmp_path, echo, {"ISLET_HTTP_TOKEN": token}, {"Authorization": f"Bearer {token}"}
    )
