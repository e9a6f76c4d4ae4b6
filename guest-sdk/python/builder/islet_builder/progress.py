"""Tells the `islet` command what a slow step is doing."""

import re


def without_passwords(text: str) -> str:
    """The user name goes too, since it may be a token."""
    return re.sub(r"://[^/\s]*@", "://", text)


def report(text: str) -> None:
    print("progress:", without_passwords(" ".join(text.split())), flush=True)
