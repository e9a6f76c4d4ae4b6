"""A private module of Friday's SDK that agents are known to import."""

from islet._result import *  # noqa: F403
