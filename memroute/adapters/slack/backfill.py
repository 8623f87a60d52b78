"""Fetches what Slack did not deliver: a channel's history when the bot is new to it, and whatever an outage hid."""

import logging
from collections import deque
from collections.abc import Awaitable

from memroute import clock
from memroute.adapters.slack.api import call, collect_records, fetch_thread, is_channel_lost, message_pages
from memroute.adapters.slack.chats import SlackChats
from memroute.adapters.slack.comparison import Comparison, compare_next
from memroute.adapters.slack.workspace import fetch_mark, is_shared
from memroute.bot import PlatformError, Responder
from memroute.bot.platform import describe
from memroute.operations.conversing import reconciling, replying
from memroute.platforms.slack import Record, address, is_after, string_in, time_of, ts_of
from memroute.settings import SlackSettings

log = logging.getLogger(__name__)

# History lists a thread by its first message, so a new reply is found only by looking back that far.
_LOOK_BACK = 7 * clock.DAY
_ALL_KINDS = "public_channel,private_channel,mpim,im"


class Backfill:
    """One channel's failure never keeps another waiting. It is noted in `failures`, and `retry` tries it again."""

    def __init__(self, responder: Responder, chats: SlackChats, settings: SlackSettings) -> None:
        self._responder, self._chats, self._settings, self._client = responder, chats, settings, chats.client
        self.failures: dict[str, Exception] = {}
        self.comparisons: deque[Comparison] = deque()

    async def everything(self, *, compare: bool) -> None:
        """With `compare`, each channel's stored history is also queued for comparison with Slack's."""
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

    def has_passing_failures(self) -> bool:
        return any(map(_may_pass, self.failures.values()))

    async def retry(self) -> None:
        await self.channels([channel for channel, error in self.failures.items() if _may_pass(error)], compare=True)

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
        if (earliest := await self._responder.call(reconciling.earliest, address(channel))) is None:
            return
        # The one that has got furthest goes on, or frequent reconnects would keep old history from its turn.
        under_way = sorted((each for each in self.comparisons if each.channel == channel), key=lambda each: each.latest)
        for comparison in under_way[1:]:
            self.comparisons.remove(comparison)
        self.comparisons.appendleft(comparison := Comparison(channel, is_dm, earliest, clock.now()))
        await compare_next(self._responder, self._chats, comparison, is_first_look=True)

    async def _fetch(self, channel: str, is_dm: bool) -> None:
        """Only a finished fetch moves the cursor. A live event must not, or it would hide the gap before it."""
        mark, started = fetch_mark(address(channel)), clock.now()
        cursor = await self._responder.call(replying.read_mark, mark)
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
        await self._responder.call(replying.write_mark, mark, str(started))


def _may_pass(error: Exception) -> bool:
    return not isinstance(error, PlatformError) or error.passing
