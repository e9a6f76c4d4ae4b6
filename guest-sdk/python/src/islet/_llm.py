"""Language models."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

from islet import _json
from islet._convert import convert
from islet._errors import LlmError, also, outside_host, raising
from islet._messages import GenerateOptions, LlmResponse, Messages, ToolChoice, Tuning, conversation
from islet._pending import Pending
from islet._schema import json_schema
from islet._tool_loop import Tool, ToolLoop, ToolRun
from islet._tools import Tools

Schema = Mapping[str, Any] | type


class TextStream:
    """A reply as it is written. Iterate with `for` or `async for`; a failure raises at the end."""

    def __init__(self, call: Pending[LlmResponse]) -> None:
        self._call = call
        self._outcome: LlmResponse | LlmError | None = None

    def finish(self) -> LlmResponse:
        """Waits for the end, and gives the whole reply with its usage."""
        if self._outcome is None:
            try:
                self._outcome = self._call.result()
            except LlmError as error:
                self._outcome = error
        if isinstance(self._outcome, LlmError):
            raise self._outcome
        return self._outcome

    async def finish_async(self) -> LlmResponse:
        """`finish`, while other tasks run."""
        async for _ in self:
            pass
        return self.finish()

    def close(self) -> None:
        """Stops the generation, if it is not over."""
        if self._outcome is None:
            self._outcome = LlmError("the stream was closed before its end", "interrupted")
            self._call.cancel()

    def _next(self) -> str | None:
        piece = self._call.next_piece() if self._outcome is None else None
        if piece is None:
            self.finish()
        return piece

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (piece := self._next()) is None:
            raise StopIteration
        return piece

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        await self._call.ready()
        if (piece := self._next()) is None:
            raise StopAsyncIteration
        return piece

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class PlayedBack(Pending[LlmResponse]):
    """Streams a reply that came whole, word by word."""

    def __init__(self, work: Callable[[], LlmResponse]) -> None:
        super().__init__(work)
        self._response: LlmResponse | None = None
        self._offset = 0

    def result(self) -> LlmResponse:
        self._response = self._response or super().result()
        return self._response

    def next_piece(self) -> str | None:
        text, start = self.result().text or "", self._offset
        self._offset = text.find(" ", start) + 1 or len(text)
        return text[start : self._offset] or None


def _request(messages: Messages, options: GenerateOptions, **fixed: object) -> dict[str, Any]:
    if unknown := options.keys() - GenerateOptions.__optional_keys__:
        raise TypeError(f"a generation got an unexpected keyword argument {min(unknown)!r}")
    request: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    system = [{"role": "system", "content": request.pop("system")}] if "system" in request else []
    with raising(LlmError, "invalid-request"):
        return {"messages": system + conversation(messages), **request, **fixed}


def _typed(response: LlmResponse, schema: Schema) -> LlmResponse:
    if isinstance(schema, Mapping) or response.tool_calls:
        return response
    try:
        # A fake may already hold an instance, so the value passes through JSON.
        return dataclasses.replace(
            response, object=convert(_json.loads(_json.dumps(response.object)), schema)
        )
    except ValueError as cause:
        raise also(LlmError, ValueError, f"cannot decode the model's reply: {cause}", "decode") from None


class Llm:
    """Generates text and objects. `llm_generate` takes and gives the JSON text of Friday's `llm.generate`."""

    def __init__(
        self,
        llm_generate: Callable[[str], str] | None = None,
        agent_llm_config: Mapping[str, Any] | None = None,
    ) -> None:
        # The host applies the agent's defaults, so `agent_llm_config` has nothing to do here.
        self._llm_generate = llm_generate
        self._tools: Callable[[], Tools] = Tools

    def generate(self, messages: Messages, **options: Unpack[GenerateOptions]) -> LlmResponse:
        """Answers a prompt or a conversation. Text that `max_tokens` cut has the finish reason `length`."""
        return self._start(_request(messages, options)).result()

    async def generate_async(self, messages: Messages, **options: Unpack[GenerateOptions]) -> LlmResponse:
        """`generate`, while other tasks run."""
        return await self._start(_request(messages, options)).outcome()

    def generate_object(
        self, messages: Messages, schema: Schema, **options: Unpack[GenerateOptions]
    ) -> LlmResponse:
        """Asks for an `object` that fits a JSON Schema, or that is an instance of a type such as a dataclass."""
        request = _request(messages, options, output_schema=json_schema(schema))
        return _typed(self._start(request).result(), schema)

    async def generate_object_async(
        self, messages: Messages, schema: Schema, **options: Unpack[GenerateOptions]
    ) -> LlmResponse:
        """`generate_object`, while other tasks run."""
        request = _request(messages, options, output_schema=json_schema(schema))
        return _typed(await self._start(request).outcome(), schema)

    def stream(self, messages: Messages, **options: Unpack[GenerateOptions]) -> TextStream:
        """Starts a generation whose text arrives piece by piece."""
        return TextStream(self._start(_request(messages, options, streaming=True)))

    def run_tools(
        self,
        messages: Messages,
        tools: Sequence[Tool] | None = None,
        *,
        max_steps: int = 10,
        tool_choice: ToolChoice = None,
        **options: Unpack[Tuning],
    ) -> ToolRun:
        """Lets the model use tools until it answers: definitions, functions, or by default all granted."""
        loop = ToolLoop(messages, self._tools().list() if tools is None else tools, self._tools(), max_steps)
        while calls := loop.advance(
            self.generate(
                loop.messages, tools=loop.definitions, tool_choice=loop.choice(tool_choice), **options
            )
        ):
            loop.answer(calls)
        return loop.outcome()

    async def run_tools_async(
        self,
        messages: Messages,
        tools: Sequence[Tool] | None = None,
        *,
        max_steps: int = 10,
        tool_choice: ToolChoice = None,
        **options: Unpack[Tuning],
    ) -> ToolRun:
        """`run_tools`, while other tasks run. Functions may be `async def`."""
        offered = await self._tools().list_async() if tools is None else tools
        loop = ToolLoop(messages, offered, self._tools(), max_steps)
        while calls := loop.advance(
            await self.generate_async(
                loop.messages, tools=loop.definitions, tool_choice=loop.choice(tool_choice), **options
            )
        ):
            await loop.answer_async(calls)
        return loop.outcome()

    def _start(self, request: dict[str, Any]) -> Pending[LlmResponse]:
        def exchange() -> LlmResponse:
            if self._llm_generate is None:
                raise outside_host(LlmError, "The LLM")
            with raising(LlmError):
                reply = _json.loads(self._llm_generate(_json.dumps(request)))
                fields = ("text", "object", "model", "usage", "finish_reason")
                return LlmResponse(**{name: reply[name] for name in fields if name in reply})

        return PlayedBack(exchange)
