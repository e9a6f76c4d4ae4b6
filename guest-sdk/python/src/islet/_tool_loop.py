"""The conversation in which a model uses tools until it can answer."""

import asyncio
import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from islet._convert import convert_fields
from islet._errors import LlmError, ToolCallError, describe, raising
from islet._fields import parameters_of
from islet._messages import LlmResponse, Message, Messages, ToolCall, ToolChoice, conversation
from islet._pending import Pending
from islet._schema import schema_of_fields
from islet._tools import ToolDefinition, ToolReply, Tools

Tool: TypeAlias = ToolDefinition | Callable[..., Any]


@dataclass
class ToolRun(LlmResponse):
    """The last reply of a tool loop, with `usage` summed over its steps and the whole conversation."""

    messages: list[Message] = dataclasses.field(default_factory=list)
    steps: int = 0


def _define(function: Callable[..., Any]) -> ToolDefinition:
    schema = schema_of_fields(parameters_of(function))
    return ToolDefinition(function.__name__, inspect.getdoc(function) or "", schema)


def _result(call: ToolCall, output: object) -> dict[str, Any]:
    if isinstance(output, ToolReply):
        # A tool may give structured content and no text.
        return call.result(output.text or output.value_json or "", is_error=output.is_error)
    return call.result(output)


def _failure(call: ToolCall, error: Exception) -> dict[str, Any]:
    return call.result(str(error) if isinstance(error, ToolCallError) else describe(error), is_error=True)


class ToolLoop:
    """The state that the blocking and the `async` loop share."""

    def __init__(self, messages: Messages, tools: Sequence[Tool], host: Tools, max_steps: int) -> None:
        if max_steps < 1:
            raise LlmError("max_steps must be at least 1", "invalid-request")
        self.messages: list[Message] = conversation(messages)
        self.definitions = [_define(tool) if callable(tool) else tool for tool in tools]
        self._tools = {
            definition.name: tool for definition, tool in zip(self.definitions, tools, strict=True)
        }
        if len(self._tools) < len(tools):
            [(name, _)] = Counter(definition.name for definition in self.definitions).most_common(1)
            raise LlmError(f"two tools are named {name}", "invalid-request")
        self._host = host
        self._max_steps = max_steps
        self._responses: list[LlmResponse] = []

    def choice(self, first: ToolChoice) -> ToolChoice:
        """A standing demand for a tool would never let the model answer."""
        return None if self._responses else first

    def advance(self, response: LlmResponse) -> list[ToolCall]:
        """Takes the model's turn, and gives the calls to answer."""
        self._responses.append(response)
        self.messages.append(response.message)
        if response.tool_calls and len(self._responses) >= self._max_steps:
            message = (
                f"the model still wanted tools after {self._max_steps} steps; raise max_steps to allow more"
            )
            raise LlmError(message, "over-budget")
        return response.tool_calls

    def answer(self, calls: list[ToolCall]) -> None:
        # Every call starts before the first is awaited, so the host's tools overlap.
        started = [(call, self._start(call)) for call in calls]
        self.messages.append({"role": "tool", "content": [self._finish(*each) for each in started]})

    async def answer_async(self, calls: list[ToolCall]) -> None:
        results = await asyncio.gather(*(self._answer_one(call) for call in calls))
        self.messages.append({"role": "tool", "content": results})

    def outcome(self) -> ToolRun:
        usage: Counter[str] = Counter()
        for response in self._responses:
            usage.update(response.usage)
        last: dict[str, Any] = vars(self._responses[-1]) | {"usage": dict(usage)}
        return ToolRun(**last, messages=self.messages, steps=len(self._responses))

    def _start(self, call: ToolCall) -> Pending[Any]:
        tool = self._tools.get(call.name)
        if isinstance(tool, ToolDefinition):
            return self._host._start(call.name, call.arguments, None)

        def work() -> object:
            # A granted tool that was not offered stays out of the model's reach.
            if tool is None:
                raise ToolCallError(f"unknown tool {call.name}; the tools are: {', '.join(self._tools)}")
            with raising(ToolCallError, "invalid-request"):
                arguments = convert_fields(call.arguments, parameters_of(tool))
            return tool(**arguments)

        return Pending(work)

    def _finish(self, call: ToolCall, pending: Pending[Any]) -> dict[str, Any]:
        try:
            output = pending.result()
            return _result(call, asyncio.run(output) if inspect.iscoroutine(output) else output)
        except Exception as error:
            return _failure(call, error)

    async def _answer_one(self, call: ToolCall) -> dict[str, Any]:
        try:
            output = await self._start(call).outcome()
            return _result(call, await output if inspect.isawaitable(output) else output)
        except Exception as error:
            return _failure(call, error)
