"""Who reads each channel, who is one person, and what is shared: the fold of the audience events."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from memroute import events
from memroute.clock import BEGINNING


class Receiver(NamedTuple):
    kind: Literal["target", "team", "person"]
    address: str


@dataclass(eq=False)
class Room:
    key: int
    address: str
    name: str | None = None
    readers: Literal["members", "team", "open"] = "open"
    team: str | None = None  # set only where `readers` is team
    history: Literal["since_join", "full"] = "since_join"
    declared_at: int | None = None
    joined: dict[str, int] = field(default_factory=dict)
    left: dict[str, int] = field(default_factory=dict)
    shared_with: set[Receiver] = field(default_factory=set)
    trusted_by: set[str] = field(default_factory=set)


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
                if room.team:
                    grouped[room.team].add(room.key)
            self._team_rooms = {name: frozenset(keys) for name, keys in grouped.items()}
        return self._team_rooms.get(team, frozenset())

    def ever_opened_to(self, receivers: Iterable[Receiver]) -> set[Room]:
        """Rooms that list or are shared with any of these, and perhaps some that no longer do."""
        return {self.rooms[address] for receiver in receivers for address in self._opened_to.get(receiver, ())}

    def reset(self, subject: str) -> None:
        kind, _, address = subject.partition(" ")
        if kind == "room":
            self.add_room(self.rooms[address].key, address)
            self._team_rooms = None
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
            case events.Share(type="share"):
                self.rooms[event.source].shared_with.add(_receiver(event))
                self._opened_to[_receiver(event)].add(event.source)
            case events.Share():
                self.rooms[event.source].shared_with.discard(_receiver(event))
            case events.Trust(type="trust"):
                self.rooms[event.channel].trusted_by.add(event.team)
                self._opened_to[Receiver("team", event.team)].add(event.channel)
            case events.Trust():
                self.rooms[event.channel].trusted_by.discard(event.team)

    def _make_person(self, identities: frozenset[str]) -> None:
        self._people.update(dict.fromkeys(identities, identities))

    def _declare(self, room: Room, event: events.Channel, at: int) -> None:
        if room.declared_at is None:
            room.joined = dict.fromkeys(event.members, BEGINNING)
        else:
            room.joined = {member: room.joined.get(member, at) for member in event.members}
        team = event.team if event.readers == "team" else None
        if team != room.team:
            self._team_rooms = None
        room.name, room.readers, room.team = event.name or room.name, event.readers, team
        room.history, room.declared_at = event.history, at
        for member in event.members:
            self._opened_to[Receiver("person", member)].add(room.address)


def _receiver(share: events.Share) -> Receiver:
    if share.target:
        return Receiver("target", share.target)
    return Receiver("team", share.team) if share.team else Receiver("person", str(share.person))
