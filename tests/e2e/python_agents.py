"""Writes Python agents for tests."""

import textwrap

from harness import islet

HEADER = "import asyncio, json, os\nfrom friday_agent_sdk import *\n"


def source(body, top="", declared="", keyword="def"):
    """An agent whose handler is `body`. With no `top`, the body starts on line 6."""
    handler = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    decorator = f'@agent(id="test", version="1", description="A test", {declared})'
    return (
        f"{HEADER}{textwrap.dedent(top)}\n{decorator}\n{keyword} handler(prompt, ctx):\n{handler}\n\nrun()\n"
    )


def run(agent, prompt="", *flags, **options):
    return islet("run", agent, "-", "--json", *flags, stdin=prompt, **options)
