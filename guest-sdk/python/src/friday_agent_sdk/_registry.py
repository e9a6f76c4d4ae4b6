"""A private module of Friday's SDK that agents' tests are known to import."""

from islet._agent import forget_agent as _reset_registry

__all__ = ["_reset_registry"]
