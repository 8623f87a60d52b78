"""Feishu's side of the reply loop: events in, answers out."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

from memroute import clock
from memroute.adapters import history
from memroute.adapters.feishu.api import FeishuApi, is_chat_lost
from memroute.adapters.feishu.converter import FeishuMessage, address, as_post, emoji_name, read_forwarded, time_of
from memroute.adapters.feishu.readers import FeishuReaders, split_address
from memroute.bot import Heard, PlatformError, Responder
from memroute.bot.pending_replies import PendingReply
from memroute.bot.platform import RateLimit, split
from memroute.events import Delete, Language, Message, Reaction
from memroute.json_fields import Record
from memroute.settings import FeishuSettings
from memroute.text.parts import clean_name, clean_url

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 3000  # characters; a post may have 30 KB, with its markup
_LEAVES = ("im.chat.member.user.deleted_v1", "im.chat.member.user.withdrawn_v1")
_CHANGES = (*_LEAVES, "im.chat.member.user.added_v1", "im.chat.member.bot.added_v1", "im.chat.updated_v1")
_LOSSES = ("im.chat.member.bot.deleted_v1", "im.chat.disbanded_v1")
_REACTIONS = ("im.message.reaction.created_v1", "im.message.reaction.deleted_v1")
_MESSAGE, _RECALL = "im.message.receive_v1", "im.message.recalled_v1"


class BotAccount(NamedTuple):
    """The app's bot. Events name it by its open id, and the history by the app's id."""

    open_id: str
    name: str


class FeishuChats:
    """Records what happens in Feishu's chats, sends the bot's answers, and confirms who reads them."""

    name = "feishu"

    def __init__(self, responder: Responder, settings: FeishuSettings) -> None:
        self._responder, self._app_id = responder, settings.app_id
        self.api = FeishuApi(settings)
        self.readers = FeishuReaders(responder, self.api)
        is_lark = "larksuite" in settings.api_url
        self._language: Language = "en" if is_lark else "zh"
        self._links = "https://applink.larksuite.com" if is_lark else "https://applink.feishu.cn"
        self._bot: BotAccount | None = None
        self._each_chat = RateLimit(5, 1)
        self._in_order: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by chat
        responder.attach(self)

    async def bot(self) -> BotAccount:
        """Who the bot is. Feishu is asked once."""
        if self._bot is None:
            bot = (await self.api.call("bot/v3/info")).get("bot") or {}
            if not bot.get("open_id"):
                raise PlatformError("the Feishu app has no bot; add one under Features, and publish a version")
            self._bot = BotAccount(bot["open_id"], bot.get("app_name") or "bot")
        return self._bot

    async def record(self, header: Record, event: Record) -> None:
        """Store what an event says. Once this returns, the event may be acknowledged."""
        kind = header.get("event_type")
        async with self._in_order[(event.get("message") or event).get("chat_id", "")]:
            try:
                if kind == _MESSAGE:
                    await self._record_message(event)
                elif kind == _RECALL:
                    await self.erase(event["chat_id"], event["message_id"])
                elif kind in _REACTIONS and event.get("operator_type") == "user":
                    await self._record_reaction(event, is_removed=kind == _REACTIONS[1])
                elif kind in _LOSSES:
                    await self.readers.close(event["chat_id"])
                    await self.readers.refresh(event["chat_id"])  # the event may be late, and the bot back by now
                elif kind in _CHANGES:
                    left = [user["user_id"]["open_id"] for user in event["users"]] if kind in _LEAVES else []
                    await self.readers.note_change(event["chat_id"], left, time_of(header["create_time"]))
            except PlatformError as error:
                if not is_chat_lost(error):
                    raise

    async def _record_message(self, event: Record) -> None:
        message = FeishuMessage.from_event(event)
        if event["message"].get("chat_type") == "p2p" and message.is_from_person:
            await self.readers.note_dm(message.chat, message.sender)
        converted, heard = await self.read(message)
        if heard and not history.is_still_answered(message.at, was_outage=True):  # Feishu retries for hours
            converted, heard = None if self._responder.is_command(heard) else converted, None
        await self._responder.hear([converted] if converted and not heard else [], heard)

    async def read(self, message: FeishuMessage) -> tuple[Message | None, Heard | None]:
        """A message's event, once its chat is declared, and whether it is meant for the bot.

        The bot's own messages give nothing: they are recorded as they are sent, with what they drew on.
        """
        me = ((await self.bot()).open_id, self._app_id)
        if message.kind == "system" or message.sender in me:
            return None, None
        try:
            await self.readers.prepare(message)
        except PlatformError as error:  # the message is stored anyway, since `confirm` guards its use
            log.warning("cannot look up %s: %s", address(message.chat), error)
        is_forward, is_dm = message.kind == "merge_forward", await self.readers.is_dm(message.chat)
        content = read_forwarded(await self._fetch(message.id)) if is_forward else message.read()
        converted = Message(
            channel=address(message.chat) if is_dm else await self._channel_for(message),
            id=message.id,
            author=address(message.sender),
            name=self.readers.names.get(message.sender) or clean_name(message.sender_name or "") or None,
            text=content.text,
            parts=tuple(content.parts or ()) or None,
            files=tuple(content.files or ()) or None,
            url=self._link(message.chat, message.link),
            at=message.at,
            thread=message.thread_root,
            reply_to=message.parent if message.parent != message.thread_root else None,
            forwarded=is_forward,
        )
        is_mentioned = any(id in me for id, _ in message.mentions.values())
        if not (message.is_from_person and (is_dm or is_mentioned)):
            return converted, None
        words = message.read(without=me).text.strip(" \n,:，：")
        return converted, Heard(converted, words, is_dm, message.thread_root, self._language)

    async def erase(self, chat: str, id: str) -> None:
        """Erase a recalled message. The recall may arrive first."""
        await self._responder.hear([Delete(channel=await self.channel_of(chat, id) or address(chat), id=id)])

    async def channel_of(self, chat: str, id: str) -> str | None:
        """Where a message of this chat is stored, or was before it was erased."""
        return await self._responder.call(history.channel_with, address(chat), id)

    async def _channel_for(self, message: FeishuMessage) -> str:
        if message.thread_root is None:
            return address(message.chat)
        if stored := await self.channel_of(message.chat, message.id):
            return stored
        began = await self._responder.call(history.time_of_message, address(message.chat), message.thread_root)
        if began is None:  # the first message may be a command, or from before the bot came
            found = await self._fetch(message.thread_root)
            began = clock.to_micros(time_of(found[0]["create_time"])) if found else clock.BEGINNING
        return await self.readers.channel_for_reply(
            message.chat, message.thread_root, began, clock.to_micros(message.at)
        )

    async def _record_reaction(self, event: Record, *, is_removed: bool) -> None:
        id = event["message_id"]
        # The event does not name the chat.
        if (channel := await self.channel_of("", id)) is None:
            if not (found := await self._fetch(id)):
                return
            channel = address(found[0]["chat_id"])
        emoji, author = emoji_name(event["reaction_type"]["emoji_type"]), address(event["user_id"]["open_id"])
        at = time_of(event["action_time"])
        await self._responder.hear(
            [Reaction(channel=channel, id=id, emoji=emoji, author=author, removed=is_removed, at=at)]
        )

    async def _fetch(self, id: str) -> list[Record]:
        """A message, and after it those that it forwards. Empty if Feishu will not show it to the bot."""
        try:
            return list((await self.api.call(f"im/v1/messages/{id}", with_sender_name="true")).get("items") or ())
        except PlatformError as error:
            if error.transient:
                raise
            log.warning("%s", error)
            return []

    def _link(self, chat: str, given: str | None) -> str:
        """An event has no link to its message, so the link then opens the chat."""
        return clean_url(given) or f"{self._links}/client/chat/open?openChatId={chat}"

    def split(self, text: str) -> list[str]:
        return split(text, _LONGEST_MESSAGE)

    async def send(self, request: PendingReply, part: str) -> AsyncIterator[Message]:
        bot, (chat, root) = await self.bot(), split_address(request.channel)
        thread = request.thread or root
        body = {"msg_type": "post", "content": as_post(part), "uuid": request.nonce}
        await self._each_chat.enter(chat)
        if thread or not request.direct:
            reply = {**body, "reply_in_thread": bool(thread)}
            sent = await self.api.call(f"im/v1/messages/{request.id or thread}/reply", reply)
        else:
            sent = await self.api.call("im/v1/messages", {**body, "receive_id": chat}, receive_id_type="chat_id")
        yield Message(
            channel=request.channel,
            id=sent["message_id"],
            author=address(bot.open_id),
            name=bot.name,
            url=self._link(chat, sent.get("message_app_link")),
            text=part,
            at=time_of(sent["create_time"]),
            thread=FeishuMessage.from_history(sent).thread_root,  # in a topic group, every reply is in a thread
            reply_to=request.id or None,
        )

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> None:
        """Feishu is asked each time, since nothing shows whether the app is subscribed to the events for members."""
        await self.readers.confirm(channel)
