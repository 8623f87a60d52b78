"""Records the turns and replies that pass through the proxy, each of them once, whichever API they came by."""

import asyncio
import logging
import secrets
from collections.abc import Collection, Coroutine, Sequence
from contextvars import Context
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from starlette.types import ASGIApp, Receive, Scope, Send

from memroute import clock, events
from memroute.api.chat import ingest
from memroute.errors import InvalidInputError, StorageError
from memroute.ingest import intake
from memroute.ingest.intake import IntakeResult
from memroute.memory import Memory
from memroute.models import checked
from memroute.priority import in_thread
from memroute.prompting import ASSISTANT, ASSISTANTS_NAME
from memroute.services import Services
from memroute.store import Connection, channels, decisions, messages, provenance
from memroute.store.messages import StoredMessage

_REPEATS_WITHIN = clock.HOUR  # longer than three tries that each time out
MOST_TURNS = 1000  # of one request; a longer run of them is a history, which an import is for
_LOOK_BACK = 20  # messages of the speaker's, beyond as many as were sent
_LATEST_READ = 20  # messages of a turn's topic, to find its answers among

log = logging.getLogger(__name__)

T = TypeVar("T")

_HEAD_START_SECONDS = 0.01  # for a reply to go out before applying it competes for the interpreter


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
    answered: str | None = None  # the id of the turn that the client last had an answer to, if that is known
    also_shown: Collection[int] = ()  # messages that the model reads in a history that its provider keeps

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
    shown: list[StoredMessage] | None = None  # what the decision showed; None if that cannot be told
    from_elsewhere: Collection[int] = ()  # the keys of those in other channels, with `Turns.also_shown`


def record_turns(services: Services, turns: Turns, decision: str, actor: str) -> RecordedQuestion:
    """Store the turns that are new, since a client sends the whole conversation each time.

    Calls for one speaker and channel must not overlap.
    """
    said = turns.messages()
    with services.write() as connection:
        known = _recorded(connection, turns) if said else []
        sources = decisions.sources(connection, [decision]).get(decision)
        keys = {*(sources or ()), *turns.also_shown} - {provenance.UNKNOWN}
        # The model also reads the client's own prompts, history and tools, so the decision gets an unknown source.
        if turns.also_shown or not turns.is_shareable:
            unknown = set() if turns.is_shareable else {provenance.UNKNOWN}
            provenance.set_for_decision(connection, decision, keys | unknown | set(sources or ()))
        shown = messages.by_key(connection, keys)
        room = channels.keys_of(connection, [turns.channel]).get(turns.channel)
    if new := said[len(known) :]:
        ingest(services, new, actor=actor)
    ids = [each.id for each in known] + [each.id for each in new]
    return RecordedQuestion(
        turns.channel,
        ids[-1] if ids else turns.answered,
        decision if turns.is_shareable or sources is not None else None,  # or it would lack the unknown source
        shown if sources is not None and len(shown) == len(keys) else None,
        keys - {message.key for message in shown if message.channel == room},
    )


def accept_reply(services: Services, asked: RecordedQuestion, text: str, actor: str) -> IntakeResult | None:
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


def apply_replies(services: Services, accepted: Sequence[IntakeResult]) -> None:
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
    if not known or turns.is_repeat:
        return known
    is_said_anew = known[-1].id == turns.answered or (turns.after and _has_answer(connection, known[-1], turns.after))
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
