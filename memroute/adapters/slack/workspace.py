"""Who reads each Slack conversation: the workspace's full members, and each channel's own list."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Coroutine
from datetime import datetime
from typing import Any, Literal

from slack_sdk.web.async_client import AsyncWebClient

from memroute import clock
from memroute.adapters.history import last_fetch_key
from memroute.adapters.slack.api import Identity, call, collect, collect_records, is_channel_lost
from memroute.adapters.slack.converter import WorkspaceNames, address
from memroute.audience.directory import Room
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.bot.platform import describe
from memroute.events import Channel, Membership, Team
from memroute.json_fields import Record, string_at
from memroute.text.parts import clean_name

log = logging.getLogger(__name__)

_UNWATCHED_SECONDS = 10  # for how long a channel's list is believed where no event would tell of a change
_USERS_SECONDS = 3600
_LOOKUP_SECONDS = 2  # Slack wants its acknowledgement within three
_SHARED = ("is_shared", "is_ext_shared", "is_org_shared", "is_pending_ext_shared", "pending_shared")


def is_shared(info: Record) -> bool:
    """Whether another workspace reads the channel, or is invited to."""
    return any(map(info.get, _SHARED))


class Workspace:
    """Keeps the stored team and member lists in step with Slack."""

    def __init__(self, responder: Responder, client: AsyncWebClient, me: Identity) -> None:
        self._responder, self._client, self.me = responder, client, me
        self.names = WorkspaceNames(url=me.url)
        self.names.bots.add(me.user)
        self.is_listening = False  # whether events are arriving, which keep the watched channels' lists current
        self._staff: set[str] = set()  # full members of the workspace
        self._outsiders: set[str] = set()  # people of other workspaces
        self._deactivated: set[str] = set()
        self._users_loaded_at: float | None = None
        self._users_stale_at = -math.inf
        self._changed_users: set[str] = set()  # changed since `_load_users` began, so its records of them may be stale
        self._looked_up: set[str] = set()  # people who are not in the user list
        self._watched: set[str] = set()  # channels that the bot is in, and has described since it last missed events
        self._former_ids: dict[str, list[Room]] = {}
        self._fetched_at: dict[str, float] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._lookups: dict[str, asyncio.Task[object]] = {}

    def mark_all_stale(self) -> None:
        """Have every list fetched again before it is relied on, since events may have been missed."""
        self._users_stale_at = time.monotonic()
        self._watched.clear()
        self._fetched_at.clear()

    async def stop(self) -> None:
        tasks = list(self._lookups.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def prepare(self, channel: str, people: Collection[str]) -> None:
        """Look up what a new message needs, but never for so long that it is acknowledged late."""
        known = (self.names.people, self.names.bots, self._looked_up)
        strangers = [id for id in people if not any(id in group for group in known)]
        tasks = [self._look_up(f"user {id}", self._look_up_stranger(id)) for id in strangers]
        if channel not in self._watched and not self._is_fresh(channel):
            self.names.shared.add(channel)  # until Slack says otherwise
            tasks.append(self._look_up(f"channel {channel}", self.refresh(channel)))
        if tasks:
            await asyncio.wait(tasks, timeout=_LOOKUP_SECONDS)

    def _look_up(self, subject: str, lookup: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        """Start a lookup, or join the running one for this subject.

        It goes on after its callers stop waiting, so a slow one is not started over.
        """

        def finish(task: asyncio.Task[object]) -> None:
            if self._lookups.get(subject) is task:
                del self._lookups[subject]
            if not task.cancelled() and (error := task.exception()):
                log.warning("cannot look up Slack's %s: %s", subject, describe(error))

        if subject in self._lookups and not self._lookups[subject].done():
            lookup.close()
        else:
            self._lookups[subject] = asyncio.create_task(lookup)
            self._lookups[subject].add_done_callback(finish)
        return self._lookups[subject]

    async def load_users(self) -> None:
        started = time.monotonic()
        await asyncio.shield(self._look_up("users", self._load_users()))
        if started > self._users_stale_at >= (self._users_loaded_at or -math.inf):
            await self.load_users()  # the load that we joined began before `mark_all_stale`, so it may be stale

    async def _load_users(self) -> None:
        started, self._changed_users = time.monotonic(), set()
        users = await collect_records(self._client, "users.list", "members", team_id=self.me.team)
        self._staff &= self._changed_users  # whoever is no longer listed has left
        for user in users:
            if user["id"] not in self._changed_users:
                self._add_user(user)
        await self._declare_team(is_complete=True)
        self._users_loaded_at = started

    async def note_user(self, user: Record) -> None:
        """Handle a change to a user.

        The event may be a late repeat, so it is trusted only to take someone out of the team. The rest is fetched from
        Slack.
        """
        id, was_deactivated = user["id"], user["id"] in self._deactivated
        if any(map(user.get, ("deleted", "is_restricted", "is_ultra_restricted"))):
            await self._change_user(user)
        async with self._locks[id]:
            await self._change_user(await self._fetch_user(id) or {"id": id})
        if was_deactivated != (id in self._deactivated):
            self._watched.clear()

    async def _change_user(self, user: Record) -> None:
        self._changed_users.add(user["id"])
        self._add_user(user)
        await self._declare_team(is_complete=self._users_loaded_at is not None)

    async def _fetch_user(self, id: str) -> Record | None:
        try:
            user = (await call(self._client, "users.info", user=id))["user"]
        except PlatformError as error:
            if error.code not in ("user_not_found", "user_not_visible"):
                raise
            return None
        return {**user, "id": id} if isinstance(user, dict) else None

    async def _look_up_stranger(self, id: str) -> None:
        """Learn the name of someone who is not in the user list, as in Slack Connect. It puts nobody in the team."""
        if user := await self._fetch_user(id):
            self.names.add_user(user)
            self._outsiders.update([id] if self._is_outsider(user) else [])
        self._looked_up.add(id)

    async def note_member(self, channel: str, person: str, kind: Literal["join", "leave"], at: datetime) -> None:
        room = await self.room(channel)
        if room.declared_at is not None and person not in self.names.bots:
            await self._responder.hear([Membership(type=kind, channel=room.address, person=address(person), at=at)])
        # Staff read a public channel either way, so its long list is not worth fetching.
        if not (room.team and person in self._staff and channel in self._watched):
            await self.refresh(channel)

    def _is_fresh(self, channel: str) -> bool:
        return time.monotonic() < self._fetched_at.get(channel, -math.inf) + _UNWATCHED_SECONDS

    def _is_reported(self, channel: str) -> bool:
        """Whether Slack would tell of any change. An app with an old manifest is not told of a deleted channel."""
        return self.is_listening and channel in self._watched and self.me.has_all_events

    async def confirm(self, channel: str) -> bool:
        """Bring the channel and the team up to date. True if events will keep them so."""
        if self._users_loaded_at is None or self._users_loaded_at <= self._users_stale_at:
            await self.load_users()
        else:
            self.renew_old_users()
        if not self._is_reported(channel) and not self._is_fresh(channel):
            room = await self.room(channel)
            is_imported_dm = (room.name or "").startswith("DM: ")  # nobody joins or leaves one
            if not is_imported_dm and room.team in (None, address(self.me.team)):
                await self.refresh(channel)
        return self._is_reported(channel)

    def renew_old_users(self) -> None:
        """Reload the user list in the background if it is old. No event reports a user who vanishes from it."""
        if self._users_loaded_at is None or time.monotonic() > self._users_loaded_at + _USERS_SECONDS:
            self._look_up("users", self._load_users())

    async def refresh(self, channel: str) -> Record:
        """Declare the channel from Slack's description, and return that. If it is lost, close it and raise."""
        async with self._locks[channel]:
            self._mark_stale(channel)
            at = clock.to_datetime(clock.now())
            try:
                info, members = await self._describe(channel)
            except PlatformError as error:
                if is_channel_lost(error) and await self.was_followed(await self.room(channel)):
                    await self.close(channel)
                raise
            room = await self.room(channel)
            now = self._channel(channel, info, members, room, at)
            if not adapter_state.is_declared_as(room, now):
                await self._responder.hear([now])
            key = adapter_state.confirmed_key(room.address)
            if await self._responder.call(adapter_state.read_value, key) != self.me.team:
                await self._responder.call(adapter_state.write_value, key, self.me.team)
            self._fetched_at[channel] = time.monotonic()
            if info.get("is_member") or info.get("is_im") or info.get("is_mpim"):
                self._watched.add(channel)
            return info

    async def was_followed(self, room: Room) -> bool:
        """Whether the bot has ever tracked this channel.

        False for another workspace's, and for an imported private channel that it never saw, which an operator may
        still share.
        """
        if room.team:
            return room.team == address(self.me.team)
        if team := await self._responder.call(adapter_state.read_value, adapter_state.confirmed_key(room.address)):
            return team == self.me.team
        return bool(await self._responder.call(adapter_state.read_value, last_fetch_key(room.address)))

    async def close(self, channel: str) -> None:
        """Stop all flow into and out of the channel, until a refresh succeeds."""
        self._mark_stale(channel)
        self.names.channels.pop(channel, None)
        room = await self.room(channel)
        if room.key and room.readers != "closed":
            await self._responder.hear([Channel(channel=room.address, readers="closed")])

    async def close_all(self) -> None:
        self.mark_all_stale()
        for channel, room in (await self.rooms()).items():
            if await self.was_followed(room):
                await self.close(channel)

    def _mark_stale(self, channel: str) -> None:
        self._watched.discard(channel)
        self._fetched_at.pop(channel, None)
        self._former_ids.pop(channel, None)

    async def former_id_at(self, channel: str, at: int) -> str | None:
        """The address that the channel had then, if it had another."""
        if channel not in self._former_ids:
            self._former_ids[channel] = (await self.room(channel)).former_ids
        return next((room.address for room in self._former_ids[channel] if at < (room.moved_at or 0)), None)

    async def room(self, channel: str) -> Room:
        return await self._responder.call(adapter_state.roster, address(channel))

    async def rooms(self) -> dict[str, Room]:
        """Every stored Slack channel, by its present id."""
        rooms = await self._responder.call(adapter_state.channels_of, "slack")
        return {room.address.partition(":")[2]: room for room in rooms}

    async def _describe(self, channel: str) -> tuple[Record, list[str]]:
        info = (await call(self._client, "conversations.info", channel=channel))["channel"]
        if isinstance(info, dict) and info.get("is_im") and (user := string_at(info, "user")):
            return info, [user]
        if not isinstance(info, dict) or not (info.get("is_mpim") or isinstance(info.get("is_private"), bool)):
            raise PlatformError(f"Slack does not say who may read {channel}", code="not_understood")
        if self._users_loaded_at is None:
            await self.load_users()
        members = await collect(self._client, "conversations.members", "members", channel=channel, limit=1000)
        if not all(id and isinstance(id, str) for id in members):
            raise PlatformError(f"Slack does not name every member of {channel}", code="not_understood")
        return info, [id for id in members if id not in self.names.bots and id not in self._deactivated]

    def is_in_workspace(self, info: Record) -> bool:
        """An org-wide token also sees the channels of the organisation's other workspaces."""
        return not self.me.is_org_wide or self.me.team in (info.get("shared_team_ids") or [info.get("context_team_id")])

    def _channel(self, channel: str, info: Record, members: list[str], room: Room, at: datetime) -> Channel:
        name = clean_name(string_at(info, "name"))
        readers: Literal["members", "team", "open"] = "members"
        if info.get("is_im") or info.get("is_mpim"):
            name = room.name or "DM"
        elif is_shared(info) or not self._outsiders.isdisjoint(members):
            readers = "open"  # the other side may have made it public
        elif not info["is_private"]:
            readers = "team" if self.is_in_workspace(info) else "open"
        # A bare mention shows a private channel's name to its members only.
        if readers == "team":
            self.names.channels[channel] = name
        else:
            self.names.channels.pop(channel, None)
        (self.names.shared.add if readers == "open" or is_shared(info) else self.names.shared.discard)(channel)
        return Channel(
            channel=room.address,
            name=name or None,
            readers=readers,
            team=address(self.me.team) if readers == "team" else None,
            members=tuple(map(address, members)),
            history="full",
            at=at,
        )

    def _is_outsider(self, user: Record) -> bool:
        grid = user.get("enterprise_user")
        teams = (grid.get("teams") if isinstance(grid, dict) else None) or [user.get("team_id")]
        return bool(user.get("is_stranger")) or not isinstance(teams, list) or self.me.team not in teams

    def _add_user(self, user: Record) -> None:
        self.names.add_user(user)
        id, is_outsider = user["id"], self._is_outsider(user)
        is_guest = user.get("is_restricted") or user.get("is_ultra_restricted")
        is_staff = not (is_outsider or is_guest or user.get("deleted") or id in self.names.bots)
        for group, belongs in (
            (self._staff, is_staff),
            (self._outsiders, is_outsider),
            (self._deactivated, user.get("deleted")),
        ):
            (group.add if belongs else group.discard)(id)

    async def _declare_team(self, *, is_complete: bool) -> None:
        """Store the team's members. Until the whole user list has been loaded, only those who changed are updated."""
        team = address(self.me.team)
        async with self._locks[team]:
            stored = await self._responder.call(adapter_state.team_members, team)
            members = frozenset(map(address, self._staff))
            if not is_complete:
                members |= (stored or frozenset()).difference(map(address, self._changed_users))
            if members != stored:
                await self._responder.hear([Team(team=team, members=tuple(sorted(members)))])
