"""Who reads each Telegram chat, as far as that can be known.

Telegram gives a count but no list. People are listed as they are seen, and a group is declared `members`
only while that list accounts for the whole count. Otherwise it is `open`, and draws on nothing else.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from aiogram import Bot
from aiogram.methods import GetChat, GetChatAdministrators, GetChatMember, GetChatMemberCount

from memroute import clock
from memroute.adapters.telegram.api import FORBIDDEN, REFUSED, MovedError, call
from memroute.audience.directory import Room
from memroute.bot import PlatformError, Responder
from memroute.clock import to_datetime
from memroute.events import Channel, Event, Membership, Migrate
from memroute.operations.conversing import replying, rosters
from memroute.platforms.telegram import address

MOST_CONFIRMED = 200  # members; each costs a call, so a larger group stays open
_CALLS_AT_ONCE = 10
_TRUST_REPORTS_SECONDS = 3600
_SURVEY_AGAIN_SECONDS = 60
_PATIENCE_SECONDS = 5  # the updates of every chat wait meanwhile


def is_member(status: str, is_restricted_member: bool | None) -> bool:
    return status in ("creator", "administrator", "member") or (status == "restricted" and bool(is_restricted_member))


def _age(times: dict[int, float], chat: int) -> float:
    return time.monotonic() - times.get(chat, -math.inf)


@dataclass(frozen=True)
class _Survey:
    title: str | None
    is_public: bool
    history: Literal["since_join", "full"]
    count: int  # without the bot
    admins: frozenset[str]
    is_reported: bool  # the bot is an admin, and so is told of every change


class Readers:
    def __init__(self, responder: Responder, bot: Bot) -> None:
        self._responder, self._bot = responder, bot
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._counts: dict[int, int] = {}
        self._surveyed_at: dict[int, float] = {}
        self._verified_at: dict[int, float] = {}
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def note_speaker(self, chat: int, person: int | None, at: int) -> None:
        """Somebody spoke in a group; None if anonymously."""
        async with self._locks[chat]:
            room, speaker = await self._room(chat), address(person) if person else None
            is_new = speaker is not None and speaker not in room.joined and room.left.get(speaker, 0) <= at
            is_large = self._counts.get(chat, 0) > MOST_CONFIRMED
            # What kept a group open may pass unreported, as when a silent member leaves.
            is_due = room.readers == "open" and not is_large and _age(self._surveyed_at, chat) > _SURVEY_AGAIN_SECONDS
            if not is_new and not is_due and room.declared_at is not None:
                return
            survey = None if is_large else await self._try_survey(chat)
            # Joins change the count, so they have been here for as long as it has stood still.
            since = min(at - 1, await self._steady_since(room, survey, at)) if survey else at - 1
            joins = {speaker: max(since, room.left.get(speaker, 0) + 1)} if speaker and is_new else {}
            gone = set[str]()
            if survey and survey.count < len(room.joined) + len(joins) <= MOST_CONFIRMED:
                with suppress(PlatformError, TimeoutError):  # the list then does not match, and the group is open
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        gone = await self._absent(chat, room.joined)
            await self._declare(room, survey, at, joins, gone)

    async def note_joins(self, chat: int, people: Collection[int], by: int | None, at: int) -> None:
        """Anyone can add others to a group, unasked. Unless a team vouches for that, they count once they speak,
        or a stranger could put words into their contexts."""
        async with self._locks[chat]:
            room = await self._room(chat)
            is_vouched = bool(room.trusted_by) or await self._responder.call(rosters.is_in_a_team, address(by or 0))
            new = {address(person) for person in people if person != self._bot.id} - room.joined.keys()
            new = {person for person in new if room.left.get(person, 0) < at}
            listed = new if is_vouched else new & {address(by or 0)}
            await self._declare(room, await self._try_survey(chat), at, dict.fromkeys(listed, at), new - listed)

    async def note_leave(self, chat: int, person: int, at: int) -> None:
        async with self._locks[chat]:
            room = await self._room(chat)
            if person == self._bot.id:
                await self._abandon(room)
            else:
                await self._declare(room, await self._try_survey(chat), at, {}, {address(person)})

    async def note_change(self, chat: int, at: int) -> None:
        """The group's title, or the bot's standing in it, is new."""
        self._verified_at.pop(chat, None)
        await self.note_joins(chat, (), None, at)

    async def note_move(self, old: int, new: int, at: int) -> None:
        async with self._locks[new]:
            was, room = await self._room(old), await self._room(new)
            if was.successor is None:
                await self._responder.hear([Migrate(channel=was.address, to=room.address, key="supergroup")])
                carried = dict.fromkeys(was.joined.keys() - room.joined.keys() - room.left.keys(), at - 1)
                await self._declare(room, await self._try_survey(new), at, carried)

    async def confirm(self, chat: int, members: frozenset[str], *, whole: bool) -> None:
        if chat > 0:  # a DM's readers never change
            return
        try:
            async with self._locks[chat]:
                await self._confirm(chat, members, whole)
        except MovedError as moved:
            await self.note_move(chat, moved.to, clock.now())
            await self.confirm(moved.to, members, whole=whole)

    async def _confirm(self, chat: int, members: frozenset[str], whole: bool) -> None:
        room = await self._room(chat)
        try:
            survey = await self._survey(chat)
        except PlatformError as error:
            if error.code != FORBIDDEN:
                raise
            await self._abandon(room)
            return
        is_fresh = _age(self._verified_at, chat) < _TRUST_REPORTS_SECONDS
        is_level = survey.is_reported and is_fresh and survey.count == len(room.joined)
        doubtful = [] if is_level else sorted(room.joined.keys() if whole else members)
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
                found = await call(self._bot, GetChatMember(chat_id=chat, user_id=int(person)))
        except PlatformError as error:
            if error.code == REFUSED and any(word in str(error).lower() for word in ("not found", "participant")):
                return False
            raise
        return is_member(found.status, getattr(found, "is_member", None))

    async def _survey(self, chat: int) -> _Survey:
        info, count, admins = await asyncio.gather(
            call(self._bot, GetChat(chat_id=chat)),
            call(self._bot, GetChatMemberCount(chat_id=chat)),
            call(self._bot, GetChatAdministrators(chat_id=chat)),
        )
        self._counts[chat], ids = count - 1, {admin.user.id for admin in admins}
        return _Survey(
            title=info.title,
            is_public=bool(info.username or info.active_usernames or info.linked_chat_id or info.type == "channel"),
            history="full" if info.has_visible_history else "since_join",
            count=count - 1,
            admins=frozenset(map(address, ids - {self._bot.id})),
            is_reported=self._bot.id in ids,
        )

    async def _try_survey(self, chat: int) -> _Survey | None:
        """Recording must go on when Telegram will not say; the group is then open, which shows the least."""
        self._surveyed_at[chat] = time.monotonic()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await self._survey(chat)
        except (PlatformError, TimeoutError):
            return None

    async def _steady_since(self, room: Room, survey: _Survey, at: int) -> int:
        name = f"count of {room.address}"
        count, _, since = (await self._responder.call(replying.read_mark, name) or "").partition(" ")
        if count == str(survey.count):
            return int(since)
        changed_at = clock.now() if count else at - clock.SECOND
        await self._responder.call(replying.write_mark, name, f"{survey.count} {changed_at}")
        return changed_at

    async def _declare(
        self, room: Room, survey: _Survey | None, at: int, joins: dict[str, int], absent: Collection[str] = ()
    ) -> None:
        """Record these joins and absences, then what follows from them for the group as a whole."""
        events: list[Event] = []
        if survey:
            await self._steady_since(room, survey, at)
            if room.trusted_by:
                joins = dict.fromkeys(survey.admins - room.joined.keys() - set(absent), at) | joins
        if room.declared_at is None:
            declared_at = at - clock.SECOND
            # Those of a supergroup's first list keep their place in the group that it was.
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
        now = Channel(
            channel=room.address,
            readers="members" if is_complete else "open",
            name=survey.title if survey else room.name,
            members=tuple(sorted(members)),
            history=survey.history if survey else room.history,
            at=to_datetime(1 + max([declared_at, *room.joined.values(), *room.left.values(), *(d[2] for d in dated)])),
        )
        if (now.readers, now.name, now.history) != (room.readers, room.name, room.history):
            events.append(now)
        await self._responder.hear(events)

    async def _abandon(self, room: Room) -> None:
        """Outside the group the bot learns of nobody's leaving, so its history opens to nobody by membership."""
        if room.joined:
            await self._responder.hear([Channel(channel=room.address, readers="open", history=room.history)])

    async def _room(self, chat: int) -> Room:
        return await self._responder.call(rosters.roster, address(chat))
