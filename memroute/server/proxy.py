"""An OpenAI-compatible endpoint that adds memory to each request, passes it to the LLM and records the conversation.

The file has three parts: reading OpenAI's chat format, recording the turns, and the routes.
"""

import asyncio
import json
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import ASGIApp, Receive, Scope, Send

from memroute import clock, events
from memroute.api.chat import ingest
from memroute.errors import InvalidInputError, MemrouteError, NotFoundError, StorageError
from memroute.events import MAX_TEXT_CHARACTERS, Address, MessageId, Name
from memroute.ingest import intake
from memroute.ingest.intake import IntakeResult
from memroute.llm import ChatMessage, Llm, LlmError, LlmTimeoutError, Path, open_session, without_reasoning
from memroute.memory import Memory
from memroute.models import MAX_BUDGET, checked
from memroute.priority import in_thread
from memroute.prompting import ASSISTANT, ASSISTANTS_NAME
from memroute.server.guard import ChannelReader, ChannelWriter, own_header
from memroute.services import Services
from memroute.store import Connection, channels, messages, provenance
from memroute.store.messages import StoredMessage

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession


_REPEATS_WITHIN = clock.HOUR  # longer than three tries that each time out
MOST_TURNS = 1000  # of one request; a longer run of them is a history, which an import is for
_LOOK_BACK = 20  # messages of the speaker's, beyond as many as were sent
_LATEST_READ = 20  # messages of a turn's topic, to find its answers among

log = logging.getLogger(__name__)

T = TypeVar("T")

_HEAD_START_SECONDS = 0.01  # for a reply to go out before applying it competes for the interpreter

# The caller's own credentials and cookies are for this server alone.
_SENT_ON = (
    *(b"accept", b"user-agent", b"openai-beta", b"idempotency-key"),
    *(b"x-client-request-id", b"http-referer", b"x-title"),
)
_KEPT_BACK = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"trailer", b"upgrade", b"alt-svc", b"set-cookie"),
    *(b"content-length", b"content-encoding", b"date", b"server", b"strict-transport-security"),
}

Header = tuple[bytes, bytes]


class Options(BaseModel):
    """memroute's own options in a request, given under `memroute` in the body or in `X-Memroute-` headers."""

    model_config = ConfigDict(extra="forbid")

    channel: Address | None = None
    speaker: Address | None = None
    name: Name | None = None
    id: MessageId | None = None
    budget: Annotated[int, Field(ge=0, le=MAX_BUDGET)] | None = None
    shareable: bool | None = None


class CompletionRequest(BaseModel):
    """The fields of a chat completion request that the proxy reads. The others are passed on untouched."""

    messages: Annotated[list[ChatMessage], Field(fail_fast=True)]
    memroute: Options = Options()


class Latest(NamedTuple):
    """The last turns of the last person to speak."""

    texts: list[str]
    name: str | None
    after: str | None
    is_continued: bool  # the model has begun on them, and now gets a tool's result


def parse_body(raw: bytes) -> dict[str, Any]:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InvalidInputError("the body should be a JSON object with `messages`")
    return body


def latest_turns(conversation: CompletionRequest) -> Latest:
    said = [message for message in conversation.messages if message.role not in ("system", "developer")]
    newest_first = _without_tool_media(said)[::-1]
    since = len(list(takewhile(lambda message: message.role != "user", newest_first)))
    if not (rest := newest_first[since:]):
        return Latest([], None, None, False)
    name = rest[0].name
    own = list(takewhile(lambda message: message.role == "user" and message.name == name, rest))
    after = next((without_reasoning("".join(message.texts)) for message in rest if message.role == "assistant"), None)
    texts = [text for message in reversed(own) if (text := "\n".join(message.texts)).strip()]
    return Latest(texts, name if isinstance(name, str) else None, after, since > 0)


def _without_tool_media(said: list[ChatMessage]) -> list[ChatMessage]:
    """A tool's result can hold only text, so frameworks send its images and files in user turns right after it."""
    kept: list[ChatMessage] = []
    for message in said:
        has_media = isinstance(message.content, list) and len(message.texts) < len(message.content)
        if not (message.role == "user" and has_media and kept and kept[-1].role in ("tool", "function")):
            kept.append(message)
    return kept


class _Choice(BaseModel):
    """One choice of a completion, or of a streamed chunk."""

    index: int | None = None
    message: ChatMessage | None = None
    delta: ChatMessage | None = None
    finish_reason: Any = None


class _Completion(BaseModel):
    """The fields of a completion, or of a streamed chunk, that the proxy reads."""

    choices: list[_Choice] | None = None
    error: Any = None


class Answer:
    """Collects the text of the first choice, from a whole reply or from a stream in chunks of any size."""

    def __init__(self) -> None:
        self.is_complete = self.has_failed = False
        self._pieces: list[str] = []
        self._unread = bytearray()

    @property
    def text(self) -> str:
        return without_reasoning("".join(self._pieces))

    def read_whole(self, body: bytes) -> None:
        self._read(body)
        self.is_complete = True

    def read_stream(self, chunk: bytes) -> None:
        self._unread += chunk
        if b"\n" not in chunk:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for field, _, value in (line.partition(b":") for line in lines):
            if field == b"data" and value.strip() == b"[DONE]":
                self.is_complete = True
            elif field == b"data" and value.strip():
                self._read(value)

    def _read(self, document: bytes | bytearray) -> None:
        try:
            completion = _Completion.model_validate(json.loads(document))
        except ValueError:  # a part of the answer may be missing, so none of it is kept
            self.has_failed = True
            return
        self.has_failed |= bool(completion.error)
        for choice in completion.choices or ():
            if not choice.index:
                self._pieces += said.texts if (said := choice.message or choice.delta) else []
                self.is_complete |= bool(choice.finish_reason)
                self.has_failed |= choice.finish_reason == "error"


class Turns(NamedTuple):
    """What the speaker has said since the last reply."""

    channel: str
    speaker: str
    texts: Sequence[str]
    after: str | None  # that reply, as the client has it
    is_repeat: bool  # the request shows that they were sent before: it is a retry, or brings a tool's result
    name: str | None = None
    id: str | None = None  # the client's own, for the last of them
    is_shareable: bool = False  # the client says that its own prompts may be shown wherever the reply is

    def messages(self) -> list[events.Message]:
        """The turns as events.

        If the client gives an id, only the last: it sent the others earlier, with their own ids.
        """
        if len(self.texts) > MOST_TURNS:
            raise InvalidInputError(f"messages: at most {MOST_TURNS:,} user turns may follow the last reply")
        place = {"channel": self.channel, "author": self.speaker, "name": self.name}
        texts = self.texts[-1:] if self.id else self.texts
        return [checked(events.Message, **place, id=self.id or _new_id(), text=text) for text in texts]


class RecordedQuestion(NamedTuple):
    """The stored message and the decision that a reply will refer to."""

    channel: str
    id: str | None
    decision: str | None


def record_turns(services: Services, turns: Turns, decision: str, actor: str) -> RecordedQuestion:
    """Store the turns that are new, since a client sends the whole conversation each time.

    Calls for one speaker and channel must not overlap.
    """
    said = turns.messages()
    with services.write() as connection:
        known = _recorded(connection, turns) if said else []
        # The model also reads the client's own prompts, history and tools, so the decision gets an unknown source. If
        # that cannot be added, the reply must not cite the decision.
        may_be_named = turns.is_shareable or provenance.add_to_decision(connection, decision)
    if new := said[len(known) :]:
        ingest(services, new, actor=actor)
    ids = [each.id for each in known] + [each.id for each in new]
    return RecordedQuestion(turns.channel, ids[-1] if ids else None, decision if may_be_named else None)


def accept_reply(services: Services, asked: RecordedQuestion, text: str, actor: str) -> intake.IntakeResult | None:
    """Store the reply, unless the message already has this same answer. Earlier replies must have been applied."""
    text = text[: events.MAX_TEXT_CHARACTERS].encode(errors="replace").decode()  # a model may emit half a character
    reply = events.Message(
        channel=asked.channel,
        id=_new_id(),
        author=ASSISTANT,
        name=ASSISTANTS_NAME,
        role="assistant",
        text=text,
        reply_to=asked.id,
        decision=asked.decision,
    )
    with services.write() as connection:
        if any(_has_answer(connection, message, text) for message in _named(connection, asked.channel, asked.id)):
            return None
        return intake.take(connection, [reply], actor)


def apply_replies(services: Services, accepted: Sequence[intake.IntakeResult]) -> None:
    with services.priorities.ingesting.occupied():
        for taken in accepted:
            services.applier.drain(taken.channels, taken.last)
            services.priorities.count_events(taken.offered, taken.accepted, taken.ignored)


def _recorded(connection: Connection, turns: Turns) -> list[StoredMessage]:
    """The leading turns that are in the store."""
    if turns.id:
        return _named(connection, turns.channel, turns.id)
    room = channels.keys_of(connection, [turns.channel]).get(turns.channel)
    latest = messages.latest_by(connection, turns.speaker, clock.END, _LOOK_BACK + len(turns.texts))
    since = clock.BEGINNING if turns.is_repeat else clock.now() - _REPEATS_WITHIN
    known = _overlap([m for m in reversed(latest) if m.channel == room and m.at > since], turns.texts)
    # The client has the answer to those words and says them again: a second "yes" is a turn of its own.
    is_said_anew = known and turns.after and not turns.is_repeat and _has_answer(connection, known[-1], turns.after)
    return [] if is_said_anew else known


def _named(connection: Connection, channel: str, id: str | None) -> list[StoredMessage]:
    room = channels.keys_of(connection, [channel]).get(channel)
    return list(messages.by_id(connection, room, [id]).values()) if room and id else []


def _has_answer(connection: Connection, asked: StoredMessage, answer: str) -> bool:
    replies = (m for m in messages.latest_of_topic(connection, asked.topic, _LATEST_READ) if m.assistant)
    return any(m.previous == asked.key and m.text and m.text.decode().strip() == answer.strip() for m in replies)


def _overlap(said: list[StoredMessage], texts: Sequence[str]) -> list[StoredMessage]:
    """The longest run of stored messages, up to the latest, that the texts begin with."""
    stored, sent = [message.text for message in said], [text.encode() for text in texts]
    count = next((n for n in range(min(len(said), len(sent)), 0, -1) if stored[-n:] == sent[:n]), 0)
    return said[len(said) - count :]


def _new_id() -> str:
    return f"chat-{secrets.token_hex(8)}"


class Recording:
    """Stores the turns and replies in background tasks, which finish even if the client disconnects."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._speaking: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._applying = asyncio.Lock()
        self._unapplied: list[IntakeResult] = []
        self._tasks: set[asyncio.Task[Any]] = set()

    def turns(self, turns: Turns, decision: str, actor: str) -> "asyncio.Task[RecordedQuestion]":
        async def write() -> RecordedQuestion:
            async with self._lock_of(turns):
                await self.catch_up()
                return await in_thread(record_turns, self._memory.services, turns, decision, actor)

        return self._start(write())

    async def reply(self, turns: Turns, asked: RecordedQuestion, text: str, actor: str) -> None:
        """Store the model's reply. It returns once that is on disk, and applies it in the background."""

        async def write() -> None:
            async with self._lock_of(turns):
                await self.catch_up()
                if taken := await in_thread(accept_reply, self._memory.services, asked, text, actor):
                    self._unapplied.append(taken)
                    self._start(self._apply(after=_HEAD_START_SECONDS))

        await asyncio.shield(self._start(write()))

    async def catch_up(self) -> None:
        """Returns once every reply that has been sent can be found."""
        if self._unapplied:
            await asyncio.shield(self._start(self._apply()))

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def before(self, app: ASGIApp) -> ASGIApp:
        """Middleware that applies stored replies before each request, so that a client finds the reply it just got."""

        async def caught_up(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                await self.catch_up()
            await app(scope, receive, send)

        return caught_up

    async def _apply(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        async with self._applying:
            if waiting := self._unapplied[:]:
                try:
                    await in_thread(apply_replies, self._memory.services, waiting)
                except StorageError as error:
                    log.error("a proxied reply waits on the stream, and will be tried again: %s", error)
                finally:
                    del self._unapplied[: len(waiting)]

    def _lock_of(self, turns: Turns) -> asyncio.Lock:
        return self._speaking.setdefault((turns.channel, turns.speaker), asyncio.Lock())

    def _start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        # Outside the limits of the caller's token, since it may apply other callers' replies too.
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class Proxy:
    """The routes `/v1/chat/completions` and `/v1/models`."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._recording = memory, Recording(memory)
        self._upstream: Llm | None = None
        self._session: ClientSession | None = None
        self.router = APIRouter(prefix="/v1", tags=["proxy"], lifespan=self._lifespan)
        self.router.post("/chat/completions")(self.post_chat_completion)
        self.router.get("/models")(self.get_models)

    def install(self, app: FastAPI) -> None:
        app.include_router(self.router)
        app.add_middleware(self._recording.before)

    async def post_chat_completion(self, request: Request, caller: ChannelWriter) -> Response:
        """OpenAI's request and reply. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        llm, body = self._llm(), parse_body(await request.body())
        conversation = checked(
            CompletionRequest, **{key: body[key] for key in CompletionRequest.model_fields if key in body}
        )
        in_headers = {name: own_header(request, name) for name in Options.model_fields}
        options = checked(Options, **in_headers | conversation.memroute.model_dump(exclude_none=True))
        channel, speaker = caller.standpoint(options.channel, options.speaker)
        latest = latest_turns(conversation)
        is_repeat = latest.is_continued or request.headers.get("x-stainless-retry-count", "0") != "0"
        name, is_shareable = options.name or latest.name, bool(options.shareable)
        turns = Turns(channel, speaker, latest.texts, latest.after, is_repeat, name, options.id, is_shareable)
        turns.messages()  # validate now, before the LLM call costs anything
        context = await self._memory.context(
            channel=channel,
            speaker=speaker,
            text="\n".join(latest.texts)[-MAX_TEXT_CHARACTERS:],
            budget=self._memory.settings.bot.budget if options.budget is None else options.budget,
        )
        body.pop("memroute", None)
        body = {"model": llm.model, **body, "messages": context.to_messages(body["messages"])}
        # Store the turns after the request is sent, while the model works, so that storing adds no delay.
        asking = cache(lambda: self._recording.turns(turns, context.decision, caller.name))

        async def record(text: str) -> None:
            asked = await asyncio.shield(asking())
            if text.strip():
                await self._recording.reply(turns, asked, text, caller.name)

        async def relay(send: Send) -> None:
            decision = (b"x-memroute-decision", context.decision.encode())
            async with self._call(request, "chat/completions", json.dumps(body).encode(), asking) as reply:
                if reply.ok and reply.content_type == "text/event-stream":
                    await asyncio.shield(asking())
                    return await _relay_stream(llm, reply, record, send, decision)
                content, answer = await reply.read(), Answer()
            answer.read_whole(content)
            await record(answer.text if reply.ok and not answer.has_failed else "")
            return await _send_whole(llm, reply, content, send, decision)

        return _UntilDisconnected(relay)

    async def get_models(self, request: Request, _caller: ChannelReader) -> Response:
        """The LLM endpoint's own list."""
        llm = self._llm()

        async def relay(send: Send) -> None:
            async with self._call(request, "models") as reply:
                await _send_whole(llm, reply, await reply.read(), send)

        return _UntilDisconnected(relay)

    def _llm(self) -> Llm:
        if (llm := self._memory.settings.llm) is None:
            raise NotFoundError("the proxy has no LLM to pass this to: set `url` and `model` under [llm]")
        self._upstream = self._upstream or Llm.of(llm)
        return self._upstream

    def _call(
        self, request: Request, path: Path, body: bytes | None = None, when_sent: Callable[[], object] = lambda: None
    ) -> AbstractAsyncContextManager["ClientResponse"]:
        headers = [(k.decode(), v.decode(errors="replace")) for k, v in request.headers.raw if k in _SENT_ON]
        self._session = self._session or open_session()
        return self._llm().request(self._session, path, body, headers, when_sent)

    @asynccontextmanager
    async def _lifespan(self, _app: FastAPI) -> AsyncIterator[None]:
        yield
        await self._recording.finish()
        if self._session:
            await self._session.close()


class _UntilDisconnected(Response):
    """A response that cancels the call to the LLM when the client disconnects, to save the cost of the answer."""

    def __init__(self, relay: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._relay = relay

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = relaying, _ = asyncio.ensure_future(self._relay(send)), asyncio.ensure_future(disconnected())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        try:
            if not relaying.cancelled():
                relaying.result()
        except LlmError as error:
            raise HTTPException(504 if isinstance(error, LlmTimeoutError) else 502, str(error)) from None


async def _send_head(reply: "ClientResponse", send: Send, *added: Header) -> None:
    headers = [(name.lower(), value) for name, value in reply.raw_headers if name.lower() not in _KEPT_BACK]
    await send({"type": "http.response.start", "status": reply.status, "headers": [*headers, *added]})


async def _send_whole(llm: Llm, reply: "ClientResponse", content: bytes, send: Send, *added: Header) -> None:
    content = content if reply.ok else llm.without_key(content)
    await _send_head(reply, send, *added, (b"content-length", b"%d" % len(content)))
    await send({"type": "http.response.body", "body": content})


async def _relay_stream(
    llm: Llm, reply: "ClientResponse", record: Callable[[str], Awaitable[None]], send: Send, *added: Header
) -> None:
    await _send_head(reply, send, *added, (b"x-accel-buffering", b"no"))  # or an nginx in front would buffer it
    answer, last = Answer(), b""
    try:
        with llm.translating_errors():
            async for chunk in reply.content.iter_any():
                if not answer.is_complete:
                    answer.read_stream(chunk)
                    # A client may leave as soon as it has the last chunk, or ask again.
                    if answer.is_complete and not answer.has_failed:
                        await record(answer.text)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except MemrouteError as error:  # the status is already sent, so report the error in the stream, as OpenAI does
        log.error("a proxied stream failed: %s", error)
        last = b"\n\ndata: %s\n\n" % json.dumps({"error": {"message": str(error), "type": "server_error"}}).encode()
    await send({"type": "http.response.body", "body": last})
