"""Chats between one person and the bot. All that is in one is that person's, for an export and for an erasure."""

from collections.abc import Collection

from memroute import events
from memroute.audience.directory import Directory, Receiver, Room
from memroute.store import Connection, changes, exporting
from memroute.store.changes import Change


def log_of(connection: Connection, rooms: Collection[Room]) -> list[Change]:
    return [change for room in rooms for change in changes.about(connection, f"room {room.address}")]


def rooms_of(connection: Connection, directory: Directory, person: frozenset[str]) -> set[Room]:
    """Where they have spoken, or have ever been counted as a reader."""
    spoke_in = {directory.rooms_by_key[key] for key in exporting.channels_of(connection, person)}
    return spoke_in | directory.ever_opened_to(Receiver("person", identity) for identity in person)


def has_had_nobody_else(connection: Connection, room: Room, person: frozenset[str]) -> bool:
    """Whether nobody else was ever declared to read it, or spoke in it."""
    if room.team or not room.joined.keys() <= person:
        return False
    for _, _, _, event in log_of(connection, room.lineage):
        if isinstance(event, events.Channel) and (event.readers != "members" or not person.issuperset(event.members)):
            return False
        if isinstance(event, events.Membership) and event.person not in person:
            return False
    speakers = {speaker for each in room.lineage for speaker in exporting.speakers(connection, each.key)}
    is_theirs = bool(room.joined) or not person.isdisjoint(speakers)
    return is_theirs and all(speaker.startswith("operator:") for speaker in speakers - person)
