"""Who reads each Slack conversation: the workspace's full members, and each channel's own list."""

import asyncio
import time
from collections import defaultdict
from datetime import datetime
from typing import Literal

from slack_sdk.web.async_client import AsyncWebClient

from memroute import clock
from memroute.adapters.slack.api import call, collect
from memroute.audience.directory import Room
from memroute.bot import PlatformError, Responder
from memroute.events import Channel, Membership, Team
from memroute.operations.conversing import rosters
from memroute.platforms.slack import Directory, Record, address
from memroute.platforms.text import clean_name

_UNWATCHED_SECONDS = 10  # for how long a list is believed where no event would tell of a change
_SHARED = ("is_shared", "is_ext_shared", "is_org_shared", "is_pending_ext_shared")


class Workspace:
    def __init__(self, responder: Responder, client: AsyncWebClient, team: str, me: str) -> None:
        self._responder, self._client, self._team, self._me = responder, client, team, me
        self.directory = Directory()
        self.directory.bots.add(me)
        self.is_listening = True  # whether events are arriving, which keep the watched channels true
        self._staff: set[str] = set()
        self._outsiders: set[str] = set()
        self._deactivated: set[str] = set()
        self._has_users = False
        self._watched: set[str] = set()
        self._formers: dict[str, list[Room]] = {}
        self._fetched_at: dict[str, float] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def forget(self) -> None:
        """Events may have been missed, so every list is fetched again before it is relied on."""
        self._has_users = False
        self._watched.clear()
        self._fetched_at.clear()

    async def load_users(self) -> None:
        async with self._locks[self._team]:
            if not self._has_users:
                for user in await collect(self._client, "users.list", "members"):
                    self._add_user(user)
                await self._declare_team()
                self._has_users = True

    async def note_user(self, id: str) -> None:
        """Fetched rather than read from the event, which may be a late repeat."""
        await self.load_users()
        async with self._locks[self._team]:
            was_deactivated = id in self._deactivated
            self._add_user((await call(self._client, "users.info", user=id))["user"])
            await self._declare_team()
        if was_deactivated != (id in self._deactivated):
            self._watched.clear()

    async def meet(self, id: str) -> None:
        """Learn the name of an author who is not in the user list, as in Slack Connect."""
        if id not in self.directory.people and id not in self.directory.bots:
            self._add_user((await call(self._client, "users.info", user=id))["user"])

    async def note_member(self, channel: str, person: str, kind: Literal["join", "leave"], at: datetime) -> None:
        room = await self.room(channel)
        if room.team and person in self._staff and channel in self._watched:
            # They read it either way, so a long list is not worth fetching.
            await self._responder.hear([Membership(type=kind, channel=room.address, person=address(person), at=at)])
        else:
            await self.refresh(channel)

    def is_current(self, channel: str) -> bool:
        return (channel in self._watched and self.is_listening) or self._is_fresh(channel)

    def is_known(self, channel: str) -> bool:
        """Enough to record by, though not to open anything by."""
        return channel in self._watched or self._is_fresh(channel)

    def _is_fresh(self, channel: str) -> bool:
        return time.monotonic() < self._fetched_at.get(channel, -_UNWATCHED_SECONDS) + _UNWATCHED_SECONDS

    async def confirm(self, channel: str) -> None:
        if self.is_current(channel) and self._has_users:
            return
        room = await self.room(channel)
        is_imported_dm = (room.name or "").startswith("DM: ")  # nobody joins or leaves one
        if not is_imported_dm and room.team in (None, address(self._team)):
            await self.refresh(channel)

    async def refresh(self, channel: str) -> None:
        """Declare the channel as Slack describes it now."""
        async with self._locks[channel]:
            self._watched.discard(channel)
            self._fetched_at.pop(channel, None)
            self._formers.pop(channel, None)
            await self.load_users()
            at = clock.to_datetime(clock.now())
            info = (await call(self._client, "conversations.info", channel=channel))["channel"]
            members = [info["user"]] if info.get("is_im") else await self._members(channel)
            room = await self.room(channel)
            now = self._channel(info, members, room, at)
            was = (room.readers, room.team, room.name, room.history, set(room.joined))
            if room.declared_at is None or was != (now.readers, now.team, now.name, now.history, set(now.members)):
                await self._responder.hear([now])
            self._fetched_at[channel] = time.monotonic()
            if info.get("is_member") or info.get("is_im") or info.get("is_mpim"):
                self._watched.add(channel)

    async def former_id_at(self, channel: str, at: int) -> str | None:
        """The address that the channel had then, if it had another."""
        if channel not in self._formers:
            self._formers[channel] = (await self.room(channel)).formers
        return next((room.address for room in self._formers[channel] if at < (room.moved_at or 0)), None)

    async def room(self, channel: str) -> Room:
        return await self._responder.call(rosters.roster, address(channel))

    async def _members(self, channel: str) -> list[str]:
        members: list[str] = await collect(
            self._client, "conversations.members", "members", channel=channel, limit=1000
        )
        return [id for id in members if id not in self.directory.bots and id not in self._deactivated]

    def _channel(self, info: Record, members: list[str], room: Room, at: datetime) -> Channel:
        name = clean_name(info.get("name") or "")
        readers: Literal["members", "team", "open"] = "members"
        if info.get("is_im") or info.get("is_mpim"):
            name = room.name or "DM"
        elif any(map(info.get, _SHARED)) or not self._outsiders.isdisjoint(members):
            readers = "open"  # the other side may have made it public
        elif info.get("is_private") is False:
            readers = "team"
        # A bare mention shows a private channel's name to its members only.
        if readers == "team":
            self.directory.channels[info["id"]] = name
        else:
            self.directory.channels.pop(info["id"], None)
        return Channel(
            channel=room.address,
            name=name,
            readers=readers,
            team=address(self._team) if readers == "team" else None,
            members=tuple(map(address, members)),
            history="full",
            at=at,
        )

    def _add_user(self, user: Record) -> None:
        self.directory.add_user(user)
        id, teams = user["id"], (user.get("enterprise_user") or {}).get("teams") or [user.get("team_id")]
        is_outsider = bool(user.get("is_stranger")) or self._team not in teams
        is_guest = user.get("is_restricted") or user.get("is_ultra_restricted")
        is_staff = not (is_outsider or is_guest or user.get("deleted") or id in self.directory.bots)
        for group, belongs in (
            (self._staff, is_staff),
            (self._outsiders, is_outsider),
            (self._deactivated, user.get("deleted")),
        ):
            (group.add if belongs else group.discard)(id)

    async def _declare_team(self) -> None:
        members = frozenset(map(address, self._staff))
        if members != await self._responder.call(rosters.team_members, address(self._team)):
            await self._responder.hear([Team(team=address(self._team), members=tuple(sorted(members)))])


def is_out_of_reach(error: PlatformError) -> bool:
    """Whether the bot is no longer in the channel, which asking again will not change."""
    return error.code in ("channel_not_found", "not_in_channel", "is_archived", "thread_not_found")
