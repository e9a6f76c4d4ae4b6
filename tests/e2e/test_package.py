"""`islet package`: what the folder holds, what it never holds, and that it works wherever it is put."""

import json
import shlex
import shutil
import tomllib

import pytest
from harness import ROOT, islet
from projects import blocks

VALUE = "not-for-any-file"


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "my agent's folder"
    shutil.rmtree(tmp_path / "my agent's folder", ignore_errors=True)


@pytest.fixture
def pack(probe, folder, tmp_path):
    def pack(*flags, config=None, **options):
        if config is not None:
            (tmp_path / "grants.toml").write_text(config)
            flags = (*flags, "--config", tmp_path / "grants.toml")
        return islet("package", probe.component, "-o", folder, *flags, **options)

    return pack


def grants_in(folder):
    return tomllib.loads((folder / "islet.toml").read_text())


def test_it_says_what_is_passed_what_is_missing_and_how_to_register(pack, folder):
    done = pack("--allow-tool", "get_*")

    assert grants_in(folder) == {"allow": {"tools": ["get_*"], "env": ["DECLARED", "API_TOKEN"]}}
    _, variables, missing, register = done.stdout.split("\n\n")
    assert variables.split()[-2:] == ["DECLARED", "API_TOKEN"]
    assert [line.rpartition("[")[2] for line in missing.splitlines()[1:]] == [
        "--allow-http api.example.com]",
        "--allow-mcp time]",
    ]
    assert shlex.split(register.splitlines()[1]) == [
        "atlas",
        "agent",
        "register",
        str(folder),
        "--entry",
        "agent",
    ]


@pytest.mark.parametrize("entry", ["agent", "agent.py"])
def test_the_registered_copy_works_alone(daemon, folder, entry):
    assert islet("package", ROOT / "examples" / "echo", "-o", folder).status == 0
    for file in folder.iterdir() if entry == "agent.py" else ():
        file.chmod(0o644)
    registered = daemon.register(folder / entry, env={"PATH": "/absent"})
    shutil.rmtree(folder)
    for file in registered.entry.parent.iterdir() if entry == "agent.py" else ():
        file.chmod(0o644)

    run = daemon.execute(registered.entry, "hello", env={"PATH": "/absent"})

    assert (registered.metadata["id"], registered.metadata["outputSchema"]["type"]) == ("echo", "string")
    assert (run.data, run.status) == ("hello", 0)


def test_variables_and_secrets_are_written_as_names(daemon, pack, folder, tmp_path):
    (tmp_path / "local.env").write_text(f"DECLARED={VALUE}\n")
    flags = ("--env", "MINE", "--env", "UNSET", "--env", "MODE=fast", "--secret", "API_TOKEN=api.example.com")

    done = pack(*flags, "--env-file", tmp_path / "local.env", env={"MINE": VALUE, "API_TOKEN": VALUE})

    assert grants_in(folder) == {
        "allow": {"env": ["MINE", "UNSET", "DECLARED"]},
        "env": {"MODE": "fast"},
        "secrets": {"API_TOKEN": {"hosts": ["api.example.com"]}},
    }
    files = ["agent", "agent.py", "agent.wasm", "islet-package.json", "islet.toml"]
    assert sorted(file.name for file in folder.iterdir()) == files
    assert "local.env is not copied" in done.stderr
    workspace = {"env": {"MINE": "theirs", "MODE": "slow", "API_TOKEN": "their-token"}}
    for entry in ("agent", "agent.py"):
        run = daemon.execute(
            folder / entry, json.dumps([{"env": name} for name in workspace["env"]]), workspace
        )
        assert run.data == ["theirs", "fast", "islet-secret-API_TOKEN-placeholder"]


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        (f"env.GH_TOKEN = '{VALUE}'", "--secret GH_TOKEN=HOST"),
        (f"env.DATABASE = 'postgres://me:{VALUE}@db/x'", "--env DATABASE"),
        (f"mcp.a = {{ command = 'a', env.API_KEY = '{VALUE}' }}", "env.API_KEY of [mcp.a]"),
        (f"mcp.a = {{ command = 'a', args = ['--token', '{VALUE}'] }}", "argument 2 of [mcp.a]"),
        (f"mcp.a = {{ command = 'a', args = ['--api-key={VALUE}'] }}", "argument 1 of [mcp.a]"),
        (f"mcp.a = {{ command = 'a', args = ['-H', 'Authorization: Bearer {VALUE}'] }}", "argument 2"),
        (f"mcp.a.url = 'https://a.test/mcp?api_key={VALUE}'", "token-env"),
        ("mcp.a = { command = 'python3', args = ['grants.toml'] }", "write it in full"),
        ("mcp.a = { command = 'files', args = ['.'] }", "write it in full"),
    ],
)
def test_what_a_package_cannot_hold_is_refused_with_the_fix(pack, folder, config, fix):
    done = pack(config=config)

    assert done.status == 2
    assert fix in done.stderr
    assert VALUE not in done.stderr + done.stdout
    assert not folder.exists()


def test_saying_where_a_credential_is_does_not_count_as_holding_one(pack, tmp_path):
    args = [
        "--no-auth",
        "stdio",
        "--credentials",
        str(tmp_path / "grants.toml"),
        "Authorization: Bearer ${TOKEN}",
    ]

    assert pack(config=f"mcp.a = {{ command = 'a', args = {args} }}").status == 0


def test_a_pattern_is_not_a_variables_name(pack):
    assert "not a variable name" in pack("--env", "*").stderr


def test_only_granted_servers_are_published(daemon, pack, package, probe, folder):
    own = """
        [mcp.docs]
        url = "https://docs.test/mcp"
        token-env = "DOCS_TOKEN"
        env.DOCS_TOKEN = "from_environment"
        only-tools = ["read", "write"]
        except-tools = ["write"]
    """
    done = pack("--allow-mcp", "time", config=own)

    time = {"command": "mcp-server-time", "args": ["--local-timezone", "UTC"]}
    assert grants_in(folder)["mcp"]["time"] == time
    assert "time: mcp-server-time --local-timezone UTC" in done.stdout
    assert "--allow-tool" in done.stderr
    assert daemon.register(folder / "agent").metadata["mcp"] == {
        "time": {"transport": {"type": "stdio", **time}},
        "docs": {
            "transport": {"type": "http", "url": "https://docs.test/mcp"},
            "env": {"DOCS_TOKEN": "from_environment"},
            "auth": {"type": "bearer", "token_env": "DOCS_TOKEN"},
            "tools": {"allow": ["read"]},
        },
    }
    assert "mcp" not in daemon.register(package(probe.component) / "agent").metadata


def test_the_pinned_command_wins_over_the_components(daemon, pack, folder):
    pack("--allow-mcp", "time", config="mcp.time.command = 'pinned'")

    published = daemon.register(folder / "agent").metadata["mcp"]

    assert published == {"time": {"transport": {"type": "stdio", "command": "pinned"}}}


def test_an_artifacts_folder_becomes_fridays_own_tools(pack, folder, tmp_path):
    pack("--artifacts", tmp_path / "store")

    assert grants_in(folder).keys() == {"allow"}
    assert grants_in(folder)["allow"]["tools"] == ["create_artifact", "get_artifact"]


def test_only_a_package_is_written_over(pack, folder):
    folder.mkdir()
    (folder / "agent.py").write_text("mine")

    refused = pack()

    assert refused.status == 2 and "not a package" in refused.stderr
    assert [file.read_text() for file in folder.iterdir()] == ["mine"]

    (folder / "agent.py").unlink()
    assert pack("--allow-tool", "bash").status == 0
    (folder / "notes.txt").write_text("mine")
    assert pack().status == 0
    assert "tools" not in grants_in(folder)["allow"]
    assert (folder / "notes.txt").read_text() == "mine"


def test_what_is_no_agent_leaves_no_folder(folder, tmp_path):
    (tmp_path / "text.wasm").write_text("text")

    assert islet("package", tmp_path / "text.wasm", "-o", folder).status == 2
    assert not folder.exists()


def test_another_platforms_runner_is_carried_and_explained(daemon, pack, folder, tmp_path):
    (tmp_path / "foreign").write_bytes(b"\0another platform")
    pack("--runner", tmp_path / "foreign")

    run = daemon.start(folder / "agent.py")

    assert (folder / "agent").read_bytes() == b"\0another platform"
    assert run.process.wait(60) == 1
    assert "--runner" in run.stderr


def test_the_manuals_examples_work(daemon, pack, folder):
    examples = blocks(ROOT / "docs/friday.md", "toml")

    assert pack(config="\n".join(examples)).status == 0

    link = {"from": "link", "provider": "github", "key": "access_token"}
    assert daemon.register(folder / "agent").metadata["mcp"]["issues"]["env"] == {"ISSUES_TOKEN": link}
    assert grants_in(folder)["friday"] == {"http": "daemon"}
