"""Who reads each Discord channel, by discord.py's own permission calculation."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import discord

from memroute import clock
from memroute.adapters.discord.api import MISSING_ACCESS, Gateway, calling, is_channel_lost
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.events import Channel, Team
from memroute.text.parts import clean_name
from memroute.transfer.formats.discord import address

log = logging.getLogger(__name__)

ServerChannel = discord.TextChannel | discord.ForumChannel | discord.VoiceChannel | discord.StageChannel

# With either feature, people who have not joined can look at the channels that @everyone can see.
_PREVIEWS = {"DISCOVERABLE", "PREVIEW_ENABLED"}


class ChannelReaders(NamedTuple):
    """A channel's declaration, and those of its members who see new messages but may not read its history."""

    event: Channel
    without_history: frozenset[str] = frozenset()


class ServerPeople:
    """A server's people at one moment, grouped by their roles so that permissions are worked out once for a group."""

    def __init__(self, guild: discord.Guild) -> None:
        self._guild = guild
        self._groups = defaultdict[object, dict[int, discord.Member]](dict)
        self.has_guests = False
        for member in guild.members:
            if member.flags.guest:  # let into one voice channel, although the SDK gives them @everyone's permissions
                self.has_guests = True
            elif not member.bot:
                is_special = member.id == guild.owner_id or member.timed_out_until
                # `member.roles` sorts and looks up each role, which is slow in a large server.
                self._groups[member.id if is_special else tuple(member._roles)][member.id] = member
        self.team = frozenset(address(id) for group in self._groups.values() for id in group)

    def readers(self, channel: ServerChannel | discord.Thread, invited: Collection[int] = ()) -> ChannelReaders:
        """Who reads a channel, or a private thread whose members are `invited`."""
        is_thread = isinstance(channel, discord.Thread)
        parent = channel.parent if isinstance(channel, discord.Thread) else channel
        # Discord replaces the overwrites of a channel that the bot cannot see, so they say nothing about anyone else.
        if parent is None or not parent.permissions_for(self._guild.me).view_channel:
            return ChannelReaders(Channel(channel=address(channel.id), readers="closed"))
        viewers, without_history = set[str](), set[str]()
        for ids, permissions in self._permissions(parent):
            if permissions.view_channel:
                # The SDK answers for a private thread as for its parent, whoever was invited.
                people = [address(id) for id in ids if not is_thread or permissions.manage_threads or id in invited]
                viewers.update(people)
                without_history.update(() if may_read_history(parent, permissions) else people)
        everyone = parent.permissions_for(self._guild.default_role)
        is_public = everyone.view_channel and (everyone.manage_threads or not is_thread)
        event = Channel(
            channel=address(channel.id), name=clean_name(channel.name) or None, readers="members", history="full"
        )
        if self.has_guests and isinstance(channel, discord.VoiceChannel | discord.StageChannel):
            event = event.model_copy(update={"readers": "open"})
        elif is_public and may_read_history(parent, everyone) and viewers == self.team and not without_history:
            return ChannelReaders(event.model_copy(update={"readers": "team", "team": address(self._guild.id)}))
        elif is_public and not _PREVIEWS.isdisjoint(self._guild.features):
            event = event.model_copy(update={"readers": "open"})
        listed = {"members": tuple(sorted(viewers)), "history": "since_join" if without_history else "full"}
        return ChannelReaders(event.model_copy(update=listed), frozenset(without_history))

    def _permissions(self, channel: ServerChannel) -> Iterator[tuple[Collection[int], discord.Permissions]]:
        singled_out = {target.id for target in channel.overwrites}
        for group in self._groups.values():
            for id in singled_out & group.keys():
                yield [id], channel.permissions_for(group[id])
            if rest := group.keys() - singled_out:
                yield rest, channel.permissions_for(group[next(iter(rest))])


def may_read_history(channel: ServerChannel | discord.Thread, permissions: discord.Permissions) -> bool:
    """Whether these permissions let someone read earlier messages. In a voice channel's chat that takes Connect."""
    is_voice = isinstance(channel, discord.VoiceChannel | discord.StageChannel)
    return permissions.view_channel and permissions.read_message_history and (permissions.connect or not is_voice)


class DiscordReaders:
    """Keeps the stored readers of each channel equal to what one client's cache says."""

    def __init__(self, responder: Responder, client: Gateway) -> None:
        self._responder, self._client = responder, client
        self._people: dict[int, tuple[int, ServerPeople]] = {}  # by server, with the client's version at the time
        self._declared: dict[int, tuple[int, ChannelReaders]] = {}  # by channel, likewise
        self._invited: dict[int, frozenset[int]] = {}  # by private thread
        self._dms: set[int] = set()
        self._writing = asyncio.Lock()

    async def note_dm(self, channel: int, person: int) -> None:
        """Declare a DM, whose readers never change."""
        if channel not in self._dms:
            await self._responder.declare_dm(address(channel), address(person))
            await self._follow(channel)
            self._dms.add(channel)

    def note_thread_members_changed(self, thread: int) -> None:
        """Have the private thread's members fetched again at the next refresh."""
        self._invited.pop(thread, None)

    async def prepare(self, channel: str, *, is_question: bool) -> None:
        """Declare a channel that a message is about to be stored in.

        For a question it is brought up to date, since an answer from the channel's own history confirms no list.
        """
        declared = self._declared.get(id := id_of(channel))
        if is_question or declared is None or declared[1].event.readers == "closed":
            try:
                await self.refresh(id)
            except PlatformError as error:  # the message is stored anyway, since `confirm` guards its use
                log.warning("cannot declare %s yet: %s", channel, error)

    async def confirm(self, channel: str) -> bool:
        """Bring the channel and its server's team up to date. True if events will report the next change."""
        if self._client.is_closed() or not self._client.version:
            raise PlatformError("the bot is not connected to Discord", transient=True)
        await self._client.connected.wait()  # a dropped connection is usually resumed within a second
        id = id_of(channel)
        self._invited.pop(id, None)  # no event reports the members of an archived thread
        try:
            await self.refresh(id)
        except PlatformError as error:
            room = await self._responder.call(adapter_state.roster, channel)
            is_imported_dm = room.readers == "members" and len(room.joined) <= 2 and not await self.is_followed(id)
            if not (is_channel_lost(error) and is_imported_dm):
                raise
        return id not in self._invited

    async def refresh_cached(self) -> None:
        """Refresh the channels that have been declared, as far as the client's cache knows them."""
        for id in list(self._declared):
            channel = self._client.get_channel(id)
            if isinstance(channel, ServerChannel | discord.Thread) and self._client.knows_members_of(channel.guild):
                try:
                    await self.refresh(id)
                except PlatformError as error:
                    if not is_channel_lost(error):
                        raise

    async def refresh(self, id: int) -> None:
        """Declare a channel's readers as they are now. If the channel is lost, close it and raise."""
        if id in self._dms:
            return
        try:
            with calling("describe a channel"):
                channel = self._client.get_channel(id) or await self._client.fetch_channel(id)
                if isinstance(channel, discord.Thread) and channel.is_private() and id not in self._invited:
                    self._invited[id] = frozenset(member.id for member in await channel.fetch_members())
                    self._declared.pop(id, None)
        except PlatformError as error:
            if is_channel_lost(error):
                await self.close(id)
            raise
        if isinstance(channel, discord.DMChannel) and channel.recipient:
            await self.note_dm(id, channel.recipient.id)
        elif isinstance(channel, ServerChannel) or (isinstance(channel, discord.Thread) and channel.is_private()):
            await self._declare(channel, self._invited.get(id, frozenset()))
        else:
            raise PlatformError(f"{address(id)} is not a channel with readers of its own", code=MISSING_ACCESS)

    async def close(self, *ids: int) -> None:
        """Stop all flow into and out of channels that the bot has lost. One that it never saw is left alone."""
        async with self._writing:
            for id in ids:
                self._declared.pop(id, None)
                room = await self._responder.call(adapter_state.roster, address(id))
                if room.readers != "closed" and await self.is_followed(id):
                    await self._responder.hear([Channel(channel=room.address, readers="closed")])

    async def is_followed(self, id: int) -> bool:
        """Whether the bot has ever seen the channel. It has not if the channel was only imported."""
        return bool(await self._responder.call(adapter_state.read_value, adapter_state.confirmed_key(address(id))))

    async def _follow(self, id: int) -> None:
        if not await self.is_followed(id):
            await self._responder.call(adapter_state.write_value, adapter_state.confirmed_key(address(id)), "yes")

    async def _declare(self, channel: ServerChannel | discord.Thread, invited: frozenset[int]) -> None:
        async with self._writing:
            if not self._client.knows_members_of(channel.guild):
                raise PlatformError(f"Discord has not listed the members of server {channel.guild.id}", transient=True)
            version, last = self._client.version, self._declared.get(channel.id)
            if last and last[0] == version:
                return
            readers = (await self._people_of(channel.guild)).readers(channel, invited)
            if not last or last[1] != readers:
                await self._store(channel.id, readers)
            self._declared[channel.id] = version, readers

    async def _people_of(self, guild: discord.Guild) -> ServerPeople:
        """The server's people, once its team is stored as they are."""
        version, last = self._client.version, self._people.get(guild.id)
        if last and last[0] == version:
            return last[1]
        people, team = ServerPeople(guild), address(guild.id)
        if people.team != await self._responder.call(adapter_state.team_members, team):
            await self._responder.hear([Team(team=team, members=tuple(sorted(people.team)))])
        self._people[guild.id] = version, people
        return people

    async def _store(self, id: int, readers: ChannelReaders) -> None:
        event, events = readers.event, []
        if event.readers != "closed":
            await self._follow(id)
        elif not await self.is_followed(id):
            raise PlatformError(f"the bot cannot see {event.channel}", code=MISSING_ACCESS)
        if readers.without_history:
            # They are taken off the list and put back, so that they count as having joined just now.
            others = tuple(member for member in event.members if member not in readers.without_history)
            events.append(event.model_copy(update={"readers": "open", "members": others}))
        elif adapter_state.is_declared_as(await self._responder.call(adapter_state.roster, event.channel), event):
            return
        dated = [each.model_copy(update={"at": clock.to_datetime(clock.now())}) for each in (*events, event)]
        await self._responder.hear(dated)


def id_of(channel: str) -> int:
    """Discord's id in an address. An address that another program made up is refused."""
    id = channel.partition(":")[2]
    if not (id.isascii() and id.isdecimal()):
        raise PlatformError(f"{channel} is not the id of a Discord channel")
    return int(id)
