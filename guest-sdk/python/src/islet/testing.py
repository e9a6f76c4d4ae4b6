"""Fakes for testing a handler under plain pytest, with no host, key or network."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from islet import _json
from islet._agent import Handler, call_handler, forget_agent, input_type
from islet._context import AgentContext, SessionData, SkillDefinition
from islet._errors import ToolCallError
from islet._http import FetchOptions, Http, HttpResponse
from islet._input import AgentInput
from islet._llm import Llm, PlayedBack
from islet._messages import LlmResponse
from islet._pending import Pending
from islet._result import AgentResult, OkResult
from islet._stream import StreamEmitter
from islet._tools import Arguments, ToolDefinition, ToolReply, Tools

__all__ = ["FakeHttp", "FakeLlm", "FakeStream", "FakeTools", "forget_agent", "make_test_context", "run_agent"]

T = TypeVar("T")


def _delivered(reply: T | Exception) -> T:
    if isinstance(reply, Exception):
        raise reply
    return reply


class FakeLlm(Llm):
    """Answers from `on_generate(**request)`, or else the next of `responses`, or else with empty text.

    A response is an `LlmResponse`, a string of text, a dict for `generate_object`, or an error to raise.
    `calls` holds each request.
    """

    def __init__(
        self,
        responses: Iterable[LlmResponse | str | dict[str, Any] | Exception] | None = None,
        *,
        on_generate: Callable[..., LlmResponse | str | dict[str, Any]] | None = None,
    ) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []
        self._queue = deque(responses or ())
        self._on_generate = on_generate

    def _start(self, request: dict[str, Any]) -> Pending[LlmResponse]:
        request = dict.fromkeys(("model", "max_tokens", "temperature", "provider_options")) | request
        method = "stream" if request.pop("streaming", False) else "generate"
        if "output_schema" in request:
            method, request["schema"] = "generate_object", request.pop("output_schema")
        self.calls.append({"method": method, **request})
        queued = self._queue.popleft() if self._queue else ""

        def answer() -> LlmResponse:
            reply = self._on_generate(**request) if self._on_generate else _delivered(queued)
            if isinstance(reply, str):
                return LlmResponse(text=reply, model="fake")
            return LlmResponse(object=reply, model="fake") if isinstance(reply, dict) else reply

        return PlayedBack(answer)


class FakeHttp(Http):
    """Answers from `on_fetch(url, **options)`, or else the next of `responses`, or else with an empty 200.

    A response may be an error to raise. `calls` holds each request.
    """

    def __init__(
        self,
        responses: Iterable[HttpResponse | Exception] | None = None,
        *,
        on_fetch: Callable[..., HttpResponse] | None = None,
    ) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []
        self._queue = deque(responses or ())
        self._on_fetch = on_fetch

    def _start(self, url: str, options: FetchOptions) -> Pending[HttpResponse]:
        request = {"headers": None, "body": None, "timeout_ms": None, **options}
        self.calls.append({"url": url, **request})
        queued = self._queue.popleft() if self._queue else HttpResponse(200, {}, "")
        return Pending(lambda: self._on_fetch(url, **request) if self._on_fetch else _delivered(queued))


class FakeTools(Tools):
    """Lists `tools`, and gives `handlers[name](args)` as a tool's raw reply. `calls` holds `(name, args)`."""

    def __init__(
        self,
        *,
        tools: Iterable[ToolDefinition] | None = None,
        handlers: Mapping[str, Callable[[dict[str, Any]], object]] | None = None,
    ) -> None:
        super().__init__()
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self._definitions = list(tools or ())
        self._handlers = dict(handlers or {})

    def _start(self, name: str, args: Arguments, timeout_ms: float | None) -> Pending[ToolReply]:
        arguments = dict(args or {})
        self.calls.append((name, arguments))

        def answer() -> ToolReply:
            if name not in self._handlers:
                raise ToolCallError(f"FakeTools has no handler for {name!r}", "invalid-request")
            return ToolReply.of(self._handlers[name](arguments))

        return Pending(answer)

    def _start_list(self) -> Pending[list[ToolDefinition]]:
        return Pending(self._definitions.copy)


class FakeStream(StreamEmitter):
    """Keeps each event in `events`, as `(type, data)`."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[tuple[str, Any]] = []

    def emit(self, event_type: str, data: object) -> None:
        self.events.append((event_type, data))


def make_test_context(
    *,
    env: dict[str, str] | None = None,
    config: dict[str, Any] | None = None,
    skills: list[SkillDefinition] | None = None,
    session: SessionData | None = None,
    output_schema: dict[str, Any] | None = None,
    input: dict[str, Any] | None = None,
    llm: Llm | None = None,
    http: Http | None = None,
    tools: Tools | None = None,
    stream: StreamEmitter | None = None,
) -> AgentContext:
    """A context with a fake for each capability that is not given."""
    tools = tools or FakeTools()
    return AgentContext(
        env=env or {},
        config=config or {},
        skills=skills or [],
        session=session,
        output_schema=output_schema,
        input=AgentInput(input, tools),
        tools=tools,
        llm=llm or FakeLlm(),
        http=http or FakeHttp(),
        stream=stream or FakeStream(),
    )


def run_agent(handler: Handler, prompt: str = "", ctx: AgentContext | None = None) -> AgentResult:
    """Calls a handler as the host does: typed input is parsed, `async def` is awaited, and data is plain JSON.

    Exceptions pass through, so that pytest shows where they came from.
    """
    result = call_handler(handler, input_type(handler), prompt, ctx or make_test_context())
    if isinstance(result, OkResult):
        return OkResult(_json.loads(_json.dumps(result.data)), result.extras)
    return result
