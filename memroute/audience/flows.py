"""Compares two directories, to find the flows between channels that a change of access opens or closes."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from memroute import events
from memroute.audience.directory import Directory, Receiver, Room
from memroute.audience.rule import Audience
from memroute.audience.visibility import own_reach
from memroute.scope import Reach
from memroute.store import Connection, activity

AccessEvent = events.Share | events.Trust | events.Link | events.Unlink | events.Team

# Stands for anybody who speaks in a channel without being listed there. No identity can be written like this.
UNLISTED = "*"


class ChangedFlow(NamedTuple):
    """How far back the channel `source` could and can be shown in the channel `destination`."""

    source: int
    destination: int
    before: Reach
    after: Reach
    speakers: tuple[str, ...] = ()  # if the flow changes only in replies to these

    @property
    def is_of_replies_only(self) -> bool:
        """A grant and a right of the readers differ only in which of the bot's replies they let through."""
        return self.before.since == self.after.since


class _Change(NamedTuple):
    source: int
    speaker: str | None
    before: Reach
    after: Reach


def changed_flows(connection: Connection, before: Directory, after: Directory, event: AccessEvent) -> list[ChangedFlow]:
    """Every pair of channels whose flow differs between two directories, which differ by this event.

    A reply's audience includes its speaker, so each channel is checked for its listed readers, for the people
    concerned who have spoken or asked there, and for a stranger.
    """
    people = _people_concerned(before, after, event)
    visitors = activity.speakers_by_channel(connection, people)
    granted = None
    if isinstance(event, events.Share | events.Trust):
        granted = after.rooms[event.source if isinstance(event, events.Share) else event.channel].with_former_ids[-1]
        destinations = set(after.rooms_by_key)
    else:
        destinations = {room.key for room in after.ever_opened_to(Receiver("person", each) for each in people)}
        destinations |= visitors.keys()
        if isinstance(event, events.Team) and not (event.members and before.teams.get(event.team)):
            destinations |= after.team_rooms(event.team)  # an empty team's channels have no audience
    found: list[ChangedFlow] = []
    for room in {after.rooms_by_key[key].with_former_ids[-1] for key in destinations}:
        if room.is_closed:
            continue
        sides = before, after
        unlisted = sorted({each for id in room.with_former_ids for each in visitors.get(id.key, ())} - set(room.joined))
        is_trusted = room is granted and isinstance(event, events.Trust)  # then it may receive any channel
        sources = [each.key for each in granted.with_former_ids] if granted and not is_trusted else None
        outsiders = [
            each for each in unlisted if any(each not in side.teams.get(room.team or "", ()) for side in sides)
        ]
        changes = [c for speaker in (None, UNLISTED, *outsiders) for c in _from_others(sides, room, speaker, sources)]
        if granted in (None, room):
            changes += _from_itself(connection, sides, room, unlisted)
        found += _by_source(room, changes)
    return found


def _people_concerned(before: Directory, after: Directory, event: AccessEvent) -> set[str]:
    named: Collection[str]
    match event:
        case events.Link():
            named = event.identities
        case events.Unlink():
            named = [event.identity]
        case events.Team():
            named = before.teams.get(event.team, frozenset()) ^ after.teams[event.team]
        case events.Share(person=str(person)):
            named = [person]
        case _:
            named = after.teams.get(event.team or "", ())
    return {identity for each in named for identity in before.person(each)}


def _from_others(
    sides: tuple[Directory, Directory], room: Room, speaker: str | None, sources: Collection[int] | None
) -> Iterator[_Change]:
    """Without `sources`, every other channel is compared."""
    old, new = (Audience(side, side.rooms_by_key[room.key], speaker) for side in sides)
    if sources is None:
        was, now = old.scope(), new.scope()
        keys = (was.whole ^ now.whole) | was.partial.keys() | now.partial.keys()
        reaches = {key: (was.reach(key), now.reach(key)) for key in keys}
    else:
        reaches = {
            key: (old.reach(sides[0].rooms_by_key[key]), new.reach(sides[1].rooms_by_key[key])) for key in sources
        }
    own = {each.key for each in room.with_former_ids}
    return (_Change(key, speaker, *pair) for key, pair in reaches.items() if pair[0] != pair[1] and key not in own)


def _from_itself(
    connection: Connection, sides: tuple[Directory, Directory], room: Room, unlisted: Collection[str]
) -> Iterator[_Change]:
    """A channel that hides its history from newcomers shows each speaker a different part of itself."""
    listed = [Audience(side, side.rooms_by_key[room.key], None) for side in sides]
    for key in (each.key for each in room.with_former_ids):
        common = [audience.reach(audience.directory.rooms_by_key[key]) for audience in listed]
        for speaker in (*sorted(room.joined), *unlisted, UNLISTED):
            reaches = []
            for side, shared in zip(sides, common, strict=True):
                here, source = side.rooms_by_key[room.key], side.rooms_by_key[key]
                reach = shared if speaker in room.joined else Audience(side, here, speaker).reach(source)
                reaches.append(own_reach(connection, side, source, speaker, reach))
            if reaches[0] != reaches[1]:
                yield _Change(key, speaker, *reaches)


def _by_source(room: Room, changes: Collection[_Change]) -> Iterator[ChangedFlow]:
    grouped = defaultdict(list)
    for change in changes:
        grouped[change.source].append(change)
    for source, its in grouped.items():
        its = [change for change in its if change.before.since != change.after.since] or its
        speakers = () if its[0].speaker is None else tuple(change.speaker for change in its if change.speaker)
        yield ChangedFlow(source, room.key, its[0].before, its[0].after, speakers)
