"""The Bot API on the loopback interface, for the real aiogram to talk to."""

import asyncio
import itertools
import json
import time
from collections import defaultdict
from contextlib import suppress

from aiogram import Bot
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiohttp import web

from tests.support.live import FakeServer, until

TOKEN = "42:a-secret-token"
BOT = {"id": 42, "is_bot": True, "first_name": "Memo", "username": "memo_bot"}
ANN, BOB, CAT, EVE = 1, 2, 3, 9
NAMES = {ANN: "Ann", BOB: "Bob", CAT: "Cat", EVE: "Eve"}


def user(id):
    return BOT if id == BOT["id"] else {"id": id, "is_bot": False, "first_name": NAMES.get(id, f"User {id}")}


def refusal(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}
    return web.json_response(body, status=status)


class FakeTelegram(FakeServer):
    """`faults[method]` lists what its next calls get: a response, "drop" or "hang"."""

    def __init__(self):
        self.updates, self.sent, self.calls = [], [], []
        self.groups, self.members, self.admins = {}, {}, defaultdict(set)
        self.cached_counts, self.lost = {}, {}  # by chat: a count that is a minute old; the refusal of every call
        self.faults = defaultdict(list)
        self.timers = {}
        self.webhook, self.privacy_mode = {}, False
        self.on_send = lambda: None
        self._numbers, self._arrived = itertools.count(1), asyncio.Event()

    def client(self):
        return Bot(TOKEN, session=AiohttpSession(api=TelegramAPIServer.from_base(self.url)))

    @property
    def settings(self):
        return {"token": TOKEN, "api_url": self.url}

    def group(self, id, *members, **fields):
        self.groups[id], self.members[id] = {"id": id, "type": "supergroup", "title": "Ops", **fields}, set(members)
        return id

    def chat(self, id):
        return self.groups.get(id) or {"id": id, "type": "private"}

    def message(self, chat, author, text=None, **fields):
        """A message that starts with @memo_bot gets its mention entity."""
        if text and text.startswith("@memo_bot"):
            fields["entities"] = [{"type": "mention", "offset": 0, "length": 9}]
        base = {"message_id": next(self._numbers), "date": int(time.time()), "chat": self.chat(chat)}
        return {**base, "from": user(author), **({"text": text} if text else {}), **fields}

    def deliver(self, **content):
        self.updates.append({"update_id": next(self._numbers), **content})
        self._arrived.set()

    def say(self, chat, author, text=None, **fields):
        self.deliver(message=(message := self.message(chat, author, text, **fields)))
        return message

    def change_member(self, chat, person, old, new, by):
        states = {
            f"{when}_chat_member": {"status": status, "user": user(person)}
            for when, status in (("old", old), ("new", new))
        }
        change = {"chat": self.chat(chat), "from": user(by), "date": int(time.time()), **states}
        self.deliver(**{"my_chat_member" if person == BOT["id"] else "chat_member": change})

    async def gather(self, id, *members, **fields):
        """A group in which everyone has spoken."""
        self.group(id, *members, **fields)
        for member in members:
            self.say(id, member, "morning all")
        await self.confirmed()
        return id

    async def confirmed(self):
        await until(lambda: not self.updates)

    async def ask(self, chat, author, text, **fields):
        before = len(self.sent)
        self.say(chat, author, text if chat > 0 else f"@memo_bot {text}", **fields)
        return (await until(lambda: self.sent[before:]))[0]["text"]

    async def handle(self, request):
        _, token, method = request.path.split("/")
        form = dict(await request.post())
        self.calls.append(method)
        if token != f"bot{TOKEN}":
            return refusal(401, "Unauthorized")
        if self.faults[method]:
            fault = self.faults[method].pop(0)
            if fault == "drop":
                request.transport.abort()
            return await asyncio.Event().wait() if isinstance(fault, str) else fault
        if (chat := int(form.get("chat_id", 0))) in self.lost:
            return refusal(*self.lost[chat])
        result = await self._poll(form) if method == "getUpdates" else self._answer(method, form)
        return web.json_response({"ok": True, "result": result})

    async def _poll(self, form):
        self.allowed_updates = json.loads(form.get("allowed_updates", "[]"))
        self.updates = [update for update in self.updates if update["update_id"] >= int(form.get("offset", 0))]
        self._arrived.clear()
        if not self.updates:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), int(form.get("timeout", 0)))
        return self.updates[:100]

    def _answer(self, method, form):
        chat = int(form.get("chat_id", 0))
        match method:
            case "getMe":
                return {**BOT, "can_read_all_group_messages": not self.privacy_mode}
            case "setWebhook":
                self.webhook = form
            case "getWebhookInfo":
                return {"url": self.webhook.get("url", ""), "has_custom_certificate": False, "pending_update_count": 0}
            case "getChat":
                # As an older server of one's own answers: without accepted_gift_types, which aiogram requires.
                timer = {"message_auto_delete_time": self.timers[chat]} if chat in self.timers else {}
                return {**self.chat(chat), "accent_color_id": 0, "max_reaction_count": 1, **timer}
            case "getChatMemberCount":
                return self.cached_counts.get(chat) or len(self.members[chat]) + 1
            case "getChatAdministrators":
                return [{"status": "creator", "user": user(id), "is_anonymous": False} for id in self.admins[chat]]
            case "getChatMember":
                id = int(form["user_id"])
                return {"status": "member" if id in self.members[chat] else "left", "user": user(id)}
            case "sendMessage":
                if len(form["text"].encode("utf-16-le")) > 2 * 4096:
                    raise web.HTTPBadRequest
                self.sent.append(form)
                self.on_send()
                return self.message(chat, BOT["id"], form["text"])
        return True
