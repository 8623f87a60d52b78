"""Slack's Web API and Socket Mode on the loopback interface, for the real Bolt to talk to."""

import asyncio
import itertools
import time
from collections import defaultdict

from aiohttp import web

from memroute.adapters.slack.manifest import SCOPES
from tests.support.live import FakeServer, until

BOT_TOKEN, APP_TOKEN = "xoxb-a-secret-token", "xapp-a-secret-token"
ME = "UBOT"
_PAGE = 2


def error(code, status=200, **headers):
    return web.json_response({"ok": False, "error": code}, status=status, headers=headers)


def rate_limited():
    return error("ratelimited", 429, **{"Retry-After": "0"})


class FakeSlack(FakeServer):
    """Every list comes in pages of two. `faults[method]` lists the responses that its next calls get, and
    the calls of a method in `stalled` are not answered until it is taken out."""

    def __init__(self, team="T1", me=ME):
        self.team, self.me = team, me
        self.users, self.channels, self.members, self.history = {}, {}, {}, defaultdict(list)
        self.sent, self.calls, self.acknowledged = [], [], set()
        self.faults, self.scopes = defaultdict(list), set(SCOPES)
        self.stalled, self.unjoinable = set(), set()
        self.org_teams = None  # with an org-wide token, the workspaces that it reaches
        self.socket, self.connections = None, 0
        self.on_send = lambda: None
        self._numbers, self._last = itertools.count(1), 0
        self.user(self.me, "memo", is_bot=True)
        for name in ("Ann", "Bob", "Cat"):
            self.user(f"U{name.upper()}", name)

    @property
    def settings(self):
        return {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN, "api_url": f"{self.url}/api"}

    def user(self, id, name, **fields):
        self.users[id] = {"id": id, "team_id": self.team, "name": name, **fields}
        return id

    def channel(self, id, *members, **fields):
        self.channels[id] = {"id": id, "name": id.lower(), "is_private": False, "is_member": True, **fields}
        self.members[id] = [*members, self.me]
        return id

    def dm(self, person):
        self.channels[f"D{person}"] = {"id": f"D{person}", "is_im": True, "user": person}
        return f"D{person}"

    def ts(self, seconds_ago=0):
        self._last = max(self._last + 1, time.time_ns() // 1000)
        return f"{self._last // 10**6 - seconds_ago}.{self._last % 10**6:06}"

    def post(self, channel, author, text, **fields):
        """Into the history, with no event."""
        message = {"type": "message", "user": author, "text": text, "ts": self.ts(), **fields}
        self.history[channel].append(message)
        return {**message, "channel": channel, "channel_type": "im" if channel[0] == "D" else "channel"}

    def remove(self, event):
        """From the history, with no event. Returns the event that Slack would send."""
        [message] = [m for m in self.history[event["channel"]] if m["ts"] == event["ts"]]
        self.history[event["channel"]].remove(message)
        deletion = {"subtype": "message_deleted", "deleted_ts": message["ts"], "previous_message": message}
        return {"type": "message", "channel": event["channel"], "ts": self.ts(), "hidden": True, **deletion}

    def change(self, event, **fields):
        """In the history, with no event."""
        next(m for m in self.history[event["channel"]] if m["ts"] == event["ts"]).update(fields)

    def payload(self, event):
        event = {"event_ts": self.ts(), **event}
        return {"type": "event_callback", "team_id": self.team, "event_id": f"Ev{next(self._numbers)}", "event": event}

    async def offer(self, event):
        id = f"envelope-{next(self._numbers)}"
        await until(lambda: self.socket is not None and not self.socket.closed)
        await self.socket.send_json({"type": "events_api", "envelope_id": id, "payload": self.payload(event)})
        return id

    async def deliver(self, event):
        id = await self.offer(event)
        await until(lambda: id in self.acknowledged)
        return event

    async def say(self, channel, author, text, **fields):
        return await self.deliver(self.post(channel, author, text, **fields))

    async def ask(self, channel, author, text, **fields):
        before = len(self.sent)
        await self.say(channel, author, text if channel[0] == "D" else f"<@{self.me}> {text}", **fields)
        return (await until(lambda: self.sent[before:]))[0]["text"]

    async def handle(self, request):
        if request.path == "/socket":
            return await self._converse(request)
        method = request.path.removeprefix("/api/")
        form = await request.json() if request.content_type == "application/json" else await request.post()
        self.calls.append(method)
        expected = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {expected}":
            return error("invalid_auth")
        while method in self.stalled:
            await asyncio.sleep(0.01)
        if self.faults[method]:
            return self.faults[method].pop(0)
        form = {**request.query, **form}
        if code := self._refusal(method, form):
            return error(code)
        headers = {"x-oauth-scopes": ",".join(self.scopes)}
        return web.json_response({"ok": True, **self._answer(method, form)}, headers=headers)

    def _refusal(self, method, form):
        channel = form.get("channel")
        if channel is not None and channel not in self.channels:
            return "channel_not_found"
        match method:
            case "users.list" | "users.conversations" | "conversations.list" if self.org_teams:
                return form.get("team_id") not in self.org_teams and "missing_argument"
            case "users.info":
                return form["user"] not in self.users and "user_not_found"
            case "conversations.join":
                return channel in self.unjoinable and "method_not_supported_for_channel_type"
            case "conversations.history":
                return not self.channels[channel].get("is_member", True) and "not_in_channel"
            case "conversations.replies":
                return all(m["ts"] != form["ts"] for m in self.history[channel]) and "thread_not_found"

    async def _converse(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.socket, self.connections, self.transport = socket, self.connections + 1, request.transport
        async for frame in socket:
            self.acknowledged.add(frame.json()["envelope_id"])
        return socket

    def _answer(self, method, form):
        channel = form.get("channel")
        since = [m for m in self.history[channel] if float(m["ts"]) > float(form.get("oldest", 0))]
        match method:
            case "auth.test":
                org = {"team_id": "E1", "enterprise_id": "E1", "is_enterprise_install": True} if self.org_teams else {}
                bot = {"user_id": self.me, "bot_id": f"B{self.team[1:]}", "user": "memo"}
                return {"url": "https://acme.slack.com/", "team_id": self.team, "team": "Acme", **bot, **org}
            case "auth.teams.list":
                return _page(form, "teams", [{"id": id, "name": id} for id in self.org_teams])
            case "apps.connections.open":
                return {"url": f"{self.url.replace('http', 'ws')}/socket"}
            case "users.list":
                return _page(form, "members", [user for user in self.users.values() if user["team_id"] == self.team])
            case "users.info":
                return {"user": self.users[form["user"]]}
            case "users.conversations":
                return _page(form, "channels", [c for c in self.channels.values() if c.get("is_member", True)])
            case "conversations.list":
                return _page(form, "channels", [c for c in self.channels.values() if c.get("is_private") is False])
            case "conversations.join":
                self.channels[channel]["is_member"] = True
                return {}
            case "conversations.info":
                return {"channel": self.channels[channel]}
            case "conversations.members":
                return _page(form, "members", self.members[channel])
            case "conversations.history":
                threads = {}
                for reply in (m for m in self.history[channel] if m.get("thread_ts")):
                    count = threads.get(reply["thread_ts"], {}).get("reply_count", 0) + 1
                    threads[reply["thread_ts"]] = {"latest_reply": reply["ts"], "reply_count": count}
                roots = [{**m, **threads.get(m["ts"], {})} for m in since if not m.get("thread_ts")]
                roots = sorted((m for m in roots if m["ts"] < form.get("latest", "9")), key=lambda m: m["ts"])
                return _page(form, "messages", roots[::-1])
            case "conversations.replies":
                return _page(form, "messages", [m for m in since if form["ts"] in (m["ts"], m.get("thread_ts"))])
            case "chat.postMessage":
                self.sent.append(form)
                self.on_send()
                thread = {"thread_ts": form["thread_ts"]} if form.get("thread_ts") else {}
                message = self.post(channel, self.me, form["text"], bot_id=f"B{self.team[1:]}", **thread)
                return {"channel": channel, "ts": message["ts"], "message": message}
            case "chat.startStream" | "chat.appendStream" | "chat.stopStream":
                ts = (
                    form.get("ts")
                    or self.post(channel, self.me, "", bot_id=f"B{self.team[1:]}", thread_ts=form["thread_ts"])["ts"]
                )
                return {"channel": channel, "ts": ts}
            case "chat.delete":
                return {"channel": channel, "ts": form["ts"]}
        raise web.HTTPNotFound


def _page(form, key, entries):
    start = int(form.get("cursor") or 0)
    cursor = str(start + _PAGE) if start + _PAGE < len(entries) else ""
    return {key: entries[start : start + _PAGE], "response_metadata": {"next_cursor": cursor}}
