"""Adds memory to an aiogram bot that already exists."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from aiogram import Bot, Dispatcher, types
from aiogram.client.session.middlewares.base import NextRequestMiddlewareType
from aiogram.exceptions import ClientDecodeError
from aiogram.methods import GetUpdates, Response, TelegramMethod
from pydantic import ValidationError

from memroute.adapters.telegram import converter
from memroute.adapters.telegram.api import UPDATES
from memroute.adapters.telegram.chats import TelegramChats
from memroute.bot import PlatformError, Responder
from memroute.bot.platform import Received
from memroute.errors import StorageError
from memroute.json_fields import Record, objects_at

log = logging.getLogger(__name__)

_Next = Callable[[types.TelegramObject, dict[str, Any]], Awaitable[Any]]
_PARAMETER = "memory_context"
_LONGEST_PAUSE = 30
_decision: ContextVar[str | None] = ContextVar("memroute_decision", default=None)


class AiogramMemory:
    """Adds memory to your aiogram bot. Create it with your dispatcher and bot, then call `start_polling`.

    It stores every update and every reply that the bot sends. A message handler that has a `memory_context` parameter
    is given the context for that message.

    With `commands`, memroute's chat commands are answered here and do not reach your handlers. /start and /help always
    reach them.
    """

    def __init__(self, responder: Responder, dispatcher: Dispatcher, bot: Bot, *, commands: bool = True) -> None:
        self._responder, self._dispatcher, self._bot, self._commands = responder, dispatcher, bot, commands
        self._chats = TelegramChats(responder, bot)
        self._unparsed: dict[int, Record] = {}  # by the update's number
        self._has_resumed = False
        dispatcher.update.outer_middleware(self._record_update)
        dispatcher.message.middleware(self._hand_over_context)
        dispatcher.startup.register(self._resume)
        bot.session.middleware(self._record_reply)
        bot.session.middleware(self._parse_singly)

    @property
    def allowed_updates(self) -> list[str]:
        """The update types that your handlers and the memory need. Pass it to `set_webhook` if you use a webhook."""
        return sorted({*UPDATES, *self._dispatcher.resolve_used_update_types()})

    async def start_polling(self, **options: Any) -> None:
        """Call this in place of `Dispatcher.start_polling`, with the same options.

        It confirms an update to Telegram only after storing it.
        """
        options.setdefault("allowed_updates", self.allowed_updates)
        options.setdefault("handle_as_tasks", False)
        await self._dispatcher.start_polling(self._bot, **options)

    async def _resume(self) -> None:
        await self._responder.resume(self._chats)
        self._has_resumed = True

    async def _record_update(self, handler: _Next, update: types.TelegramObject, data: dict[str, Any]) -> Any:
        if data["bot"].id != self._bot.id:
            return await handler(update, data)
        pause, unparsed = 0.1, self._unparsed.pop(getattr(update, "update_id", 0), None)
        while True:
            try:
                is_command = await self._record(unparsed or _as_record(update))
                break
            except (StorageError, PlatformError) as error:  # aiogram would swallow it, and confirm the update
                log.error("an update waits to be recorded: %s", error)
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        return None if is_command or unparsed else await handler(update, data)

    async def _record(self, record: Record) -> bool:
        if not self._has_resumed:  # a program that feeds updates itself may never signal startup
            await self._resume()
        events, heard = update = await self._chats.read(record)
        is_command = bool(heard and self._commands and self._responder.is_command(heard, but="help"))
        await self._chats.record(Received([*events, heard.message]) if heard and not is_command else update)
        return is_command

    async def _parse_singly(
        self, make_request: NextRequestMiddlewareType[Any], bot: Bot, method: TelegramMethod[Any]
    ) -> Response[Any]:
        """If aiogram cannot parse a batch of updates, parse them one by one.

        One bad update would otherwise block the batch for ever.
        """
        try:
            return await make_request(bot, method)
        except ClientDecodeError as error:
            is_batch = isinstance(method, GetUpdates) and isinstance(error.data, dict) and bot.id == self._bot.id
            if not is_batch or not (records := objects_at(error.data, "result")):
                raise
            return [self._parsed(record) for record in records]  # type: ignore[return-value]

    def _parsed(self, record: Record) -> types.Update:
        """Parse one update.

        If aiogram refuses it, return an empty one: the original is stored, but reaches no handler.
        """
        try:
            return types.Update.model_validate(record, context={"bot": self._bot})
        except ValidationError:
            log.warning("aiogram cannot parse update %s, so it is only recorded", record["update_id"])
            self._unparsed[record["update_id"]] = record
            return types.Update(update_id=record["update_id"])

    async def _hand_over_context(self, handler: _Next, event: types.TelegramObject, data: dict[str, Any]) -> Any:
        if _PARAMETER not in data["handler"].params or data["bot"].id != self._bot.id:
            return await handler(event, data)
        record = _as_record(event)
        message, channel = converter.to_message(record, self._bot.id), converter.address(record["chat"]["id"])
        if not converter.has_one_audience(record):
            channel += "/apart"  # never declared, so its context is empty
        speaker, text = (message.author, message.text) if message else (channel, "")
        context = await self._responder.context(channel, speaker, text)
        token = _decision.set(context.decision)
        try:
            return await handler(event, data | {_PARAMETER: context})
        finally:
            _decision.reset(token)

    async def _record_reply(
        self, make_request: NextRequestMiddlewareType[Any], bot: Bot, method: TelegramMethod[Any]
    ) -> Response[Any]:
        """Telegram does not echo the bot's own messages, so they are taken from the results of sending."""
        result: Any = await make_request(bot, method)
        for sent in result if isinstance(result, list) else [result]:
            if isinstance(sent, types.Message) and bot.id == self._bot.id:
                record = _as_record(sent)
                if converter.has_one_audience(record) and (message := converter.to_message(record, bot.id)):
                    reply = message.model_copy(update={"role": "assistant", "decision": _decision.get()})
                    edits = [converter.to_edit(record, reply)] if sent.edit_date else []
                    await self._responder.hear([await self._chats.with_expiry(reply), *edits])
        return result  # type: ignore[no-any-return]


def _as_record(parsed: types.TelegramObject) -> Record:
    """An aiogram object as the JSON that Telegram sent."""
    return parsed.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
