"""A scripted HTTP server on loopback."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """`body` is bytes, text, a dict or list for JSON, or an iterator of chunks, which may raise `Hangup`."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0


class Hangup(Exception):
    """Closes the connection without finishing the reply."""


class Server(ThreadingHTTPServer):
    """Answers with `script`: a function from a `Request` to a `Reply`, or replies in order with the last repeating."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, *script, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script = list(script)
        self.requests = []
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def as_openai(self):
        """The environment that makes this server the `openai:` provider."""
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "sk-scripted-provider-key"}

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return step(request) if callable(step) else step

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(Hangup, OSError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.answer(Request(self.command, self.path, self.headers, body))
        self.server.closing.wait(reply.delay)
        self.send_response(reply.status)
        headers, body = dict(reply.headers), reply.body
        if isinstance(body, dict | list):
            headers, body = {"Content-Type": "application/json", **headers}, json.dumps(body)
        whole = isinstance(body, str | bytes)
        framing = {"Content-Length": len(encoded(body))} if whole else {"Transfer-Encoding": "chunked"}
        for name, value in {**framing, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if whole:
            self.wfile.write(b"" if self.command == "HEAD" else encoded(body))
            return
        for chunk in filter(None, map(encoded, body)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


def encoded(text):
    return text.encode() if isinstance(text, str) else text


def chat(text, finish_reason="stop", tokens=(3, 2), delay=0, **message):
    """A reply in the format of OpenAI's Chat Completions."""
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text, **message},
        "finish_reason": finish_reason,
    }
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}
    return Reply({"id": "c", "model": "scripted", "choices": [choice], "usage": usage}, delay=delay)


def chat_calling(*calls):
    """A reply in that format that calls tools, each given as its name and arguments. Ids are c0, c1 and so on."""
    tool_calls = [
        {
            "id": f"c{number}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for number, (name, arguments) in enumerate(calls)
    ]
    return chat(None, "tool_calls", tool_calls=tool_calls)


def chat_stream(pieces):
    """A streamed reply in that format. `pieces` may be a generator that sleeps or raises `Hangup`."""

    def events():
        for piece in pieces:
            yield {"choices": [{"index": 0, "delta": {"content": piece}}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        yield {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}}

    def lines():
        yield from (f"data: {json.dumps(event)}\n\n" for event in events())
        yield "data: [DONE]\n\n"

    return Reply(lines(), headers={"Content-Type": "text/event-stream"})
