"""Discord's HTTP API and gateway on the loopback interface, for the real discord.py to talk to."""

import json
import re
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import discord
from aiohttp import web
from yarl import URL

from memroute.adapters.discord import adapter, api
from tests.support.live import FakeServer, until

TOKEN = "MTAw.a-secret.token"
ME, OWNER, ANN, BOB, CAT = 100, 101, 102, 103, 104
NAMES = {ME: "memo", OWNER: "Olga", ANN: "Ann", BOB: "Bob", CAT: "Cat"}
SERVER, BOT_ROLE = 900, 901
ADMINISTRATOR, VIEW, SEND, HISTORY, CONNECT, MANAGE_THREADS = (1 << bit for bit in (3, 10, 11, 16, 20, 34))
USUAL = VIEW | SEND | HISTORY | CONNECT | 1 << 38
TEXT, DM, VOICE, PUBLIC_THREAD, PRIVATE_THREAD, FORUM = 0, 1, 2, 11, 12, 15
_BOTH_INTENTS = 1 << 15 | 1 << 19


def reply(body, status=200, **headers):
    """discord.py reads JSON only under this exact content type."""
    return web.Response(
        body=json.dumps(body).encode(), status=status, headers={"Content-Type": "application/json", **headers}
    )


def refusal(status, code):
    return reply({"code": code, "message": "refused"}, status)


def rate_limited():
    return reply(
        {"message": "You are being rate limited.", "retry_after": 0.01, "global": False}, 429, Via="1.1 google"
    )


def user(id):
    return {"id": str(id), "username": NAMES.get(id, str(id)), "discriminator": "0", "avatar": None, "bot": id == ME}


def overwrite(id, allow=0, deny=0):
    return {"id": str(id), "type": int(id < SERVER), "allow": str(allow), "deny": str(deny)}


def only(*people):
    """The overwrites of a private channel."""
    return [overwrite(SERVER, deny=VIEW), *(overwrite(id, allow=VIEW) for id in (*people, ME))]


class FakeDiscord(FakeServer):
    """One server. Methods that are not async change it with no event, as during an outage.

    `faults["POST messages"]` lists what the next such calls get: a response, or "drop" to act and then hang up.
    """

    def __init__(self):
        self.roles = {SERVER: USUAL, BOT_ROLE: 0}
        self.members = {ME: [BOT_ROLE], OWNER: [], ANN: [], BOB: [], CAT: []}
        self.timed_out, self.features, self.flags, self.has_bot = set(), [], _BOTH_INTENTS, True
        self.channels, self.history, self.invited, self.reactions = {}, defaultdict(dict), {}, defaultdict(dict)
        self.sent, self.calls, self.faults = [], [], defaultdict(list)
        self.socket, self.sessions, self.resumes, self.can_resume = None, 0, 0, True
        self._events, self._nonces, self._last = [], {}, 0

    async def __aenter__(self):
        await super().__aenter__()
        self.gateway = f"{self.url.replace('http', 'ws')}/gateway"
        self._patches = ExitStack()
        for target, name, value in (
            (discord.http.Route, "BASE", f"{self.url}/api"),
            (discord.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", URL(self.gateway)),
            (api.Gateway, "before_identify_hook", _no_pause),
            (api, "_SERVER_WAIT_SECONDS", 0.05),
            (adapter, "_REFRESH_SECONDS", 0.02),
        ):
            self._patches.enter_context(patch.object(target, name, value))
        return self

    async def __aexit__(self, *_):
        await super().__aexit__()
        self._patches.close()

    @property
    def settings(self):
        return {"token": TOKEN}

    def new_id(self, seconds_ago=0):
        self._last = max(self._last + 1, discord.utils.time_snowflake(datetime.now(UTC)))
        return self._last - (seconds_ago * 1000 << 22)

    def channel(self, name, overwrites=(), type=TEXT):
        id = self.new_id()
        fields = {"name": name, "position": 0, "permission_overwrites": list(overwrites), "bitrate": 1, "user_limit": 0}
        self.channels[id] = {"id": str(id), "type": type, "guild_id": str(SERVER), **fields}
        return id

    def thread(self, parent, *invited, id=None, is_archived=False):
        id, now = id or self.new_id(), datetime.now(UTC).isoformat()
        self.invited[id] = [*invited, ME]
        self.channels[id] = {
            **{"id": str(id), "guild_id": str(SERVER), "parent_id": str(parent), "owner_id": str(ANN), "name": "talk"},
            **{"type": PRIVATE_THREAD if invited else PUBLIC_THREAD, "message_count": 0, "member_count": 0},
            "thread_metadata": {"archived": is_archived, "auto_archive_duration": 60, "archive_timestamp": now},
        }
        return id

    def dm(self, person):
        self.channels[person + 400] = {"id": str(person + 400), "type": DM, "recipients": [user(person)]}
        return person + 400

    def post(self, channel, author, text, id=None, **fields):
        id = id or self.new_id()
        self.channels[channel]["last_message_id"] = str(id)
        self.history[channel][id] = {
            **{"id": str(id), "channel_id": str(channel), "author": user(author), "content": text, "type": 0},
            **{"timestamp": discord.utils.snowflake_time(id).isoformat(), "edited_timestamp": None},
            **{"tts": False, "pinned": False, "mention_everyone": False, "attachments": [], "embeds": []},
            **{"mentions": [user(int(id)) for id in re.findall(r"<@(\d+)>", text)], "mention_roles": [], **fields},
        }
        return self.history[channel][id]

    def edit(self, message, text):
        message.update(content=text, edited_timestamp=datetime.now(UTC).isoformat())

    def remove(self, message):
        del self.history[int(message["channel_id"])][int(message["id"])]

    async def emit(self, kind, data):
        """An event for a connection that has dropped is kept, and replayed if the session is resumed."""
        self._events.append(
            event := {"op": 0, "t": kind, "s": len(self._events) + 1, "d": json.loads(json.dumps(data))}
        )
        if self.socket is not None and not self.socket.closed:
            await self.socket.send_json(event)

    async def emit_in(self, channel, kind, data):
        guild = {"guild_id": str(SERVER)} if self.channels[int(channel)]["type"] != DM else {}
        await self.emit(kind, {"channel_id": str(channel), **guild, **data})

    async def announce(self, channel, kind="CREATE"):
        is_thread = "thread_metadata" in self.channels[channel]
        await self.emit(f"{'THREAD' if is_thread else 'CHANNEL'}_{kind}", self._as_seen(channel))
        return channel

    async def say(self, channel, author, text, **fields):
        await self.emit_in(channel, "MESSAGE_CREATE", message := self.post(channel, author, text, **fields))
        return message

    async def ask(self, channel, author, text, **fields):
        before = len(self.sent)
        await self.say(channel, author, text if self.channels[channel]["type"] == DM else f"<@{ME}> {text}", **fields)
        return re.sub(r"\\(.)", r"\1", (await until(lambda: self.sent[before:]))[0]["content"])

    async def give_roles(self, person, *roles):
        kind = "GUILD_MEMBER_UPDATE" if person in self.members else "GUILD_MEMBER_ADD"
        self.members[person] = list(roles)
        await self.emit(kind, {**self._member(person), "guild_id": str(SERVER)})

    async def kick(self, person):
        del self.members[person]
        await self.emit("GUILD_MEMBER_REMOVE", {"user": user(person), "guild_id": str(SERVER)})

    async def set_role(self, role, permissions):
        kind = "GUILD_ROLE_UPDATE" if role in self.roles else "GUILD_ROLE_CREATE"
        self.roles[role] = permissions
        await self.emit(kind, {"role": self._role(role), "guild_id": str(SERVER)})

    async def set_overwrites(self, channel, overwrites):
        self.channels[channel]["permission_overwrites"] = overwrites
        await self.announce(channel, "UPDATE")

    async def drop(self):
        """Without a closing handshake. Whether the session survives depends on `can_resume`."""
        self.socket = None
        self.transport.abort()

    def permissions(self, channel, person):
        """The steps of "Permission Overwrites" in Discord's documentation."""
        channel = self.channels[int(self.channels[channel].get("parent_id") or channel)]
        held, allowed = self.members[person], 0
        for role in (SERVER, *held):
            allowed |= self.roles[role]
        if person == OWNER or allowed & ADMINISTRATOR:
            return -1
        for ids in ([SERVER], held, [person]):
            level = [each for each in channel["permission_overwrites"] if int(each["id"]) in ids]
            for each in level:
                allowed &= ~int(each["deny"])
            for each in level:
                allowed |= int(each["allow"])
        return allowed & (VIEW | HISTORY) if person in self.timed_out else allowed

    def can_see(self, channel, person):
        if self.channels[channel]["type"] == DM:
            return True
        if person not in self.members or not (allowed := self.permissions(channel, person)) & VIEW:
            return False
        is_private = self.channels[channel]["type"] == PRIVATE_THREAD
        return not is_private or person in self.invited[channel] or bool(allowed & MANAGE_THREADS)

    def _as_seen(self, channel):
        """Discord obfuscates a channel that the bot cannot view."""
        hidden = {"name": "___hidden___", "flags": 1 << 17, "permission_overwrites": [overwrite(SERVER, deny=VIEW)]}
        return self.channels[channel] if self.can_see(channel, ME) else {**self.channels[channel], **hidden}

    def _role(self, id):
        tags = {"tags": {"bot_id": str(ME)}} if id == BOT_ROLE else {}
        return {"id": str(id), "name": f"role{id}", "permissions": str(self.roles[id]), "position": id - SERVER, **tags}

    def _member(self, id):
        timeout = (datetime.now(UTC) + timedelta(hours=1)).isoformat() if id in self.timed_out else None
        fields = {"flags": 0, "joined_at": "2020-01-01T00:00:00+00:00", "communication_disabled_until": timeout}
        return {"user": user(id), "roles": list(map(str, self.members[id])), **fields}

    def server(self, members=(ME,)):
        """Without the presence intent, a server arrives with none of its members but the bot."""
        threads = [id for id, each in self.channels.items() if "thread_metadata" in each]
        return {
            **{"id": str(SERVER), "name": "Acme", "owner_id": str(OWNER), "features": self.features},
            **{"unavailable": False, "member_count": len(self.members), "members": list(map(self._member, members))},
            "roles": list(map(self._role, self.roles)),
            "channels": [self._as_seen(id) for id, each in self.channels.items() if "position" in each],
            "threads": [
                self.channels[id]
                for id in threads
                if self.can_see(id, ME) and not self.channels[id]["thread_metadata"]["archived"]
            ],
        }

    async def _converse(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 45000}})
        async for frame in socket:
            op, data = frame.json()["op"], frame.json()["d"]
            if op == 1:
                await socket.send_json({"op": 11})
            elif op == 2:
                self.socket, self.transport, self.sessions, self._events = (
                    socket,
                    request.transport,
                    self.sessions + 1,
                    [],
                )
                servers = [{"id": str(SERVER), "unavailable": True}] * self.has_bot
                session = {"session_id": "s", "resume_gateway_url": self.gateway}
                await self.emit("READY", {"user": user(ME), "guilds": servers, **session})
                if self.has_bot:
                    await self.emit("GUILD_CREATE", self.server())
            elif op == 6 and not self.can_resume:
                await socket.send_json({"op": 9, "d": False})
            elif op == 6:
                for event in self._events[data["seq"] :]:
                    await socket.send_json(event)
                self.socket, self.transport, self.resumes = socket, request.transport, self.resumes + 1
                await self.emit("RESUMED", {})
            elif op == 8:
                for index, id in enumerate(ids := list(self.members)):
                    chunk = {"chunk_index": index, "chunk_count": len(ids), "nonce": data["nonce"]}
                    await self.emit(
                        "GUILD_MEMBERS_CHUNK", {"guild_id": str(SERVER), "members": [self._member(id)], **chunk}
                    )
        return socket

    async def handle(self, request):
        if request.path.startswith("/gateway"):
            return await self._converse(request)
        path = request.path.split("/")[2:]
        self.calls.append(call := f"{request.method} {next(each for each in path[::-1] if not each.isdecimal())}")
        if request.headers.get("Authorization") != f"Bot {TOKEN}":
            return refusal(401, 0)
        if (fault := self.faults[call].pop(0) if self.faults[call] else None) not in (None, "drop"):
            return fault
        if path[0] != "channels":
            answer = self._about_the_bot(path)
        elif (channel := int(path[1])) not in self.channels:
            return refusal(404, 10003)
        elif (not self.has_bot and self.channels[channel]["type"] != DM) or not self.can_see(channel, ME):
            return refusal(403, 50001)
        elif request.method == "POST":
            answer = await self._send(channel, await request.json())
        elif (answer := self._about_a_channel(channel, path[2:], request.query)) is None:
            return refusal(404, 10008)
        if fault:
            request.transport.abort()
        return reply(answer)

    def _about_the_bot(self, path):
        match path:
            case ["users", "@me"]:
                return user(ME)
            case ["users", "@me", "guilds"]:
                permissions = str(self.roles[SERVER] | self.roles[BOT_ROLE])
                return [{"id": str(SERVER), "name": "Acme", "permissions": permissions}] * self.has_bot
            case ["oauth2", "applications", "@me"]:
                blank = dict.fromkeys(("description", "icon", "bot_public", "bot_require_code_grant", "verify_key"))
                return {"id": str(ME), "name": "memo", "owner": user(OWNER), "flags": self.flags, **blank}
        raise web.HTTPNotFound

    def _about_a_channel(self, channel, path, query):
        match path:
            case []:
                return self.channels[channel]
            case ["thread-members"]:
                joined = {"id": str(channel), "join_timestamp": "2020-01-01T00:00:00+00:00", "flags": 0}
                return [{"user_id": str(id), **joined} for id in self.invited[channel]]
            case [*_, "threads", "archived", kind]:
                wanted = (str(channel), PUBLIC_THREAD if kind == "public" else PRIVATE_THREAD)
                threads = [each for each in self.channels.values() if (each.get("parent_id"), each["type"]) == wanted]
                archived = [each for each in threads if each["thread_metadata"]["archived"]]
                return {"threads": archived[::-1], "members": [], "has_more": False}
            case ["messages"]:
                if self.channels[channel]["type"] != DM and not self.permissions(channel, ME) & HISTORY:
                    return []
                after, before, limit = int(query.get("after", 0)), int(query.get("before", 2**64)), int(query["limit"])
                ids = sorted(id for id in self.history[channel] if after < id < before)
                return [self._fetched(channel, id) for id in (ids[:limit] if "after" in query else ids[-limit:])[::-1]]
            case ["messages", id]:
                return self._fetched(channel, int(id)) if int(id) in self.history[channel] else None
            case ["messages", id, "reactions", emoji]:
                return [user(each) for each in self.reactions[id][emoji] if each > int(query.get("after", 0))]
        raise web.HTTPNotFound

    def _fetched(self, channel, id):
        given = [(emoji, len(people)) for emoji, people in self.reactions[str(id)].items() if people]
        reactions = [{"emoji": {"id": None, "name": emoji}, "count": count, "me": False} for emoji, count in given]
        return {**self.history[channel][id], "reactions": reactions}

    async def _send(self, channel, body):
        assert len(body["content"]) <= 2000 and len(body["nonce"]) <= 25
        if not (body.get("enforce_nonce") and body["nonce"] in self._nonces):
            self.sent.append({**body, "channel": channel})
            self._nonces[body["nonce"]] = await self.say(channel, ME, body["content"])
        return self._nonces[body["nonce"]]


async def _no_pause(self, shard_id, *, initial=False):
    """The SDK waits five seconds before each session after its first."""
