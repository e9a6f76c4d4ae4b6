import sys
from pathlib import Path

import pytest

# The `islet` binary embeds these sources, so bytecode beside them would be built into it.
sys.dont_write_bytecode = True
sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("src", "builder")]


@pytest.fixture(autouse=True)
def no_agent_registered():
    from islet.testing import forget_agent

    forget_agent()
