"""Fetches what Slack did not deliver: a channel's history when the bot is new to it, and whatever an outage hid."""

from memroute import clock
from memroute.adapters.slack.api import call, collect, pages
from memroute.adapters.slack.chats import SlackChats
from memroute.adapters.slack.workspace import is_out_of_reach
from memroute.bot import PlatformError, Responder
from memroute.events import Event
from memroute.operations.conversing import replying
from memroute.platforms.slack import Record, address, time_of
from memroute.settings import SlackSettings

# History lists a thread by its first message, so a new reply is found only by looking back that far.
_LOOK_BACK = 7 * clock.DAY
_STILL_ANSWERED = clock.HOUR


class Backfill:
    def __init__(self, responder: Responder, chats: SlackChats, settings: SlackSettings) -> None:
        self._responder, self._chats, self._settings, self._client = responder, chats, settings, chats.client

    async def everything(self) -> None:
        """One channel's failure does not keep the others waiting; it is raised at the end."""
        await (await self._chats.identify()).workspace.load_users()
        failures = []
        if self._settings.join_public_channels:
            try:
                await self._join_public_channels()
            except PlatformError as error:
                failures.append(error)
        kinds = "public_channel,private_channel,mpim,im"
        for info in await collect(
            self._client, "users.conversations", "channels", types=kinds, exclude_archived="true"
        ):
            try:
                await self.channel(info["id"], is_dm=bool(info.get("is_im")))
            except PlatformError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def channel(self, channel: str, *, is_dm: bool = False) -> None:
        try:
            await (await self._chats.identify()).workspace.refresh(channel)
            await self._fetch(channel, is_dm)
        except PlatformError as error:
            if not is_out_of_reach(error):
                raise

    async def join(self, channel: str) -> None:
        if self._settings.join_public_channels:
            await call(self._client, "conversations.join", channel=channel)

    async def _join_public_channels(self) -> None:
        for info in await collect(self._client, "conversations.list", "channels", exclude_archived="true"):
            # Another organisation has not agreed to be recorded.
            if not info.get("is_member") and not info.get("is_ext_shared"):
                await self.join(info["id"])

    async def _fetch(self, channel: str, is_dm: bool) -> None:
        """Only a finished fetch moves the cursor. A live event must not, or it would hide the gap before it."""
        mark, started = f"fetched {address(channel)}", clock.now()
        cursor = await self._responder.call(replying.read_mark, mark)
        since = int(cursor) - clock.MINUTE if cursor else started - round(self._settings.backfill_days * clock.DAY)
        oldest = max(0, since - _LOOK_BACK if cursor else since)
        records = []
        async for page in pages(self._client, "conversations.history", "messages", channel=channel, oldest=_ts(oldest)):
            for record in page:
                records += [record] * _is_after(since, record.get("ts"), (record.get("edited") or {}).get("ts"))
                if _is_after(since, record.get("latest_reply")):
                    replies = await collect(
                        self._client,
                        "conversations.replies",
                        "messages",
                        channel=channel,
                        ts=record["ts"],
                        oldest=_ts(since),
                    )
                    records += [reply for reply in replies if reply.get("ts") != record["ts"]]
        # Slack pages from the newest, and topics are worked out from the oldest.
        await self._record(sorted(records, key=lambda record: time_of(record["ts"])), channel, is_dm, bool(cursor))
        await self._responder.call(replying.write_mark, mark, str(started))

    async def _record(self, records: list[Record], channel: str, is_dm: bool, was_outage: bool) -> None:
        batch: list[Event] = []
        for record in records:
            events, heard = await self._chats.read_message(record, channel, is_dm=is_dm)
            is_recent = _is_after(clock.now() - (_STILL_ANSWERED if was_outage else clock.MINUTE), record["ts"])
            if heard and is_recent:
                await self._responder.hear([*batch, *events], heard)
                batch = []
            else:
                batch += [heard.message] if heard and not self._responder.is_command(heard) else []
                batch += events
        await self._responder.hear(batch)


def _ts(micros: int) -> str:
    return f"{micros // clock.SECOND}.{micros % clock.SECOND:06}"


def _is_after(moment: int, *stamps: str | None) -> bool:
    return any(stamp and clock.to_micros(time_of(stamp)) >= moment for stamp in stamps)
