"""A private module of Friday's SDK that agents' tests are known to import."""

from islet import *  # noqa: F403
