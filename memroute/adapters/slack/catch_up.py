"""Fetches what Slack did not deliver: history, and the messages, edits and deletions that an outage hid."""

import logging
from collections import defaultdict, deque
from collections.abc import Awaitable, Collection
from contextlib import aclosing
from dataclasses import dataclass

from memroute import clock
from memroute.adapters.history import (
    ComparedMessage,
    between,
    content_of,
    earliest_stored,
    last_fetch_key,
    reaction_changes,
)
from memroute.adapters.slack.api import call, collect_records, fetch_thread, is_channel_lost, message_pages
from memroute.adapters.slack.chats import SlackChats
from memroute.adapters.slack.converter import Record, address, is_after, is_ts, string_in, time_of, ts_of
from memroute.adapters.slack.workspace import is_shared
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.bot.platform import describe
from memroute.events import Delete, Edit, Event, Message, Reaction
from memroute.settings import SlackWorkspaceSettings

_STEP = 200  # messages outside threads
_ALWAYS_SHOWN = 89 * clock.DAY  # a free plan hides what is older than 90 days

log = logging.getLogger(__name__)

# History lists a thread by its first message, so a new reply is found only by looking back that far.
_LOOK_BACK = 7 * clock.DAY
_ALL_KINDS = "public_channel,private_channel,mpim,im"


@dataclass(eq=False)
class Comparison:
    """The progress of comparing one channel's stored history with Slack's, from the newest message to the oldest."""

    channel: str
    is_dm: bool
    earliest: int
    latest: int


async def compare_next(
    responder: Responder, chats: SlackChats, comparison: Comparison, *, is_first_look: bool = False
) -> None:
    """Compare the next stretch of history, with its threads.

    A first look opens only the threads that seem to have changed, adds no messages, and leaves the stretch to do again.
    """
    channel, latest, started = comparison.channel, comparison.latest, clock.now()
    listed, oldest, is_last = await _next_stretch(chats, comparison)
    stored = await responder.call(between, address(channel), (oldest, latest), (_sortable(oldest), _sortable(latest)))
    threads = defaultdict[str, dict[str, ComparedMessage]](dict)
    for message in stored:
        if is_ts(message.id) and is_ts(root := message.thread or message.id):
            threads[root][message.id] = message
    events: list[Event] = []
    missed: list[Record] = []
    for root, members in threads.items():
        records = [listed[root]] if root in listed else []
        if is_first_look and records and _has_same_replies(records[0], members.keys() - {root}):
            members = {root: members[root]} if root in members else {}
        # Erasure cannot be undone, so a message that the list lacks is also asked for by itself.
        elif not records or members.keys() != {root} or records[0].get("latest_reply"):
            records = await fetch_thread(chats.client, channel, root) + records
        found = {record["ts"]: record for record in records}
        for id, message in members.items():
            if id in found:
                events += await _changes(responder, chats, message, found[id], channel, started)
            elif not is_after(started, id):
                events.append(Delete(channel=message.channel, id=id))
        missed += [record for id, record in found.items() if id not in members and id != root]
    await responder.hear(events)
    if is_first_look:
        return
    missed.sort(key=lambda record: time_of(record["ts"]))
    await chats.record_missed(missed, channel, is_dm=comparison.is_dm, was_outage=True)
    comparison.latest = 0 if is_last else oldest


def _has_same_replies(root: Record, stored: Collection[str]) -> bool:
    return not stored or (root.get("latest_reply") == max(stored) and root.get("reply_count") == len(stored))


async def _next_stretch(chats: SlackChats, comparison: Comparison) -> tuple[dict[str, Record], int, bool]:
    """Slack's next messages by `ts`, the time back to which that list is complete, and whether the history ends."""
    listed: dict[str, Record] = {}
    latest, oldest, is_limited = comparison.latest, comparison.latest, False
    history = message_pages(chats.client, "conversations.history", channel=comparison.channel, latest=ts_of(latest))
    async with aclosing(history):
        async for page in history:
            listed |= {record["ts"]: record for record in page.messages if not is_after(latest, record["ts"])}
            oldest = min([oldest, *(clock.to_micros(time_of(record["ts"])) for record in page.messages)])
            is_limited |= page.is_limited
            if page.has_more and len(listed) >= _STEP:
                return listed, oldest, False
    # What is older than all that Slack shows may be hidden by the plan, and not deleted. An import may have kept it.
    return listed, oldest if is_limited else min(oldest, clock.now() - _ALWAYS_SHOWN), True


async def _changes(
    responder: Responder, chats: SlackChats, stored: ComparedMessage, record: Record, channel: str, at: int
) -> list[Event]:
    events, now = await chats.convert(record, channel), clock.to_datetime(at)
    changes: list[Event] = [event for event in events if isinstance(event, Delete)]
    if (await chats.workspace()).me.has_all_events:
        changes += reaction_changes(stored, [event for event in events if isinstance(event, Reaction)], now)
    message = next((event for event in events if isinstance(event, Message)), None)
    # Otherwise a text differs only where somebody it mentions has a new name.
    may_have_new_text = record.get("edited") or record.get("attachments")
    if message is None or not (may_have_new_text or stored.has_markup or message.files):
        return changes
    if not (old := await responder.call(content_of, stored)):
        return changes
    has_other_parts = len(old.parts or ()) != len(message.parts or ()) or (old.files or None) != message.files
    if has_other_parts or (may_have_new_text and old.text != message.text):
        text, parts, files = message.text, message.parts, message.files or ()
        changes.append(Edit(channel=stored.channel, id=stored.id, text=text, parts=parts, files=files, at=now))
    return changes


def _sortable(micros: int) -> str:
    return ts_of(micros).zfill(17)


class Backfill:
    """Fetches missed history, channel by channel.

    A channel that fails is noted in `failures` for `retry`, and does not hold up the others.
    """

    def __init__(self, responder: Responder, chats: SlackChats, settings: SlackWorkspaceSettings) -> None:
        self._responder, self._chats, self._settings, self._client = responder, chats, settings, chats.client
        self.failures: dict[str, Exception] = {}
        self.comparisons: deque[Comparison] = deque()

    async def everything(self, *, compare: bool) -> None:
        """Catch up with every channel.

        With `compare`, also queue each one's stored history for comparison with Slack's.
        """
        workspace = await self._chats.workspace()
        team = workspace.me.team
        self.failures.clear()
        await workspace.load_users()
        mine = await collect_records(self._client, "users.conversations", "channels", types=_ALL_KINDS, team_id=team)
        rooms = await workspace.rooms()
        active = [info for info in mine if not info.get("is_archived")]
        await self.channels([info["id"] for info in active if not info.get("is_im")], compare=compare)
        for dm in (info["id"] for info in active if info.get("is_im")):
            await self.channels([dm], compare=compare)
        for archived in rooms.keys() & {info["id"] for info in mine if info.get("is_archived")}:
            await self._attempt(archived, workspace.refresh(archived))
        others = rooms.keys() - {info["id"] for info in mine}
        if not others and not self._settings.join_public_channels:
            return
        listed = await collect_records(self._client, "conversations.list", "channels", team_id=team)
        public = {info["id"] for info in listed if not is_shared(info)}
        # No event tells of a channel that the bot is not in, or of one that it lost during an outage.
        for channel in sorted(others):
            room = rooms[channel]
            is_unchanged = room.readers == "team" if channel in public else room.readers == "closed"
            if not is_unchanged and await workspace.was_followed(room):
                await self._attempt(channel, workspace.refresh(channel))
        for info in listed:
            if await self._join(info):
                await self.channels([info["id"]], compare=True)

    async def channels(self, channels: list[str], *, compare: bool) -> None:
        """Bring their readers and messages up to date, joining them first where the settings say so."""
        fetchable: dict[str, bool] = {}  # whether each is a DM

        async def check(channel: str) -> None:
            info = await (await self._chats.workspace()).refresh(channel)
            is_dm = bool(info.get("is_im"))
            if is_dm or info.get("is_mpim") or info.get("is_member") or await self._join(info):
                fetchable[channel] = is_dm
                if compare:
                    await self._start_comparison(channel, is_dm)

        # Every check comes before any fetch, so that the answer to a missed question quotes nothing just deleted.
        for channel in channels:
            self.failures.pop(channel, None)
            await self._attempt(channel, check(channel))
        for channel, is_dm in fetchable.items():
            await self._attempt(channel, self._fetch(channel, is_dm))

    def has_transient_failures(self) -> bool:
        return any(map(_is_transient, self.failures.values()))

    async def retry(self) -> None:
        await self.channels([channel for channel, error in self.failures.items() if _is_transient(error)], compare=True)

    async def compare_more(self) -> None:
        """Channels take turns, so the recent history of all comes before the old history of any."""
        comparison = self.comparisons[0]  # it stays queued if a lost connection cancels this
        is_done = await self._attempt(comparison.channel, compare_next(self._responder, self._chats, comparison))
        self.comparisons.popleft()
        if is_done and comparison.latest > comparison.earliest:
            self.comparisons.append(comparison)

    async def _attempt(self, channel: str, work: Awaitable[object]) -> bool:
        try:
            await work
        except Exception as error:
            if not (isinstance(error, PlatformError) and is_channel_lost(error)):
                self.failures[channel] = error
            log.warning("cannot catch up with %s: %s", address(channel), describe(error))
            return False
        return True

    async def _join(self, info: Record) -> bool:
        # Another organisation has not agreed to be recorded.
        is_wanted = info.get("is_private") is False and not (is_shared(info) or info.get("is_archived"))
        if not (self._settings.join_public_channels and is_wanted) or info.get("is_member"):
            return False
        if not (await self._chats.workspace()).is_in_workspace(info):
            return False
        return await self._attempt(info["id"], call(self._client, "conversations.join", channel=info["id"]))

    async def _start_comparison(self, channel: str, is_dm: bool) -> None:
        if (earliest := await self._responder.call(earliest_stored, address(channel))) is None:
            return
        # Keep the comparison that has got furthest. Otherwise, with frequent reconnects, old history is never compared.
        under_way = sorted((each for each in self.comparisons if each.channel == channel), key=lambda each: each.latest)
        for comparison in under_way[1:]:
            self.comparisons.remove(comparison)
        self.comparisons.appendleft(comparison := Comparison(channel, is_dm, earliest, clock.now()))
        await compare_next(self._responder, self._chats, comparison, is_first_look=True)

    async def _fetch(self, channel: str, is_dm: bool) -> None:
        """Fetch the channel's messages since its cursor.

        Only a finished fetch moves the cursor: if a live event did, the gap before it would never be fetched.
        """
        key, started = last_fetch_key(address(channel)), clock.now()
        cursor = await self._responder.call(adapter_state.read_value, key)
        since = int(cursor) - clock.MINUTE if cursor else started - round(self._settings.backfill_days * clock.DAY)
        oldest = max(0, since - _LOOK_BACK if cursor else since)
        records = []
        async for page in message_pages(self._client, "conversations.history", channel=channel, oldest=ts_of(oldest)):
            for record in page.messages:
                if is_after(since, record["ts"]) or is_after(since, string_in(record, "edited", "ts")):
                    records.append(record)
                if is_after(since, string_in(record, "latest_reply")):
                    thread = await fetch_thread(self._client, channel, record["ts"], oldest=ts_of(since))
                    records += [reply for reply in thread if reply["ts"] != record["ts"]]
        # Slack pages from the newest, and topics are worked out from the oldest.
        records.sort(key=lambda record: time_of(record["ts"]))
        await self._chats.record_missed(records, channel, is_dm=is_dm, was_outage=bool(cursor))
        await self._responder.call(adapter_state.write_value, key, str(started))


def _is_transient(error: Exception) -> bool:
    return not isinstance(error, PlatformError) or error.transient
