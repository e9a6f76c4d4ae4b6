"""The steps of building a Python agent. The `islet` command decides which to run, and caches what they make."""


class BuildError(Exception):
    """A build cannot go on. The message is for the agent's author."""
