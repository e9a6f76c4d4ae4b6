"""Answers a question from several web pages, which it reads all at once.

islet run examples/research-python \
    '{"question": "What is WASI?", "urls": ["https://en.wikipedia.org/wiki/WebAssembly"]}'
"""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from page_text import visible_text

from islet import AgentContext, AgentResult, CapabilityError, agent, err, ok

PAGE_CHARACTERS = 20_000


@dataclass
class Request:
    question: str
    urls: Annotated[list[str], "The pages to read"]
    patience_seconds: Annotated[float, "How long to spend on any one page"] = 60


@dataclass
class Notes:
    facts: Annotated[list[str], "What the page says that bears on the question; empty if nothing does"]


@dataclass
class Source:
    url: str
    facts: list[str]
    problem: str | None = None


@dataclass
class Report:
    answer: str
    sources: list[Source]


async def read(ctx: AgentContext, request: Request, url: str) -> Source:
    try:
        async with asyncio.timeout(request.patience_seconds):
            page = await ctx.http.fetch_async(url, headers={"User-Agent": "islet-research-example"})
            text = visible_text(page.raise_for_status().body)[:PAGE_CHARACTERS]
            reply = await ctx.llm.generate_object_async(
                f"Question: {request.question}\n\nPage:\n{text}", Notes, system="Take notes from the page."
            )
    except TimeoutError:
        return Source(url, [], "it took too long")
    except CapabilityError as error:
        return Source(url, [], f"{error.kind}: {error}")
    ctx.stream.progress(f"Read {url}")
    return Source(url, reply.object.facts)


@agent(
    id="research",
    version="1.0.0",
    description="Answers a question from the web pages that it is given",
    output_schema=Report,
    llm={"provider": "anthropic", "model": "claude-haiku-4-5"},
    http_hosts=["*.wikipedia.org"],
)
async def research(request: Request, ctx: AgentContext) -> AgentResult:
    sources = await asyncio.gather(*(read(ctx, request, url) for url in request.urls))
    notes = [f"- {fact} ({source.url})" for source in sources for fact in source.facts]
    if not notes:
        problems = [f"{source.url}: {source.problem}" for source in sources if source.problem]
        return err("\n".join(["No page had anything on the question.", *problems]))

    ctx.stream.intent("Writing the answer")
    answer = ctx.llm.stream(
        "\n".join([request.question, *notes]), system="Answer briefly, from the notes alone."
    )
    async for piece in answer:
        ctx.stream.emit("data-answer", {"text": piece})
    return ok(Report(answer.finish().text or "", sources))
