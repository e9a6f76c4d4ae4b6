"""The Python conformance guest. docs/conformance.md says what each step does."""

import asyncio
import json
import random
import time
import uuid
from dataclasses import asdict, dataclass
from typing import Literal

from calls import Calls, Order

from islet import AgentExtras, ArtifactRef, CapabilityError, OutlineRef, agent, err, ok

count = 0


@dataclass
class Options:
    limit: int = 10
    sort: str = "asc"


@dataclass
class Add:
    operation: Literal["add"]
    a: int
    b: int


@dataclass
class Negate:
    operation: Literal["negate"]
    value: int


TYPES = {"order": Order, "options": Options, "operation": Add | Negate, "prices": dict[str, float]}


@agent(
    id="conformance",
    version="1.2.3",
    description="Follows the steps in its prompt",
    display_name="Conformance ✓",
    summary="A guest under test",
    constraints="Does only as told",
    examples=["[]"],
    input_schema={"type": "object"},
    output_schema={"type": "array"},
    use_workspace_skills=True,
    llm={"provider": "openai", "model": "small", "temperature": 0.5, "max_tokens": 256},
    environment={
        "required": [
            {"name": "TEAM", "description": "Who asks", "linkRef": {"provider": "vault", "key": "team"}}
        ],
        "optional": [{"name": "REGION", "default": "eu"}, {"name": "TICKET", "validation": "^[0-9]+$"}],
    },
    mcp={"notes": {"transport": {"type": "stdio", "command": "notes-server", "args": ["--stdio"]}}},
    http_hosts=["api.islet.invalid"],
    tools=["t_*"],
)
async def conformance(prompt, ctx):
    line, _, prompt = prompt.partition("\n")
    steps = json.loads(line)
    ending = steps.pop() if steps and steps[-1]["op"] in ("ok", "err") else None
    values = await Run(prompt, ctx, overlapping=False).steps(steps)
    if ending is None:
        return ok(values)
    if ending["op"] == "err":
        return err(ending["text"])
    artifacts = [ArtifactRef(**ref) for ref in ending.get("artifactRefs", [])]
    keys = ("service", "title", "content", "artifactId", "artifactLabel", "type")
    outlines = [OutlineRef(*map(ref.get, keys)) for ref in ending.get("outlineRefs", [])]
    return ok(ending["data"], AgentExtras(ending.get("reasoning"), artifacts, outlines))


class Run:
    def __init__(self, prompt, ctx, overlapping):
        self.prompt, self.ctx, self.calls = prompt, ctx, Calls(ctx, overlapping)

    async def steps(self, steps):
        return [await self.step(step) for step in steps]

    def branch(self, steps):
        return asyncio.create_task(Run(self.prompt, self.ctx, overlapping=True).steps(steps))

    async def step(self, step):
        match step["op"]:
            case "llm" | "http" | "tool" | "tools" | "run_tools" | "create_artifact":
                try:
                    return await getattr(self.calls, step["op"])(step)
                except CapabilityError as error:
                    if step.get("raise"):
                        raise
                    return {"kind": error.kind, "message": str(error), "status": error.status}
            case "all":
                return await asyncio.gather(*map(self.branch, step["branches"]))
            case "race":
                branches = map(self.branch, step["branches"])
                done, losers = await asyncio.wait(branches, return_when=asyncio.FIRST_COMPLETED)
                for loser in losers:
                    loser.cancel()
                await asyncio.gather(*losers, return_exceptions=True)
                return done.pop().result()
            case "timeout":
                try:
                    return await asyncio.wait_for(self.branch(step["steps"]), step["ms"] / 1000)
                except TimeoutError:
                    return {"kind": "timed-out", "message": "timed out", "status": None}
            case "sleep":
                return await asyncio.sleep(step["ms"] / 1000)
        return compute(self.prompt, self.ctx, step)


def present(pairs):
    return {key: value for key, value in pairs if value is not None}


def compute(prompt, ctx, step):
    """The steps that need no `await`."""
    global count
    match step:
        case {"op": "lacks"}:
            return []
        case {"op": "prompt"}:
            return prompt
        case {"op": "context", "read": "input"}:
            return ctx.input.raw
        case {"op": "context", "read": "session"}:
            return ctx.session and asdict(ctx.session, dict_factory=present)
        case {"op": "context", "read": field}:
            return getattr(ctx, field)
        case {"op": "env", "name": name}:
            return ctx.env.get(name)
        case {"op": "input", "read": method}:
            return getattr(ctx.input, method)(step.get("name"))
        case {"op": "parse", "read": name}:
            return ctx.parse_input(prompt, TYPES[name])
        case {"op": "increment", "name": name}:
            return ctx.input.require(name) + 1
        case {"op": "float", "text": text}:
            return float(text)
        case {"op": "repeat", "text": text}:
            return text * step["count"]
        case {"op": "count"}:
            count += 1
            return count
        case {"op": "random"}:
            return str(uuid.uuid4() if step.get("secure") else random.random())
        case {"op": "clock"}:
            return int(time.time() * 1000)
        case {"op": "print", "text": text}:
            return print(text)
        case {"op": "progress", "text": text}:
            return ctx.stream.progress(text, tool_name=step.get("tool"))
        case {"op": "intent", "text": text}:
            return ctx.stream.intent(text)
        case {"op": "emit", "name": name, "data": data}:
            return ctx.stream.emit(name, data)
        case {"op": "throw", "text": text}:
            raise ValueError(text)
        case {"op": "panic", "text": text}:
            raise SystemExit(text)
        case {"op": "recurse"}:
            return [compute(prompt, ctx, step)]
    raise ValueError(f"unknown step {step}")
