"""Receives Discord's events over its gateway, and records them one at a time, in their order."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import discord

from memroute.adapters.base import Adapter, Finding, until_one_ends
from memroute.adapters.discord.api import INTENTS_REMEDY, UNKNOWN_MESSAGE, Gateway, calling, is_channel_lost
from memroute.adapters.discord.catch_up import DiscordFetcher
from memroute.adapters.discord.chats import DiscordChats
from memroute.bot import PlatformError, Responder
from memroute.bot.platform import RateLimit
from memroute.errors import StorageError
from memroute.settings import DiscordSettings

PERMISSIONS = discord.Permissions(
    view_channel=True, read_message_history=True, send_messages=True, send_messages_in_threads=True
)

_MEMBERS_SECONDS = 300  # for one server's member list to arrive
_RETRY_PAUSES = (0.1, 1, 5, 20)
_REFRESH_SECONDS, _RECONNECT_SECONDS = 1, 10
_MEMBERS_PER_SECOND = 100  # a server of 6,000 has its lists rewritten in the background at most once a minute
_SESSION_SECONDS = 90  # between new sessions: Discord resets the token of a bot that starts over 1,000 in a day


class DiscordAdapter(Adapter):
    """Runs the Discord bot that `[discord]` describes."""

    name = "discord"

    def __init__(self, responder: Responder, settings: DiscordSettings) -> None:
        self._token = settings.token.get_secret_value()
        super().__init__(responder, self._token.partition(".")[0])  # the bot's id, which a new token keeps
        self._settings = settings
        self._chats = DiscordChats(responder)
        self._sessions = RateLimit(5, 5 * _SESSION_SECONDS)
        self._lost_servers: set[int] = set()

    async def run(self) -> None:
        await self._chats.client.close()
        self._chats.renew_client()
        client = self._chats.client
        with calling("log in"):
            await client.login(self._token)
        if missing := client.missing_intents():
            raise PlatformError(f"the Discord app lacks the intents {' and '.join(missing)}; {INTENTS_REMEDY}")
        await self._sessions.enter()
        self._lost_servers.clear()
        catch_up = DiscordFetcher(self.responder, self._chats, self._settings.backfill_days)
        is_ready = asyncio.Event()
        try:
            await until_one_ends(self._connect(), self._receive(catch_up, is_ready), self._upkeep(catch_up, is_ready))
        finally:
            client.connected.clear()  # answers can still be sent, but no list can be confirmed

    async def close(self) -> None:
        await self._chats.client.close()

    async def stand_by(self) -> None:
        await self.close()
        await super().stand_by()

    async def examine(self) -> list[Finding]:
        client = self._chats.client
        with calling("log in"):
            await client.login(self._token)
        findings = [Finding(self.name, "ok", f"the token is that of @{self._chats.me.name}")]
        if missing := client.missing_intents():
            findings.append(Finding(self.name, "error", f"intents are missing: {', '.join(missing)}", INTENTS_REMEDY))
        invitation = discord.utils.oauth_url(client.application_id or 0, permissions=PERMISSIONS, scopes=["bot"])
        return findings + await _check_permissions(client, invitation)

    async def _connect(self) -> None:
        """The SDK resumes a dropped connection by itself, and Discord then replays the events that were missed."""
        with calling("connect"):
            await self._chats.client.connect()

    async def _upkeep(self, catch_up: DiscordFetcher, is_ready: asyncio.Event) -> None:
        await is_ready.wait()
        await until_one_ends(catch_up.run(), self._keep_refreshing_readers(catch_up))

    async def _keep_refreshing_readers(self, catch_up: DiscordFetcher) -> None:
        """Store changes of readers in the background, which admits newcomers. `confirm` does it at once for answers."""
        client, version, job = self._chats.client, -1, "discord readers"
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            if version != (current := client.version):
                try:
                    await self._chats.readers.refresh_cached()
                except (PlatformError, StorageError) as error:
                    self.responder.note_fault(job, str(error))
                else:
                    self.responder.note_fault(job, None)
                    version = current
                catch_up.note_permissions_changed()
                await asyncio.sleep(sum(guild.member_count or 0 for guild in client.guilds) // _MEMBERS_PER_SECOND)

    async def _receive(self, catch_up: DiscordFetcher, is_ready: asyncio.Event) -> None:
        client = self._chats.client
        while True:
            kind, arguments = await client.events.get()
            if kind in ("guild_available", "guild_join"):
                await self._load_server(arguments[0])
                catch_up.note_gap()
            elif kind == "guild_unavailable":
                self._lost_servers.add(arguments[0].id)
            elif kind == "connect":
                self._lost_servers.clear()
            elif kind == "disconnect":
                await self._wait_for_connection()
            elif kind in ("ready", "resumed"):
                if kind == "ready":
                    catch_up.note_gap()
                is_ready.set()
                await self.responder.resume(self._chats)
                self.note_working()
            elif not await self._record(kind, arguments):
                catch_up.note_gap()

    async def _wait_for_connection(self) -> None:
        """Discord asks for a reconnect several times a day, so only one that takes long is a failure."""
        try:
            await asyncio.wait_for(self._chats.client.connected.wait(), _RECONNECT_SECONDS)
        except TimeoutError:
            self.note_failure(PlatformError("Discord's gateway cannot be reached", transient=True))

    async def _load_server(self, guild: discord.Guild) -> None:
        if guild.id in self._lost_servers:
            # The SDK keeps the members and channels that it knew before, and only a new session clears them.
            raise PlatformError(f"Discord's server {guild.id} is back after an outage", transient=True)
        with calling("list a server's members"):
            await asyncio.wait_for(self._chats.client.load_members(guild), _MEMBERS_SECONDS)

    async def _record(self, kind: str, arguments: tuple[Any, ...]) -> bool:
        """Whether the event was recorded. Discord never sends one again, so a failure that may pass is retried."""
        if (work := self._handler(kind, *arguments)) is None:
            return True
        for pause in (*_RETRY_PAUSES, None):
            try:
                with self.recording():
                    await work()
                return True
            except Exception as error:
                if isinstance(error, PlatformError) and (is_channel_lost(error) or error.code == UNKNOWN_MESSAGE):
                    return True
                self.note_failure(error)
                may_pass = isinstance(error, StorageError) or (isinstance(error, PlatformError) and error.transient)
                if pause is None or not may_pass:
                    break
                await asyncio.sleep(pause)
        return False

    def _handler(self, kind: str, event: Any = None, *_: object) -> Callable[[], Awaitable[object]] | None:
        chats, readers = self._chats, self._chats.readers
        match kind:
            case "message":
                return partial(chats.note_message, event)
            case "raw_message_edit":
                return partial(chats.note_edit, event.message)
            case "raw_message_delete":
                return partial(chats.note_deletion, event.channel_id, [event.message_id])
            case "raw_bulk_message_delete":
                return partial(chats.note_deletion, event.channel_id, event.message_ids)
            case "raw_reaction_add" | "raw_reaction_remove":
                return partial(chats.note_reaction, event)
            case "raw_reaction_clear" | "raw_reaction_clear_emoji":
                return partial(chats.recount_reactions, event.channel_id, event.message_id)
            case "raw_thread_delete" if event.thread_type is discord.ChannelType.private_thread:
                return partial(readers.close, event.thread_id)
            case "raw_thread_delete":
                return partial(chats.erase_thread, event.parent_id, event.thread_id)
            case "guild_channel_delete":
                return partial(readers.close, event.id, *(thread.id for thread in _threads_in(event)))
            case "guild_remove":
                return partial(readers.close, *(each.id for each in (*event.channels, *event.threads)))
            case "thread_member_join" | "raw_thread_member_remove":
                readers.note_thread_members_changed(event.thread_id)
            case "thread_join" | "thread_remove":
                readers.note_thread_members_changed(event.id)
        return None


def _threads_in(channel: discord.abc.GuildChannel) -> list[discord.Thread]:
    return [thread for thread in channel.guild.threads if thread.parent_id == channel.id]


async def _check_permissions(client: Gateway, invitation: str) -> list[Finding]:
    """A finding for each server in which the bot's roles lack a permission. A channel may still give it."""
    with calling("list the bot's servers"):
        servers = await client.http.get_guilds(200, with_counts=False)
    if not servers:
        return [Finding("discord", "warning", "the bot is in no server", f"invite it: {invitation}")]
    findings = []
    for server in servers:
        given = discord.Permissions(int(server.get("permissions", 0)))
        missing = [name for name, is_needed in PERMISSIONS if is_needed and not getattr(given, name)]
        if missing and not given.administrator:
            text = f"in {server['name']}, the bot's roles lack {', '.join(missing)}"
            findings.append(Finding("discord", "warning", text, f"allow them in each channel, or open {invitation}"))
    return findings
