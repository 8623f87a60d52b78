"""Fetches what Discord did not deliver: history, and the messages, edits and deletions that an outage hid."""

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

import discord
from discord.utils import snowflake_time, time_snowflake

from memroute import clock
from memroute.adapters import history
from memroute.adapters.discord.api import UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, calling, is_channel_lost
from memroute.adapters.discord.chats import EVER, DiscordChats
from memroute.adapters.discord.converter import StoredAs, counted_reactions, place_of
from memroute.adapters.discord.readers import ServerChannel, id_of, may_read_history
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.events import Delete, Event
from memroute.transfer.formats.discord import address

_PAGE = 100  # the most that Discord gives at once
_FIRST_DAY = 1_420_070_401 * clock.SECOND  # Discord's ids count from 2015

MessageChannel = discord.TextChannel | discord.VoiceChannel | discord.StageChannel | discord.Thread | discord.DMChannel


@dataclass
class _ComparisonCursor:
    """How far the stored messages of one channel or thread have been compared with Discord's, from the newest back."""

    place: StoredAs
    before: int  # a message id; 0 once it is finished

    @property
    def id(self) -> int:
        return int(self.place.thread or id_of(self.place.channel))


class DiscordFetcher(history.HistoryFetcher):
    """Fetches each channel's new messages. After a gap in the events, it also compares all that is stored."""

    def __init__(self, responder: Responder, chats: DiscordChats, backfill_days: float) -> None:
        super().__init__(responder, chats.name)
        self._chats, self._client, self._backfill = chats, chats.client, round(backfill_days * clock.DAY)
        self._had_gap = True
        self._comparisons: deque[_ComparisonCursor] = deque()
        self._failed: list[_ComparisonCursor] = []
        self._unchecked: set[str] = set()  # stored channels that have not been checked since the last gap
        self._readable: set[int] = set()

    def note_gap(self) -> None:
        """Events may have been missed, as they are between one session and the next."""
        self._had_gap = True
        self.request()

    def note_permissions_changed(self) -> None:
        """Make a pass if the bot can read a channel that it could not read before."""
        if any(channel.id not in self._readable for channel in self._readable_channels()):
            self.request()

    async def fetch(self) -> None:
        self._comparisons += self._failed
        self._failed = []
        if self._had_gap:
            self._had_gap = False
            self._comparisons.clear()
            rooms = await self._responder.call(adapter_state.channels_of, "discord")
            self._unchecked = {room.address for room in rooms if room.address.partition(":")[2].isdecimal()}
        for stored in sorted(self._unchecked):
            if await self.attempt(stored, self._check(stored)):
                self._unchecked.discard(stored)
        channels = self._readable_channels()
        self._readable = {channel.id for channel in channels}
        for channel in channels:
            await self.attempt(address(channel.id), self._fetch_with_threads(channel))

    async def compare_more(self) -> bool:
        """Channels take turns, so the recent history of all comes before the old history of any."""
        if not self._comparisons:
            return False
        comparison = self._comparisons.popleft()
        if not await self.attempt(comparison.place.channel, self._compare_page(comparison)):
            self._failed.append(comparison)
        elif comparison.before:
            self._comparisons.append(comparison)
        return True

    def _readable_channels(self) -> list[ServerChannel]:
        guilds = filter(self._client.knows_members_of, self._client.guilds)
        channels = [channel for guild in guilds for channel in guild.channels if isinstance(channel, ServerChannel)]
        return [each for each in channels if may_read_history(each, each.permissions_for(each.guild.me))]

    async def _check(self, stored: str) -> None:
        """Refresh a stored channel's readers, compare its latest messages, and queue the rest for comparison."""
        try:
            with calling("describe a channel"):
                channel = self._client.get_channel(id := id_of(stored)) or await self._client.fetch_channel(id)
            await self._chats.readers.refresh(id)
        except PlatformError as error:
            if not is_channel_lost(error):
                raise
            await self._chats.readers.close(id)
            return
        if isinstance(channel, discord.DMChannel):  # Discord does not list a bot's DMs
            await self._fetch_with_threads(channel)
        threads = set(await self._responder.call(history.stored_threads, stored))
        newest = _id_at(clock.now() + clock.MINUTE)
        if isinstance(channel, discord.ForumChannel):
            threads.update(post.id for post in await self._responder.call(history.messages_in, stored, None, EVER))
        else:
            await self._compare_page(latest := _ComparisonCursor(StoredAs(stored), newest))
            self._comparisons += [latest] if latest.before else []
        newest_first = sorted(filter(str.isdecimal, threads), key=int, reverse=True)
        self._comparisons += [_ComparisonCursor(StoredAs(stored, thread), newest) for thread in newest_first]

    async def _fetch_with_threads(self, channel: ServerChannel | discord.DMChannel) -> None:
        """Fetch what is new in a channel and its threads since the last fetch."""
        started, cursor = clock.now(), await self.last_fetch(address(channel.id))
        since = cursor - clock.MINUTE if cursor else started - self._backfill
        # A channel that was first heard of live has no cursor yet, but its questions may have been missed too.
        was_outage = bool(cursor) or await self._chats.readers.is_followed(channel.id)
        with calling("fetch a channel's history"):
            if not isinstance(channel, discord.ForumChannel):
                await self._fetch_new(channel, since, was_outage=was_outage)
            if isinstance(channel, discord.TextChannel | discord.ForumChannel):
                async for thread in _threads_of(channel, since):
                    await self._fetch_new(thread, since, was_outage=was_outage)
        await self.note_fetched(address(channel.id), started)

    async def _fetch_new(self, channel: MessageChannel, since: int, *, was_outage: bool) -> None:
        after = _id_at(since)
        if not isinstance(channel, discord.DMChannel) and (channel.last_message_id or 0) <= after:
            return
        while True:
            now = clock.to_datetime(clock.now())
            page = [each async for each in channel.history(limit=_PAGE, after=discord.Object(after))]
            ids = [str(each.id) for each in page]
            stored = await self._responder.call(history.with_ids, place_of(channel).channel, ids)
            events: list[Event] = []
            for message in page:
                if str(message.id) in stored:
                    events += await self._changes(message, stored[str(message.id)], now)
                    continue
                converted, heard = await self._chats.read(message)
                if converted:
                    events += self.hold_back_question(converted, heard, was_outage=was_outage)
                    events += counted_reactions(message, converted)
            await self._responder.hear(events)
            if len(page) < _PAGE:
                return
            after = page[-1].id

    async def _compare_page(self, comparison: _ComparisonCursor) -> None:
        """Compare the next hundred messages, and move the comparison on."""
        place, before, now = comparison.place, comparison.before, clock.to_datetime(clock.now())
        try:
            with calling("fetch a channel's history"):
                channel = self._client.get_channel(comparison.id) or await self._client.fetch_channel(comparison.id)
                if not isinstance(channel, MessageChannel) or not _is_readable(channel):
                    comparison.before = 0
                    return
                page = {each.id: each async for each in channel.history(limit=_PAGE, before=discord.Object(before))}
        except PlatformError as error:
            if not is_channel_lost(error):
                raise
            if place.thread and error.code == UNKNOWN_CHANNEL:
                await self._chats.erase_thread(id_of(place.channel), comparison.id)
            comparison.before = 0
            return
        oldest = min(page) if len(page) == _PAGE else 0
        times = (_time_of(oldest), _time_of(before) + clock.SECOND)
        stored = await self._responder.call(history.messages_in, *place, times)
        if isinstance(channel, discord.Thread) and isinstance(channel.parent, discord.ForumChannel):
            stored += (await self._responder.call(history.with_ids, place.channel, [str(channel.id)])).values()
        events: list[Event] = []
        for each in stored:
            if each.id.isdecimal() and oldest <= int(each.id) < before:
                # Erasure cannot be undone, so a message that the page lacks is also asked for by itself.
                if message := page.get(int(each.id)) or await _fetch_message(channel, int(each.id)):
                    events += await self._changes(message, each, now)
                else:
                    events.append(Delete(channel=each.channel, id=each.id))
        await self._responder.hear(events)
        earliest = await self._responder.call(history.earliest_stored, place.channel)
        comparison.before = oldest if earliest is not None and earliest <= _time_of(oldest) else 0

    async def _changes(self, message: discord.Message, stored: history.ComparedMessage, now: datetime) -> list[Event]:
        events = await self._chats.reaction_changes(message, stored, now)
        # Any other text differs only where somebody whom it mentions has a new name.
        if message.edited_at or (message.embeds and not stored.has_markup):
            converted, _ = await self._chats.read(message)
            events += await history.text_changes(self._responder, converted, now) if converted else []
        return events


async def _threads_of(channel: discord.TextChannel | discord.ForumChannel, since: int) -> AsyncIterator[discord.Thread]:
    """The channel's threads that the bot can read, except for those that were archived before `since`."""
    for thread in channel.threads:
        yield thread
    async for thread in channel.archived_threads(limit=None):  # the latest to be archived comes first
        if clock.to_micros(thread.archive_timestamp) < since:
            break
        yield thread
    if isinstance(channel, discord.TextChannel) and not channel.is_news():
        async for thread in channel.archived_threads(limit=None, private=True, joined=True):
            yield thread


async def _fetch_message(channel: MessageChannel, id: int) -> discord.Message | None:
    try:
        with calling("fetch a message"):
            return await channel.fetch_message(id)
    except PlatformError as error:
        if error.code != UNKNOWN_MESSAGE:
            raise
        return None


def _is_readable(channel: MessageChannel) -> bool:
    """Whether the bot may read its history. If not, Discord answers with an empty history and no error."""
    if isinstance(channel, discord.DMChannel):
        return True
    return may_read_history(channel, channel.permissions_for(channel.guild.me))


def _id_at(micros: int) -> int:
    return time_snowflake(clock.to_datetime(max(micros, _FIRST_DAY)))


def _time_of(id: int) -> int:
    return clock.to_micros(snowflake_time(id))
