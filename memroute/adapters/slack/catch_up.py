"""Fetches what Slack did not deliver: history, and the messages, edits and deletions that an outage hid."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Collection
from contextlib import aclosing
from dataclasses import dataclass

from memroute import clock
from memroute.adapters import history
from memroute.adapters.slack.api import call, collect_records, fetch_thread, is_channel_lost, message_pages
from memroute.adapters.slack.chats import SlackChats
from memroute.adapters.slack.converter import address, is_after, is_ts, time_of, ts_of
from memroute.adapters.slack.workspace import is_shared
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.events import Delete, Edit, Event, Message, Reaction
from memroute.json_fields import Record, string_at
from memroute.settings import SlackWorkspaceSettings

_STEP = 200  # messages outside threads that are compared at a time
_ALWAYS_SHOWN = 89 * clock.DAY  # a free plan hides what is older than 90 days
# History lists a thread by its first message, so a new reply is found only by looking back that far.
_LOOK_BACK = 7 * clock.DAY
_COMPARE_SECONDS, _AFTER_GAP_SECONDS = 86400, 60
_ALL_KINDS = "public_channel,private_channel,mpim,im"


@dataclass(eq=False)
class _Comparison:
    """The stretch of a channel's stored history that is still to be compared with Slack's, from the newest back."""

    channel: str
    is_dm: bool
    earliest: int
    latest: int


class SlackFetcher(history.HistoryFetcher):
    """Fetches each channel's new messages. Once a day, and after a gap in the events, it compares all that is stored.

    Slack allows few calls, so a pass that an invitation or a failure brings forward covers only those channels.
    """

    def __init__(self, responder: Responder, name: str, chats: SlackChats, settings: SlackWorkspaceSettings) -> None:
        super().__init__(responder, name)
        self._chats, self._client, self._settings = chats, chats.client, settings
        self._list_due = -math.inf
        self._due_channels: dict[str, None] = {}  # for the next pass, in order
        self._compared_at: dict[str, float] = {}
        self._comparisons: deque[_Comparison] = deque()  # they go on after a reconnect
        self._has_gap = False

    async def run(self) -> None:
        self._start_over()
        await super().run()

    def note_invitation(self, channel: str) -> None:
        """Fetch a channel that the bot has just joined, or may join."""
        self._make_due(channel)
        self.request()

    def note_gap(self) -> None:
        """Events were lost. The pass waits for a minute, so that a run of failures costs only one."""
        if not self._has_gap:
            self._has_gap = True
            asyncio.get_running_loop().call_later(_AFTER_GAP_SECONDS, self._start_over)

    def _start_over(self) -> None:
        self._has_gap, self._list_due = False, -math.inf
        self._compared_at.clear()
        self.request()

    def _make_due(self, channel: str) -> None:
        self._due_channels[channel] = None
        self._compared_at.pop(channel, None)

    async def fetch(self) -> None:
        if time.monotonic() >= self._list_due:
            self._list_due = time.monotonic() + history.PASS_SECONDS
            if not await self.attempt("the list of chats", self._list_channels()):
                self._list_due = -math.inf
        channels, self._due_channels = self._due_channels, {}
        for channel in channels:
            await self._attempt_in(channel, self._catch_up(channel))

    async def compare_more(self) -> bool:
        """Channels take turns, so the recent history of all comes before the old history of any."""
        if not self._comparisons:
            return False
        comparison = self._comparisons[0]  # it stays queued if a lost connection cancels this
        is_done = await self._attempt_in(comparison.channel, self._compare_next(comparison))
        self._comparisons.popleft()
        if is_done and comparison.latest > comparison.earliest:
            self._comparisons.append(comparison)
        return True

    async def _attempt_in(self, channel: str, work: Awaitable[object]) -> bool:
        """Like `attempt`, but the channel is tried again if that may help, and a lost channel is no fault."""
        try:
            await work
        except Exception as error:
            if not isinstance(error, PlatformError) or error.transient:
                self._make_due(channel)
            if not (isinstance(error, PlatformError) and is_channel_lost(error)):
                self.note_failure(address(channel), error)
            return False
        return True

    async def _list_channels(self) -> None:
        """Make all the bot's channels due, refresh the other stored ones, and join those that the settings ask for."""
        workspace = await self._chats.workspace()
        team = workspace.me.team
        await workspace.load_users()
        mine = await collect_records(self._client, "users.conversations", "channels", types=_ALL_KINDS, team_id=team)
        rooms = await workspace.rooms()
        dms_last = sorted(mine, key=lambda info: bool(info.get("is_im")))
        self._due_channels = {info["id"]: None for info in dms_last if not info.get("is_archived")} | self._due_channels
        for archived in rooms.keys() & {info["id"] for info in mine if info.get("is_archived")}:
            await self._attempt_in(archived, workspace.refresh(archived))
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
                await self._attempt_in(channel, workspace.refresh(channel))
        for info in listed:
            if await self._join(info):
                self._make_due(info["id"])

    async def _join(self, info: Record) -> bool:
        """Join a public channel if the settings ask for that. In a shared one, the other side has not agreed to it."""
        is_wanted = info.get("is_private") is False and not (is_shared(info) or info.get("is_archived"))
        if not (self._settings.join_public_channels and is_wanted) or info.get("is_member"):
            return False
        if not (await self._chats.workspace()).is_in_workspace(info):
            return False
        return await self._attempt_in(info["id"], call(self._client, "conversations.join", channel=info["id"]))

    async def _catch_up(self, channel: str) -> None:
        """Bring a channel's readers and messages up to date."""
        info = await (await self._chats.workspace()).refresh(channel)
        is_dm = bool(info.get("is_im"))
        if not (is_dm or info.get("is_mpim") or info.get("is_member") or await self._join(info)):
            return
        if time.monotonic() >= self._compared_at.get(channel, -math.inf) + _COMPARE_SECONDS:
            self._compared_at[channel] = time.monotonic()
            await self._attempt_in(channel, self._start_comparison(channel, is_dm))
        await self._fetch_new(channel, is_dm)
        if is_dm:  # every channel has been checked by now, and there may be thousands of DMs to wait for
            await self.answer_questions()

    async def _fetch_new(self, channel: str, is_dm: bool) -> None:
        """Fetch the messages, edits and thread replies since the channel's last fetch."""
        started, cursor = clock.now(), await self.last_fetch(address(channel))
        since = cursor - clock.MINUTE if cursor else started - round(self._settings.backfill_days * clock.DAY)
        oldest = max(0, since - _LOOK_BACK if cursor else since)
        records = []
        async for page in message_pages(self._client, "conversations.history", channel=channel, oldest=ts_of(oldest)):
            for record in page.messages:
                if is_after(since, record["ts"]) or is_after(since, string_at(record, "edited", "ts")):
                    records.append(record)
                if is_after(since, string_at(record, "latest_reply")):
                    thread = await fetch_thread(self._client, channel, record["ts"], oldest=ts_of(since))
                    records += [reply for reply in thread if reply["ts"] != record["ts"]]
        await self._store(records, channel, is_dm=is_dm, was_outage=bool(cursor))
        await self.note_fetched(address(channel), started)

    async def _store(self, records: list[Record], channel: str, *, is_dm: bool, was_outage: bool) -> None:
        batch: list[Event] = []
        # Slack pages from the newest, and topics are worked out from the oldest.
        for record in sorted(records, key=lambda record: time_of(record["ts"])):
            events, heard = await self._chats.read_message(record, channel, is_dm=is_dm)
            batch += self.hold_back_question(heard.message, heard, was_outage=was_outage) if heard else []
            batch += events
        await self._responder.hear(batch)

    async def _start_comparison(self, channel: str, is_dm: bool) -> None:
        """Check the channel's latest messages now, and queue its whole history for comparison."""
        if (earliest := await self._responder.call(history.earliest_stored, address(channel))) is None:
            return
        # Keep the comparison that has got furthest. Otherwise, with frequent reconnects, old history is never compared.
        under_way = [each for each in self._comparisons if each.channel == channel]
        for comparison in sorted(under_way, key=lambda each: each.latest)[1:]:
            self._comparisons.remove(comparison)
        self._comparisons.appendleft(comparison := _Comparison(channel, is_dm, earliest, clock.now()))
        await self._compare_next(comparison, is_quick=True)

    async def _compare_next(self, comparison: _Comparison, *, is_quick: bool = False) -> None:
        """Compare the next stretch of history, with its threads, and move the comparison on.

        A quick check opens only the threads that seem to have changed, adds no messages, and does not move on.
        """
        channel, latest, started = comparison.channel, comparison.latest, clock.now()
        listed, oldest, is_last = await _next_stretch(self._chats, comparison)
        roots = (_sortable(oldest), _sortable(latest))
        threads = defaultdict[str, dict[str, history.ComparedMessage]](dict)
        for message in await self._responder.call(history.between, address(channel), (oldest, latest), roots):
            if is_ts(message.id) and is_ts(root := message.thread or message.id):
                threads[root][message.id] = message
        events: list[Event] = []
        missed: list[Record] = []
        for root, members in threads.items():
            records = [listed[root]] if root in listed else []
            if is_quick and records and _has_same_replies(records[0], members.keys() - {root}):
                members = {root: members[root]} if root in members else {}
            # Erasure cannot be undone, so a message that the list lacks is also asked for by itself.
            elif not records or members.keys() != {root} or records[0].get("latest_reply"):
                records = await fetch_thread(self._client, channel, root) + records
            found = {record["ts"]: record for record in records}
            for id, message in members.items():
                if id in found:
                    events += await self._changes(message, found[id], channel, started)
                elif not is_after(started, id):
                    events.append(Delete(channel=message.channel, id=id))
            missed += [record for id, record in found.items() if id not in members and id != root]
        await self._responder.hear(events)
        if not is_quick:
            await self._store(missed, channel, is_dm=comparison.is_dm, was_outage=True)
            comparison.latest = 0 if is_last else oldest

    async def _changes(self, stored: history.ComparedMessage, record: Record, channel: str, at: int) -> list[Event]:
        """The events that make a stored message equal to Slack's copy."""
        events, now = await self._chats.convert(record, channel), clock.to_datetime(at)
        changes: list[Event] = [event for event in events if isinstance(event, Delete)]
        if (await self._chats.workspace()).me.has_all_events:
            changes += history.reaction_changes(stored, [event for event in events if isinstance(event, Reaction)], now)
        message = next((event for event in events if isinstance(event, Message)), None)
        # Any other text differs only where somebody whom it mentions has a new name.
        may_have_new_text = record.get("edited") or record.get("attachments")
        if message is None or not (may_have_new_text or stored.has_markup or message.files):
            return changes
        if not (old := await self._responder.call(adapter_state.stored_content, stored.channel, stored.id)):
            return changes
        has_other_parts = len(old.parts or ()) != len(message.parts or ()) or (old.files or None) != message.files
        if has_other_parts or (may_have_new_text and old.text != message.text):
            text, parts, files = message.text, message.parts, message.files or ()
            changes.append(Edit(channel=stored.channel, id=stored.id, text=text, parts=parts, files=files, at=now))
        return changes


def _has_same_replies(root: Record, stored: Collection[str]) -> bool:
    return not stored or (root.get("latest_reply") == max(stored) and root.get("reply_count") == len(stored))


async def _next_stretch(chats: SlackChats, comparison: _Comparison) -> tuple[dict[str, Record], int, bool]:
    """Slack's next messages by `ts`, the time back to which that list is complete, and whether the history ends."""
    listed: dict[str, Record] = {}
    latest, oldest, is_limited = comparison.latest, comparison.latest, False
    pages = message_pages(chats.client, "conversations.history", channel=comparison.channel, latest=ts_of(latest))
    async with aclosing(pages):
        async for page in pages:
            listed |= {record["ts"]: record for record in page.messages if not is_after(latest, record["ts"])}
            oldest = min([oldest, *(clock.to_micros(time_of(record["ts"])) for record in page.messages)])
            is_limited |= page.is_limited
            if page.has_more and len(listed) >= _STEP:
                return listed, oldest, False
    # What is older than all that Slack shows may be hidden by the plan, and not deleted. An import may have kept it.
    return listed, oldest if is_limited else min(oldest, clock.now() - _ALWAYS_SHOWN), True


def _sortable(micros: int) -> str:
    """A time as a `ts` that compares rightly, as text, with the ids of threads."""
    return ts_of(micros).zfill(17)
