"""Each provider's wire format, so that a scripted server can play one turn as any of them.

provider = PROVIDERS["anthropic"]
api = server(provider.play(Turn("Hello")))
probe.call({"llm": {"model": provider.model, "prompt": "Hi"}}, env=provider.env(api))
"""

import json
from dataclasses import dataclass, field

from servers import Reply

KEY = "sk-scripted-Zm9vYmFy-0123456789"
EVENT_STREAM = {"Content-Type": "text/event-stream"}


@dataclass
class Turn:
    """What a model says. `calls` are pairs of a name and arguments, and `finish` is the WIT's reason."""

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = "stop"
    signature: str | None = None
    prompt_tokens: int = 11
    completion_tokens: int = 7
    piece_size: int = 4

    def split(self, text):
        return [text[start : start + self.piece_size] for start in range(0, len(text), self.piece_size)]


def event(data, name=None, end="\n"):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return ((f"event: {name}{end}" if name else "") + f"data: {text}{end}{end}").encode()


@dataclass
class Provider:
    prefix: str
    key_variable: str
    url_variable: str
    base_path: str = ""

    @property
    def model(self):
        return f"{self.prefix}:scripted"

    def env(self, server):
        return {self.url_variable: server.url + self.base_path, self.key_variable: KEY}

    def streams(self, request):
        return request.json.get("stream", False)

    def play(self, turn):
        """A step of a server's script, which streams `turn` if it is asked to."""
        return lambda request: (
            Reply(iter(self.events(turn)), headers=EVENT_STREAM)
            if self.streams(request)
            else Reply(self.whole(turn))
        )


class ChatCompletions(Provider):
    def key(self, request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ")

    def finish(self, turn):
        return "tool_calls" if turn.calls and turn.finish == "stop" else turn.finish.replace("-", "_")

    def usage(self, turn):
        counts = {"prompt_tokens": turn.prompt_tokens, "completion_tokens": turn.completion_tokens}
        return {**counts, "total_tokens": sum(counts.values())}

    def call(self, index, name, arguments):
        return {"id": f"id{index}", "type": "function", "function": {"name": name, "arguments": arguments}}

    def reasoning(self, **fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    def whole(self, turn):
        message = {"role": "assistant", "content": turn.text or None, "refusal": None}
        if turn.calls:
            message["tool_calls"] = [
                self.call(n, name, json.dumps(it)) for n, (name, it) in enumerate(turn.calls)
            ]
        if turn.signature:
            message |= self.reasoning(text="Let me see", signature=turn.signature)
        choice = {"index": 0, "message": message, "finish_reason": self.finish(turn)}
        return {"object": "chat.completion", "choices": [choice], "usage": self.usage(turn)}

    def chunk(self, delta, finish=None, **rest):
        return event(
            {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": None, **rest}
        )

    def events(self, turn):
        if self.prefix == "openrouter":
            yield b": OPENROUTER PROCESSING\n\n"
        yield self.chunk({"role": "assistant", "content": ""})
        if turn.signature:
            for fields in ({"text": "Let me"}, {"text": " see"}, {"signature": turn.signature}):
                yield self.chunk(self.reasoning(**fields))
        yield from (self.chunk({"content": piece}) for piece in turn.split(turn.text))
        for index, (name, arguments) in enumerate(turn.calls):
            yield self.chunk({"tool_calls": [{"index": index, **self.call(index, name, "")}]})
            for piece in turn.split(json.dumps(arguments)):
                yield self.chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        if self.prefix == "groq":
            yield self.chunk({}, self.finish(turn), x_groq={"usage": self.usage(turn)})
        else:
            yield self.chunk({}, self.finish(turn))
            yield event({"choices": [], "usage": self.usage(turn)})
        yield event("[DONE]")

    def error(self, status, message):
        return {"error": {"message": message, "code": status}}


class Anthropic(Provider):
    def key(self, request):
        return request.headers.get("x-api-key", "")

    def finish(self, turn):
        stop = "tool_use" if turn.calls else "end_turn"
        return {"stop": stop, "length": "max_tokens", "content-filter": "refusal"}[turn.finish]

    def whole(self, turn):
        content = [{"type": "thinking", "thinking": "Let me see", "signature": turn.signature}] * bool(
            turn.signature
        )
        content += [{"type": "text", "text": turn.text}] * bool(turn.text)
        for index, (name, arguments) in enumerate(turn.calls):
            content.append({"type": "tool_use", "id": f"id{index}", "name": name, "input": arguments})
        usage = {"input_tokens": 1, "cache_read_input_tokens": turn.prompt_tokens - 1}
        usage["output_tokens"] = turn.completion_tokens
        return {"type": "message", "content": content, "stop_reason": self.finish(turn), "usage": usage}

    def deltas(self, block, turn):
        """Empties `block` as the start of a stream has it, and gives what fills it."""
        if block["type"] == "tool_use":
            text, block["input"] = json.dumps(block["input"]) if block["input"] else "", {}
            return [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *turn.split(text)]]
        kind = block["type"]
        text, block[kind] = block[kind], ""
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in turn.split(text)]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block.pop("signature")})
        return deltas

    def events(self, turn):
        def named(name, **fields):
            return event({"type": name, **fields}, name)

        message = self.whole(turn)
        usage = {**message["usage"], "output_tokens": 1}
        yield named("message_start", message={"content": [], "stop_reason": None, "usage": usage})
        yield named("ping")
        for index, block in enumerate(message["content"]):
            deltas = self.deltas(block, turn)
            yield named("content_block_start", index=index, content_block=block)
            yield from (named("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield named("content_block_stop", index=index)
        delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield named("message_delta", delta=delta, usage={"output_tokens": turn.completion_tokens})
        yield named("message_stop")

    def error(self, status, message):
        kind = {400: "invalid_request_error", 429: "rate_limit_error"}.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


class Google(Provider):
    def key(self, request):
        return request.headers.get("x-goog-api-key", "")

    def streams(self, request):
        return request.path.endswith(":streamGenerateContent?alt=sse")

    def last_parts(self, turn):
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]
        parts = parts or [{"text": ""}]
        if turn.signature:
            parts[0]["thoughtSignature"] = turn.signature
        return parts

    def reply(self, parts, turn=None):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        if not turn:
            return {"candidates": [candidate]}
        candidate["finishReason"] = {"stop": "STOP", "length": "MAX_TOKENS", "content-filter": "SAFETY"}[
            turn.finish
        ]
        usage = {"promptTokenCount": turn.prompt_tokens, "thoughtsTokenCount": 1}
        usage["candidatesTokenCount"] = turn.completion_tokens - 1
        return {"candidates": [candidate], "usageMetadata": usage}

    def whole(self, turn):
        return self.reply([{"text": turn.text}, *self.last_parts(turn)], turn)

    def events(self, turn):
        yield from (event(self.reply([{"text": piece}]), end="\r\n") for piece in turn.split(turn.text))
        yield event(self.reply(self.last_parts(turn), turn), end="\r\n")

    def error(self, status, message):
        return {"error": {"code": status, "message": message, "status": "UNKNOWN"}}


PROVIDERS = {
    provider.prefix: provider
    for provider in [
        Anthropic("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ChatCompletions("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
        Google("google", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ChatCompletions("groq", "GROQ_API_KEY", "GROQ_BASE_URL"),
        ChatCompletions("openrouter", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "/api/v1"),
        ChatCompletions("local", "LOCAL_API_KEY", "LOCAL_BASE_URL", "/v1"),
    ]
}
ANTHROPIC, OPENAI, GOOGLE = WIRE_FORMATS = [PROVIDERS[prefix] for prefix in ("anthropic", "openai", "google")]


def ask(probe, provider, server, **request):
    """The outcome of one generation by `provider`, played by `server`."""
    request = {"model": provider.model, **({} if "messages" in request else {"prompt": "Hi"}), **request}
    return probe.call({"llm": request}, env=provider.env(server))
