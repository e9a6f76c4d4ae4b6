"""The npm tarball, and the manual's examples against it."""

import shutil
import subprocess

from harness import ROOT, islet
from projects import blocks

MANUAL = blocks(ROOT / "docs/typescript.md", "ts")


def test_the_manual_compiles_and_its_tests_pass_against_the_tarball(tmp_path):
    def check(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (tmp_path / "package.json").write_text('{"type": "module"}')
    tarball = check("npm", "pack", "--silent", ROOT / "guest-sdk/typescript").split()[-1]
    check("npm", "install", "--offline", "--no-audit", f"./{tarball}")
    for package in ("zod", "@types"):
        (tmp_path / "node_modules" / package).symlink_to(ROOT / "node_modules" / package)
    for name in ("agent.ts", "agent.test.ts"):
        shutil.copy(ROOT / "examples/release-digest-typescript" / name, tmp_path)
    for number, code in enumerate(MANUAL + blocks(ROOT / "guest-sdk/typescript/README.md", "ts")):
        (tmp_path / f"manual{number}{'.test' if 'node:test' in code else ''}.ts").write_text(code)

    options = ["--strict", "--module", "nodenext", "--types", "node"]
    check(ROOT / "node_modules/.bin/tsc", *options, *tmp_path.glob("*.ts"))
    assert "pass 2" in check("node", "--test", *tmp_path.glob("*.test.js"))


def test_the_manuals_first_agent_runs(tmp_path):
    (tmp_path / "agent.ts").write_text(MANUAL[0])
    assert islet("run", "agent.ts", "Ada", "--json", cwd=tmp_path).data == {"greeting": "Hello, Ada!"}
