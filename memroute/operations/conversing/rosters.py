"""What the adapters need of the directory: who is listed where, and which lists a reply is about to rely on."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from memroute.audience.directory import Room
from memroute.audience.rule import Audience, teams_with_access
from memroute.events import Channel
from memroute.operations.parts import Parts
from memroute.store import state
from memroute.worker import intake


class Reliance(NamedTuple):
    version: int  # of the directory
    # For each channel to confirm, the members whose place on its list matters. The reply's own channel is
    # here too, unless grants alone carry everything.
    members: dict[str, frozenset[str]]
    # By the address that a source is cited under: the channels above that it stands or falls with.
    needs: dict[str, set[str]]


def roster(parts: Parts, channel: str) -> Room:
    """A copy of what is known of a channel; a blank one if nothing is."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        room = directory.rooms.get(channel) or Room(0, channel)
        return replace(room, joined=dict(room.joined), left=dict(room.left), formers=list(room.formers))


def declare_dm(parts: Parts, channel: str, person: str) -> None:
    """Unless it is declared already."""
    if roster(parts, channel).declared_at is None:
        dm = Channel(channel=channel, readers="members", members=(person,), name="DM", history="full")
        with parts.write() as connection:
            intake.take(connection, [dm], person)


def team_members(parts: Parts, team: str) -> frozenset[str] | None:
    with parts.database.read() as connection, parts.directory(connection) as directory:
        return directory.teams.get(team)


def is_in_a_team(parts: Parts, identity: str) -> bool:
    with parts.database.read() as connection, parts.directory(connection) as directory:
        return bool(directory.teams_of(directory.person(identity)))


def directory_version(parts: Parts) -> int:
    with parts.database.read() as connection:
        return state.read(connection).audience


def reliance(parts: Parts, channel: str, speaker: str, sources: Collection[str]) -> Reliance:
    """The member lists by which these channels may be shown to `speaker` in `channel`."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        found = Reliance(state.read(connection).audience, {}, {})
        if channel not in directory.rooms:
            return found
        audience = Audience(directory, directory.rooms[channel], speaker)
        here, readers = audience.room, frozenset[str]().union(*audience.people)
        for address in sources:
            source = directory.rooms[address]
            if source not in here.lineage and not audience.is_granted(source):
                found.members[here.address] = frozenset(here.joined)
                found.members[source.present.address] = readers.intersection(source.present.joined)
                found.needs[address] = {here.address, source.present.address}
        return found


def isolated(parts: Parts) -> tuple[list[Room], str]:
    """The channels that draw on no other, and the team that they would most likely be trusted into."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        rooms = [room for room in directory.rooms.values() if room.successor is None]
        alone = []
        for room in rooms if len(rooms) > 1 else ():
            scope, own = Audience(directory, room, None).scope(), {each.key for each in room.lineage}
            if not room.trusted_by and len(scope) == len(own & {*scope.whole, *scope.partial}):
                alone.append(room)
        teams = Counter(team for room in rooms for team in teams_with_access(room))
        return alone, max(sorted(teams), key=teams.__getitem__, default="team:main")
