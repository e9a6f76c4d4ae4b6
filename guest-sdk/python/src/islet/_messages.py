"""Conversations. A message is a plain dict in the form that Friday takes, so it can be stored as JSON."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypedDict

from islet import _json
from islet._tools import ToolDefinition

Message: TypeAlias = dict[str, Any]
Messages: TypeAlias = str | Sequence[Mapping[str, Any]]
ToolChoice: TypeAlias = str | ToolDefinition | None


class Tuning(TypedDict, total=False):
    """The keywords that every generation takes."""

    system: str | None
    model: str | None
    max_tokens: int | None
    temperature: float | None
    provider_options: Mapping[str, Any] | None
    timeout_ms: float | None


class GenerateOptions(Tuning, total=False):
    """`tool_choice` is `auto`, `forbidden`, `required`, or the definition of the tool to call."""

    tools: Sequence[ToolDefinition] | None
    tool_choice: ToolChoice


def conversation(messages: Messages) -> list[Any]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)


def image(data: bytes, media_type: str) -> dict[str, str]:
    """An image, for the `content` list of a user's message."""
    return {"type": "image", "image": base64.b64encode(data).decode(), "mediaType": media_type}


@dataclass
class ToolCall:
    """A model's request to use a tool."""

    id: str
    name: str
    arguments: dict[str, Any]

    def part(self) -> dict[str, Any]:
        """This call, for the `content` list of an assistant's message."""
        return {"type": "tool-call", "toolCallId": self.id, "toolName": self.name, "input": self.arguments}

    def result(self, output: object, *, is_error: bool = False) -> dict[str, Any]:
        """The answer, for the `content` list of a message whose role is `tool`."""
        value = output if isinstance(output, str) else _json.dumps(output)
        return {
            "type": "tool-result",
            "toolCallId": self.id,
            "toolName": self.name,
            "output": {"type": "error-text" if is_error else "text", "value": value},
        }


@dataclass
class LlmResponse:
    """A finished generation. `message` is the assistant's whole turn, to append to the conversation."""

    text: str | None = None
    object: Any = None
    model: str = ""
    usage: dict[str, int] = field(default_factory=dict)
    finish_reason: str = "stop"
    tool_calls: list[ToolCall] = field(default_factory=list)
    message: Message = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.message:
            text = self.text or ("" if self.object is None else _json.dumps(self.object))
            said = [{"type": "text", "text": text}] if text else []
            content = [*said, *(call.part() for call in self.tool_calls)] if self.tool_calls else text
            self.message = {"role": "assistant", "content": content}
