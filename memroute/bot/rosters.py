"""What the adapters need of the directory: who is listed where."""

from collections import Counter
from dataclasses import replace

from memroute.audience.directory import Room
from memroute.audience.rule import Audience, teams_with_access
from memroute.events import Channel
from memroute.ingest import intake
from memroute.services import Services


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
    """Unless it is declared already."""
    if roster(services, channel).declared_at is None:
        dm = Channel(channel=channel, readers="members", members=(person,), name="DM", history="full")
        with services.write() as connection:
            intake.take(connection, [dm], person)


def team_members(services: Services, team: str) -> frozenset[str] | None:
    with services.database.read() as connection, services.directory(connection) as directory:
        return directory.teams.get(team)


def is_in_a_team(services: Services, identity: str) -> bool:
    with services.database.read() as connection, services.directory(connection) as directory:
        return bool(directory.teams_of(directory.person(identity)))


def isolated(services: Services) -> tuple[list[Room], str]:
    """The channels, closed ones aside, that draw on no other, and the team most likely to trust them."""
    with services.database.read() as connection, services.directory(connection) as directory:
        rooms = [room for room in directory.rooms.values() if room.successor is None and not room.is_closed]
        alone = []
        for room in rooms if len(rooms) > 1 else ():
            scope, own = Audience(directory, room, None).scope(), {each.key for each in room.with_former_ids}
            if not room.trusted_by and len(scope) == len(own & {*scope.whole, *scope.partial}):
                alone.append(room)
        teams = Counter(team for room in rooms for team in teams_with_access(room))
        return alone, max(sorted(teams), key=teams.__getitem__, default="team:main")
