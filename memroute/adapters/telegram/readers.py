"""Tracks who reads each Telegram group, and each chat's auto-delete timer.

Telegram gives a member count but no list. People are listed as they are seen, and a group is declared `members` only
while that list accounts for the whole count. Otherwise it is `open`, and shows nothing from other channels. A group
that the bot has lost, or whose description it does not understand, is `closed`.
"""

import asyncio
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, cast

from aiogram import Bot
from aiogram.methods import GetChatMemberCount

from memroute import clock
from memroute.adapters.telegram.api import (
    CACHE_SECONDS,
    LOST,
    NOT_UNDERSTOOD,
    PATIENCE_SECONDS,
    REFUSED,
    GetRawChat,
    GetRawChatAdministrators,
    GetRawChatMember,
    MovedError,
    call,
)
from memroute.adapters.telegram.converter import address
from memroute.audience.directory import Room
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.bot.platform import describe
from memroute.clock import to_datetime
from memroute.events import Channel, Event, Membership, Message, Migrate
from memroute.json_fields import Record, number_at, object_at, string_at
from memroute.text.parts import clean_name

MOST_CONFIRMED = 200  # members; each costs a call, so a larger group stays open
_CALLS_AT_ONCE = 10
_TRUST_REPORTS_SECONDS = 3600  # for how long an admin bot relies on updates before it asks about each member again
_ASK_AGAIN_SECONDS = 3600  # for a chat's timer, whose changes come as notices that may be missed
_CHANGES_KEPT = 10
# With any of these, people who have not joined can read a group.
_PUBLIC_BY = ("username", "active_usernames", "linked_chat_id", "location", "community")

log = logging.getLogger(__name__)


def is_member(member: Record) -> bool | None:
    """Whether a `ChatMember` is in the chat. None for a status that is not understood."""
    status = member.get("status")
    if status == "restricted":
        return bool(member.get("is_member"))
    return True if status in ("creator", "administrator", "member") else False if status in ("left", "kicked") else None


def _latest_change(room: Room) -> int:
    return max([room.declared_at or clock.BEGINNING, *room.joined.values(), *room.left.values()])


def chat_id(channel: str) -> int:
    try:
        return int(channel.partition(":")[2])
    except ValueError:
        raise PlatformError(f"{channel} is not a Telegram chat's id") from None


def _count_key(chat: int) -> str:
    return f"count of {address(chat)}"


def _newcomers_key(chat: int) -> str:
    return f"newcomers to {address(chat)}"


def _age(times: dict[int, float], chat: int) -> float:
    return time.monotonic() - times.get(chat, -math.inf)


@dataclass(frozen=True)
class _Survey:
    """What Telegram says about a group now."""

    title: str | None
    is_public: bool
    history: Literal["since_join", "full"]
    count: int  # without the bot
    admins: frozenset[str]
    is_reported: bool  # the bot is an admin, and so is told of every change


class GroupReaders:
    """Keeps each group's stored member list in step with Telegram's updates."""

    def __init__(self, responder: Responder, bot: Bot) -> None:
        self._responder, self._bot = responder, bot
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._counts: dict[int, int] = {}
        self._surveyed_at: dict[int, float] = {}
        self._verified_at: dict[int, float] = {}
        self._last_confirmed: dict[int, tuple[float, frozenset[str], bool]] = {}  # when it began, and what it asked
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def note_speaker(self, chat: int, person: int | None, at: int) -> None:
        """Somebody spoke in a group, so they are a member. `person` is None for an anonymous sender."""
        async with self._locks[chat]:
            room, speaker = await self._room(chat), address(person) if person else None
            is_new = speaker is not None and speaker not in room.joined and room.left.get(speaker, 0) <= at
            is_large = self._counts.get(chat, 0) > MOST_CONFIRMED
            # An open group's list can become complete without any update, as when a silent member leaves.
            is_due = room.readers != "members" and not is_large and _age(self._surveyed_at, chat) > CACHE_SECONDS
            if not is_new and not is_due and room.declared_at is not None:
                return
            survey = None if is_large else await self._try_survey(chat)
            # A join changes the count, so the speaker has been a member at least since the count last changed.
            since = min(at - 1, await self._steady_since(chat, survey, at)) if survey else at - 1
            joins = {speaker: max(since, room.left.get(speaker, 0) + 1)} if speaker and is_new else {}
            gone = set[str]()
            if survey and survey.count < len(room.joined) + len(joins) <= MOST_CONFIRMED:
                with suppress(PlatformError, TimeoutError):  # the list then does not match, and the group is open
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        gone = await self._absent(chat, room.joined)
            await self._declare(room, survey, at, joins, gone)

    async def note_joins(
        self, chat: int, people: Collection[int], by: int | None, at: int, *, were_outside: bool = True
    ) -> None:
        """People joined a group, or were added by `by`.

        Anyone can add others without asking, so a stranger could use that to put words into their contexts. Added
        people therefore count only once they speak, unless a team trusts the group or `by` is in a team.
        """
        async with self._locks[chat]:
            room = await self._room(chat)
            if were_outside and (newcomers := set(people) - {self._bot.id}):
                await self._note_newcomers(chat, newcomers, at)
            is_trusted = bool(room.trusted_by) or await self._responder.call(
                adapter_state.is_in_a_team, address(by or 0)
            )
            new = {address(person) for person in people if person != self._bot.id} - room.joined.keys()
            new = {person for person in new if room.left.get(person, 0) < at}
            listed = new if is_trusted else new & {address(by or 0)}
            await self._declare(room, await self._try_survey(chat), at, dict.fromkeys(listed, at), new - listed)

    async def note_leave(self, chat: int, person: int, at: int) -> None:
        async with self._locks[chat]:
            room = await self._room(chat)
            if person == self._bot.id:
                await self._close(chat)
            else:
                await self._forget_newcomer(chat, person)
                await self._declare(room, await self._try_survey(chat), at, {}, {address(person)})

    async def note_change(self, chat: int, at: int) -> None:
        """The group's title or community changed, or the bot's own status in it did."""
        self._verified_at.pop(chat, None)
        await self.note_joins(chat, (), None, at)

    async def note_unclear_change(self, chat: int, at: int) -> None:
        """Telegram reported a change of members that is not understood. Somebody unknown may have joined."""
        async with self._locks[chat]:
            await self._note_newcomers(chat, {0}, at)
        await self.note_change(chat, at)

    async def note_move(self, old: int, new: int, at: int) -> None:
        """A group has become a supergroup, with a new id."""
        async with self._locks[new]:
            was, room = await self._room(old), await self._room(new)
            if was.successor is None:
                await self._responder.hear([Migrate(channel=was.address, to=room.address, key="supergroup")])
                carried = dict.fromkeys(was.joined.keys() - room.joined.keys() - room.left.keys(), at - 1)
                await self._declare(room, await self._try_survey(new), at, carried)

    async def confirm(self, chat: int, members: frozenset[str], *, whole: bool) -> None:
        if chat > 0:  # a DM's readers never change
            return
        asked_at = time.monotonic()
        try:
            async with self._locks[chat]:
                # Callers that waited together share the next check, which is as fresh as their own would be.
                began_at, confirmed, was_whole = self._last_confirmed.get(chat, (-math.inf, members, whole))
                if began_at <= asked_at or not members <= confirmed or whole > was_whole:
                    began_at = time.monotonic()
                    await self._confirm(chat, members, whole)
                    self._last_confirmed[chat] = began_at, members, whole
        except MovedError as moved:
            await self.note_move(chat, moved.to, clock.now())
            await self.confirm(moved.to, members, whole=whole)

    async def _confirm(self, chat: int, members: frozenset[str], whole: bool) -> None:
        room = await self._room(chat)
        survey = await self._survey(chat)
        is_fresh = _age(self._verified_at, chat) < _TRUST_REPORTS_SECONDS
        is_current = survey.is_reported and is_fresh and survey.count == len(room.joined)
        doubtful = [] if is_current else sorted(room.joined.keys() if whole else members)
        if len(doubtful) > MOST_CONFIRMED:
            raise PlatformError(f"{room.address} has more than {MOST_CONFIRMED} members to confirm")
        await self._declare(room, survey, clock.now(), {}, await self._absent(chat, doubtful))
        if survey.is_reported and doubtful and len(doubtful) == len(room.joined):
            self._verified_at[chat] = time.monotonic()

    async def _absent(self, chat: int, listed: Collection[str]) -> set[str]:
        present = await asyncio.gather(*(self._is_in(chat, identity) for identity in listed))
        return {identity for identity, is_in in zip(listed, present, strict=True) if not is_in}

    async def _is_in(self, chat: int, identity: str) -> bool:
        platform, _, person = identity.partition(":")
        if platform != "telegram" or not person.isdecimal():
            return True  # the operator listed them, and Telegram cannot say
        try:
            async with self._calls:
                found = await call(self._bot, GetRawChatMember(chat_id=chat, user_id=int(person)))
        except PlatformError as error:
            if error.code == REFUSED and any(word in str(error).lower() for word in ("not found", "participant")):
                return False
            raise
        return bool(is_member(object_at(found)))

    async def _survey(self, chat: int) -> _Survey:
        """Ask Telegram about a group. If the bot has lost it, or the answer is not understood, close it and raise."""
        try:
            return await self._ask(chat)
        except PlatformError as error:
            # A group that the bot has never been in may have come from an import, and keeps its grants.
            if error.code == NOT_UNDERSTOOD or (error.code == LOST and await self._last_count(chat)):
                await self._close(chat)
            raise

    async def _ask(self, chat: int) -> _Survey:
        described, total, listed = await asyncio.gather(
            call(self._bot, GetRawChat(chat_id=chat)),
            call(self._bot, GetChatMemberCount(chat_id=chat)),
            call(self._bot, GetRawChatAdministrators(chat_id=chat)),
        )
        info = object_at(described)
        if info.get("type") not in ("group", "supergroup", "channel") or not total:
            raise PlatformError(f"Telegram's description of {address(chat)} is not understood", code=NOT_UNDERSTOOD)
        before, newcomers = await self._newcomers(chat)
        count = self._counts[chat] = max(total - 1, before + len(newcomers))
        admins = {id for each in cast(list[Record], listed or []) if (id := number_at(each, "user", "id"))}
        is_public = info["type"] == "channel" or any(info.get(key) not in (None, "", []) for key in _PUBLIC_BY)
        return _Survey(
            title=clean_name(string_at(info, "title")) or None,
            is_public=is_public,
            history="full" if info.get("has_visible_history") and info["type"] != "group" else "since_join",
            count=count,
            admins=frozenset(map(address, admins - {self._bot.id})),
            is_reported=self._bot.id in admins,
        )

    async def _try_survey(self, chat: int) -> _Survey | None:
        """Like `_survey`, but None on failure, so that messages are still stored. The group is then treated as open."""
        self._surveyed_at[chat] = time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await self._survey(chat)
        except (PlatformError, TimeoutError):
            return None

    async def _newcomers(self, chat: int) -> tuple[int, set[int]]:
        """Those who joined so lately that a cached count may lack them, and the count before the first of them."""
        stored = await self._responder.call(adapter_state.read_value, _newcomers_key(chat))
        before, people = json.loads(stored or "[0, []]")
        return before, set(people)

    async def _note_newcomers(self, chat: int, people: set[int], at: int) -> None:
        # Without an earlier count there is no cached one either.
        if at > clock.now() - 2 * CACHE_SECONDS * clock.SECOND and (last := await self._last_count(chat)):
            before, known = await self._newcomers(chat)
            await self._keep_newcomers(chat, before if known else last[0], known | people)

    async def _forget_newcomer(self, chat: int, person: int) -> None:
        before, known = await self._newcomers(chat)
        if person in known:
            await self._keep_newcomers(chat, before, known - {person})

    async def _keep_newcomers(self, chat: int, before: int, people: set[int]) -> None:
        value = json.dumps([before, sorted(people)])
        await self._responder.call(adapter_state.write_value, _newcomers_key(chat), value, CACHE_SECONDS * clock.SECOND)

    async def _last_count(self, chat: int) -> tuple[int, int] | None:
        """The last known member count, and the time since which it has not changed."""
        count, _, since = (await self._responder.call(adapter_state.read_value, _count_key(chat)) or "").partition(" ")
        return (int(count), int(since)) if count else None

    async def _steady_since(self, chat: int, survey: _Survey, at: int) -> int:
        """Store the member count, and return the time since which it has not changed."""
        last = await self._last_count(chat)
        if last and last[0] == survey.count:
            return last[1]
        changed_at = clock.now() if last else at - clock.SECOND
        await self._responder.call(adapter_state.write_value, _count_key(chat), f"{survey.count} {changed_at}")
        return changed_at

    async def _declare(
        self, room: Room, survey: _Survey | None, at: int, joins: dict[str, int], absent: Collection[str] = ()
    ) -> None:
        """Record these joins and absences, then what follows from them for the group as a whole."""
        events: list[Event] = []
        if survey:
            await self._steady_since(chat_id(room.address), survey, at)
            if room.trusted_by:
                joins = dict.fromkeys(survey.admins - room.joined.keys() - set(absent), at) | joins
        if room.declared_at is None:
            declared_at = at - clock.SECOND
            # The members of a supergroup's first list can still read what they could in the old group.
            first = tuple(person for person, since in joins.items() if since < at)
            events.append(Channel(channel=room.address, readers="open", members=first, at=to_datetime(declared_at)))
        else:
            declared_at = room.declared_at
        # A declaration replaces the list, so a change that is dated before the last one would be lost.
        dated = [("join", person, max(since, declared_at + 1)) for person, since in joins.items()]
        dated += [("leave", person, max(at, declared_at + 1, room.joined.get(person, 0) + 1)) for person in absent]
        for kind, person, when in dated:
            fields = {"type": kind, "channel": room.address, "person": person, "at": to_datetime(when)}
            events.append(Membership.model_validate(fields))
        members = (room.joined.keys() | joins.keys()) - set(absent)
        is_complete = survey and not survey.is_public and len(members) == survey.count <= MOST_CONFIRMED
        # A closed group reopens only after Telegram has described it, and that event must be dated after the closing.
        is_closed = (await self._room(chat_id(room.address))).readers == "closed"
        changed_at = max([declared_at, _latest_change(room), *(when for _, _, when in dated)])
        now = Channel(
            channel=room.address,
            readers="members" if is_complete else "open",
            name=survey.title if survey else room.name,
            members=tuple(sorted(members)),
            history=survey.history if survey else room.history,
            at=to_datetime(max(changed_at + 1, clock.now()) if is_closed else changed_at + 1),
        )
        is_changed = (now.readers, now.name, now.history) != (room.readers, room.name, room.history)
        if is_changed and (survey or not is_closed):
            events.append(now)
        await self._responder.hear(events)

    async def _close(self, chat: int) -> None:
        """Close a group: outside it the bot cannot see who leaves. Nothing from it is shown then, even by a grant."""
        self._verified_at.pop(chat, None)
        self._counts.pop(chat, None)
        room = await self._room(chat)
        if room.readers != "closed":
            at = to_datetime(max(clock.now(), _latest_change(room) + 1))
            await self._responder.hear([Channel(channel=room.address, readers="closed", at=at)])

    async def _room(self, chat: int) -> Room:
        return await self._responder.call(adapter_state.roster, address(chat))


class Timers:
    """Tracks each chat's auto-delete timer.

    A timer applies to messages sent while it is set, so its recent changes are stored with their times.
    """

    def __init__(self, responder: Responder, bot: Bot) -> None:
        self._responder, self._bot = responder, bot
        self._ask_at: dict[int, float] = {}

    async def with_expiry(self, chat: int, message: Message) -> Message:
        if time.monotonic() >= self._ask_at.get(chat, 0):
            await self._ask(chat)
        sent_at = message.at or clock.to_datetime(clock.now())
        seconds = _timer_at(await self._changes(chat), clock.to_micros(sent_at))
        return message.model_copy(update={"expires_at": sent_at + timedelta(seconds=seconds)}) if seconds else message

    async def note_change(self, chat: int, seconds: int, at: int) -> None:
        changes = await self._changes(chat)
        if _timer_at(changes, at) != seconds:
            latest = sorted({**changes, at: seconds}.items())[-_CHANGES_KEPT:]
            await self._responder.call(adapter_state.write_value, _timer_key(chat), json.dumps(latest))

    async def _ask(self, chat: int) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                info = await call(self._bot, GetRawChat(chat_id=chat))
        except (PlatformError, TimeoutError) as error:
            log.warning("cannot ask for the auto-delete timer of %s: %s", address(chat), describe(error))
            self._ask_at[chat] = time.monotonic() + CACHE_SECONDS * isinstance(error, TimeoutError)
            return
        # The answer may come from a cache, and must not outrank a notice that is newer.
        since = clock.now() - CACHE_SECONDS * clock.SECOND if await self._changes(chat) else 0
        await self.note_change(chat, number_at(info, "message_auto_delete_time") or 0, since)
        self._ask_at[chat] = time.monotonic() + _ASK_AGAIN_SECONDS

    async def _changes(self, chat: int) -> dict[int, int]:
        stored = await self._responder.call(adapter_state.read_value, _timer_key(chat))
        return dict(json.loads(stored or "[]"))


def _timer_key(chat: int) -> str:
    return f"timer of {address(chat)}"


def _timer_at(changes: dict[int, int], at: int) -> int:
    """The timer that was set at that time, in seconds; 0 for none."""
    return max(((since, seconds) for since, seconds in changes.items() if since <= at), default=(0, 0))[1]
