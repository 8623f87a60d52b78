"""Telegram's side of the reply loop, shared by the adapter and the middleware: updates in, answers out."""

import logging
from collections.abc import AsyncIterator, Awaitable
from typing import Any, NamedTuple, cast

from aiogram import Bot
from aiogram.methods import GetMe
from aiogram.types import LinkPreviewOptions, ReplyParameters

from memroute import clock
from memroute.adapters.telegram.api import MovedError, SendRawMessage, call
from memroute.adapters.telegram.readers import Readers, is_member
from memroute.bot import Heard, PlatformError, Responder
from memroute.bot.limits import Window, split
from memroute.events import Event, Message
from memroute.operations.conversing import replying
from memroute.operations.conversing.replying import Request
from memroute.platforms import telegram
from memroute.platforms.telegram import Me, Record

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 4096  # UTF-16 units
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)


class Update(NamedTuple):
    """What an update says, once its chat's readers are up to date."""

    events: list[Event]
    heard: Heard | None = None  # not among the events


class TelegramChats:
    name = "telegram"

    def __init__(self, responder: Responder, bot: Bot) -> None:
        self._responder, self._bot = responder, bot
        self._readers = Readers(responder, bot)
        self._me: Me | None = None
        self._each_chat, self._each_group, self._all_chats = Window(3, 3), Window(20, 60), Window(30, 1)
        responder.attach(self)

    async def identify(self) -> Me:
        if self._me is None:
            user = await call(self._bot, GetMe())
            self._me = Me(user.id, user.username or "")
        return self._me

    async def read(self, update: Record) -> Update:
        """A malformed update says nothing: delivering it again would only hold up all that follow."""
        me = await self.identify()
        try:
            noting, said = self._parse(update, me)
        except _MALFORMED as error:
            log.error(
                "passed over Telegram update %s, which is malformed (%s)", update.get("update_id"), type(error).__name__
            )
            return Update([])
        if noting:
            await noting
        return said

    def _parse(self, update: Record, me: Me) -> tuple[Awaitable[None] | None, Update]:
        if change := update.get("chat_member") or update.get("my_chat_member"):
            return self._note_member(change, me), Update([])
        edited = update.get("edited_message") or update.get("edited_channel_post")
        record = edited or update.get("message") or update.get("channel_post")
        if not record or not telegram.has_one_audience(record):
            return None, Update([])
        message, words, heard = telegram.to_message(record, me.id), telegram.words_for(me, record), None
        if message is None:
            return self._note_notice(record), Update([])
        if words is not None:
            is_chinese = record.get("from", {}).get("language_code", "").startswith("zh")
            heard = Heard(
                message, words, record["chat"]["type"] == "private", message.thread, "zh" if is_chinese else None
            )
        if not edited:
            said = Update([], heard) if heard else Update([message])
        elif heard and self._responder.is_command(heard):
            said = Update([])
        else:  # with its message, in case that was said before the bot came
            said = Update([message, telegram.to_edit(record, message, update.get("update_id"))])
        return self._note_speaker(record), said

    def _note_speaker(self, record: Record) -> Awaitable[None]:
        chat = int(record["chat"]["id"])
        if record["chat"]["type"] == "private":
            return self._responder.declare_dm(telegram.address(chat), telegram.address(chat))
        person = None if record.get("sender_chat") else record.get("from", {}).get("id")
        return self._readers.note_speaker(chat, person, record["date"] * clock.SECOND)

    def _note_notice(self, record: Record) -> Awaitable[None] | None:
        chat, at = int(record["chat"]["id"]), record["date"] * clock.SECOND
        if new := record.get("migrate_to_chat_id"):
            return self._readers.note_move(chat, new, at)
        if old := record.get("migrate_from_chat_id"):
            return self._readers.note_move(old, chat, at)
        if people := record.get("new_chat_members"):
            return self._readers.note_joins(
                chat, [person["id"] for person in people], record.get("from", {}).get("id"), at
            )
        if person := record.get("left_chat_member"):
            return self._readers.note_leave(chat, person["id"], at)
        return self._readers.note_change(chat, at) if record.get("new_chat_title") else None

    def _note_member(self, change: Record, me: Me) -> Awaitable[None] | None:
        chat, at, member = int(change["chat"]["id"]), change["date"] * clock.SECOND, change["new_chat_member"]
        if change["chat"]["type"] == "private":
            return None
        if not is_member(member["status"], member.get("is_member")):
            return self._readers.note_leave(chat, member["user"]["id"], at)
        if member["user"]["id"] == me.id:
            return self._readers.note_change(chat, at)
        # Whoever asked to join chose to, although an admin let them in.
        by = member["user"] if change.get("via_join_request") or change.get("invite_link") else change["from"]
        return self._readers.note_joins(chat, [member["user"]["id"]], by["id"], at)

    def split(self, text: str) -> list[str]:
        return split(text, _LONGEST_MESSAGE, lambda piece: len(piece.encode("utf-16-le")) // 2)

    async def send(self, request: Request, part: str) -> AsyncIterator[Message]:
        chat = _chat_id(request.channel)
        answered = None if request.direct else telegram.number_of(request.id)
        try:
            record = await self._send(chat, part, request.thread, answered)
        except MovedError as moved:
            await self._readers.note_move(chat, moved.to, clock.now())
            record = await self._send(moved.to, part, None, None)
        if sent := telegram.to_message(record, self._bot.id):
            reply_to = request.id if request.id and sent.channel == request.channel else None
            yield sent.model_copy(update={"reply_to": reply_to})

    async def _send(self, chat: int, text: str, topic: str | None, answered: int | None) -> dict[str, Any]:
        if chat < 0:
            await self._each_group.enter(str(chat))
        await self._each_chat.enter(str(chat))
        await self._all_chats.enter()
        method = SendRawMessage(  # type: ignore[call-arg]  # a subclass loses the signature that aiogram wrote
            chat_id=chat,
            text=text,
            parse_mode=None,
            message_thread_id=int(topic) if topic and topic != "1" else None,  # General is refused by its number
            reply_parameters=ReplyParameters(message_id=answered, allow_sending_without_reply=True)
            if answered
            else None,
            # Telegram fetches a link to preview it, and a model can be talked into writing secrets into one.
            link_preview_options=LinkPreviewOptions(is_disabled=True),
        )
        return cast(dict[str, Any], await call(self._bot, method))

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> bool:
        await self._readers.confirm(_chat_id(channel), members, whole=whole)
        return False  # not even an admin is told when a group turns public

    async def record(self, update: Update) -> None:
        """Telegram reports an edit for a reaction too, so one that changes nothing is dropped."""
        match update.events:
            case [Message() as edited, _]:
                stored = await self._responder.call(replying.text_of, edited.channel, edited.id)
                if stored == edited.text:
                    return
        await self._responder.hear(*update)


def _chat_id(channel: str) -> int:
    try:
        return int(channel.partition(":")[2])
    except ValueError:
        raise PlatformError(f"{channel} is not a Telegram chat's id") from None
