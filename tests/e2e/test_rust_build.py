"""Building Rust source."""

import shutil

import pytest
from harness import ROOT, TARGET, environment, islet

CDYLIB = '[lib]\ncrate-type = ["cdylib"]\n'
AGENT = """use islet_sdk::prelude::*;

/// Greets.
#[agent]
async fn greet() -> AgentResult<&'static str> {
    ok(GREETING)
}
"""


def crate(folder, source="", manifest=CDYLIB):
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src" / "lib.rs").write_text(source)
    (folder / "Cargo.toml").write_text(f'[package]\nname = "my_agent"\nedition = "2024"\n{manifest}')
    return folder


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def refusal(source, **options):
    done = islet("run", source, "--json", **options)
    assert done.status == 2
    return done.error["message"]


def test_an_edit_is_picked_up_and_no_edit_is_quiet(tmp_path):
    sdk = f'[dependencies]\nislet-sdk = {{ path = "{ROOT / "guest-sdk/rust"}" }}\n'
    folder = crate(tmp_path / "my agent", manifest=CDYLIB + sdk)
    # With the workspace's versions and target folder, its compiled dependencies serve.
    shutil.copy(ROOT / "Cargo.lock", folder)

    def run(expression=None):
        if expression:
            (folder / "src" / "lib.rs").write_text(AGENT.replace("GREETING", expression))
        return islet("run", folder, "--json", env={"CARGO_TARGET_DIR": TARGET, "CARGO_NET_OFFLINE": "true"})

    assert run('"one"').data == "one"
    assert "src/lib.rs:6:8" in run("typo").error["message"]
    edited = run('{ let unused = 1; "two" }')
    assert edited.data == "two"
    assert "Building" in edited.stderr
    assert "unused variable" in edited.stderr
    unchanged = run()
    assert unchanged.data == "two"
    assert "Building" not in unchanged.stderr
    assert "unused" not in unchanged.stderr


def test_a_run_in_between_does_not_change_what_build_makes(tmp_path):
    source = (
        '#[unsafe(no_mangle)] extern "C" fn sum(n: u32) -> u32 { (0..n).map(std::hint::black_box).sum() }'
    )
    folder = crate(tmp_path, source, manifest=CDYLIB + "[profile.release]\nlto = true\n[workspace]\n")

    def made_by(command):
        islet(command, folder, env={"CARGO_TARGET_DIR": tmp_path / "out"})
        return (tmp_path / "out/wasm32-wasip2/release/my_agent.wasm").read_bytes()

    first, quick, second = map(made_by, ["build", "run", "build"])
    assert first == second != quick


def test_a_crate_that_is_no_cdylib_is_told_what_to_add(tmp_path):
    assert 'crate-type = ["cdylib"]' in refusal(crate(tmp_path, manifest=""))


def test_a_virtual_workspace_is_refused():
    assert "give the folder of the agent's crate" in refusal(ROOT)


def test_a_broken_manifest_names_its_line(tmp_path):
    assert "line 4" in refusal(crate(tmp_path, manifest="[lib"))


def test_a_manifest_with_a_bom_and_crlf_is_built(tmp_path):
    manifest = crate(tmp_path, 'compile_error!("reached");') / "Cargo.toml"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert "error: reached" in refusal(tmp_path)


def test_missing_cargo_says_where_to_get_it(tmp_path):
    assert "https://rustup.rs" in refusal(crate(tmp_path), env={"PATH": tmp_path})


@pytest.mark.parametrize(
    ("rustup", "expected"),
    [('echo "$@" > added', "error: reached"), ("echo no network >&2; exit 1", "failed: no network")],
)
def test_a_missing_target_is_added(tmp_path, rustup, expected):
    """The real compiler gets an empty sysroot until a stand-in for rustup has run."""
    folder = crate(tmp_path / "agent", 'compile_error!("reached");')
    script(tmp_path / "rustup", rustup)
    script(tmp_path / "wrapper", f'[ -e {folder}/added ] && exec "$@"\nexec "$@" --sysroot {tmp_path}')
    env = {"PATH": f"{tmp_path}:{environment()['PATH']}", "RUSTC_WORKSPACE_WRAPPER": tmp_path / "wrapper"}

    assert expected in refusal(folder, env=env)
    if "added" in rustup:
        assert (folder / "added").read_text() == "target add wasm32-wasip2\n"
