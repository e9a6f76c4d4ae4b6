"""Islet's SDK under the name that agents written for the Friday platform import."""

from islet import *  # noqa: F403
from islet import __all__ as __all__
