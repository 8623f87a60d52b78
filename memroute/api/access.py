"""Lists the channels, who reads them and what flows between them; also the teams, links and added entities."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Literal, NamedTuple

from memroute import clock
from memroute.api.lookup import Lookup, did_you_mean, looking_up
from memroute.audience.directory import Room
from memroute.audience.rule import Audience, obstacle
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import Entity, Readers
from memroute.ingest import intake
from memroute.models import ChannelDetail, ChannelList, ChannelRecord, EntityRecord, Flow, checked
from memroute.scope import NOTHING, WHOLE, Scope
from memroute.services import LIBRARY, Services
from memroute.store import Connection, activity, names
from memroute.store.activity import Volume


class Grant(NamedTuple):
    type: Literal["share", "trust"]
    channel: str
    receiver_kind: Literal["target", "team", "person"]
    receiver: str


class Outflow(NamedTuple):
    """A channel in which another's messages can appear, and who reads it."""

    destination: str
    is_partial: bool
    readers: Readers
    team: str | None
    members: int


def list_channels(services: Services, limit: int = 100, offset: int = 0, *, matching: str = "") -> ChannelList:
    wanted = matching.strip().lstrip("#").casefold()
    with services.database.read() as connection:
        latest = activity.latest_of_each(connection)
        with services.directory(connection) as directory:
            rooms = _by_activity(directory.rooms.values(), latest)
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
            room = Lookup(connection, directory).room(channel)
            audience = Audience(directory, room, None)
            scope = audience.scope()
            others = [other for other in _by_activity(directory.rooms.values(), latest) if other is not room]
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


def outflows(services: Services, channel: str) -> list[Outflow]:
    """The other channels in which this one's messages can appear, the most recently active first."""
    with services.database.read() as connection:
        latest = activity.latest_of_each(connection)
        with services.directory(connection) as shared:
            directory = shared.copy()  # context calls would wait while every channel is checked
        source = Lookup(connection, directory).room(channel)
    others = (room for room in directory.rooms.values() if not room.successor and room not in source.with_former_ids)
    return [
        Outflow(room.address, since != WHOLE.since, room.readers, room.team, len(room.joined))
        for room in _by_activity(others, latest)
        if (since := Audience(directory, room, None).reach(source).since) != NOTHING.since
    ]


def list_grants(services: Services) -> list[Grant]:
    """The shares and trusts in force."""
    with services.database.read() as connection, services.directory(connection) as directory:
        granting = [room for room in directory.rooms.values() if room.shared_with or room.trusted_by]
        return [grant for room in granting if not room.successor for grant in _grants(room)]


def find_channel(services: Services, wanted: str, *, allow_unknown: bool = False) -> str:
    with looking_up(services, allow_unknown=allow_unknown) as lookup:
        return lookup.channel(wanted)


def find_person(services: Services, wanted: str, *, allow_unknown: bool = True) -> str:
    with looking_up(services, allow_unknown=allow_unknown) as lookup:
        return lookup.person(wanted)


def list_teams(services: Services) -> dict[str, list[str]]:
    with looking_up(services) as lookup:
        return {team: sorted(lookup.directory.teams.get(team, ())) for team in sorted(lookup.teams())}


def list_links(services: Services) -> list[list[str]]:
    with services.database.read() as connection, services.directory(connection) as directory:
        return sorted(map(sorted, directory.linked_people()))


def list_entities(services: Services) -> list[EntityRecord]:
    with services.database.read() as connection:
        return _entities(connection)


def _entities(connection: Connection) -> list[EntityRecord]:
    found: dict[tuple[str, str], list[str]] = {}
    for name in names.operator_list(connection):
        found.setdefault((name.target, name.kind), []).append(name.label)
    return [
        EntityRecord(name=name, kind=kind, aliases=sorted(set(labels) - {name}))
        for (name, kind), labels in sorted(found.items())
    ]


def add_entity(
    services: Services,
    name: str,
    aliases: Collection[str] = (),
    *,
    kind: str | None = None,
    allow_unknown: bool = False,
    actor: str = LIBRARY,
) -> EntityRecord:
    with services.write() as connection:
        known = next((entity for entity in _entities(connection) if entity.name == name), None)
        kind = kind or (known.kind if known else "person" if ":" in name else "name")
        called = sorted({*(known.aliases if known else ()), *aliases} - {name})
        event = checked(Entity, name=name, kind=kind, aliases=called)
        record = EntityRecord(name=name, kind=kind, aliases=called)
        if kind == "person":
            with services.directory(connection) as directory:
                Lookup(connection, directory, allow_unknown=allow_unknown).person(name)
            if not called:
                raise InvalidInputError(f"give at least one other name for {name}")
        if record == known:
            raise InvalidInputError(f"{name} is already known so")
        intake.take(connection, [event], actor)
    return record


def remove_entity(services: Services, name: str, *, actor: str = LIBRARY) -> None:
    with services.write() as connection:
        if name not in (known := {entity.name: None for entity in _entities(connection)}):
            raise NotFoundError(f"no operator has added {name}{did_you_mean(name, known)}")
        intake.take(connection, [Entity(type="unentity", name=name)], actor)


def _by_activity(rooms: Iterable[Room], latest: Mapping[int, int]) -> list[Room]:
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
