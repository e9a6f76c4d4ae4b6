"""`ctx.http`, `ctx.tools` and `ctx.stream` on the host."""

from typing import Any

from wit_world.imports import http, stream, tools

from islet import (
    Http,
    HttpError,
    HttpResponse,
    StreamEmitter,
    ToolCallError,
    ToolDefinition,
    ToolReply,
    Tools,
    _json,
)
from islet._http import FetchOptions, pairs, with_content_type
from islet._pending import Pending
from islet._tools import Arguments, definition_of
from islet_runtime.call import HostCall
from islet_runtime.values import json_object, json_text, optional_text, optional_u32, text


def http_request(url: str, options: FetchOptions) -> Any:
    body, headers = options.get("body"), options.get("headers")
    if isinstance(body, str):
        # As under Friday, whose daemon sends text with the default type of `fetch`.
        body, headers = text(body, "body").encode(), with_content_type(headers, "text/plain;charset=UTF-8")
    if not isinstance(body, bytes | bytearray | memoryview | None):
        raise TypeError(f"body must be a string or bytes, not {type(body).__name__}; for JSON, pass json=")
    return http.Request(
        method=text(options["method"], "method"),
        url=text(url, "url"),
        query=[
            (text(name, "a query name"), text(value, name)) for name, value in pairs(options.get("query"))
        ],
        headers=[(text(name, "a header name"), text(value, name)) for name, value in pairs(headers)],
        body=None if body is None else bytes(body),
        timeout_ms=optional_u32(options.get("timeout_ms"), "timeout_ms"),
        retries=optional_u32(options.get("retries"), "retries"),
        follow_redirects=bool(options.get("follow_redirects", True)),
    )


def _http_response(handle: Any) -> HttpResponse:
    response = http.finish(handle)
    return HttpResponse.from_bytes(response.status, response.headers, response.body, response.url)


class HostHttp(Http):
    def _start(self, url: str, options: FetchOptions) -> Pending[HttpResponse]:
        return HostCall(HttpError, lambda: http.start(http_request(url, options)), _http_response)


def _tool_reply(handle: Any) -> ToolReply:
    reply = tools.finish_split(handle)
    raw = _json.loads_checked(reply.raw)
    if reply.text_at is not None:
        raw["content"][0]["text"] = reply.text
    return ToolReply(raw, reply.text, reply.is_error, reply.text if reply.text_is_value else reply.value)


def _tool_list(handle: Any) -> list[ToolDefinition]:
    return [definition_of(tool) for tool in tools.finish_list(handle)]


class HostTools(Tools):
    def _start(self, name: str, args: Arguments, timeout_ms: float | None) -> Pending[ToolReply]:
        def start() -> Any:
            arguments = json_object({} if args is None else args, "args")
            return tools.start(
                tools.Request(text(name, "name"), arguments, optional_u32(timeout_ms, "timeout_ms"))
            )

        return HostCall(ToolCallError, start, _tool_reply)

    def _start_list(self) -> Pending[list[ToolDefinition]]:
        return HostCall(ToolCallError, tools.start_list, _tool_list)


class HostStream(StreamEmitter):
    def progress(self, content: str, *, tool_name: str | None = None) -> None:
        stream.progress(text(str(content), "content"), optional_text(tool_name or None, "tool_name"))

    def intent(self, content: str) -> None:
        stream.intent(text(str(content), "content"))

    def emit(self, event_type: str, data: object) -> None:
        # The host sends what is not JSON as a string, so `[1/3] step` arrives too.
        may_be_json = isinstance(data, str) and data.startswith(("{", "["))
        stream.emit(text(event_type, "event_type"), text(data, "data") if may_be_json else json_text(data))
