"""Builds the peers, outside the workspace's lock file."""

import functools
import subprocess
from pathlib import Path

from rig import ROOT, harness

WASMTIME_CLI = "48.0.8"
WASMTIME_FEATURES = (
    "run,serve,cranelift,pooling-allocator,parallel-compilation,component-model,component-model-async"
)
TARGET = Path(harness.TARGET)


def build(package: str, target: str | None = None) -> Path:
    """The folder that holds the package's release build."""
    command = [
        "cargo",
        "build",
        "--quiet",
        "--release",
        "--locked",
        "--package",
        package,
        "--target-dir",
        str(TARGET),
    ]
    if target:
        subprocess.check_call(["rustup", "--quiet", "target", "add", target])
        command += ["--target", target]
    subprocess.check_call(command, cwd=ROOT / "bench" / "peers")
    return TARGET / (target or "") / "release"


@functools.cache
def extism() -> list[Path]:
    """The command that times a fresh Extism plug-in."""
    return [
        build("extism-host") / "extism-host",
        build("extism-guest", "wasm32-unknown-unknown") / "extism_guest.wasm",
    ]


@functools.cache
def wasmtime_serve() -> list[object]:
    """The command for a tuned `wasmtime serve`, but for its address."""
    root = TARGET / f"wasmtime-cli-{WASMTIME_CLI}"
    if not (root / "bin" / "wasmtime").exists():
        install = [
            "cargo",
            "install",
            "--quiet",
            "--locked",
            f"wasmtime-cli@{WASMTIME_CLI}",
            "--root",
            str(root),
        ]
        subprocess.check_call(
            [*install, "--no-default-features", "--features", WASMTIME_FEATURES, "--target-dir", str(TARGET)]
        )
    pooling = [
        "allocator=yes",
        "pagemap-scan=yes",
        "memory-keep-resident=2097152",
        "table-keep-resident=2097152",
    ]
    tuning = ",".join(f"pooling-{option}" for option in pooling)
    guest = build("serve-guest", "wasm32-wasip2") / "serve-guest.wasm"
    return [root / "bin" / "wasmtime", "serve", "-S", "cli", "-O", tuning, guest]
