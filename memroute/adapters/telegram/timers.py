"""Each chat's auto-delete timer. Telegram deletes by it without telling the bot, so messages get their expiry here."""

import asyncio
import json
import logging
import time
from datetime import timedelta

from aiogram import Bot

from memroute import clock
from memroute.adapters.telegram.api import CACHE_SECONDS, PATIENCE_SECONDS, GetRawChat, call
from memroute.bot import PlatformError, Responder
from memroute.bot.platform import describe
from memroute.events import Message
from memroute.operations.conversing import replying
from memroute.platforms.telegram import address, number_at, object_at

log = logging.getLogger(__name__)

_ASK_AGAIN_SECONDS = 3600  # changes come as notices, but one may have been missed
_CHANGES_KEPT = 10


class Timers:
    """A timer applies to the messages that are sent while it is set, so the times of its changes are kept."""

    def __init__(self, responder: Responder, bot: Bot) -> None:
        self._responder, self._bot = responder, bot
        self._ask_at: dict[int, float] = {}

    async def with_expiry(self, chat: int, message: Message) -> Message:
        if time.monotonic() >= self._ask_at.get(chat, 0):
            await self._ask(chat)
        sent_at = message.at or clock.to_datetime(clock.now())
        seconds = _timer_at(await self._changes(chat), clock.to_micros(sent_at))
        return message.model_copy(update={"expires_at": sent_at + timedelta(seconds=seconds)}) if seconds else message

    async def note_change(self, chat: int, seconds: int, at: int) -> None:
        changes = await self._changes(chat)
        if _timer_at(changes, at) != seconds:
            latest = sorted({**changes, at: seconds}.items())[-_CHANGES_KEPT:]
            await self._responder.call(replying.write_mark, _mark(chat), json.dumps(latest))

    async def _ask(self, chat: int) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                info = await call(self._bot, GetRawChat(chat_id=chat))
        except (PlatformError, TimeoutError) as error:
            log.warning("cannot ask for the auto-delete timer of %s: %s", address(chat), describe(error))
            self._ask_at[chat] = time.monotonic() + CACHE_SECONDS * isinstance(error, TimeoutError)
            return
        # The answer may come from a cache, and must not outrank a notice that is newer.
        since = clock.now() - CACHE_SECONDS * clock.SECOND if await self._changes(chat) else 0
        await self.note_change(chat, number_at(object_at(info), "message_auto_delete_time") or 0, since)
        self._ask_at[chat] = time.monotonic() + _ASK_AGAIN_SECONDS

    async def _changes(self, chat: int) -> dict[int, int]:
        stored = await self._responder.call(replying.read_mark, _mark(chat))
        return dict(json.loads(stored or "[]"))


def _mark(chat: int) -> str:
    return f"timer of {address(chat)}"


def _timer_at(changes: dict[int, int], at: int) -> int:
    """In seconds; 0 for none."""
    return max(((since, seconds) for since, seconds in changes.items() if since <= at), default=(0, 0))[1]
