"""A private module of Friday's SDK that agents are known to import."""

from islet import run

__all__ = ["Agent", "run"]


class Agent:
    """Friday's WebAssembly build needed this name in the agent's module. Islet finds the handler without it."""
