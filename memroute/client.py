"""`Client`: the methods of `Memory`, on a remote server. It imports none of the engine."""

import json
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter

from memroute.api.operations import Events, Operations
from memroute.api.registry import Operation, error_of
from memroute.errors import InvalidInputError, MemrouteError, NotFoundError, UnreachableError
from memroute.events import Event, parse_events
from memroute.models import Ingested, Progress

_CONNECT_SECONDS = 10
_EVENTS_AT_ONCE, _BYTES_AT_ONCE = 10_000, 8 << 20


class Client(Operations):
    """A memory on a server, with the methods, results and errors of `Memory`. The token decides what it may do.

    `timeout` is in seconds, for each call. `transport` is for your own certificates, proxy or retries.
    """

    def __init__(
        self, url: str, token: str, *, timeout: float | None = 600, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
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
        """Does nothing, since connections are made as calls need them. It is here to match `Memory.open`."""
        return self

    async def close(self) -> None:
        """Close the connections. The client cannot be used afterwards."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ingest(self, events: Events, *, actor: str | None = None) -> Ingested:
        """Record events, and return once they are durable and searchable. One invalid event rejects them all.

        A large batch is sent in several requests. If a later one is refused, the earlier ones stand.
        """
        send = super().ingest
        return Ingested.total([await send(batch) for batch in _in_requests(parse_events(events))])

    async def _call(
        self,
        operation: Operation,
        arguments: dict[str, Any],
        actor: str | None = None,
        progress: Progress | None = None,
    ) -> Any:
        if self._http.is_closed:
            raise MemrouteError("the client is closed")
        given = {name: value for name, value in arguments.items() if value is not None}
        in_path = {name: _segment(name, given.pop(name)) for name in arguments if f"{{{name}}}" in operation.path}
        encoded = json.dumps(given, default=_plain)
        sending: dict[str, Any] = {"content": encoded} if operation.verb == "POST" else {"params": json.loads(encoded)}
        try:
            reply = await self._http.request(operation.verb, f"/v1/{operation.path.format(**in_path)}", **sending)
        except httpx.TimeoutException:
            raise UnreachableError(f"{self._server} did not answer in time") from None
        except httpx.HTTPError as error:
            raise UnreachableError(f"the call to {self._server} failed ({type(error).__name__})") from None
        read = _reader(operation.signature.return_annotation).validate_python
        try:
            body: Any = None if reply.status_code == httpx.codes.NO_CONTENT else reply.json()
            if reply.is_success:
                return read(body[operation.under] if operation.under else body)
            if "partial" in body:
                return read(body["partial"])
            failure = error_of(reply.status_code)(body["detail"])
        except (ValueError, KeyError, TypeError):  # such as the page of a gateway in front
            failure = UnreachableError(f"{self._server} answered HTTP {reply.status_code}, and not as memroute does")
        raise failure


@cache
def _reader(result: Any) -> TypeAdapter[Any]:
    return TypeAdapter(result)


def _segment(name: str, value: str) -> str:
    if value in ("", ".", "..") or "/" in value:  # these would reach another route
        raise NotFoundError(f"{name}: there is none called {value!r}")
    return quote(value, safe="")


def _plain(value: BaseModel | datetime) -> object:
    return value.isoformat() if isinstance(value, datetime) else value.model_dump(mode="json", exclude_none=True)


def _in_requests(events: list[Event]) -> Iterator[list[Event]]:
    batch, size = list[Event](), 0
    for event in events:
        length = len(event.model_dump_json(exclude_none=True).encode())
        if batch and (len(batch) == _EVENTS_AT_ONCE or size + length > _BYTES_AT_ONCE):
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += length
    yield batch
