"""What an export of everything, of one channel or of one person may hold.

A part leaves out whatever concerns others, and wherever that loses something, the audience narrows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from memroute import events
from memroute.audience.directory import LINKS, Directory, Room
from memroute.audience.rule import reads_since
from memroute.clock import BEGINNING, END, to_datetime
from memroute.events import Event
from memroute.importers.reader import fingerprint
from memroute.importers.records import Chat
from memroute.operations.own_chats import has_had_nobody_else, log_of
from memroute.store import Connection, changes, exporting
from memroute.store.changes import Change
from memroute.store.exporting import Selection
from memroute.worker import naming


@dataclass
class Part:
    selection: Selection
    rooms: set[str] | None = None  # the addresses of the whole channels; None for all
    person: frozenset[str] = frozenset()
    decided: list[Event | Chat] = field(default_factory=list)

    @property
    def is_everything(self) -> bool:
        return self.rooms is None

    def has_room(self, address: str) -> bool:
        return self.rooms is None or address in self.rooms


def _dated(log: list[Change]) -> list[Event | Chat]:
    """Topic moves are left out: the blocks show what came of them."""
    return [
        change.event.model_copy(update={"at": to_datetime(change.at)})
        for change in sorted(log, key=lambda change: (change.at, change.key))
        if not isinstance(change.event, events.Regroup)
    ]


def everything(connection: Connection) -> Part:
    return Part(Selection(None), decided=_dated(changes.after(connection, 0)))


def _whole_rooms(connection: Connection, directory: Directory, rooms: list[Room]) -> Part:
    log = log_of(connection, rooms)
    targets = {change.event.target for change in log if isinstance(change.event, events.Share)}
    # A share may have been withdrawn under its target's later id.
    moved = {each for target in targets if target for each in directory.rooms[target].lineage} - set(rooms)
    log += [change for change in log_of(connection, moved) if isinstance(change.event, events.Migrate)]
    for team in {room.team for room in rooms if room.team}:
        log += changes.about(connection, f"team {team}")[-1:]
    return Part(Selection({room.key for room in rooms}), {room.address for room in rooms}, decided=_dated(log))


def one_channel(connection: Connection, directory: Directory, address: str) -> Part:
    return _whole_rooms(connection, directory, directory.rooms[address].lineage)


def one_person(connection: Connection, directory: Directory, identity: str) -> Part:
    person = directory.person(identity)
    spoke_in = {directory.rooms_by_key[key] for key in exporting.channels_of(connection, person)}
    listed_in = {room for room in directory.rooms.values() if not person.isdisjoint(room.joined)}
    own = [room for room in listed_in if room.readers == "members" and has_had_nobody_else(connection, room, person)]
    part = _whole_rooms(connection, directory, own)
    part.selection, part.person = part.selection._replace(authors=person), person
    if len(person) > 1:
        links = [c for c in changes.about(connection, LINKS) if person & set(getattr(c.event, "identities", ()))]
        part.decided.append(events.Link(identities=tuple(sorted(person)), at=to_datetime(links[-1].at)))
    for each in sorted(person):
        part.decided += _dated(changes.about(connection, naming.subject_of(each))[-1:])
    for room in sorted(spoke_in - set(own), key=lambda room: room.key):
        part.decided += _their_place_in(room, person, directory)
    return part


def _their_place_in(room: Room, person: frozenset[str], directory: Directory) -> Iterator[Event | Chat]:
    """A shared channel, with one stand-in for all its other readers, so that it never passes for a private chat."""
    since = BEGINNING if room.present.team in directory.teams_of(person) else reads_since(room, person)
    identity = min(person & room.joined.keys() or person)
    others = f"withheld:{fingerprint(room.address)}"
    yield Chat(
        channel=room.address,
        name=room.name if since != END else None,
        readers="members",
        members=(identity, others) if since == BEGINNING else (others,),
    )
    if BEGINNING < since < END:
        yield events.Membership(type="join", channel=room.address, person=identity, at=to_datetime(since))
    elif since == END:
        absences = [at for each, at in room.left.items() if each in person]
        if room.readers != "open" and room.declared_at is not None:
            absences.append(room.declared_at)
        if absences:
            yield events.Membership(type="leave", channel=room.address, person=identity, at=to_datetime(max(absences)))
