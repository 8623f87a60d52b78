"""Calls to the Bot API, which wait out rate limits and fail without quoting the token."""

import asyncio
from typing import Any, TypeVar

from aiogram import Bot, exceptions
from aiogram.methods import (
    GetChat,
    GetChatAdministrators,
    GetChatMember,
    GetMe,
    GetUpdates,
    GetWebhookInfo,
    Response,
    SendMessage,
    TelegramMethod,
)

from memroute.bot import PlatformError

T = TypeVar("T")

# Telegram's default leaves out `chat_member` and the reactions.
UPDATES = (
    *("message", "edited_message", "channel_post", "edited_channel_post"),
    *("chat_member", "my_chat_member", "message_reaction", "message_reaction_count"),
)
REFUSED, LOST, NOT_UNDERSTOOD = "refused", "lost", "not understood"
CACHE_SECONDS = 65  # the Bot API server keeps a supergroup's details, its member count too, for a minute
PATIENCE_SECONDS = 5  # for a call that an update needs: the updates of every chat wait meanwhile
_RATE_LIMITS_WAITED_OUT = 5
_NO_SUCH_CHAT = ("chat not found", "chat was deactivated", "chat was deleted", "channel_private", "channel_invalid")


# These return plain JSON. aiogram's models refuse a whole answer that lacks a field which is newer than the server,
# or that has a value which is newer than aiogram.
class GetRawUpdates(GetUpdates):
    """`getUpdates`, returning plain JSON."""

    __returning__ = list[dict[str, Any]]


class SendRawMessage(SendMessage):
    """`sendMessage`, returning plain JSON."""

    __returning__ = dict[str, Any]


class GetRawMe(GetMe):
    """`getMe`, returning plain JSON."""

    __returning__ = dict[str, Any]


class GetRawWebhookInfo(GetWebhookInfo):
    """`getWebhookInfo`, returning plain JSON."""

    __returning__ = dict[str, Any]


class GetRawChat(GetChat):
    """`getChat`, returning plain JSON."""

    __returning__ = dict[str, Any]


class GetRawChatMember(GetChatMember):
    """`getChatMember`, returning plain JSON."""

    __returning__ = dict[str, Any]


class GetRawChatAdministrators(GetChatAdministrators):
    """`getChatAdministrators`, returning plain JSON."""

    __returning__ = list[dict[str, Any]]


# Pydantic holds these weakly, and would build them again after a collection, in the middle of a reply.
_KEPT_ALIVE = (Response[list[dict[str, Any]]], Response[dict[str, Any]])


class MovedError(PlatformError):
    """The group has become a supergroup, whose id is `to`."""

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
    raise PlatformError(f"Telegram keeps limiting {name}", transient=True)


def _translated(error: exceptions.AiogramError, method: str) -> PlatformError:
    match error:
        case exceptions.TelegramMigrateToChat():
            return MovedError(error.migrate_to_chat_id)
        case exceptions.TelegramUnauthorizedError() | exceptions.TelegramNotFound():
            return PlatformError("Telegram rejects telegram.token; copy it again from @BotFather")
        case exceptions.TelegramConflictError():
            return PlatformError("another program is polling with this bot's token, or has set a webhook for it")
        case exceptions.TelegramForbiddenError():
            return PlatformError(f"Telegram forbids {method}: {error.message}", code=LOST)
        case exceptions.TelegramBadRequest():
            code = LOST if any(words in error.message.lower() for words in _NO_SUCH_CHAT) else REFUSED
            return PlatformError(f"Telegram refuses {method}: {error.message}", code=code)
        case exceptions.ClientDecodeError() if isinstance(error.data, dict) and error.data.get("ok"):
            return PlatformError(f"Telegram's answer to {method} is not understood", code=NOT_UNDERSTOOD)
    return PlatformError(f"Telegram cannot be reached for {method} ({type(error).__name__})", transient=True)
