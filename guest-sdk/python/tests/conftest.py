import pytest

from islet.testing import forget_agent


@pytest.fixture(autouse=True)
def no_agent_registered():
    forget_agent()
