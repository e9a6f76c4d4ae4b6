"""The runtime that is built once, and takes any agent's bundle from the host."""

from wit_world.imports import source

from islet_runtime.guest import BaseGuest, preload, prepare, rehearse
from islet_runtime.heap import freeze
from islet_runtime.program import Program

# What API glue tends to import. The rest of the standard library loads when asked for.
_COMMON = "_strptime csv email.utils hashlib hmac html logging pathlib secrets string textwrap zoneinfo"


class Guest(BaseGuest):
    def program(self) -> Program:
        return Program(source.read())


prepare()
preload(_COMMON.split())
rehearse()
freeze()
