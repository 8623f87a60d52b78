"""`Client`: the methods of `Memory`, on a remote server. It imports none of the engine."""

import inspect
import json

# mypy: disable-error-code="empty-body"
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping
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
from memroute.events import Event, Improvement, parse_events
from memroute.models import (
    DEFAULT_BUDGET,
    AuditPage,
    BlockAudit,
    BlockPage,
    BlockRecord,
    Card,
    ChannelDetail,
    ChannelList,
    Compacted,
    Conflict,
    Context,
    EntityRecord,
    ErasurePlan,
    Explanation,
    ExtractionJob,
    Fact,
    Graph,
    History,
    Ingested,
    JobState,
    KnownEntity,
    Match,
    MessagePage,
    MessageRecord,
    NewToken,
    Notice,
    Receipt,
    Source,
    Status,
    Subscribed,
    TokenRecord,
    TokenRole,
    TopicRecord,
    Verified,
    Version,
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

When = datetime | str | None

_EVENTS_AT_ONCE, _BYTES_AT_ONCE = 10_000, 8 << 20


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


class Client(Connection):
    """A memory on a server, with the methods, results and errors of `Memory`. The token decides what it may do."""

    async def ingest(self, events: Iterable[Event | Mapping[str, Any]]) -> Ingested:
        """Returns once the events are durable and searchable. One invalid event rejects them all."""
        taken = [await self._ingest(batch) for batch in _in_requests(parse_events(events))]
        return Ingested.total(taken)

    @route("POST", "events")
    async def _ingest(self, events: list[Event]) -> Ingested: ...

    @route("POST", "context")
    async def context(
        self,
        *,
        channel: str,
        speaker: str,
        text: str,
        budget: int = DEFAULT_BUDGET,
        at: datetime | str | None = None,
        as_of: datetime | str | None = None,
    ) -> Context: ...

    @route("GET", "decisions/{decision}")
    async def explain(self, decision: str) -> Explanation: ...

    @route("GET", "decisions", "decisions")
    async def decisions(self, channel: str | None = None, limit: int = 20) -> list[Explanation]: ...

    @route("POST", "facts/remember")
    async def remember(
        self,
        subject: str,
        attribute: str,
        value: str,
        *,
        channel: str,
        speaker: str | None = None,
        held_from: When = None,
        expires_at: When = None,
        lasting: bool = False,
        many: bool = False,
        id: str | None = None,
        at: When = None,
        by_model: bool = False,
    ) -> Fact: ...

    @route("POST", "facts/recall", "facts")
    async def recall(
        self,
        text: str = "",
        *,
        subject: str | None = None,
        attribute: str | None = None,
        as_of: When = None,
        known_at: When = None,
        archived: bool = False,
        limit: int = 20,
        channel: str | None = None,
        speaker: str | None = None,
    ) -> list[Fact]: ...

    @route("POST", "facts/improve")
    async def improve(
        self,
        fact: str,
        action: Improvement,
        *,
        value: str | None = None,
        other: str | None = None,
        held_from: When = None,
        reason: str = "",
        channel: str | None = None,
        speaker: str | None = None,
        by_model: bool = False,
    ) -> History: ...

    @route("POST", "facts/forget")
    async def forget(
        self, fact: str, reason: str, *, channel: str | None = None, speaker: str | None = None, by_model: bool = False
    ) -> Fact: ...

    @route("POST", "facts/pin")
    async def pin(
        self, fact: str, *, pinned: bool = True, channel: str | None = None, speaker: str | None = None
    ) -> Fact: ...

    @route("POST", "facts/history")
    async def history(self, fact: str, *, channel: str | None = None, speaker: str | None = None) -> History: ...

    @route("GET", "facts/conflicts", "conflicts")
    async def conflicts(
        self, *, limit: int = 50, channel: str | None = None, speaker: str | None = None
    ) -> list[Conflict]: ...

    @route("POST", "facts/card")
    async def card(
        self, name: str | None = None, *, as_of: When = None, channel: str | None = None, speaker: str | None = None
    ) -> Card: ...

    @route("POST", "facts/graph")
    async def graph(
        self, name: str, *, hops: int = 3, channel: str | None = None, speaker: str | None = None
    ) -> Graph: ...

    @route("GET", "facts/entities", "entities")
    async def known_entities(
        self, *, limit: int = 100, channel: str | None = None, speaker: str | None = None
    ) -> list[KnownEntity]: ...

    @route("GET", "facts/jobs", "jobs")
    async def extraction_jobs(self, *, state: JobState | None = None, limit: int = 50) -> list[ExtractionJob]: ...

    @route("POST", "facts/extract", "jobs")
    async def extract_facts(self) -> int: ...

    @route("POST", "facts/rebuild", "messages")
    async def rebuild_facts(self) -> int: ...

    @route("POST", "subscribe")
    async def subscribe(self, channel: str, subject: str | None = None, *, speaker: str | None = None) -> None: ...

    @route("POST", "unsubscribe")
    async def unsubscribe(self, channel: str, subject: str | None = None, *, speaker: str | None = None) -> None: ...

    @route("GET", "subscriptions", "subscriptions")
    async def subscriptions(self) -> list[Subscribed]: ...

    @route("POST", "notices", "notices")
    async def notices(self, *, platform: str | None = None, limit: int = 50) -> list[Notice]: ...

    @route("POST", "notices/acknowledge")
    async def acknowledge_notices(self, ids: Collection[int]) -> None: ...

    @route("POST", "search", "matches")
    async def search(
        self, text: str, *, channel: str | None = None, speaker: str | None = None, limit: int = 20
    ) -> list[Match]: ...

    @route("POST", "originals", "messages")
    async def originals(
        self, sources: Iterable[Source | Mapping[str, str]], *, channel: str, speaker: str, around: int = 0
    ) -> list[MessageRecord]: ...

    @route("GET", "messages")
    async def messages(self, channel: str, cursor: str | None = None) -> MessagePage: ...

    @route("GET", "versions", "versions")
    async def versions(self, channel: str, id: str) -> list[Version]: ...

    @route("GET", "blocks")
    async def blocks(self, channel: str, cursor: str | None = None) -> BlockPage: ...

    @route("GET", "topics", "topics")
    async def topics(self, channel: str, limit: int = 30) -> list[TopicRecord]: ...

    @route("POST", "topics/merge")
    async def merge_topics(self, channel: str, topic: int, into: int) -> None: ...

    @route("POST", "topics/move")
    async def move_message(self, channel: str, id: str, into: int | None = None) -> None: ...

    @route("GET", "channels")
    async def channels(self, limit: int = 100, offset: int = 0, *, matching: str = "") -> ChannelList: ...

    @route("GET", "channel")
    async def channel(self, channel: str, limit: int = 30) -> ChannelDetail: ...

    @route("GET", "find/channel", "channel")
    async def find_channel(self, wanted: str) -> str: ...

    @route("GET", "find/person", "person")
    async def find_person(self, wanted: str) -> str: ...

    @route("GET", "teams", "teams")
    async def teams(self) -> dict[str, list[str]]: ...

    @route("GET", "links", "links")
    async def links(self) -> list[list[str]]: ...

    @route("GET", "entities", "entities")
    async def entities(self) -> list[EntityRecord]: ...

    @route("GET", "status")
    async def status(self) -> Status: ...

    @route("POST", "retry")
    async def retry(self) -> Status: ...

    @route("POST", "reindex", "blocks")
    async def reindex(self) -> int: ...

    @route("POST", "embed")
    async def wait_for_embeddings(self) -> None: ...

    @route("POST", "compact")
    async def compact(self, before: datetime | None = None, *, dry_run: bool = False) -> Compacted: ...

    @route("POST", "blocks/recompact")
    async def recompact(self, block: str) -> Compacted: ...

    @route("POST", "blocks/restore")
    async def restore_block(self, block: str) -> BlockRecord: ...

    @route("POST", "blocks/correct")
    async def correct_keypoint(self, block: str, keypoint: int, text: str) -> BlockRecord: ...

    @route("GET", "audit")
    async def audit(self, block: str) -> BlockAudit: ...

    @route("POST", "verify")
    async def verify(self) -> Verified: ...

    @route("GET", "log")
    async def audit_log(self, cursor: str | None = None, limit: int = 50, action: str | None = None) -> AuditPage: ...

    @route("POST", "erase/plan")
    async def plan_erasure(
        self, *, person: str | None = None, channel: str | None = None, id: str | None = None
    ) -> ErasurePlan: ...

    @route("POST", "erase")
    async def erase(
        self, *, person: str | None = None, channel: str | None = None, id: str | None = None
    ) -> Receipt: ...

    @route("GET", "receipts", "receipts")
    async def receipts(self) -> list[Receipt]: ...

    @route("POST", "tokens")
    async def create_token(
        self,
        name: str,
        role: TokenRole,
        *,
        channels: Collection[str] | None = None,
        channel: str | None = None,
        speaker: str | None = None,
    ) -> NewToken: ...

    @route("DELETE", "tokens/{name}")
    async def revoke_token(self, name: str) -> None: ...

    @route("GET", "tokens", "tokens")
    async def tokens(self) -> list[TokenRecord]: ...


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
