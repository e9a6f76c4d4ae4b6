"""`islet.testing` under Friday's name."""

from islet.testing import *  # noqa: F403
