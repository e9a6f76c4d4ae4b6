"""Does one operation `count` times, and gives the milliseconds that took. Each language has the same guest."""

import asyncio
import time
from dataclasses import dataclass

from islet import AgentContext, AgentResult, agent, ok


@dataclass
class Job:
    operation: str
    count: int
    url: str
    size: int


@dataclass
class Answer:
    text: str


async def overlap(job: Job, ctx: AgentContext) -> None:
    for response in await asyncio.gather(*(ctx.http.fetch_async(job.url) for _ in range(job.count))):
        response.raise_for_status()


@agent(
    id="bench-python",
    version="0.1.0",
    description="Makes the calls that the benchmarks time",
    llm={"model": "openai:bench"},
)
def bench(job: Job, ctx: AgentContext) -> AgentResult:
    text = "x" * job.size
    started = time.monotonic()
    operations = {
        "http": lambda: ctx.http.fetch(job.url).raise_for_status(),
        "llm": lambda: ctx.llm.generate(text),
        "object": lambda: ctx.llm.generate_object(text, Answer),
        "tool": lambda: ctx.tools.invoke("tool-0", {"text": text}),
        "list": ctx.tools.list,
        "progress": lambda: ctx.stream.progress("hello"),
        "stream": lambda: list(ctx.llm.stream("hello")),
    }
    if job.operation == "overlap":
        asyncio.run(overlap(job, ctx))
    else:
        for _ in range(job.count):
            operations[job.operation]()
    return ok((time.monotonic() - started) * 1000)
