#!/usr/bin/env python3
"""Starts this Islet agent for Friday, also after an export or an archive has dropped the execute bits."""

import os
import sys

folder = os.path.dirname(os.path.realpath(__file__))
runner, component, config = (os.path.join(folder, name) for name in ("agent", "agent.wasm", "islet.toml"))
try:
    if not os.access(runner, os.X_OK):
        os.chmod(runner, 0o755)
    os.execv(runner, [runner, "friday", component, "--config", config])
except OSError as error:
    sys.exit(f"cannot start {runner}: {error.strerror}; on another platform, package again with --runner")
