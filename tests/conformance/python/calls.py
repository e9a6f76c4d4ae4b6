"""The steps that call a capability."""

from dataclasses import dataclass

from islet import ToolCall, ToolDefinition, image


@dataclass
class Order:
    item: str
    quantity: int


def add(a: int, b: int) -> int:
    """Adds two integers."""
    return a + b


def given(step, *keys):
    return {key: step[key] for key in keys if key in step}


def content_of(step):
    return bytes.fromhex(step["hex"]) if "hex" in step else step.get("body")


def message(turn):
    parts = [{"type": "text", "text": turn["text"]}] if "text" in turn else []
    if picture := turn.get("image"):
        parts.append(image(bytes.fromhex(picture["hex"]), picture["media_type"]))
    parts += [ToolCall(**call).part() for call in turn.get("tool_calls", [])]
    for result in turn.get("tool_results", []):
        call = ToolCall(result["call_id"], result["name"], {})
        parts.append(call.result(result["content"], is_error=result["is_error"]))
    return {"role": turn["role"], "content": parts, **given(turn, "signature")}


def tuning(step):
    options = given(step, "model", "max_tokens", "temperature", "provider_options", "timeout_ms")
    tools = {tool["name"]: ToolDefinition(**tool) for tool in step.get("tools", [])}
    if tools:
        options["tools"] = list(tools.values())
    if choice := step.get("tool_choice"):
        options["tool_choice"] = tools.get(choice, choice)
    return options


def usage_of(response):
    return {key: response.usage.get(key) for key in ("prompt_tokens", "completion_tokens")}


def describe(response, step):
    if step.get("read") != "all":
        return response.text
    fields = {name: getattr(response, name) for name in ("text", "tool_calls", "model", "finish_reason")}
    return {**fields, "signature": response.message.get("signature"), "usage": usage_of(response)}


class Calls:
    """Uses the blocking methods until steps have to overlap, so that the cases reach both forms."""

    def __init__(self, ctx, overlapping):
        self.ctx, self.overlapping = ctx, overlapping

    async def use(self, method, /, *args, **options):
        if self.overlapping:
            return await getattr(method.__self__, f"{method.__name__}_async")(*args, **options)
        return method(*args, **options)

    async def llm(self, step):
        messages = [*map(message, step["messages"])] if "messages" in step else step["text"]
        schema = Order if step.get("read") == "order" else step.get("output_schema")
        if schema is not None:
            return (await self.use(self.ctx.llm.generate_object, messages, schema, **tuning(step))).object
        if not step.get("streaming"):
            return describe(await self.use(self.ctx.llm.generate, messages, **tuning(step)), step)
        with self.ctx.llm.stream(messages, **tuning(step)) as stream:
            taken = 0
            while piece := await anext(stream, None) if self.overlapping else next(stream, None):
                self.ctx.stream.progress(piece)
                taken += 1
                if taken == step.get("take"):
                    return None
            return describe(await self.use(stream.finish), step)

    async def run_tools(self, step):
        tools = [*await self.tools(step), add]
        run = await self.use(
            self.ctx.llm.run_tools, step["text"], tools, **given(step, "max_steps"), **tuning(step)
        )
        return {"text": run.text, "steps": run.steps, "usage": usage_of(run)}

    async def http(self, step):
        options = given(
            step, "method", "query", "headers", "json", "timeout_ms", "retries", "follow_redirects"
        )
        response = await self.use(self.ctx.http.fetch, step["url"], body=content_of(step), **options)
        if step.get("check"):
            response.raise_for_status()
        match step.get("read"):
            case "all":
                return {"status": response.status, "url": response.url, "text": response.body}
            case "hex":
                return response.content.hex()
            case "header":
                return response.headers.get(step["name"], "")
            case "json":
                return response.json()
            case "order":
                return response.json(Order)
        return response.body

    async def tool(self, step):
        method = self.ctx.tools.invoke if "read" in step else self.ctx.tools.call
        reply = await self.use(method, step["name"], step.get("data"), **given(step, "timeout_ms"))
        match step.get("read"):
            case None:
                return reply
            case "order":
                return reply.parse(Order)
            case field:
                return getattr(reply, field)

    async def tools(self, step):
        return await self.use(self.ctx.tools.list)

    async def create_artifact(self, step):
        options = {"mime_type": step.get("mime_type"), "file_name": step.get("name")}
        return self.ctx.tools.create_artifact(step["text"], step["summary"], content_of(step), **options)
