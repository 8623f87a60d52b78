"""Catching up after an outage: what is stored of a chat, and how to bring it in line with the platform's history."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from memroute import clock
from memroute.bot import Heard, Responder, adapter_state
from memroute.bot.platform import describe
from memroute.events import Edit, Message, Reaction
from memroute.services import Services
from memroute.store import Connection, messages, reactions

PASS_SECONDS, _AFTER_FAILURE_SECONDS = 3600, 60


class ComparedMessage(NamedTuple):
    """What is stored of a message, as far as a comparison with the platform's copy needs it."""

    channel: str  # the id that the channel had at the time
    id: str
    thread: str | None
    has_markup: bool
    reactions: dict[tuple[str, str | None], int]  # by emoji and author; 0 once withdrawn


def earliest_stored(services: Services, channel: str) -> int | None:
    """The time of the channel's first stored message."""
    with services.database.read() as connection:
        return messages.earliest(connection, _addresses(services, connection, channel))


def time_of_message(services: Services, channel: str, id: str) -> int | None:
    """When a stored message was sent."""
    with services.database.read() as connection:
        found = (messages.by_id(connection, key, [id]) for key in _addresses(services, connection, channel))
        return next((each[id].at for each in found if each), None)


def has_messages_since(services: Services, channel: str, since: int) -> bool:
    """Whether a stored message of the channel is that recent."""
    with services.database.read() as connection:
        latest = (messages.latest(connection, key, clock.END, 1) for key in _addresses(services, connection, channel))
        return any(message.at >= since for found in latest for message in found)


def between(
    services: Services, channel: str, times: tuple[int, int], threads: tuple[str, str]
) -> list[ComparedMessage]:
    """The messages outside threads within `times`, and the replies whose thread's id is within `threads`."""
    with services.database.read() as connection:
        addresses = _addresses(services, connection, channel)
        return _with_reactions(connection, addresses, messages.ids_between(connection, addresses, times, threads))


def messages_in(services: Services, channel: str, thread: str | None, times: tuple[int, int]) -> list[ComparedMessage]:
    """A thread's replies, or with None the messages outside threads, in a half-open range of time."""
    with services.database.read() as connection:
        addresses = _addresses(services, connection, channel)
        return _with_reactions(connection, addresses, messages.ids_in_thread(connection, addresses, thread, times))


def with_ids(services: Services, channel: str, ids: Collection[str]) -> dict[str, ComparedMessage]:
    """Those of these messages that are stored, by id."""
    with services.database.read() as connection:
        addresses = _addresses(services, connection, channel)
        rows = messages.ids_among(connection, addresses, ids)
        return {each.id: each for each in _with_reactions(connection, addresses, rows)}


def stored_threads(services: Services, channel: str) -> list[str]:
    """The ids of the channel's threads that have a stored reply."""
    with services.database.read() as connection:
        return messages.threads_in(connection, _addresses(services, connection, channel))


def channel_with(services: Services, prefix: str, id: str) -> str | None:
    """The channel, among those whose address starts with `prefix`, that has this message or has erased it."""
    with services.database.read() as connection, services.directory(connection) as directory:
        addresses = {room.key: room.address for room in directory.rooms.values() if room.address.startswith(prefix)}
        key = messages.channel_with_id(connection, addresses, id)
    return None if key is None else addresses[key]


def _addresses(services: Services, connection: Connection, channel: str) -> dict[int, str]:
    with services.directory(connection) as directory:
        room = directory.rooms.get(channel)
        return {each.key: each.address for each in room.with_former_ids} if room else {}


def _with_reactions(
    connection: Connection, addresses: dict[int, str], rows: Iterable[tuple[int, str, str | None, bool]]
) -> list[ComparedMessage]:
    found = {(key, id): ComparedMessage(addresses[key], id, thread, marked, {}) for key, id, thread, marked in rows}
    for channel_key in addresses:
        for each in reactions.about(connection, channel_key, [id for key, id in found if key == channel_key]):
            found[each.channel, each.id].reactions[each.emoji, each.author or None] = each.total
    return list(found.values())


def reaction_changes(stored: ComparedMessage, listed: list[Reaction], now: datetime) -> Iterator[Reaction]:
    """The events that make a stored message's reactions equal to those that the platform lists."""
    # The store keeps an emoji without its variation selector.
    current = {(each.emoji.replace("\ufe0f", ""), each.author): each for each in listed}
    totals = {key: 1 if each.author else each.count or 0 for key, each in current.items()}
    for (emoji, author), total in stored.reactions.items():
        if author and total and (emoji, author) not in totals and totals.get((emoji, None)):
            # The platform names only some, so this person is taken to be among the rest.
            totals[emoji, None] -= 1
            totals[emoji, author] = 1
    for emoji, author in totals.keys() | stored.reactions.keys():
        total, known = totals.get((emoji, author), 0), stored.reactions.get((emoji, author))
        if total != (known or 0):
            # One that was never stored keeps the message's date, so that an erased person's is refused.
            at, count = current[emoji, author].at if known is None else now, None if author else total
            yield Reaction(
                channel=stored.channel, id=stored.id, emoji=emoji, author=author, count=count, removed=not total, at=at
            )


async def text_changes(responder: Responder, message: Message, at: datetime) -> list[Edit]:
    """The edit that gives a stored message the content of this copy, or nothing if it has that content already."""
    text, parts, files = message.text, message.parts, message.files or ()
    edit = Edit(channel=message.channel, id=message.id, text=text, parts=parts, files=files, at=at)
    return [] if await responder.call(adapter_state.changes_nothing, edit) else [edit]


def is_still_answered(at: datetime, *, was_outage: bool) -> bool:
    """Whether a question that was found in the history is recent enough to answer."""
    return clock.to_micros(at) > clock.now() - (clock.HOUR if was_outage else clock.MINUTE)


def last_fetch_key(channel: str) -> str:
    """The key under which the time of a channel's last complete fetch is stored."""
    return f"fetched {channel}"


class HistoryFetcher(ABC):
    """Fetches what a platform did not deliver: on request, every hour, and soon after a failure.

    Questions that were missed are answered only once every chat has been fetched, so that no answer quotes a message
    that was deleted during the same outage.
    """

    def __init__(self, responder: Responder, platform: str) -> None:
        self._responder, self._job = responder, f"{platform} backfill"
        self._is_wanted = asyncio.Event()
        self._has_failed = False  # since the latest pass began
        self._questions: list[Heard] = []
        self._fetched_until: dict[str, int] = {}

    @abstractmethod
    async def fetch(self) -> None:
        """Go through the chats once, calling `attempt` for each."""

    async def compare_more(self) -> bool:
        """Do one step of the slower work that fills the time between passes. False if none is left."""
        return False

    def request(self) -> None:
        """Have `run` make a pass as soon as it can."""
        self._is_wanted.set()

    async def run(self) -> None:
        """Make a pass now, and more until cancelled."""
        loop, retry_pause = asyncio.get_running_loop(), _AFTER_FAILURE_SECONDS
        while True:
            self._is_wanted.clear()
            self._has_failed, self._questions, self._fetched_until = False, [], {}
            await self.attempt("the list of chats", self.fetch())
            await self.attempt("missed questions", self.answer_questions())
            if not self._has_failed:
                self._responder.note_fault(self._job, None)
            ended = loop.time()
            while not self._is_wanted.is_set():
                if loop.time() >= (due := ended + (retry_pause if self._has_failed else PASS_SECONDS)):
                    break
                if await self.compare_more():
                    await self.attempt("missed questions", self.answer_questions())
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(due):
                            await self._is_wanted.wait()
            retry_pause = min(2 * retry_pause, PASS_SECONDS) if self._has_failed else _AFTER_FAILURE_SECONDS

    async def attempt(self, subject: str, work: Awaitable[object]) -> bool:
        """Do the work, and return whether it succeeded. One chat's failure keeps no other chat waiting."""
        try:
            await work
        except Exception as error:
            self.note_failure(subject, error)
            return False
        return True

    def note_failure(self, subject: str, error: Exception) -> None:
        """Show a failure in `memroute status`, and bring the next pass forward."""
        self._has_failed = True
        self._responder.note_fault(self._job, f"{subject}: {describe(error)}")

    async def last_fetch(self, channel: str) -> int | None:
        """The time up to which the channel's history has been fetched."""
        stored = await self._responder.call(adapter_state.read_value, last_fetch_key(channel))
        return int(stored) if stored else None

    async def note_fetched(self, channel: str, until: int) -> None:
        """Store how far a channel has been fetched. Live events must not do this, or they would hide a gap.

        While questions are held back, it is stored only after them, so that a crash loses none.
        """
        self._fetched_until[channel] = until
        if not self._questions:
            await self._save_progress()

    def hold_back_question(self, message: Message, heard: Heard | None, *, was_outage: bool) -> list[Message]:
        """Return a missed message to store now, unless it is a recent question, which waits, or an old command."""
        if heard and message.at and is_still_answered(message.at, was_outage=was_outage):
            self._questions.append(heard)
            return []
        return [] if heard and self._responder.is_command(heard) else [message]

    async def answer_questions(self) -> None:
        """Store and answer the questions that were held back."""
        while self._questions:
            await self._responder.hear([], self._questions[0])
            del self._questions[0]
        await self._save_progress()

    async def _save_progress(self) -> None:
        while self._fetched_until:
            channel, until = self._fetched_until.popitem()
            await self._responder.call(adapter_state.write_value, last_fetch_key(channel), str(until))
