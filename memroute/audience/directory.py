"""Who reads each channel, who is one person, and what is shared: the fold of the audience events."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from memroute import events
from memroute.clock import BEGINNING
from memroute.events import Readers


class Receiver(NamedTuple):
    kind: Literal["target", "team", "person"]
    address: str


@dataclass(eq=False)
class Room:
    key: int
    address: str
    name: str | None = None
    readers: Readers = "open"
    team: str | None = None  # set only where `readers` is team
    history: Literal["since_join", "full"] = "since_join"
    declared_at: int | None = None
    joined: dict[str, int] = field(default_factory=dict)
    left: dict[str, int] = field(default_factory=dict)
    shared_with: set[Receiver] = field(default_factory=set)
    trusted_by: set[str] = field(default_factory=set)
    # The last word, under this id, on each (kind, receiver): when, and whether it granted. The two sets above
    # are worked out from those of all the channel's ids.
    decided: dict[tuple[Literal["share", "trust"], Receiver], tuple[int, bool]] = field(default_factory=dict)
    moved_at: int | None = None
    successor: "Room | None" = field(default=None, repr=False)  # the id that it goes by now
    former_ids: "list[Room]" = field(default_factory=list, repr=False)  # the ids that it went by, oldest first

    @property
    def present(self) -> "Room":
        """The room whose declaration says who reads this one."""
        return self.successor if self.successor and self.successor.declared_at is not None else self

    @property
    def is_closed(self) -> bool:
        return (self.successor or self).readers == "closed" or self.present.readers == "closed"

    @property
    def with_former_ids(self) -> "list[Room]":
        """The channel under each id that it has had, the present one last."""
        latest = self.successor or self
        return [*latest.former_ids, latest]


LINKS = "links"


def subject_of(event: events.AudienceEvent) -> str:
    """Events with one subject depend on each other's order; others do not."""
    match event:
        case events.Team():
            return f"team {event.team}"
        case events.Link() | events.Unlink():
            return LINKS
        case events.Share():
            return f"room {event.source}"
    return f"room {event.channel}"


class Directory:
    def __init__(self) -> None:
        self.rooms: dict[str, Room] = {}
        self.rooms_by_key: dict[int, Room] = {}
        self.teams: dict[str, frozenset[str]] = {}
        self._people: dict[str, frozenset[str]] = {}
        # Where to look for what someone can read. These only grow: the rule checks each room that they name.
        self._opened_to: defaultdict[Receiver, set[str]] = defaultdict(set)
        self._team_rooms: dict[str, frozenset[int]] | None = None
        self._moves: dict[str, tuple[int, str]] = {}  # by former id: when, and to which

    def add_room(self, key: int, address: str) -> None:
        self.rooms[address] = self.rooms_by_key[key] = Room(key, address)

    def person(self, identity: str) -> frozenset[str]:
        """All the identities that are one person with this one."""
        return self._people.get(identity) or frozenset((identity,))

    def is_pair(self, key: int) -> bool:
        """Whether the channel is a DM or a chat of two."""
        room = self.rooms_by_key[key]
        return room.readers == "members" and len(room.joined) < 10 and len(set(map(self.person, room.joined))) <= 2

    def linked_people(self) -> set[frozenset[str]]:
        return {person for person in self._people.values() if len(person) > 1}

    def teams_of(self, person: frozenset[str]) -> list[str]:
        return [team for team, members in self.teams.items() if not members.isdisjoint(person)]

    def team_rooms(self, team: str) -> frozenset[int]:
        """The keys of the channels that the whole team reads."""
        if self._team_rooms is None:
            grouped = defaultdict(set)
            for room in self.rooms.values():
                if room.present.team and not room.is_closed:
                    grouped[room.present.team].add(room.key)
            self._team_rooms = {name: frozenset(keys) for name, keys in grouped.items()}
        return self._team_rooms.get(team, frozenset())

    def ever_opened_to(self, receivers: Iterable[Receiver]) -> set[Room]:
        """Rooms that list or are shared with any of these, and perhaps some that no longer do."""
        named = {self.rooms[address] for receiver in receivers for address in self._opened_to.get(receiver, ())}
        return {each for room in named for each in room.with_former_ids} if self._moves else named

    def count_rooms_of(self, person: frozenset[str]) -> int:
        return sum(len(self._opened_to.get(Receiver("person", identity), ())) for identity in person)

    def reset(self, subject: str) -> None:
        kind, _, address = subject.partition(" ")
        if kind == "room":
            has_other_ids = len(self.rooms[address].with_former_ids) > 1 or address in self._moves
            self.add_room(self.rooms[address].key, address)
            self._team_rooms = None
            if has_other_ids:
                self._moves.pop(address, None)
                self._follow_moves()
        elif subject == LINKS:
            self._people.clear()

    def apply(self, event: events.AudienceEvent, at: int) -> None:
        """Each subject's events must come in order of time."""
        match event:
            case events.Channel():
                self._declare(self.rooms[event.channel], event, at)
            case events.Team():
                self.teams[event.team] = frozenset(event.members)
            case events.Membership(type="join"):
                self.rooms[event.channel].joined.setdefault(event.person, at)
                self._opened_to[Receiver("person", event.person)].add(event.channel)
            case events.Membership():
                self.rooms[event.channel].joined.pop(event.person, None)
                self.rooms[event.channel].left[event.person] = at
            case events.Link():
                self._make_person(frozenset().union(*map(self.person, event.identities)))
            case events.Unlink():
                self._make_person(self.person(event.identity) - {event.identity})
                self._people.pop(event.identity, None)
            case events.Share():
                self.rooms[event.source].decided["share", _receiver(event)] = at, event.type == "share"
                self._work_out_grants(self.rooms[event.source])
            case events.Trust():
                self.rooms[event.channel].decided["trust", Receiver("team", event.team)] = at, event.type == "trust"
                self._work_out_grants(self.rooms[event.channel])
            case events.Migrate():
                self._moves[event.channel] = at, event.to
                self._follow_moves()

    def _follow_moves(self) -> None:
        """Ids change seldom, so everything that depends on them is worked out afresh."""
        affected = [room for room in self.rooms.values() if room.decided or room.successor or room.former_ids]
        for room in affected:
            room.successor, room.former_ids, room.moved_at = None, [], None
        for address, (at, to) in sorted(self._moves.items(), key=lambda move: (move[1], move[0])):
            old, new = self.rooms[address], self.rooms[to].successor or self.rooms[to]
            if new is not old:  # a move that would close a circle changes nothing
                old.moved_at, moved, old.former_ids = at, old.with_former_ids, []
                new.former_ids += moved
                for room in moved:
                    room.successor = new
        for room in affected:
            self._work_out_grants(room)
        self._team_rooms = None

    def _work_out_grants(self, room: Room) -> None:
        """The latest word holds, whichever of either channel's ids it was given under."""
        words = sorted(
            (at, not granted, kind, receiver)
            for each in room.with_former_ids
            for (kind, receiver), (at, granted) in each.decided.items()
        )
        withdrawn = {(kind, self._as_now(receiver)): withdrew for _, withdrew, kind, receiver in words}
        standing = [grant for grant, withdrew in withdrawn.items() if not withdrew]
        for each in room.with_former_ids:
            each.shared_with = {receiver for kind, receiver in standing if kind == "share"}
            each.trusted_by = {receiver.address for kind, receiver in standing if kind == "trust"}
        for _, receiver in standing:
            self._opened_to[receiver].add(room.address)

    def _as_now(self, receiver: Receiver) -> Receiver:
        moved = receiver.kind == "target" and receiver.address in self._moves
        return Receiver("target", self.rooms[receiver.address].with_former_ids[-1].address) if moved else receiver

    def _make_person(self, identities: frozenset[str]) -> None:
        self._people.update(dict.fromkeys(identities, identities))

    def _declare(self, room: Room, event: events.Channel, at: int) -> None:
        if event.readers == "closed":
            room.readers, room.team, self._team_rooms = "closed", None, None
            return
        if room.declared_at is None:
            room.joined = dict.fromkeys(event.members, BEGINNING)
        else:
            room.joined = {member: room.joined.get(member, at) for member in event.members}
        team = event.team if event.readers == "team" else None
        if team != room.team or room.former_ids:
            self._team_rooms = None
        room.name = room.name if event.name is None else event.name or None
        room.readers, room.team = event.readers, team
        room.history, room.declared_at = event.history, at
        for member in event.members:
            self._opened_to[Receiver("person", member)].add(room.address)


def _receiver(share: events.Share) -> Receiver:
    if share.target:
        return Receiver("target", share.target)
    return Receiver("team", share.team) if share.team else Receiver("person", str(share.person))
