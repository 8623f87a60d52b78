"""What the adapters read and write in the store besides events: member lists, teams and their own saved values."""

from collections import Counter
from dataclasses import replace

from memroute.audience.directory import Room
from memroute.audience.rule import Audience, teams_with_access
from memroute.events import Channel, Edit, Trust
from memroute.ingest import intake
from memroute.originals import read_texts
from memroute.services import Services
from memroute.store import channels, kv, messages, reactions
from memroute.text.parts import Content, unpack

_TEAMS_KEY = "teams in the settings"


def roster(services: Services, channel: str) -> Room:
    """A copy of what is known of a channel; a blank one if nothing is."""
    with services.database.read() as connection, services.directory(connection) as directory:
        room = directory.rooms.get(channel) or Room(0, channel)
        return replace(room, joined=dict(room.joined), left=dict(room.left), former_ids=list(room.former_ids))


def channels_of(services: Services, platform: str) -> list[Room]:
    """Copies without their member lists, and none for an id that a channel no longer has."""
    with services.database.read() as connection, services.directory(connection) as directory:
        rooms = (room for room in directory.rooms.values() if room.address.startswith(f"{platform}:"))
        return [replace(room, joined={}, left={}) for room in rooms if room.successor is None]


def declare_dm(services: Services, channel: str, person: str) -> None:
    """Declare a channel as this person's DM, unless it is declared already."""
    if roster(services, channel).declared_at is None:
        dm = Channel(channel=channel, readers="members", members=(person,), name="DM", history="full")
        with services.write() as connection:
            intake.take(connection, [dm], person)


def confirmed_key(channel: str) -> str:
    """The key under which an adapter notes that the platform has described a channel to it."""
    return f"confirmed {channel}"


def is_declared_as(room: Room, event: Channel) -> bool:
    """Whether the event would change nothing about the channel."""
    if event.readers == "closed":
        return room.readers == "closed"
    was = (room.readers, room.team, room.name, room.history, set(room.joined))
    now = (event.readers, event.team, event.name, event.history, set(event.members))
    return room.declared_at is not None and was == now


def team_members(services: Services, team: str) -> frozenset[str] | None:
    with services.database.read() as connection, services.directory(connection) as directory:
        return directory.teams.get(team)


def is_in_a_team(services: Services, identity: str) -> bool:
    with services.database.read() as connection, services.directory(connection) as directory:
        return bool(directory.teams_of(directory.person(identity)))


def isolated(services: Services) -> tuple[list[Room], str]:
    """The channels that can show nothing from any other, and the best team to suggest for `memroute trust`.

    Closed channels are left out.
    """
    with services.database.read() as connection, services.directory(connection) as directory:
        rooms = [room for room in directory.rooms.values() if room.successor is None and not room.is_closed]
        alone = []
        for room in rooms if len(rooms) > 1 else ():
            scope, own = Audience(directory, room, None).scope(), {each.key for each in room.with_former_ids}
            if not room.trusted_by and len(scope) == len(own & {*scope.whole, *scope.partial}):
                alone.append(room)
        teams = Counter(team for room in rooms for team in teams_with_access(room))
        return alone, max(sorted(teams), key=teams.__getitem__, default="team:main")


def stored_content(services: Services, channel: str, id: str) -> Content | None:
    """A message's text, parts and files, or None if it does not exist or was erased."""
    with services.database.read() as connection:
        key = channels.keys_of(connection, [channel]).get(channel)
        if not key or not (message := messages.by_id(connection, key, [id]).get(id)):
            return None
        return unpack(read_texts(connection, services.cold, [message])[message.key], message.markup)


def changes_nothing(services: Services, edit: Edit) -> bool:
    """Whether the message already has this text, these parts and these files."""
    if (now := stored_content(services, edit.channel, edit.id)) is None:
        return False
    return (now.text, now.parts or (), now.files or ()) == (edit.text, edit.parts or (), edit.files or ())


def counted_emoji(services: Services, channel: str, id: str) -> list[str]:
    """The emoji of a message's anonymous reactions."""
    with services.database.read() as connection:
        key = channels.keys_of(connection, [channel]).get(channel)
        return reactions.unnamed_emoji(connection, key, id) if key else []


def read_value(services: Services, name: str) -> str | None:
    """A value that an adapter saved with `write_value`, or None."""
    with services.database.read() as connection:
        return kv.get(connection, name)


def write_value(services: Services, name: str, value: str, lasting: int | None = None) -> None:
    """Save a value in the store. It expires after `lasting` microseconds, if that is given."""
    with services.write() as connection:
        kv.put(connection, name, value, lasting)


def apply_teams(services: Services) -> None:
    """Apply the changes to `[teams]` since the last start.

    Unchanged entries are skipped, so that they do not undo a later `memroute untrust`.
    """
    wanted = {f"{team}\t{chat}" for team, chats in services.settings.teams.items() for chat in chats}
    applied = set((read_value(services, _TEAMS_KEY) or "").split("\n")) - {""}
    if wanted == applied:
        return
    changes = []
    for pair in sorted(wanted ^ applied):
        team, chat = pair.split("\t")
        changes.append(Trust(type="trust" if pair in wanted else "untrust", channel=chat, team=team))
    with services.write() as connection:
        intake.take(connection, changes, "settings")
        kv.put(connection, _TEAMS_KEY, "\n".join(sorted(wanted)))
