"""What the adapters need of the directory: who is listed where."""

from collections import Counter
from dataclasses import replace

from memroute.audience.directory import Room
from memroute.audience.rule import Audience, teams_with_access
from memroute.events import Channel
from memroute.operations.parts import Parts
from memroute.worker import intake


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


def isolated(parts: Parts) -> tuple[list[Room], str]:
    """The channels, closed ones aside, that draw on no other, and the team most likely to trust them."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        rooms = [room for room in directory.rooms.values() if room.successor is None and not room.is_closed]
        alone = []
        for room in rooms if len(rooms) > 1 else ():
            scope, own = Audience(directory, room, None).scope(), {each.key for each in room.lineage}
            if not room.trusted_by and len(scope) == len(own & {*scope.whole, *scope.partial}):
                alone.append(room)
        teams = Counter(team for room in rooms for team in teams_with_access(room))
        return alone, max(sorted(teams), key=teams.__getitem__, default="team:main")
