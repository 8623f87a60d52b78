"""Telegram's side of the reply loop, shared by the adapter and the middleware: updates in, answers out."""

import logging
from collections.abc import AsyncIterator, Awaitable
from dataclasses import replace
from typing import Any, cast

from aiogram import Bot
from aiogram.types import LinkPreviewOptions, ReplyParameters

from memroute import clock
from memroute.adapters.telegram import converter
from memroute.adapters.telegram.api import LOST, GetRawMe, MovedError, SendRawMessage, call
from memroute.adapters.telegram.converter import Me
from memroute.adapters.telegram.readers import GroupReaders, Timers, chat_id, is_member
from memroute.bot import Heard, PlatformError, Responder, adapter_state
from memroute.bot.pending_replies import PendingReply
from memroute.bot.platform import RateLimit, Received, split
from memroute.events import Edit, Message
from memroute.json_fields import Record, number_at, object_at, objects_at, string_at

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 4096  # UTF-16 units
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, OSError, RecursionError)
_NEW_DESCRIPTION = ("new_chat_title", "community_chat_added", "community_chat_removed")


class TelegramChats:
    """Telegram's `Platform`: it converts updates to events, and sends answers."""

    name = "telegram"

    def __init__(self, responder: Responder, bot: Bot) -> None:
        self._responder, self._bot = responder, bot
        self._readers = GroupReaders(responder, bot)
        self._timers = Timers(responder, bot)
        self._me: Me | None = None
        self._each_chat, self._each_group, self._all_chats = RateLimit(3, 3), RateLimit(20, 60), RateLimit(30, 1)
        responder.attach(self)

    async def identify(self) -> Me:
        if self._me is None:
            user = object_at(await call(self._bot, GetRawMe()))
            self._me = Me(self._bot.id, string_at(user, "username"))
        return self._me

    async def read(self, update: Record) -> Received:
        """Convert an update, after bringing its chat's readers up to date.

        A malformed one is logged and skipped, since a retry would only block those after it.
        """
        me = await self.identify()
        try:
            step = self._parse(update, me)
        except _MALFORMED as error:
            log.error(
                "passed over Telegram update %s, which is malformed (%s)", update.get("update_id"), type(error).__name__
            )
            return Received([])
        return (await step if step else None) or Received([])

    def _parse(self, update: Record, me: Me) -> Awaitable[Received | None] | None:
        """Parse the update now, and return an awaitable for the part that needs the store or Telegram."""
        number = number_at(update, "update_id")
        if change := update.get("chat_member") or update.get("my_chat_member"):
            return self._note_member(change, me, is_own=not update.get("chat_member"))
        if change := update.get("message_reaction"):
            return _ready(Received([*converter.to_reactions(change, me.id, number)]))
        if change := update.get("message_reaction_count"):
            converter.to_reaction_counts(change, me.id, ["?"], number)  # raises here if it is malformed
            return self._read_counts(change, me, number)
        edited = update.get("edited_message") or update.get("edited_channel_post")
        record = edited or update.get("message") or update.get("channel_post")
        if not record or not converter.has_one_audience(record):
            return None
        if (message := converter.to_message(record, me.id)) is None:
            return self._note_notice(record)
        heard = self._heard(record, message, me)
        if edited and heard and self._responder.is_command(heard):
            return None
        # An edit comes with its message, in case that was said before the bot came.
        edits = [converter.to_edit(record, message, number)] if edited else []
        return self._read_message(record, message, None if edited else heard, edits)

    def _heard(self, record: Record, message: Message, me: Me) -> Heard | None:
        """The message as one for the bot, or None. A command that names no bot counts only if it is one of ours."""
        words, command = converter.words_for(me, record), converter.bare_command(record)
        is_chinese = string_at(record, "from", "language_code").startswith("zh")
        said, is_direct = (command or "") if words is None else words, converter.is_private(record["chat"])
        heard = Heard(message, said, is_direct, message.thread, "zh" if is_chinese else None)
        return heard if words is not None or self._responder.is_command(heard) else None

    async def _read_message(self, record: Record, message: Message, heard: Heard | None, edits: list[Edit]) -> Received:
        chat = record["chat"]["id"]
        if converter.is_private(record["chat"]):
            await self._responder.declare_dm(message.channel, message.channel)
        else:
            person = None if record.get("sender_chat") else number_at(record, "from", "id")
            await self._readers.note_speaker(chat, person, int(record["date"]) * clock.SECOND)
        message = await self.with_expiry(message)
        return Received([], replace(heard, message=message)) if heard else Received([message, *edits])

    async def _read_counts(self, change: Record, me: Me, number: int | None) -> Received:
        channel = converter.address(change["chat"]["id"])
        id = converter.message_id(change["chat"], change["message_id"], me.id)
        known = await self._responder.call(adapter_state.counted_emoji, channel, id)
        return Received([*converter.to_reaction_counts(change, me.id, known, number)])

    async def with_expiry(self, message: Message) -> Message:
        return await self._timers.with_expiry(chat_id(message.channel), message)

    def _note_notice(self, record: Record) -> Awaitable[None] | None:
        chat, at = int(record["chat"]["id"]), int(record["date"]) * clock.SECOND
        if (timer := record.get("message_auto_delete_timer_changed")) is not None:
            return self._timers.note_change(chat, number_at(timer, "message_auto_delete_time") or 0, at)
        if converter.is_private(record["chat"]):
            return None
        if new := number_at(record, "migrate_to_chat_id"):
            return self._readers.note_move(chat, new, at)
        if old := number_at(record, "migrate_from_chat_id"):
            return self._readers.note_move(old, chat, at)
        if record.get("new_chat_members"):
            people = [id for person in objects_at(record, "new_chat_members") if (id := number_at(person, "id"))]
            if not people:
                return self._readers.note_unclear_change(chat, at)
            return self._readers.note_joins(chat, people, number_at(record, "from", "id"), at)
        if record.get("community_chat_joined") is not None:
            return self._readers.note_unclear_change(chat, at)
        if person := number_at(record, "left_chat_member", "id"):
            return self._readers.note_leave(chat, person, at)
        is_changed = any(record.get(key) is not None for key in (*_NEW_DESCRIPTION, "left_chat_member"))
        return self._readers.note_change(chat, at) if is_changed else None

    def _note_member(self, change: Record, me: Me, *, is_own: bool) -> Awaitable[None] | None:
        if converter.is_private(change["chat"]):
            return None
        chat, member = int(change["chat"]["id"]), object_at(change, "new_chat_member")
        at = (number_at(change, "date") or 0) * clock.SECOND or clock.now()
        person, is_in = me.id if is_own else number_at(member, "user", "id"), is_member(member)
        if person is None or is_in is None:
            return self._readers.note_unclear_change(chat, at)
        if not is_in:
            return self._readers.note_leave(chat, person, at)
        if person == me.id:
            return self._readers.note_change(chat, at)
        # Whoever asked to join chose to, although an admin let them in.
        has_asked = change.get("via_join_request") or change.get("invite_link")
        by = person if has_asked else number_at(change, "from", "id")
        were_outside = not is_member(object_at(change, "old_chat_member"))
        return self._readers.note_joins(chat, [person], by, at, were_outside=were_outside)

    def split(self, text: str) -> list[str]:
        return split(text, _LONGEST_MESSAGE, lambda piece: len(piece.encode("utf-16-le")) // 2)

    async def send(self, request: PendingReply, part: str) -> AsyncIterator[Message]:
        chat = chat_id(request.channel)
        answered = None if request.direct else converter.number_of(request.id)
        try:
            record = await self._send(chat, part, request.thread, answered)
        except MovedError as moved:
            await self._readers.note_move(chat, moved.to, clock.now())
            record = await self._send(moved.to, part, None, None)
        except PlatformError as error:
            if error.code == LOST and chat < 0:  # the bot may only be muted, so ask about the group
                await self._readers.note_change(chat, clock.now())
            raise
        if sent := converter.to_message(record, self._bot.id):
            reply_to = request.id if request.id and sent.channel == request.channel else None
            yield await self.with_expiry(sent.model_copy(update={"reply_to": reply_to}))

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
        await self._readers.confirm(chat_id(channel), members, whole=whole)
        return False  # not even an admin is told when a group turns public

    async def record(self, update: Received) -> None:
        """Telegram reports an edit for a reaction too, so one that changes nothing is dropped."""
        match update.events:
            case [Message(), Edit() as edit] if await self._responder.call(adapter_state.changes_nothing, edit):
                return
        await self._responder.hear(*update)


async def _ready(update: Received) -> Received:
    return update
