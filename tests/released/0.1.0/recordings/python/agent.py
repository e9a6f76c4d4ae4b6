import asyncio
import random
import time
import uuid
from dataclasses import dataclass

from islet import AgentExtras, HttpError, agent, ok


@dataclass
class City:
    name: str


def add(a: int, b: int) -> int:
    """Adds two integers."""
    return a + b


@agent(id="frozen-python", version="1.0.0", description="Uses each capability", llm={"model": "openai:scripted"})
async def frozen(prompt, ctx):
    site, began, seen = ctx.env["DECLARED"], time.monotonic_ns(), {"prompt": prompt, "config": ctx.config}
    ctx.stream.intent("Starting")
    seen["random"] = [random.random(), str(uuid.uuid4())]
    seen["began"] = time.time_ns()
    seen["text"] = ctx.llm.generate(f"Say {seen['random'][1]}").text
    seen["object"] = ctx.llm.generate_object('{"name": "Lima"}', City).object
    stream = ctx.llm.stream("One piece at a time")
    async for piece in stream:
        ctx.stream.progress(piece)
    seen["streamed"] = stream.finish().text
    seen["loop"] = ctx.llm.run_tools("Add", [add]).text
    seen["tools"] = [tool.name for tool in ctx.tools.list()]
    seen["tool"] = ctx.tools.invoke("echo", {"n": 2**60 + 1}).value
    seen["binary"] = ctx.http.fetch(f"{site}/echo", method="POST", body=b"\x00\xff\xfe").content.hex()
    seen["order"] = [
        (await reply).body
        for reply in asyncio.as_completed(
            [asyncio.create_task(ctx.http.fetch_async(f"{site}/after/{ms}")) for ms in (600, 0)]
        )
    ]
    try:
        await asyncio.wait_for(ctx.http.fetch_async(f"{site}/after/600000"), 0.05)
    except TimeoutError:
        seen["gave up"] = True
    try:
        ctx.http.fetch("http://127.0.0.1:1/")
    except HttpError as error:
        seen["refused"] = [error.kind, str(error)]
    await asyncio.sleep(0.01)
    time.sleep(0.01)
    seen["took"], seen["ended"], seen["last"] = time.monotonic_ns() - began, time.time_ns(), random.random()
    ctx.stream.emit("data-took", {"ns": seen["took"]})
    return ok(seen, AgentExtras(reasoning="Used each capability"))
