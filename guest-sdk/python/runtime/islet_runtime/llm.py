"""`ctx.llm` on the host."""

import base64
from collections.abc import Mapping
from typing import Any

from wit_world.imports import llm, types

from islet import Llm, LlmError, LlmResponse, ToolCall, ToolDefinition, _json, image
from islet._pending import Pending
from islet_runtime.call import HostCall
from islet_runtime.values import (
    items,
    json_object,
    json_text,
    mapping,
    optional_number,
    optional_text,
    optional_u32,
    text,
)

_ROLES = {role.name.lower(): role for role in llm.Role}
_CHOICES = {
    "auto": llm.ToolChoice_Auto(),
    "forbidden": llm.ToolChoice_Forbidden(),
    "required": llm.ToolChoice_Required(),
}


def _image(part: Mapping[str, Any]) -> Any:
    data, media_type = part.get("image"), part.get("mediaType")
    if isinstance(data, str):
        if data.startswith("data:"):
            header, _, data = data.partition(",")
            media_type = media_type or header.removeprefix("data:").partition(";")[0]
        try:
            data = base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            data = None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ValueError("an image must be bytes or base64; to use a URL, fetch it first")
    return llm.Image(text(media_type, "an image's mediaType"), bytes(data))


def _part(given: object) -> Any:
    part = mapping(given, "a part of a message")
    kind = part.get("type")
    if kind == "text":
        return llm.Part_Text(text(part.get("text"), "a part's text"))
    if kind == "image":
        return llm.Part_Image(_image(part))
    if kind not in ("tool-call", "tool-result"):
        raise ValueError(f"a part's type must be text, image, tool-call or tool-result, not {kind!r}")
    call = text(part.get("toolCallId"), "toolCallId"), text(part.get("toolName"), "toolName")
    if kind == "tool-call":
        return llm.Part_ToolCall(llm.ToolCall(*call, json_object(part.get("input"), "a tool call's input")))
    output = mapping(part.get("output"), "a tool result's output")
    value = output.get("value")
    content = text(value, "an output") if isinstance(value, str) else json_text(value)
    return llm.Part_ToolResult(
        llm.ToolResult(*call, content, output.get("type") in ("error-text", "error-json"))
    )


def _message(given: object) -> Any:
    message = mapping(given, "a message")
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES:
        raise ValueError(f"a message's role must be one of {', '.join(_ROLES)}, not {role!r}")
    if isinstance(content, list | tuple):
        parts = [_part(part) for part in content]
    else:
        parts = [llm.Part_Text(text(content, "a message's content"))]
    return llm.Message(_ROLES[role], parts, optional_text(message.get("signature"), "a signature"))


def _definition(tool: object) -> Any:
    if not isinstance(tool, ToolDefinition):
        raise TypeError(f"a tool must be a ToolDefinition, not {type(tool).__name__}")
    schema = json_object(tool.input_schema, "a tool's input_schema")
    return types.ToolDefinition(
        text(tool.name, "a tool's name"), text(tool.description, "a description"), schema
    )


def _tool_choice(choice: object) -> Any:
    if isinstance(choice, ToolDefinition):
        return llm.ToolChoice_Named(text(choice.name, "a tool's name"))
    if choice not in _CHOICES:
        raise ValueError(
            f"tool_choice must be a ToolDefinition or one of {', '.join(_CHOICES)}, not {choice!r}"
        )
    return _CHOICES[str(choice)]


def llm_request(request: dict[str, Any]) -> Any:
    objects = {
        name: json_object(request[name], name) if name in request else None
        for name in ("output_schema", "provider_options")
    }
    return llm.Request(
        messages=[_message(message) for message in request["messages"]],
        model=optional_text(request.get("model"), "model") or None,
        max_tokens=optional_u32(request.get("max_tokens"), "max_tokens"),
        temperature=optional_number(request.get("temperature"), "temperature"),
        tools=[_definition(tool) for tool in items(request.get("tools"), "tools")],
        tool_choice=_tool_choice(request.get("tool_choice", "auto")),
        streaming="streaming" in request,
        timeout_ms=optional_u32(request.get("timeout_ms"), "timeout_ms"),
        **objects,
    )


def _finish(handle: Any) -> LlmResponse:
    response = llm.finish(handle)
    content: list[dict[str, Any]] = []
    tool_calls = []
    for part in response.message.parts:
        if isinstance(part, llm.Part_Text):
            content.append({"type": "text", "text": part.value})
        elif isinstance(part, llm.Part_Image):
            content.append(image(part.value.data, part.value.media_type))
        elif isinstance(part, llm.Part_ToolCall):
            tool_calls.append(
                ToolCall(part.value.id, part.value.name, _json.loads_checked(part.value.arguments))
            )
            content.append(tool_calls[-1].part())
    said = "".join(part.get("text", "") for part in content)
    message = {"role": "assistant", "content": said if len(content) == 1 and said else content}
    if response.message.signature is not None:
        message["signature"] = response.message.signature
    return LlmResponse(
        text=said if response.object is None else None,
        object=None if response.object is None else _json.loads_checked(response.object),
        model=response.model,
        usage={name: count for name, count in vars(response.usage).items() if count is not None},
        finish_reason=response.finish_reason.name.lower().replace("_", "-"),
        tool_calls=tool_calls,
        message=message,
    )


class _Generation(HostCall[LlmResponse]):
    def next_piece(self) -> str | None:
        piece: str | None = None if self.handle is None else llm.next(self.handle)
        return piece


class HostLlm(Llm):
    def _start(self, request: dict[str, Any]) -> Pending[LlmResponse]:
        return _Generation(LlmError, lambda: llm.start(llm_request(request)), _finish)
