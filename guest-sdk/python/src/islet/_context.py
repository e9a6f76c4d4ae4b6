"""What a handler is given besides its prompt."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from islet._http import Http
from islet._input import AgentInput
from islet._llm import Llm
from islet._parse import typed_input
from islet._stream import StreamEmitter
from islet._tools import Tools

T = TypeVar("T")


@dataclass
class Zone:
    """The caller's local time and place, unchecked."""

    timezone: str = ""
    local_date: str = ""
    local_time: str = ""
    timezone_offset: str = ""
    latitude: str | None = None
    longitude: str | None = None


@dataclass
class SessionData:
    """Who is calling, and when. `datetime` is ISO 8601."""

    id: str
    workspace_id: str
    user_id: str
    datetime: str
    zone: Zone | None = None


@dataclass
class SkillDefinition:
    """Instructions that a workspace shares with its agents."""

    name: str
    description: str
    instructions: str


@dataclass
class AgentContext:
    """A run's data and capabilities. Built bare, its calls raise, it lists no tools and its stream is silent."""

    env: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    skills: list[SkillDefinition] = field(default_factory=list)
    session: SessionData | None = None
    output_schema: dict[str, Any] | None = None
    input: AgentInput = field(default_factory=AgentInput)
    tools: Tools = field(default_factory=Tools)
    llm: Llm = field(default_factory=Llm)
    http: Http = field(default_factory=Http)
    stream: StreamEmitter = field(default_factory=StreamEmitter)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        # The tool loop calls this context's tools, also when a test swaps either capability later.
        if isinstance(value, Llm):
            value._tools = lambda: self.tools

    def parse_input(self, prompt: str, schema: type[T]) -> T:
        """The first object in `input` or in the prompt that fits a type, or a ValueError that says why none did."""
        return typed_input(prompt, self.input.raw, self.input.config, schema)
