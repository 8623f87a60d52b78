"""Calls to the Bot API, which wait out rate limits and fail without quoting the token."""

import asyncio
from typing import Any, TypeVar

from aiogram import Bot, exceptions
from aiogram.methods import GetUpdates, Response, SendMessage, TelegramMethod

from memroute.bot import PlatformError

T = TypeVar("T")

# Telegram's default leaves out `chat_member`.
UPDATES = ("message", "edited_message", "channel_post", "edited_channel_post", "chat_member", "my_chat_member")
REFUSED, FORBIDDEN = "refused", "forbidden"
_RATE_LIMITS_WAITED_OUT = 5


class GetRawUpdates(GetUpdates):
    """One update that aiogram cannot parse would otherwise fail its whole batch, again and again."""

    __returning__ = list[dict[str, Any]]


class SendRawMessage(SendMessage):
    """The result quotes the message that it answers, which may be just as unparseable."""

    __returning__ = dict[str, Any]


# Pydantic holds these weakly, and would build them again after a collection, in the middle of a reply.
_KEPT_ALIVE = (Response[list[dict[str, Any]]], Response[dict[str, Any]])


class MovedError(PlatformError):
    def __init__(self, to: int) -> None:
        super().__init__(f"the group has become supergroup {to}")
        self.to = to


async def call(bot: Bot, method: TelegramMethod[T], seconds: int = 30) -> T:
    name = method.__api_method__
    for _ in range(_RATE_LIMITS_WAITED_OUT):
        try:
            return await bot(method, request_timeout=seconds)
        except exceptions.TelegramRetryAfter as error:
            await asyncio.sleep(error.retry_after)
        except exceptions.AiogramError as error:
            raise _translated(error, name) from None
    raise PlatformError(f"Telegram keeps limiting {name}", passing=True)


def _translated(error: exceptions.AiogramError, method: str) -> PlatformError:
    match error:
        case exceptions.TelegramMigrateToChat():
            return MovedError(error.migrate_to_chat_id)
        case exceptions.TelegramUnauthorizedError() | exceptions.TelegramNotFound():
            return PlatformError("Telegram rejects telegram.token; copy it again from @BotFather")
        case exceptions.TelegramConflictError():
            return PlatformError("another program is polling with this bot's token, or has set a webhook for it")
        case exceptions.TelegramForbiddenError():
            return PlatformError(f"Telegram forbids {method}: {error.message}", code=FORBIDDEN)
        case exceptions.TelegramBadRequest():
            return PlatformError(f"Telegram refuses {method}: {error.message}", code=REFUSED)
    return PlatformError(f"Telegram cannot be reached for {method} ({type(error).__name__})", passing=True)
