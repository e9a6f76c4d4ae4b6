"""Declaring the agent, and calling its handler."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_origin

from islet._context import AgentContext
from islet._fields import UNIONS, is_record, parameters_of, unwrap
from islet._json import is_model
from islet._result import AgentResult, ErrResult, OkResult

Handler = Callable[[Any, AgentContext], AgentResult | Awaitable[AgentResult]]
H = TypeVar("H", bound=Callable[..., Any])
_RESULTS = (OkResult, ErrResult)


@dataclass
class Registration:
    """A handler, and the arguments of its `@agent`."""

    handler: Handler
    metadata: dict[str, Any]


_registration: Registration | None = None


def agent(
    *,
    id: str,
    version: str,
    description: str,
    display_name: str | None = None,
    summary: str | None = None,
    constraints: str | None = None,
    examples: Sequence[str] | None = None,
    input_schema: type | Mapping[str, Any] | None = None,
    output_schema: type | Mapping[str, Any] | None = None,
    environment: Mapping[str, Any] | None = None,
    mcp: Mapping[str, Any] | None = None,
    llm: Mapping[str, Any] | None = None,
    use_workspace_skills: bool = False,
    http_hosts: Sequence[str] | None = None,
    tools: Sequence[str] | None = None,
) -> Callable[[H], H]:
    """Makes `handler(prompt, ctx)` the program's one agent, and leaves the function as it is.

    If its first parameter is annotated with a dataclass or a TypedDict, it gets that input in place of the
    prompt. `environment`, `mcp`, `http_hosts` and `tools` ask for access; the operator grants it.
    """
    metadata = dict(locals())

    def register(handler: H) -> H:
        global _registration
        if _registration is not None:
            raise RuntimeError(
                f"Agent already registered: {_registration.metadata['id']}. Use @agent only once."
            )
        _registration = Registration(handler, metadata)
        return handler

    return register


def registered() -> Registration:
    if _registration is None:
        raise RuntimeError(
            "No agent registered. Put @agent(id=..., version=..., description=...) on the handler."
        )
    return _registration


def forget_agent() -> None:
    """Allows another `@agent`, for a test session that loads several agents."""
    global _registration
    _registration = None


def run() -> None:
    """The last line of an agent written for Friday. Under Islet the host calls the handler, so it only returns."""
    registered()
    if sys.platform != "wasi":
        raise SystemExit(f"This agent runs in the Islet host. Try: islet run {sys.argv[0]} PROMPT")


def _is_structured(annotation: Any) -> bool:
    annotation, _ = unwrap(annotation)
    if get_origin(annotation) in UNIONS:
        return all(_is_structured(choice) for choice in get_args(annotation))
    return is_record(annotation) or is_model(annotation)


def input_type(handler: Handler) -> Any:
    """The type that a handler takes in place of the prompt, if any."""
    parameters = parameters_of(handler)
    return parameters[0].annotation if parameters and _is_structured(parameters[0].annotation) else None


async def _awaited(outcome: Awaitable[object]) -> object:
    return await outcome


def call_handler(handler: Handler, schema: Any, prompt: str, ctx: AgentContext) -> AgentResult:
    """Runs a handler to its result. Its exceptions pass through."""
    try:
        argument = prompt if schema is None else ctx.parse_input(prompt, schema)
    except ValueError as error:
        return ErrResult(str(error))
    outcome: object = handler(argument, ctx)
    if not isinstance(outcome, _RESULTS) and inspect.isawaitable(outcome):
        outcome = asyncio.run(_awaited(outcome))
    if isinstance(outcome, _RESULTS):
        return outcome
    return ErrResult(f"The handler returned {type(outcome).__name__}; return ok(data) or err(message)")
