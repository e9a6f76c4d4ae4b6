"""HTTP, to the hosts that the operator granted."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from json import JSONDecodeError
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypedDict, TypeVar, Unpack, overload
from urllib.parse import urlencode

from islet import _json
from islet._convert import convert
from islet._errors import HttpError, also, outside_host, raising
from islet._pending import Pending

T = TypeVar("T")
Pairs: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]


class FetchOptions(TypedDict, total=False):
    """The keywords of `Http.fetch`."""

    method: str
    headers: Pairs | None
    query: Pairs | None
    body: str | bytes | None
    json: object
    timeout_ms: float | None
    retries: int | None
    follow_redirects: bool


@dataclass
class HttpResponse:
    """An answer of any status. `body` is its text, read as UTF-8; `content` is its bytes."""

    status: int
    headers: dict[str, str]
    body: str
    url: str = ""

    @classmethod
    def from_bytes(cls, status: int, headers: list[tuple[str, str]], content: bytes, url: str = "") -> Self:
        """Builds a response from header pairs, with names in lower case, and a body that need not be text."""
        values: dict[str, list[str]] = {}
        for name, value in headers:
            values.setdefault(name, []).append(value)
        # Cookies hold commas, so they cannot be joined.
        joined = {
            name: each[-1] if name == "set-cookie" else ", ".join(each) for name, each in values.items()
        }
        response = cls(status, joined, "", url)
        del response.body
        vars(response).update(content=content, header_list=headers)
        return response

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> str:
            # A download may be large and binary, so `body` is decoded on first use.
            if name != "body" or "content" not in vars(self):
                raise AttributeError(f"'HttpResponse' object has no attribute {name!r}", name=name, obj=self)
            self.body = self.content.decode("utf-8-sig", "replace")
            return self.body

    @cached_property
    def content(self) -> bytes:
        """The body, byte for byte."""
        return self.body.encode()

    @cached_property
    def header_list(self) -> list[tuple[str, str]]:
        """The headers, with one pair for each value of a repeated name."""
        return list(self.headers.items())

    @property
    def ok(self) -> bool:
        """Whether the status is 2xx."""
        return 200 <= self.status < 300

    def raise_for_status(self) -> Self:
        """Raises an `upstream` error if the status is 400 or more."""
        if self.status >= 400:
            raise HttpError(f"HTTP status {self.status}: {self.body[:200]}", "upstream", self.status)
        return self

    @overload
    def json(self) -> Any: ...
    @overload
    def json(self, schema: type[T]) -> T: ...
    def json(self, schema: Any = Any) -> Any:
        """The body as JSON, checked against a type if one is given. The `decode` error is a ValueError too."""
        try:
            return convert(_json.loads(self.body), schema)
        except ValueError as cause:
            error = also(HttpError, type(cause), f"cannot decode the response body: {cause}", "decode")
            if isinstance(cause, JSONDecodeError):
                vars(error).update(vars(cause))
            raise error from None


def pairs(given: Pairs | None) -> list[tuple[str, str]]:
    """Flattens headers or a query: a list repeats its name, None is left out, and a bool is lower case."""
    return [
        (name, _scalar(name, each))
        for name, value in (given.items() if isinstance(given, Mapping) else given or ())
        for each in (value if isinstance(value, list | tuple) else [value])
        if each is not None
    ]


def _scalar(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return _json.dumps(value)
    raise TypeError(f"the value of {name} must be a string or a number, not {type(value).__name__}")


def with_content_type(headers: Pairs | None, content_type: str) -> list[tuple[str, str]]:
    given = pairs(headers)
    if any(name.lower() == "content-type" for name, _ in given):
        return given
    return [*given, ("content-type", content_type)]


def _prepare(options: FetchOptions) -> FetchOptions:
    if unknown := options.keys() - FetchOptions.__optional_keys__:
        raise TypeError(f"fetch() got an unexpected keyword argument {min(unknown)!r}")
    request: FetchOptions = {"method": "GET", **options}
    if (value := request.pop("json", None)) is not None:
        with raising(HttpError, "invalid-request"):
            if request.get("body") is not None:
                raise ValueError("give either body or json, not both")
            request["body"] = _json.dumps(value)
            headers = with_content_type(request.get("headers"), "application/json")
            # A dict is easier to assert on, but cannot repeat a name.
            request["headers"] = dict(headers) if len(dict(headers)) == len(headers) else headers
    return request


class Http:
    """Makes requests. `http_fetch` takes and gives the JSON text of Friday's `http.fetch`."""

    def __init__(self, http_fetch: Callable[[str], str] | None = None) -> None:
        self._http_fetch = http_fetch

    def fetch(self, url: str, **options: Unpack[FetchOptions]) -> HttpResponse:
        """Sends a request and waits for its answer. A status such as 404 is an answer, not an error."""
        return self._start(url, _prepare(options)).result()

    async def fetch_async(self, url: str, **options: Unpack[FetchOptions]) -> HttpResponse:
        """`fetch`, while other tasks run."""
        return await self._start(url, _prepare(options)).outcome()

    def _start(self, url: str, options: FetchOptions) -> Pending[HttpResponse]:
        def exchange() -> HttpResponse:
            if self._http_fetch is None:
                raise outside_host(HttpError, "HTTP")
            with raising(HttpError):
                query = urlencode(pairs(options.pop("query", None)))
                target = f"{url}{'&' if '?' in url else '?'}{query}" if query else url
                request = {name: value for name, value in options.items() if value is not None}
                reply = _json.loads(self._http_fetch(_json.dumps({"url": target, **request})))
                return HttpResponse(reply["status"], reply.get("headers", {}), reply.get("body", ""), target)

        return Pending(exchange)
