"""An MCP server that misbehaves on request. It speaks stdio, or HTTP on loopback under --http."""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("--name", default="test", help="what the tool `who` answers")
parser.add_argument("--log", help="a file that gets each message received, and each process id")
parser.add_argument("--http", choices=["json", "sse"], help="serve HTTP, and print the port")
parser.add_argument("--token", help="the bearer token that HTTP requests need")
parser.add_argument("--start-after", type=float, default=0)
parser.add_argument("--extra-tools", type=int, default=0)
parser.add_argument("--endless-pages", action="store_true")
parser.add_argument("--no-handshake", action="store_true", help="speak only MCP 2026-07-28")
parser.add_argument("--stubborn", action="store_true", help="ignore SIGTERM and EOF, with a like child")
parser.add_argument("--read-only", help="the tool that is marked so")
options = parser.parse_args()

PAGE = 10
tools = {}
sessions = set()
meetings = {}
writing = threading.Lock()


class RpcError(Exception):
    pass


def log(entry):
    if options.log:
        with open(options.log, "a") as file:
            file.write(json.dumps(entry) + "\n")


def tool(function):
    tools[function.__name__] = function
    return function


def text(value, **rest):
    return {"content": [{"type": "text", "text": json.dumps(value)}], **rest}


@tool
def who(_write):
    return text({"name": options.name, "pid": os.getpid(), "cwd": os.getcwd()})


@tool
def echo(_write, **arguments):
    return text(arguments, structuredContent=arguments)


@tool
def environment(_write):
    return text(dict(os.environ))


@tool
def meet(_write, count):
    """Returns only once `count` calls are in flight together."""
    meetings.setdefault(count, threading.Barrier(count)).wait()
    return text(os.getpid())


@tool
def hang(_write):
    threading.Event().wait()


@tool
def die(_write):
    os._exit(7)


@tool
def garbage(write):
    for line in [b"Listening...", b"", b"[1, 2"]:
        write(line)
    # Either of these ends an event stream.
    if not options.http:
        write(b"\xff\xfe\x00")
        write(b'{"jsonrpc": "2.0", "id": 999, "result": {}}')
    return text("still here")


@tool
def nonsense(_write):
    return {"content": 42}


@tool
def endless(write):
    while True:
        write(b"x" * (1 << 20), whole=False)


@tool
def chatter(_write, variable):
    sys.stderr.write(f"\x1b[2Jchatter with {os.environ[variable]}\n" + "y" * (1 << 20) + "\n")
    sys.stderr.flush()
    return text("said")


@tool
def refuse(_write, variable, code=None):
    message = f"bad value {os.environ[variable]}"
    if code:
        raise RpcError({"code": code, "message": message})
    return text(message, isError=True)


@tool
def swap(write):
    """Replaces itself with a tool named `swapped`."""
    del tools["swap"]
    tools["swapped"] = who
    write(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}).encode())
    return text("swapped")


@tool
def forget(_write):
    sessions.clear()
    return text("forgotten")


def list_tools(cursor):
    start = int(cursor or 0)
    names = list(tools)[start : start + PAGE]
    page = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    for listed in page["tools"]:
        if listed["name"] == options.read_only:
            listed["annotations"] = {"readOnlyHint": True}
    if start + PAGE < len(tools) or options.endless_pages:
        page["nextCursor"] = str(min(start + PAGE, len(tools)))
    return page


def result_of(method, params, write):
    about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "test", "version": "1"}}
    if method == "initialize" and not options.no_handshake:
        return {"protocolVersion": params["protocolVersion"], **about}
    if method == "server/discover":
        caching = {"ttlMs": 0, "cacheScope": "private"}
        return {"resultType": "complete", "supportedVersions": ["2026-07-28"], **about, **caching}
    if method == "tools/list":
        return list_tools(params.get("cursor"))
    if method == "tools/call":
        return tools[params["name"]](write, **params["arguments"])
    if method == "ping":
        return {}
    raise RpcError({"code": -32601, "message": "Method not found"})


def answer(request, write):
    try:
        outcome = {"result": result_of(request["method"], request.get("params") or {}, write)}
    except RpcError as error:
        outcome = {"error": error.args[0]}
    write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode())


def receive(data):
    """Logs a message, and gives it back if it needs an answer."""
    message = json.loads(data)
    log(message)
    return message if "id" in message and "method" in message else None


def serve_stdio():
    def write(data, whole=True):
        with writing:
            sys.stdout.buffer.write(data + b"\n" * whole)
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        if request := receive(line):
            threading.Thread(target=answer, args=(request, write), daemon=True).start()
    log({"method": "end of input"})
    if options.stubborn:
        threading.Event().wait()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        session = self.headers["mcp-session-id"]
        if options.token and self.headers["authorization"] != f"Bearer {options.token}":
            return self.send_error(401, explain=f"Not accepted: {self.headers['authorization']}")
        if session and session not in sessions:
            return self.send_error(404)
        request = receive(body)
        self.send_response(200 if request else 202)
        if not session:
            sessions.add(session := uuid.uuid4().hex)
            self.send_header("mcp-session-id", session)
        self.send_header("content-type", "text/event-stream" if options.http == "sse" else "application/json")
        self.end_headers()
        if request:
            answer(request, self.write)

    def do_DELETE(self):
        log({"method": "end of session"})
        self.send_response(204)
        self.end_headers()

    def do_GET(self):
        self.send_error(405)

    def write(self, data, whole=True):
        self.wfile.write(b"data: " + data + b"\n\n" * whole if options.http == "sse" else data)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


log({"pid": os.getpid()})
if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log({"pid": subprocess.Popen(["sleep", "300"]).pid})
tools.update({f"extra_{number}": who for number in range(options.extra_tools)})
time.sleep(options.start_after)
if options.http:
    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    serve_stdio()
