"""Feishu's API and long connection on the loopback interface, for the real SDK to talk to."""

import itertools
import json
import time
from collections import defaultdict

from aiohttp import web
from lark_channel.ws.pb.pbbp2_pb2 import Frame

from tests.support.live import FakeServer, until

APP_ID, APP_SECRET, ME = "cli_memo", "an-app-secret", "ou_memo"
ANN, BOB, CAT = "ou_ann", "ou_bob", "ou_cat"
NAMES = {ME: "memo", ANN: "张三", BOB: "李四", CAT: "王五"}
_PAGE = 2


def refusal(code, status=400, **headers):
    return web.json_response({"code": code, "msg": "refused"}, status=status, headers=headers)


def rate_limited():
    return refusal(99991400, 429, **{"x-ogw-ratelimit-reset": "0"})


class FakeFeishu(FakeServer):
    """Every list comes in pages of two. Methods that are not async send no event, as during an outage.

    `faults["POST reply"]` lists what the next such calls get: a response, or "drop" to act and then hang up.
    """

    def __init__(self):
        self.chats, self.members, self.messages, self.forwarded = {}, {}, {}, {}
        self.sent, self.calls, self.faults, self.answers = [], [], defaultdict(list), {}
        self.scopes = {"im:message", "im:chat:readonly", "im:message.p2p_msg:readonly", "im:message.group_msg"}
        self.socket, self.connections, self.most_listed = None, 0, None
        self._numbers, self._uuids, self._last = itertools.count(1), {}, 0

    @property
    def settings(self):
        return {"app_id": APP_ID, "app_secret": APP_SECRET, "api_url": self.url}

    def group(self, id, *members, **fields):
        self.chats[id] = {"name": id[3:], "chat_mode": "group", "chat_type": "private", "external": False, **fields}
        self.members[id] = [*members, ME]
        return id

    def dm(self, person):
        self.chats[id := f"oc_dm_{person}"], self.members[id] = {"chat_mode": "p2p"}, [person, ME]
        return id

    def now(self):
        """In milliseconds, and after whatever has happened so far."""
        self._last = max(self._last + 1, time.time_ns() // 10**6 + 1)
        return str(self._last)

    def post(self, chat, author, content, kind="text", thread=None, mentions=(), **fields):
        """`content` is the text, or the content of another kind of message. `thread` is its first message."""
        id, at = f"om_{next(self._numbers)}", self.now()
        if thread:
            thread.setdefault("thread_id", f"omt_{thread['message_id']}")
            fields |= {"root_id": thread["message_id"], "parent_id": thread["message_id"]}
            fields["thread_id"] = thread["thread_id"]
        is_json = not isinstance(content, str) or kind == "text"
        content = json.dumps({"text": content} if kind == "text" else content) if is_json else content
        sender = {"id": APP_ID, "sender_type": "app"} if author == ME else {"id": author, "sender_type": "user"}
        self.messages[id] = {
            **{"message_id": id, "chat_id": chat, "msg_type": kind, "body": {"content": content}, "sender": sender},
            "mentions": [{"key": f"@_user_{n}", "id": id, "name": NAMES[id]} for n, id in enumerate(mentions, 1)],
            **{"create_time": at, "update_time": at, "deleted": False, "updated": False, **fields},
        }
        return self.messages[id]

    def edit(self, message, text):
        message.update(body={"content": json.dumps({"text": text})}, updated=True, update_time=self.now())

    def remove(self, message):
        message.update(body={"content": "This message was recalled"}, deleted=True, updated=True)

    def event_for(self, message):
        same = ("message_id", "chat_id", "create_time", "root_id", "parent_id", "thread_id")
        fields = {name: message[name] for name in same if name in message}
        fields["chat_type"] = "p2p" if self.chats[message["chat_id"]]["chat_mode"] == "p2p" else "group"
        fields["mentions"] = [{**each, "id": {"open_id": each["id"]}} for each in message["mentions"]]
        return "im.message.receive_v1", {
            "sender": {"sender_id": {"open_id": message["sender"]["id"]}, "sender_type": "user"},
            "message": {**fields, "message_type": message["msg_type"], "content": message["body"]["content"]},
        }

    async def offer(self, kind, event):
        """The status of the acknowledgement. Each event is split over two frames, as Feishu splits long ones."""
        id = f"event-{next(self._numbers)}"
        header = {"event_id": id, "event_type": kind, "create_time": self.now(), "app_id": APP_ID}
        payload = json.dumps({"schema": "2.0", "header": header, "event": event}).encode()
        await until(lambda: self.socket is not None and not self.socket.closed)
        for position, piece in enumerate((payload[:20], payload[20:])):
            frame = Frame(SeqID=0, LogID=0, service=1, method=1, payload=piece)
            for key, value in {"type": "event", "message_id": id, "trace_id": id, "sum": 2, "seq": position}.items():
                frame.headers.add(key=key, value=str(value))
            await self.socket.send_bytes(frame.SerializeToString())
        return await until(lambda: self.answers.get(id))

    async def deliver(self, kind, event):
        assert await self.offer(kind, event) == 200

    async def say(self, chat, author, content, **fields):
        await self.deliver(*self.event_for(message := self.post(chat, author, content, **fields)))
        return message

    async def ask(self, chat, author, text, **fields):
        before = len(self.sent)
        if self.chats[chat]["chat_mode"] != "p2p":
            text, fields["mentions"] = f"@_user_1 {text}", [ME]
        await self.say(chat, author, text, **fields)
        return (await until(lambda: self.sent[before:]))[0]["text"]

    async def change_member(self, chat, person, change):
        (self.members[chat].append if change == "added" else self.members[chat].remove)(person)
        users = [{"name": NAMES[person], "user_id": {"open_id": person}}]
        await self.deliver(
            f"im.chat.member.{'bot' if person == ME else 'user'}.{change}_v1", {"chat_id": chat, "users": users}
        )

    async def drop(self):
        self.socket = None
        self.transport.abort()

    async def _converse(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.socket, self.connections, self.transport = socket, self.connections + 1, request.transport
        async for data in socket:
            frame = Frame.FromString(data.data)
            headers = {header.key: header.value for header in frame.headers}
            if headers["type"] == "ping":
                frame.headers[0].value, frame.payload = "pong", b'{"PingInterval": 90}'
                await socket.send_bytes(frame.SerializeToString())
            else:
                self.answers[headers["message_id"]] = json.loads(frame.payload)["code"]
        return socket

    async def handle(self, request):
        if request.path == "/socket":
            return await self._converse(request)
        body = await request.json() if request.can_read_body else {}
        if request.path == "/callback/ws/endpoint":
            url = f"{self.url.replace('http', 'ws')}/socket?device_id=1&service_id=1"
            is_known = body == {"AppID": APP_ID, "AppSecret": APP_SECRET}
            return web.json_response({"code": 0, "data": {"URL": url}} if is_known else {"code": 1000040345, "msg": ""})
        path = request.path.split("/")[2:]
        if path[0] == "auth":
            is_known = body == {"app_id": APP_ID, "app_secret": APP_SECRET}
            token = {"code": 0, "tenant_access_token": "t-token", "expire": 7200}
            return web.json_response(token if is_known else {"code": 10014, "msg": "app secret invalid"})
        self.calls.append(call := f"{request.method} {next(each for each in path[::-1] if '_' not in each)}")
        if request.headers.get("Authorization") != "Bearer t-token":
            return refusal(99991663)
        if (fault := self.faults[call].pop(0) if self.faults[call] else None) not in (None, "drop"):
            return fault
        if path == ["bot", "v3", "info"]:
            return web.json_response({"code": 0, "bot": {"open_id": ME, "app_name": "memo"}})
        answer = self._send(path, body) if request.method == "POST" else self._answer(path[2:], request.query)
        if fault:
            request.transport.abort()
        return refusal(answer) if isinstance(answer, int) else web.json_response({"code": 0, "data": answer})

    def _answer(self, path, query):
        match path:
            case ["scopes"]:
                return {"scopes": [{"scope_name": name, "grant_status": 1} for name in self.scopes]}
            case ["chats"]:
                groups = [
                    id for id, chat in self.chats.items() if chat["chat_mode"] != "p2p" and ME in self.members[id]
                ]
                return _page(query, [{"chat_id": id} for id in groups])
            case ["chats", chat, *_] if chat not in self.chats:
                return 232006
            case ["chats", chat]:
                short = {"name": self.chats[chat].get("name"), "chat_status": "normal"}
                return (
                    {**short, "user_count": str(len(self.members[chat]) - 1), **self.chats[chat]}
                    if ME in self.members[chat]
                    else short
                )
            case ["chats", chat, "members"]:
                if ME not in self.members[chat]:
                    return 232011
                people = [{"member_id": id, "name": NAMES[id]} for id in self.members[chat] if id != ME]
                listed = people[: self.most_listed]
                return {
                    **_page(query, listed),
                    "member_total": len(people),
                    "trigger_security_conf_limit": listed != people,
                }
            case ["messages", id]:
                return {"items": [self.messages[id], *self.forwarded.get(id, ())]} if id in self.messages else 230001
            case ["messages"] if query["container_id_type"] == "thread":
                return _page(query, [m for m in self.messages.values() if m.get("thread_id") == query["container_id"]])
            case ["messages"]:
                if ME not in self.members[chat := query["container_id"]]:
                    return 230002
                roots = [m for m in self.messages.values() if not (m.get("thread_id") and m.get("root_id"))]
                since = int(query["start_time"]) * 1000
                return _page(query, [m for m in roots if m["chat_id"] == chat and int(m["create_time"]) >= since])
        raise web.HTTPNotFound

    def _send(self, path, body):
        if body["uuid"] not in self._uuids:
            parent = self.messages[path[-2]] if path[-1] == "reply" else None
            chat = parent["chat_id"] if parent else body["receive_id"]
            thread = self.messages[parent.get("root_id", parent["message_id"])] if body.get("reply_in_thread") else None
            assert body["msg_type"] == "post" and len(body["content"].encode()) < 30_000
            post = json.loads(body["content"])["zh_cn"]
            text = "\n".join("".join(element["text"] for element in line) for line in post["content"])
            self.sent.append({**body, "chat": chat, "text": text, "post": post})
            self._uuids[body["uuid"]] = self.post(chat, ME, post, "post", thread)
        return self._uuids[body["uuid"]]


def _page(query, entries):
    start = int(query.get("page_token") or 0)
    more = {"page_token": str(start + _PAGE)} if start + _PAGE < len(entries) else {}
    return {"items": entries[start : start + _PAGE], "has_more": bool(more), **more}
