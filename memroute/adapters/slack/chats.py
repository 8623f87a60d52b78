"""Slack's side of the reply loop, shared by the adapter and the middleware: events in, answers out."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from slack_sdk.web.async_client import AsyncWebClient

from memroute import clock
from memroute.adapters.slack.api import call
from memroute.adapters.slack.workspace import Workspace, is_out_of_reach
from memroute.adapters.slack_manifest import CHANNEL_EVENTS
from memroute.bot import Heard, PlatformError, Responder
from memroute.bot.limits import Window, split
from memroute.errors import InvalidInputError
from memroute.events import Delete, Event, Message, Migrate
from memroute.operations.conversing.replying import Request
from memroute.platforms.slack import Record, address, message_events, readable, time_of

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 4000
_NEW_READERS = ("channel_convert_to_private", "channel_convert_to_public", "channel_name", "group_name")


class Identity(NamedTuple):
    team: str
    user: str
    bot: str
    name: str
    workspace: Workspace


class Said(NamedTuple):
    events: list[Event]
    heard: Heard | None = None  # not among the events


class SlackChats:
    name = "slack"

    def __init__(self, responder: Responder, client: AsyncWebClient) -> None:
        self._responder, self.client = responder, client
        self._me: Identity | None = None
        self._identifying = asyncio.Lock()
        self._each_channel = Window(3, 3)
        responder.attach(self)

    async def identify(self) -> Identity:
        async with self._identifying:
            if self._me is None:
                found = await call(self.client, "auth.test")
                workspace = Workspace(self._responder, self.client, found["team_id"], found["user_id"])
                self._me = Identity(found["team_id"], found["user_id"], found["bot_id"], found["user"], workspace)
            return self._me

    async def read(self, event: Record) -> Said:
        """What an event says, once its channel's readers are up to date."""
        me, kind = await self.identify(), event.get("type")
        channel = event.get("channel") or ""
        channel = channel if isinstance(channel, str) else channel["id"]
        try:
            if kind in ("team_join", "user_change"):
                await me.workspace.note_user(event["user"]["id"])
            elif kind == "channel_id_changed":
                old, new = event["old_channel_id"], event["new_channel_id"]
                await self._responder.hear(
                    [Migrate(channel=address(old), to=address(new), at=time_of(event["event_ts"]))]
                )
                await me.workspace.refresh(new)
            elif kind in ("member_joined_channel", "member_left_channel"):
                at = time_of(event["event_ts"]) if "event_ts" in event else clock.to_datetime(clock.now())
                await me.workspace.note_member(channel, event["user"], "join" if "joined" in kind else "leave", at)
            elif kind in CHANNEL_EVENTS or event.get("subtype") in _NEW_READERS:
                await me.workspace.refresh(channel)
        except PlatformError as error:
            if not is_out_of_reach(error):
                raise
        if kind not in ("message", "app_mention"):
            return Said([])
        if not me.workspace.is_known(channel):
            try:
                await me.workspace.refresh(channel)
            except PlatformError as error:  # recording goes on; nothing opens by this list until it is confirmed
                log.warning("cannot tell who reads %s: %s", address(channel), error)
        return await self.read_message(event, channel, is_dm=event.get("channel_type") == "im")

    async def read_message(self, record: Record, channel: str, *, is_dm: bool) -> Said:
        me = await self.identify()
        inner = record.get("message") or record
        if user := inner.get("user"):
            with suppress(PlatformError):  # a name is not worth a message
                await me.workspace.meet(user)
        try:
            events = message_events(record, channel, me.workspace.directory)
        except InvalidInputError as error:
            log.error("passed over a malformed message in %s: %s", address(channel), error)
            return Said([])
        if inner.get("user") == me.user or inner.get("bot_id") == me.bot:
            # The bot's own words are recorded as they are sent, with what they drew on.
            events = [event for event in events if isinstance(event, Delete)]
        if not events:
            return Said([])
        # What was said before the channel's id changed is stored under the id of that time.
        if former := await me.workspace.former_id_at(channel, clock.to_micros(time_of(events[0].id))):
            return Said([event.model_copy(update={"channel": former}) for event in events])
        message, text, mention = events[0], record.get("text") or "", f"<@{me.user}>"
        is_meant = is_dm or mention in text or f"<@{me.user}|" in text
        if not isinstance(message, Message) or not is_meant or message.author != address(record.get("user", "")):
            return Said([*events])
        if record["user"] in me.workspace.directory.bots:
            return Said([*events])
        words = readable(text.replace(mention, ""), me.workspace.directory).strip(" ,:，：")
        thread = record.get("thread_ts") or (None if is_dm else record["ts"])
        heard = Heard(message, words, is_dm, thread)
        return Said([] if self._responder.is_command(heard) else [*events[1:]], heard)

    def split(self, text: str) -> list[str]:
        return split(text, _LONGEST_MESSAGE, lambda piece: len(_escaped(piece)))

    async def send(self, request: Request, part: str) -> AsyncIterator[Message]:
        me, channel = await self.identify(), request.channel.partition(":")[2]
        await self._each_channel.enter(channel)
        # Slack fetches a link to unfurl it, and a model can be talked into writing secrets into one.
        plain = dict.fromkeys(("mrkdwn", "unfurl_links", "unfurl_media"), "false")
        sent = await call(
            self.client, "chat.postMessage", channel=channel, text=_escaped(part), thread_ts=request.thread, **plain
        )
        yield Message(
            channel=request.channel,
            id=sent["ts"],
            author=address(me.bot),
            name=me.name,
            text=part,
            at=time_of(sent["ts"]),
            thread=request.thread,
            reply_to=request.id or None,
        )

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> None:
        await (await self.identify()).workspace.confirm(channel.partition(":")[2])


def _escaped(text: str) -> str:
    """Or a recalled <!channel> would notify everyone."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
