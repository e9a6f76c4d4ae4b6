"""The tools that the operator granted."""

import base64
import builtins
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

from islet import _json
from islet._convert import convert
from islet._errors import ToolCallError, also, outside_host, raising
from islet._pending import Pending
from islet._result import ArtifactRef

T = TypeVar("T")


@dataclass
class ToolDefinition:
    """A tool, with the JSON Schema of its arguments."""

    name: str
    description: str
    input_schema: dict[str, Any]


class ToolSchema(dict[str, Any]):
    """A bare schema that still answers to `jsonSchema`, the wrapper that agents for Friday take off."""

    def __missing__(self, key: str) -> Self:
        if key != "jsonSchema":
            raise KeyError(key)
        return self

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "jsonSchema" else super().get(key, default)


@dataclass
class ToolReply:
    """A tool's whole reply. `text` joins its text parts, and `value` is the JSON that it carries."""

    raw: Any
    text: str
    is_error: bool = False
    value_json: str | None = None

    @classmethod
    def of(cls, raw: Any) -> Self:
        """Reads a raw reply as the host does."""
        if not (isinstance(raw, dict) and isinstance(raw.get("content"), list)):
            encoded = _json.dumps(raw)
            failed = isinstance(raw, dict) and raw.get("isError") is True
            return cls(raw, raw if isinstance(raw, str) else encoded, failed, encoded)
        parts = (part for part in raw["content"] if isinstance(part, dict) and part.get("type") == "text")
        text = "\n".join(part.get("text", "") for part in parts)
        structured = raw.get("structuredContent")
        return cls(
            raw, text, raw.get("isError") is True, text if structured is None else _json.dumps(structured)
        )

    @cached_property
    def value(self) -> Any:
        """The structured content, or else the text read as JSON, or else None."""
        try:
            return _json.loads(self.value_json or "null")
        except ValueError:
            return None

    def parse(self, schema: type[T]) -> T:
        """`value`, checked against a type. A mismatch is a `decode` error."""
        try:
            parsed: T = convert(self.value, schema)
        except ValueError as cause:
            raise also(
                ToolCallError, ValueError, f"cannot decode the tool's reply: {cause}", "decode"
            ) from None
        return parsed


@dataclass
class _Stored:
    """What `create_artifact` answers. Only the id is news to the caller."""

    id: str
    type: str | None = None
    summary: str | None = None


def checked(name: str, reply: ToolReply) -> ToolReply:
    if reply.is_error:
        raise ToolCallError(f"{name} failed: {reply.text}", "tool")
    return reply


Arguments = Mapping[str, Any] | None


class Tools:
    """Lists and calls tools. `call_tool` takes a name and JSON text, and gives JSON text."""

    def __init__(
        self,
        call_tool: Callable[[str, str], str] | None = None,
        list_tools: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        self._call_tool = call_tool
        self._list_tools = list_tools

    def list(self) -> builtins.list[ToolDefinition]:
        """The granted tools."""
        return self._start_list().result()

    async def list_async(self) -> builtins.list[ToolDefinition]:
        """`list`, while other tasks run."""
        return await self._start_list().outcome()

    def call(self, name: str, args: Arguments = None, *, timeout_ms: float | None = None) -> Any:
        """Calls a tool and gives its raw reply, even one marked `isError`."""
        return self._start(name, args, timeout_ms).result().raw

    async def call_async(self, name: str, args: Arguments = None, *, timeout_ms: float | None = None) -> Any:
        """`call`, while other tasks run."""
        return (await self._start(name, args, timeout_ms).outcome()).raw

    def invoke(self, name: str, args: Arguments = None, *, timeout_ms: float | None = None) -> ToolReply:
        """Calls a tool and unwraps its reply. One marked `isError` raises an error of kind `tool`."""
        return checked(name, self._start(name, args, timeout_ms).result())

    async def invoke_async(
        self, name: str, args: Arguments = None, *, timeout_ms: float | None = None
    ) -> ToolReply:
        """`invoke`, while other tasks run."""
        return checked(name, await self._start(name, args, timeout_ms).outcome())

    def create_artifact(
        self,
        title: str,
        summary: str,
        content: str | bytes,
        *,
        mime_type: str | None = None,
        file_name: str | None = None,
    ) -> ArtifactRef:
        """Stores a file, and gives the reference that `AgentExtras.artifact_refs` takes."""
        data = {"type": "file", "content": content, "mimeType": mime_type, "originalName": file_name}
        if not isinstance(content, str):
            data.update(content=base64.b64encode(content).decode(), contentEncoding="base64")
        data = {key: value for key, value in data.items() if value is not None}
        reply = self.invoke("create_artifact", {"data": data, "title": title, "summary": summary})
        stored = reply.parse(_Stored)
        return ArtifactRef(stored.id, stored.type or "file", stored.summary or summary)

    def get_artifact(self, artifact_id: str, *, revision: int | None = None) -> dict[str, Any]:
        """Reads an artifact: its `id`, `type`, `title` and `summary`, and its `contents` if it is text."""
        args = {"artifactId": artifact_id} | ({} if revision is None else {"revision": revision})
        return self.invoke("get_artifact", args).parse(dict)

    def _start(self, name: str, args: Arguments, timeout_ms: float | None) -> Pending[ToolReply]:
        def exchange() -> ToolReply:
            if self._call_tool is None:
                raise outside_host(ToolCallError, "A tool call")
            with raising(ToolCallError):
                return ToolReply.of(_json.loads(self._call_tool(name, _json.dumps(args or {}))))

        return Pending(exchange)

    def _start_list(self) -> Pending[builtins.list[ToolDefinition]]:
        def exchange() -> list[ToolDefinition]:
            with raising(ToolCallError):
                return [definition_of(tool) for tool in (self._list_tools or tuple)()]

        return Pending(exchange)


def definition_of(listed: Any) -> ToolDefinition:
    """Reads a listed tool, whose schema is JSON text."""
    schema = _json.loads(listed.input_schema)
    bare = schema.get("jsonSchema", schema) if isinstance(schema, dict) else {}
    return ToolDefinition(listed.name, listed.description, ToolSchema(bare))
