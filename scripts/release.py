"""Builds a wheel, two npm packages and a tarball around one `islet` binary, and lists their checksums."""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGING = ROOT / "packaging"
WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
COMMAND = tomllib.loads((ROOT / "host-runner/cli/Cargo.toml").read_text())["package"]
VERSION: str = WORKSPACE["version"]
NOTICES = [ROOT / "LICENSE-APACHE", ROOT / "LICENSE-MIT", ROOT / "host-runner/cli/README.md"]
NPM_CPUS = {"x86_64": "x64", "aarch64": "arm64"}
# Zig links against glibc 2.17, whatever this machine has.
PORTABLE = ["--profile", "dist", "--strip", "--zig", "--compatibility", "manylinux2014"]


def wheel(scratch: Path, *, debug: bool) -> Path:
    flags = ["--profile", "dev", "--compatibility", "linux"] if debug else PORTABLE
    # Panic messages would otherwise name the builder's home.
    cargo_home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    remapped = {} if debug else {"CARGO_BUILD_RUSTFLAGS": f"--remap-path-prefix={cargo_home}=cargo"}
    command: list[str | Path] = ["maturin", "build", "--locked", *flags, "--out", scratch / "wheel"]
    subprocess.run(command, cwd=PACKAGING, env=os.environ | remapped, check=True)
    (built,) = (scratch / "wheel").glob("*.whl")
    return built


def binary_in(wheel: Path, scratch: Path) -> Path:
    with zipfile.ZipFile(wheel) as archive:
        binary = Path(archive.extract(f"islet_cli-{VERSION}.data/scripts/islet", scratch))
    binary.chmod(0o755)
    return binary


def npm_package(name: str, program: Path, fields: dict[str, object], scratch: Path) -> Path:
    folder = scratch / name
    (folder / "bin").mkdir(parents=True)
    shutil.copy(program, folder / "bin/islet")
    for notice in NOTICES:
        shutil.copy(notice, folder)
    about = {"version": VERSION, "description": COMMAND["description"], "license": WORKSPACE["license"]}
    (folder / "package.json").write_text(json.dumps({"name": name, **about, **fields}, indent=2) + "\n")
    subprocess.run(["npm", "pack", "--silent"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return folder / f"{name}-{VERSION}.tgz"


def npm_packages(binary: Path, scratch: Path) -> list[Path]:
    """npm installs the one optional dependency that fits the machine, and the launcher finds it."""
    cpu = NPM_CPUS[platform.machine()]
    every_platform = {f"islet-cli-linux-{each}": VERSION for each in NPM_CPUS.values()}
    launcher = {"bin": {"islet": "bin/islet"}, "optionalDependencies": every_platform}
    return [
        npm_package("islet-cli", PACKAGING / "npm/islet", {"os": ["linux"], **launcher}, scratch),
        npm_package(f"islet-cli-linux-{cpu}", binary, {"os": ["linux"], "cpu": [cpu]}, scratch),
    ]


def tarball(binary: Path, scratch: Path) -> Path:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        return member

    name = f"islet-{VERSION}-{platform.machine()}-linux"
    with tarfile.open(scratch / f"{name}.tar.gz", "w:gz", compresslevel=6, dereference=True) as archive:
        for file in [binary, *NOTICES, PACKAGING / "islet.service", PACKAGING / "nats-permissions.conf"]:
            archive.add(file, f"{name}/{file.name}", filter=anonymous)
    return scratch / f"{name}.tar.gz"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/release", description=__doc__)
    default = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "release-files")
    parser.add_argument(
        "--out", type=Path, default=default, help="where to write them (default: %(default)s)"
    )
    parser.add_argument(
        "--debug", action="store_true", help="pack the unoptimised binary, for this machine only"
    )
    args = parser.parse_args()
    if platform.system() != "Linux" or platform.machine() not in NPM_CPUS:
        parser.error(f"release files are made on Linux, on {' or '.join(NPM_CPUS)}")

    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        built = wheel(scratch, debug=args.debug)
        binary = binary_in(built, scratch)
        files = [built, *npm_packages(binary, scratch), tarball(binary, scratch)]
        sums = "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
        for file in files:
            print(shutil.copy(file, args.out))
    (args.out / "SHA256SUMS").write_text(sums)


if __name__ == "__main__":
    main()
