"""The world's two exports, less the question of where the program comes from."""

import random
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from componentize_py_types import Err
from wit_world.exports import guest
from wit_world.imports import report

from islet import (
    AgentContext,
    AgentExtras,
    AgentInput,
    ErrResult,
    OkResult,
    SessionData,
    SkillDefinition,
    Zone,
    _json,
)
from islet._agent import Handler, call_handler
from islet_runtime import environment, failure
from islet_runtime.capabilities import HostHttp, HostStream, HostTools, http_request
from islet_runtime.llm import HostLlm, llm_request
from islet_runtime.program import LoadError, Program
from islet_runtime.values import items, json_text, optional_text, text

_REHEARSALS = 64

# Made before the snapshot, so that a run has only to fill it in.
_tools = HostTools()
_context = AgentContext(
    env=environment.Environment(),
    input=AgentInput({}, _tools),
    tools=_tools,
    llm=HostLlm(),
    http=HostHttp(),
    stream=HostStream(),
)


def _fill(given: Any) -> AgentContext:
    ctx = _context
    if given.env:
        ctx.env.update(given.env)
        environment.process.update(given.env)
    if given.config != "{}":
        ctx.config.update(_json.loads_checked(given.config))
    if given.input != "{}":
        ctx.input.raw.update(_json.loads_checked(given.input))
    if given.output_schema is not None:
        ctx.output_schema = _json.loads_checked(given.output_schema)
    for skill in given.skills:
        ctx.skills.append(SkillDefinition(skill.name, skill.description, skill.instructions))
    if (session := given.session) is not None:
        zone = session.zone and Zone(**vars(session.zone))
        ctx.session = SessionData(session.id, session.workspace_id, session.user_id, session.datetime, zone)
    return ctx


def _extras(extras: AgentExtras) -> Any:
    return report.Extras(
        optional_text(extras.reasoning, "reasoning"),
        [
            report.ArtifactRef(
                *(text(getattr(ref, name), f"an ArtifactRef's {name}") for name in ("id", "type", "summary"))
            )
            for ref in items(extras.artifact_refs, "artifact_refs")
        ],
        [
            report.OutlineRef(
                *(text(getattr(ref, name), f"an OutlineRef's {name}") for name in ("service", "title")),
                *(
                    optional_text(getattr(ref, name), f"an OutlineRef's {name}")
                    for name in ("content", "artifact_id", "artifact_label", "type")
                ),
            )
            for ref in items(extras.outline_refs, "outline_refs")
        ],
    )


def _deliver(result: OkResult) -> Any:
    try:
        data = json_text(result.data)
        if result.extras is not None:
            report.set_extras(_extras(result.extras))
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        return guest.AgentResult_Err(f"The result cannot be sent: {text(str(error), 'a message')}")
    return guest.AgentResult_Ok(data)


def _run(handler: Handler, schema: Any, prompt: str, ctx: AgentContext) -> Any:
    result = call_handler(handler, schema, prompt, ctx)
    if isinstance(result, ErrResult):
        return guest.AgentResult_Err(text(str(result.error), "a message"))
    return _deliver(result)


@dataclass
class _Sample:
    text: str
    count: int
    words: list[str]


def rehearse() -> None:
    """Goes through the motions of a run. The interpreter rewrites code and caches on first use, and does so now."""
    prompt = '{"text": "a", "count": 1, "words": ["b"]}'
    for _ in range(_REHEARSALS):
        random.seed()
        given = guest.Context([], "{}", "{}", guest.Session("", "", "", "", None), None, [])
        _run(lambda text, _: OkResult({"prompt": [_json.loads(text)]}), None, prompt, _fill(given))
        _run(lambda sample, _: OkResult(sample), _Sample, prompt, _context)
        llm_request({"messages": [{"role": "user", "content": prompt}]})
        http_request("", {"method": "GET"})
    _context.session = None


class Guest:
    program: Program
    known_metadata: Any = None

    def metadata(self) -> Any:
        try:
            return self.known_metadata or self.program.describe()
        except LoadError as error:
            message = text(str(error), "a message")
        raise Err(message)

    def execute(self, prompt: str, context: Any) -> Any:
        try:
            random.seed()
            # The context comes first, since the entry module may read `os.environ`.
            ctx = _fill(context)
            environment.process.running = True
            registration, schema = self.program.load()
            return _run(registration.handler, schema, prompt, ctx)
        except BaseException as error:
            # The agent may have closed stderr, or run out of memory; its error matters more than the traceback.
            with suppress(Exception):
                print(failure.full_report(error), file=sys.stderr)
            return guest.AgentResult_Err(failure.summary(error))
