"""Shows who reads each channel and what may flow into it, so that the safe default never looks broken."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Literal, NamedTuple

from memroute import clock
from memroute.audience.directory import Directory, Room
from memroute.audience.rule import Audience, obstacle
from memroute.errors import InvalidInputError, NotFoundError
from memroute.models import ChannelDetail, ChannelList, ChannelRecord, EntityRecord, Flow
from memroute.scope import NOTHING, WHOLE, Scope
from memroute.services import Services
from memroute.store import activity, names
from memroute.store.activity import Volume
from memroute.text.people import alias_of


class Grant(NamedTuple):
    type: Literal["share", "trust"]
    channel: str
    receiver_kind: Literal["target", "team", "person"]
    receiver: str


def list_channels(services: Services, limit: int = 100, offset: int = 0, *, matching: str = "") -> ChannelList:
    wanted = matching.strip().lstrip("#").casefold()
    with services.database.read() as connection:
        latest = activity.latest_of_each(connection)
        with services.directory(connection) as directory:
            rooms = by_activity(directory.rooms.values(), latest)
        if wanted:
            rooms = [room for room in rooms if wanted in f"{room.address}\n{room.name or ''}".casefold()]
        listed = rooms[offset:][:limit]
        volumes, records = activity.of_channels(connection, [room.key for room in listed]), []
        for room in listed:
            services.priorities.answering.wait_if_busy()
            with services.directory(connection) as directory:  # one at a time, since context calls wait for it
                audience = Audience(directory, directory.rooms[room.address], None)
                records.append(_record(room, audience.scope(), volumes[room.key], latest))
    return ChannelList(channels=records, total=len(rooms))


def describe_channel(services: Services, channel: str, limit: int = 30) -> ChannelDetail:
    with services.database.read() as connection:
        latest = activity.latest_of_each(connection)
        with services.directory(connection) as directory:
            room = room_called(directory, channel)
            audience = Audience(directory, room, None)
            scope = audience.scope()
            others = [other for other in by_activity(directory.rooms.values(), latest) if other is not room]
            reached = scope.whole | scope.partial.keys()
            open_to_it = [other for other in others if other.key in reached]
            closed = [other for other in others if other.key not in reached]
            return ChannelDetail(
                **dict(_record(room, scope, activity.of_channels(connection, [room.key])[room.key], latest)),
                member_list=sorted(room.joined),
                open_flows=[_flow(audience, other) for other in open_to_it[:limit]],
                blocked_flows=[_flow(audience, other) for other in closed[:limit]],
                blocked=len(closed),
            )


def list_grants(services: Services) -> list[Grant]:
    """The shares and trusts in force."""
    with services.database.read() as connection, services.directory(connection) as directory:
        granting = [room for room in directory.rooms.values() if room.shared_with or room.trusted_by]
        return [grant for room in granting if not room.successor for grant in _grants(room)]


def find_channel(services: Services, wanted: str) -> str:
    with services.database.read() as connection, services.directory(connection) as directory:
        return room_called(directory, wanted).address


def channel_address(services: Services, wanted: str) -> str:
    """Like `find_channel`, but an id may be that of a channel that has not been heard from yet."""
    return wanted if ":" in wanted else find_channel(services, wanted)


def find_person(services: Services, wanted: str) -> str:
    if ":" in wanted:
        return wanted
    with services.database.read() as connection, services.directory(connection) as directory:
        known = sorted({name.target for name in names.called(connection, [alias_of(wanted)]) if name.kind == "person"})
        if len(set(map(directory.person, known))) > 1:
            raise InvalidInputError(f"several people are called {wanted}: {', '.join(known[:5])}")
    if not known:
        raise NotFoundError(f"nobody is called {wanted}; an identity reads like slack:U7")
    return known[0]


def list_teams(services: Services) -> dict[str, list[str]]:
    with services.database.read() as connection, services.directory(connection) as directory:
        named = {room.team for room in directory.rooms.values() if room.team} | directory.teams.keys()
        return {team: sorted(directory.teams.get(team, ())) for team in sorted(named)}


def list_links(services: Services) -> list[list[str]]:
    with services.database.read() as connection, services.directory(connection) as directory:
        return sorted(map(sorted, directory.linked_people()))


def list_entities(services: Services) -> list[EntityRecord]:
    found: dict[tuple[str, str], list[str]] = {}
    with services.database.read() as connection:
        for name in names.operator_list(connection):
            found.setdefault((name.target, name.kind), []).append(name.label)
    return [
        EntityRecord(name=name, kind=kind, aliases=sorted(set(labels) - {name}))
        for (name, kind), labels in sorted(found.items())
    ]


def room_called(directory: Directory, wanted: str) -> Room:
    if room := directory.rooms.get(wanted):
        return room
    named = [room for room in directory.rooms.values() if (room.name or "").casefold() == wanted.lstrip("#").casefold()]
    if len(named) > 1:
        raise InvalidInputError(f"{len(named)} channels are called {wanted}: {', '.join(r.address for r in named[:5])}")
    if not named:
        raise NotFoundError(f"there is no channel {wanted}; `memroute channels` lists them")
    return named[0]


def by_activity(rooms: Iterable[Room], latest: Mapping[int, int]) -> list[Room]:
    by_address = sorted(rooms, key=attrgetter("address"))
    return sorted(by_address, key=lambda room: latest.get(room.key, clock.BEGINNING), reverse=True)


def _grants(room: Room) -> Iterator[Grant]:
    for kind, address in sorted(room.shared_with):
        yield Grant("share", room.address, kind, address)
    for team in sorted(room.trusted_by):
        yield Grant("trust", room.address, "team", team)


def _record(room: Room, scope: Scope, volume: Volume, latest: Mapping[int, int]) -> ChannelRecord:
    return ChannelRecord(
        channel=room.address,
        name=room.name,
        readers=room.readers,
        declared=room.declared_at is not None,
        team=room.team,
        members=len(room.joined),
        history=room.history,
        messages=volume.messages,
        last_at=clock.to_datetime(latest[room.key]) if room.key in latest else None,
        draws_on=len(scope) - (scope.reach(room.key) != NOTHING),
        shared_with=sorted(receiver.address for receiver in room.shared_with),
        trusted_by=sorted(room.trusted_by),
    )


def _flow(audience: Audience, source: Room) -> Flow:
    reach = audience.reach(source)
    flow = Flow(
        source=source.address,
        name=source.name,
        through=None if reach == NOTHING else "readers" if reach.since == reach.replies_since else "grant",
        since=clock.to_datetime(reach.since) if WHOLE.since < reach.since < NOTHING.since else None,
    )
    if reach.since == WHOLE.since:
        return flow
    found = obstacle(audience, source)
    return flow.model_copy(update={"blocked_by": found.reason, "command": found.command})
