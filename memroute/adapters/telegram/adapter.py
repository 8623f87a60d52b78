"""Receives Telegram's updates, by polling or by webhook, and acknowledges each only once it is written."""

import hashlib
import hmac
from typing import cast

import orjson
from aiogram import Bot
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.methods import DeleteWebhook, SetMyCommands, SetWebhook
from aiogram.types import BotCommand
from fastapi import HTTPException, Request, Response

from memroute.adapters.base import Adapter, Finding, forever, read_delivery
from memroute.adapters.telegram.api import UPDATES, GetRawMe, GetRawUpdates, GetRawWebhookInfo, call
from memroute.adapters.telegram.chats import TelegramChats
from memroute.bot import Responder
from memroute.json_fields import Record, object_at
from memroute.settings import TelegramSettings

PATH = "/hooks/telegram"
_POLL_SECONDS = 25
_MENU = {
    "link": "Join this account with your others",
    "unlink": "Take this account out again",
    "share": "Let your team draw on this DM",
    "unshare": "Stop sharing this DM",
    "me": "What do you know about me?",
    "why": "The sources of the last answer",
    "forget": "Erase what you have said",
}


class TelegramAdapter(Adapter):
    """Runs the Telegram bot that `[telegram]` describes. To add memory to a bot of your own, use `AiogramMemory`."""

    name = "telegram"

    def __init__(self, responder: Responder, settings: TelegramSettings) -> None:
        token = settings.token.get_secret_value()
        super().__init__(responder, token.partition(":")[0])
        self._bot = Bot(token, session=AiohttpSession(api=TelegramAPIServer.from_base(settings.api_url)))
        self._chats = TelegramChats(responder, self._bot)
        self._webhook = settings.webhook_url and settings.webhook_url.removesuffix(PATH) + PATH
        self._secret = hmac.new(token.encode(), b"webhook", hashlib.sha256).hexdigest()
        self._has_menu = not responder.memory.settings.bot.replies
        if self._webhook:
            self.router.add_api_route(PATH, self._receive_webhook, methods=["POST"])

    async def run(self) -> None:
        await self._chats.identify()
        await self.responder.resume(self._chats)
        if not self._has_menu:
            menu = [BotCommand(command=command, description=text) for command, text in _MENU.items()]
            self._has_menu = await call(self._bot, SetMyCommands(commands=menu))
        if self._webhook:
            # One connection, so that updates come in order: a leave must not be overtaken by a question.
            hook = SetWebhook(
                url=self._webhook, secret_token=self._secret, allowed_updates=[*UPDATES], max_connections=1
            )
            await call(self._bot, hook)
            self.note_working()
            await forever()
        await call(self._bot, DeleteWebhook())
        await self._poll()

    async def close(self) -> None:
        await self._bot.session.close()

    async def examine(self) -> list[Finding]:
        me, hook = object_at(await call(self._bot, GetRawMe())), object_at(await call(self._bot, GetRawWebhookInfo()))
        findings = [Finding(self.name, "ok", f"the token is that of @{me.get('username')}")]
        if not me.get("can_read_all_group_messages"):
            problem = (
                "privacy mode is on: in a group where it is no admin, the bot sees only commands and replies to it"
            )
            remedy = (
                "make it an admin; or send /setprivacy to @BotFather, choose Disable, and add it to the group again"
            )
            findings.append(Finding(self.name, "warning", problem, remedy))
        if hook.get("url") and hook["url"] != self._webhook:
            problem = "another program's webhook is set for this bot, and `memroute serve` will replace it"
            findings.append(
                Finding(self.name, "warning", problem, "give memroute a bot of its own, or use the middleware")
            )
        elif hook.get("last_error_message") and hook.get("pending_update_count"):
            problem = f"Telegram cannot deliver to the webhook: {hook['last_error_message']}"
            findings.append(Finding(self.name, "error", problem, f"check that {self._webhook} reaches this server"))
        return findings

    async def _poll(self) -> None:
        """Fetch updates in a loop.

        Asking for a higher offset confirms the earlier ones. The offset is not stored, since updates that are repeated
        after a restart are dropped as duplicates.
        """
        offset, wait = None, 0  # the first call returns at once, which shows that polling works
        while True:
            method = GetRawUpdates(offset=offset, timeout=wait, allowed_updates=[*UPDATES])
            updates = cast(list[Record], await call(self._bot, method, _POLL_SECONDS + 10))
            offset, wait = None, _POLL_SECONDS  # numbers start anew after an idle week, perhaps lower
            for update in updates:
                with self.recording():
                    await self._chats.record(await self._chats.read(update))
                offset = update["update_id"] + 1
            self.note_working()

    async def _receive_webhook(self, request: Request) -> Response:
        offered = request.headers.get("x-telegram-bot-api-secret-token", "")
        if not hmac.compare_digest(offered.encode(), self._secret.encode()):
            raise HTTPException(401, "the secret token is wrong")
        try:
            update = dict(orjson.loads(await read_delivery(request)))
        except (TypeError, ValueError):
            raise HTTPException(400, "the body is not an update") from None
        with self.webhook():
            await self._chats.record(await self._chats.read(update))
        return Response()
