"""Turns a method's signature into a call of an HTTP route, and the reply into its result or its error."""

import inspect
import json
from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import datetime
from functools import cache, wraps
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter

from memroute.errors import (
    ForbiddenError,
    InvalidInputError,
    MemrouteError,
    NotFoundError,
    StorageError,
    UnreachableError,
)

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])

_CONNECT_SECONDS = 10
_ERRORS: dict[int, type[MemrouteError]] = {
    400: InvalidInputError,
    401: ForbiddenError,
    403: ForbiddenError,
    404: NotFoundError,
    413: InvalidInputError,
    422: InvalidInputError,
    503: StorageError,
}


class Connection:
    def __init__(
        self, url: str, token: str, *, timeout: float | None = 600, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        """`timeout` is in seconds, for each call. `transport` is for your own certificates, proxy or retries."""
        try:
            base = httpx.URL(url.strip().rstrip("/").removesuffix("/v1"))
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InvalidInputError("url: should look like http://127.0.0.1:8700")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InvalidInputError("token: is empty, or holds a character that cannot be sent in a header")
        self._server = base.netloc.decode()
        self._http = httpx.AsyncClient(
            base_url=base,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            transport=transport,
        )

    async def open(self) -> Self:
        """Connections are made as calls need them."""
        return self

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, verb: str, path: str, arguments: dict[str, Any], result: Any, under: str | None) -> Any:
        if self._http.is_closed:
            raise MemrouteError("the client is closed")
        sending: dict[str, Any] = {"content": _encode(arguments)} if verb == "POST" else {"params": arguments}
        try:
            reply = await self._http.request(verb, f"/v1/{path}", **sending)
        except httpx.TimeoutException:
            raise UnreachableError(f"{self._server} did not answer in time") from None
        except httpx.HTTPError as error:
            raise UnreachableError(f"the call to {self._server} failed ({type(error).__name__})") from None
        try:
            body: Any = None if reply.status_code == httpx.codes.NO_CONTENT else reply.json()
            if reply.is_success:
                return _reader(result).validate_python(body[under] if under else body)
            failure = _ERRORS[reply.status_code](body["detail"])
        except (ValueError, KeyError, TypeError):  # such as the page of a gateway in front
            failure = UnreachableError(f"{self._server} answered HTTP {reply.status_code}, and not as memroute does")
        raise failure


def route(verb: str, path: str, under: str | None = None) -> Callable[[Method], Method]:
    """Gives a method its body. Arguments that `path` does not name go in a POST's JSON, or else in the query.

    `under` is the field of the reply that holds the result.
    """

    def implement(declared: Method) -> Method:
        signature = inspect.signature(declared)

        @wraps(declared)
        async def method(self: Connection, /, *args: object, **kwargs: object) -> object:
            given = signature.bind(self, *args, **kwargs).arguments
            arguments = {name: value for name, value in given.items() if name != "self" and value is not None}
            in_path = {name: _segment(name, arguments.pop(name)) for name in given if f"{{{name}}}" in path}
            return await self._call(verb, path.format(**in_path), arguments, signature.return_annotation, under)

        return cast("Method", method)

    return implement


@cache
def _reader(result: Any) -> TypeAdapter[Any]:
    return TypeAdapter(result)


def _segment(name: str, value: str) -> str:
    if value in ("", ".", "..") or "/" in value:  # these would reach another route
        raise NotFoundError(f"{name}: there is none called {value!r}")
    return quote(value, safe="")


def _encode(arguments: dict[str, Any]) -> str:
    """What is wrong with a value is left for the server to say, in the words that `Memory` would use."""

    def plain(value: object) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", exclude_none=True)
        if isinstance(value, datetime):
            return value.isoformat()
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, Iterable):
            return list(value)
        raise InvalidInputError(f"a {type(value).__name__} cannot be sent as JSON")

    return json.dumps(arguments, default=plain)
