"""Slack's side of the reply loop, shared by the adapter and the middleware: events in, answers out."""

import asyncio
import json
import logging
import re
from collections.abc import Sequence

from slack_sdk.web.async_client import AsyncWebClient

from memroute import clock
from memroute.adapters.slack.api import Identity, call, identify, is_channel_lost
from memroute.adapters.slack.converter import (
    MessageEvent,
    address,
    is_ts,
    message_events,
    permalink,
    reaction_events,
    readable,
    time_of,
)
from memroute.adapters.slack.manifest import CHANNEL_EVENTS, DELETION_EVENTS, NARROWING_EVENTS
from memroute.adapters.slack.workspace import Workspace
from memroute.bot import Heard, PlatformError, Responder
from memroute.bot.pending_replies import PendingReply
from memroute.bot.platform import RateLimit, Received, split
from memroute.errors import InvalidInputError
from memroute.events import Message, Migrate
from memroute.json_fields import Record, string_at

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 4000
_MOST_NAMES_LOOKED_UP = 10
_REFRESHING_NOTICES = ("channel_convert_to_public", "channel_name", "group_name")
_MENTION = re.compile(r"<@(\w+)")
_URL = re.compile(r"(https?://(?:[\w\-.~:/?#@!$&*+,;=%]|\([\w\-.,%]*\))+(?<![.,:;!?*]))", re.ASCII)
_PERMALINK = re.compile(r"https://(?:[\w-]+\.)*slack(?:-gov)?\.com/(?:archives|files)/.*")


class SlackChats:
    """Converts one workspace's events, and sends answers there. It adds itself to the list of those `served`."""

    def __init__(
        self, responder: Responder, served: "list[SlackChats]", client: AsyncWebClient, team_id: str | None = None
    ) -> None:
        self._responder, self._served, self.client, self._team_id = responder, served, client, team_id
        self._workspace: Workspace | None = None
        self._identifying = asyncio.Lock()
        self._each_channel = RateLimit(3, 3)
        served.append(self)

    @property
    def me(self) -> Identity | None:
        """The bot and its workspace, once Slack has said who they are."""
        return self._workspace.me if self._workspace else None

    @property
    def _own_bots(self) -> list[Identity]:
        """The bots of all served workspaces. They count as one, since in a shared channel each gets every message."""
        return [chats.me for chats in self._served if chats.me]

    async def workspace(self) -> Workspace:
        async with self._identifying:
            if self._workspace is None:
                self._workspace = Workspace(self._responder, self.client, await identify(self.client, self._team_id))
            return self._workspace

    async def stop(self) -> None:
        if self._workspace:
            await self._workspace.stop()

    async def read(self, event: Record) -> Received:
        """Convert an event, after bringing the member lists that it affects up to date."""
        workspace, kind, channel = await self.workspace(), event.get("type"), channel_of(event)
        try:
            await self._update_readers(workspace, event, channel)
        except PlatformError as error:
            if not is_channel_lost(error):
                raise
        if kind in ("reaction_added", "reaction_removed") and event.get("user") != workspace.me.user:
            return Received([*await self._relocated(reaction_events(event), string_at(event, "item", "channel"))])
        if kind not in ("message", "app_mention") or not channel:
            return Received([])
        return await self.read_message(event, channel, is_dm=event.get("channel_type") == "im")

    async def _update_readers(self, workspace: Workspace, event: Record, channel: str) -> None:
        kind, subtype, ts = event.get("type"), event.get("subtype"), string_at(event, "event_ts")
        at = time_of(ts) if is_ts(ts) else clock.to_datetime(clock.now())
        if kind in ("team_join", "user_change") and string_at(event, "user", "id"):
            await workspace.note_user(event["user"])
        elif kind == "app_uninstalled" or (kind == "tokens_revoked" and _revokes(event, workspace.me.user)):
            await workspace.close_all()
        elif kind == "channel_id_changed":
            if (old := string_at(event, "old_channel_id")) and (new := string_at(event, "new_channel_id")):
                await self._responder.hear([Migrate(channel=address(old), to=address(new), at=at)])
                await workspace.close(new)
                await workspace.refresh(new)
        elif not channel:
            return
        elif kind in DELETION_EVENTS:
            await workspace.close(channel)
        elif kind in NARROWING_EVENTS or subtype == "channel_convert_to_private":
            await workspace.close(channel)  # first, since Slack's answer may be slow or never come
            await workspace.refresh(channel)
        elif kind in ("member_joined_channel", "member_left_channel") and (user := string_at(event, "user")):
            await workspace.note_member(channel, user, "join" if "joined" in kind else "leave", at)
        elif (
            kind in (*CHANNEL_EVENTS, "member_joined_channel", "member_left_channel") or subtype in _REFRESHING_NOTICES
        ):
            await workspace.refresh(channel)

    async def convert(self, record: Record, channel: str) -> list[MessageEvent]:
        workspace = await self.workspace()
        try:
            events = message_events(record, channel, workspace.names)
        except InvalidInputError as error:
            log.error("passed over a malformed message in %s: %s", address(channel), error)
            return []
        inner = record["message"] if isinstance(record.get("message"), dict) else record
        if any(inner.get("user") == me.user or inner.get("bot_id") == me.bot for me in self._own_bots):
            # The bot's own words are recorded as they are sent, with their sources.
            events = [event for event in events if event.type in ("delete", "reaction")]
        own = address(workspace.me.user)
        return await self._relocated([e for e in events if not (e.type == "reaction" and e.author == own)], channel)

    async def _relocated(self, events: Sequence[MessageEvent], channel: str) -> list[MessageEvent]:
        """The events, under the id that the channel had when their message was sent."""
        if events and is_ts(events[0].id):
            workspace = await self.workspace()
            if former := await workspace.former_id_at(channel, clock.to_micros(time_of(events[0].id))):
                return [event.model_copy(update={"channel": former}) for event in events]
        return list(events)

    async def read_message(self, record: Record, channel: str, *, is_dm: bool) -> Received:
        """Convert a live or fetched message, after looking up its channel and the people whom it names."""
        workspace = await self.workspace()
        await workspace.prepare(channel, _people_in(record))
        events = await self.convert(record, channel)
        if not events or not isinstance(message := events[0], Message) or message.channel != address(channel):
            return Received([*events])
        text, user = string_at(record, "text"), string_at(record, "user")
        bots = "|".join(re.escape(me.user) for me in self._own_bots)
        rest, mentions = re.subn(rf"<@(?:{bots})(?:\|[^<>]*)?>", "", text)
        if not (is_dm or mentions) or message.author != address(user) or user in workspace.names.bots:
            return Received([*events])
        words = readable(rest, workspace.names).strip(" ,:，：")
        heard = Heard(message, words, is_dm, record.get("thread_ts") or (None if is_dm else record["ts"]))
        return Received([] if self._responder.is_command(heard) else [*events[1:]], heard)

    def split(self, text: str) -> list[str]:
        return split(text, _LONGEST_MESSAGE, lambda piece: len(_escaped(piece)))

    async def send(self, request: PendingReply, part: str) -> Message:
        workspace, channel = await self.workspace(), request.channel.partition(":")[2]
        await self._each_channel.enter(channel)
        # Slack fetches a link to unfurl it, and a model can be talked into writing secrets into one.
        plain = dict.fromkeys(("mrkdwn", "unfurl_links", "unfurl_media"), "false")
        sent = await call(
            self.client,
            "chat.postMessage",
            channel=channel,
            text=_escaped(part),
            blocks=_blocks(part),
            thread_ts=request.thread,
            **plain,
        )
        return Message(
            channel=request.channel,
            id=sent["ts"],
            author=address(workspace.me.bot),
            name=workspace.me.name,
            url=permalink({"ts": sent["ts"], "thread_ts": request.thread}, channel, workspace.names),
            text=part,
            at=time_of(sent["ts"]),
            thread=request.thread,
            reply_to=request.id or None,
        )

    async def confirm(self, channel: str) -> bool:
        return await (await self.workspace()).confirm(channel.partition(":")[2])


def channel_of(event: Record) -> str:
    return string_at(event, "channel") or string_at(event, "channel", "id")


def _revokes(event: Record, bot_user: str) -> bool:
    tokens = event.get("tokens")
    return isinstance(tokens, dict) and bot_user in (tokens.get("bot") or ())


def _people_in(record: Record) -> list[str]:
    """The ids of a message's author and of those whom it mentions."""
    author = string_at(record, "message", "user") or string_at(record, "user")
    mentioned = _MENTION.findall(string_at(record, "message", "text") or string_at(record, "text"))
    return list(dict.fromkeys(filter(None, [author, *mentioned])))[:_MOST_NAMES_LOOKED_UP]


def _blocks(text: str) -> str | None:
    """The text with short links in place of Slack's long permalinks, if it has any. Slack reads no markup in it."""
    pieces = _URL.split(text)
    if not any(map(_PERMALINK.fullmatch, pieces[1::2])):
        return None
    elements = []
    for position, piece in enumerate(pieces):
        if position % 2:  # only a link into Slack may hide its address behind a label
            elements.append({"type": "link", "url": piece, "text": "Slack ↗" if _PERMALINK.fullmatch(piece) else piece})
        elif piece:
            elements.append({"type": "text", "text": piece})
    return json.dumps([{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}])


def _escaped(text: str) -> str:
    """Escape Slack's control characters, so that a quoted <!channel> does not notify everyone."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
