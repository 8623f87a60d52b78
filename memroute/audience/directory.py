"""The directory: who reads each channel, which identities are one person, and what is shared with whom.

It is built in memory by applying the stored audience events in order of time.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from memroute import clock, events
from memroute.clock import BEGINNING
from memroute.events import Readers
from memroute.store import Connection, changes

_JUST_NOW = 5 * clock.SECOND
_CLOCK_SKEW = clock.MINUTE  # a platform's clock may be this far ahead and still order its own events rightly
_LONGEST_DELAY = clock.DAY  # an older withdrawal comes from an import, and is ordered by its own date


class Receiver(NamedTuple):
    """Who a grant is for: a channel (`target`), a team or a person."""

    kind: Literal["target", "team", "person"]
    address: str


@dataclass(eq=False)
class Room:
    """One channel id's entry in the directory: its readers, its grants and the channel's other ids."""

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
    # The latest event under this id for each (kind, receiver): its time, and whether it granted. The two sets above
    # are worked out from those of all the channel's ids.
    decided: dict[tuple[Literal["share", "trust"], Receiver], tuple[int, bool]] = field(default_factory=dict)
    moved_at: int | None = None
    successor: "Room | None" = field(default=None, repr=False)  # the id that it goes by now
    former_ids: "list[Room]" = field(default_factory=list, repr=False)  # the ids that it went by, oldest first

    @property
    def present(self) -> "Room":
        """The entry that says who reads this channel now: its successor if that has been declared, or else itself."""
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
    """The key that groups events whose order matters. Events with different subjects can be applied in any order."""
    match event:
        case events.Team():
            return f"team {event.team}"
        case events.Link() | events.Unlink():
            return LINKS
        case events.Share():
            return f"room {event.source}"
    return f"room {event.channel}"


class Directory:
    """Every channel's readers and grants, the teams, and the links between identities."""

    def __init__(self) -> None:
        self.rooms: dict[str, Room] = {}
        self.rooms_by_key: dict[int, Room] = {}
        self.teams: dict[str, frozenset[str]] = {}
        self._people: dict[str, frozenset[str]] = {}
        # Where to look for what someone can read. These only grow: the rule checks each room that they name.
        self._opened_to: defaultdict[Receiver, set[str]] = defaultdict(set)
        self._team_rooms: dict[str, frozenset[int]] | None = None
        self._moves: dict[str, tuple[int, str]] = {}  # by former id: when, and to which

    def copy(self) -> "Directory":
        """A directory that later events of this one do not change."""
        twin = Directory()
        for room in self.rooms.values():
            own = replace(room, joined=dict(room.joined), left=dict(room.left), decided=dict(room.decided))
            twin.rooms[room.address] = twin.rooms_by_key[room.key] = own
        for room in twin.rooms.values():
            room.successor = room.successor and twin.rooms[room.successor.address]
            room.former_ids = [twin.rooms[former.address] for former in room.former_ids]
        twin.teams, twin._people, twin._moves = dict(self.teams), dict(self._people), dict(self._moves)
        twin._opened_to.update({receiver: set(addresses) for receiver, addresses in self._opened_to.items()})
        return twin

    def has_listed(self, identity: str) -> bool:
        """Whether a channel, a team, a link or a share has named this person."""
        is_named = identity in self._people or Receiver("person", identity) in self._opened_to
        return is_named or any(identity in members for members in self.teams.values())

    def listed(self) -> set[str]:
        """Everyone for whom `has_listed` is true."""
        readers = {address for kind, address in self._opened_to if kind == "person"}
        return readers.union(self._people, *self.teams.values())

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
        """Channels that list or are shared with any of these receivers. It may include some that no longer do."""
        named = {self.rooms[address] for receiver in receivers for address in self._opened_to.get(receiver, ())}
        return {each for room in named for each in room.with_former_ids} if self._moves else named

    def count_rooms_of(self, person: frozenset[str]) -> int:
        return sum(len(self._opened_to.get(Receiver("person", identity), ())) for identity in person)

    def reset(self, subject: str) -> None:
        """Forget what one subject's events have said, so that they can be applied again in the right order."""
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
        """Apply one event. The events of each subject must be applied in order of time."""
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
        """Recompute every channel's former ids and grants. Ids seldom change, so this need not be incremental."""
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
        """Recompute a channel's grants.

        The latest grant or withdrawal wins, whichever id of either channel it named.
        """
        in_order = sorted(
            (at, not granted, kind, receiver)
            for each in room.with_former_ids
            for (kind, receiver), (at, granted) in each.decided.items()
        )
        withdrawn = {(kind, self._as_now(receiver)): withdrew for _, withdrew, kind, receiver in in_order}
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


def overrule_future_grants(connection: Connection, event: events.AudienceEvent, at: int) -> None:
    """Make a withdrawal take effect even if a wrong clock dated the grant in the future.

    Events apply in order of time, so such a grant would otherwise survive every attempt to end it. It has been in force
    since it arrived, so it is dated back to just before the withdrawal. Call this after the event is stored.
    """
    now, subject = clock.now(), subject_of(event)
    if not now - _LONGEST_DELAY <= at <= now + _JUST_NOW:
        return
    is_list = isinstance(event, events.Channel | events.Team)  # it may have been fetched a moment before a join
    future = max(at, now if at >= now - _JUST_NOW and not is_list else now + _CLOCK_SKEW)
    overruled = [each for each in changes.dated_after(connection, subject, future) if _withdraws(event, each.event)]
    changes.redate(connection, overruled, at - 1)


def _withdraws(event: events.AudienceEvent, grant: events.Event) -> bool:
    """Whether `event` takes away access that `grant` gave. The two have the same subject."""
    match event, grant:
        case events.Share(type="unshare") as ended, events.Share(type="share") as given:
            return (ended.target, ended.team, ended.person) == (given.target, given.team, given.person)
        case events.Trust(type="untrust", team=team), events.Trust(type="trust", team=trusting):
            return team == trusting
        case events.Unlink(identity=identity), events.Link(identities=identities):
            return identity in identities
        case events.Membership(type="leave", person=person), events.Membership(type="join", person=joining):
            return person == joining
        case events.Membership(type="leave", person=person), events.Channel(members=members):
            return person in members
        case events.Channel(members=members), events.Membership(type="join", person=joining):
            return joining not in members
        case events.Channel() as new, events.Channel() as old:
            is_narrower = not set(new.members).issuperset(old.members) or new.history != old.history == "full"
            return old.readers != "closed" and (is_narrower or (new.readers, new.team) != (old.readers, old.team))
        case events.Team(members=members), events.Team(members=listed):
            return not set(members).issuperset(listed)
    return False
