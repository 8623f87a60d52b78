"""Shows who reads each channel and what may flow into it, so that the safe default never looks broken."""

from datetime import datetime
from typing import Literal

from memroute import clock
from memroute.audience.advice import obstacle
from memroute.audience.directory import Directory, Room
from memroute.audience.rule import Audience
from memroute.errors import InvalidInputError, NotFoundError
from memroute.extract.people import alias_of
from memroute.operations.parts import Parts
from memroute.results import Result
from memroute.scope import NOTHING, WHOLE
from memroute.store import blocks, names
from memroute.store.blocks import Totals

_NO_MESSAGES = Totals(0, 0, 0, 0, clock.BEGINNING)


class ChannelRecord(Result):
    channel: str
    name: str | None
    readers: Literal["members", "team", "open"]
    declared: bool
    team: str | None
    members: int
    history: Literal["since_join", "full"]
    messages: int
    last_at: datetime | None
    draws_on: int
    shared_with: list[str]
    trusted_by: list[str]


class ChannelList(Result):
    channels: list[ChannelRecord]
    total: int


class Flow(Result):
    source: str
    name: str | None
    through: Literal["readers", "grant"] | None
    since: datetime | None
    blocked_by: str | None = None
    command: str | None = None


class ChannelDetail(ChannelRecord):
    member_list: list[str]
    open_flows: list[Flow]
    blocked_flows: list[Flow]
    blocked: int


class EntityRecord(Result):
    name: str
    kind: str
    aliases: list[str]


def list_channels(parts: Parts, limit: int = 100, offset: int = 0) -> ChannelList:
    """The most recently active first."""
    with parts.database.read() as connection:
        totals = blocks.totals(connection)
        with parts.directory(connection) as directory:
            rooms = _by_activity(directory, totals)
        records = []
        for room in rooms[offset:][:limit]:
            parts.traffic.answering.give_way()
            with parts.directory(connection) as directory:  # one at a time, since context calls wait for it
                records.append(_record(directory, directory.rooms[room.address], totals))
    return ChannelList(channels=records, total=len(rooms))


def describe_channel(parts: Parts, channel: str, limit: int = 30) -> ChannelDetail:
    """What a channel can draw on, what it cannot and why; up to `limit` of each, the most recently active first."""
    with parts.database.read() as connection:
        totals = blocks.totals(connection)
        with parts.directory(connection) as directory:
            room = _room(directory, channel)
            audience = Audience(directory, room, None)
            scope, others = audience.scope(), [other for other in _by_activity(directory, totals) if other is not room]
            open_to_it = [other for other in others if scope.reach(other.key) != NOTHING]
            closed = [other for other in others if scope.reach(other.key) == NOTHING]
            return ChannelDetail(
                **dict(_record(directory, room, totals)),
                member_list=sorted(room.joined),
                open_flows=[_flow(audience, other) for other in open_to_it[:limit]],
                blocked_flows=[_flow(audience, other) for other in closed[:limit]],
                blocked=len(closed),
            )


def find_channel(parts: Parts, wanted: str) -> str:
    """The address of the channel with this address, or of the only one with this name."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        return _room(directory, wanted).address


def channel_address(parts: Parts, wanted: str) -> str:
    """Like `find_channel`, but an address may be of a channel that has not been heard from yet."""
    try:
        return find_channel(parts, wanted)
    except NotFoundError:
        if ":" in wanted:
            return wanted
        raise


def find_person(parts: Parts, wanted: str) -> str:
    """An identity as it is, or that of the only person who goes by this name."""
    if ":" in wanted:
        return wanted
    with parts.database.read() as connection, parts.directory(connection) as directory:
        known = sorted({name.target for name in names.called(connection, [alias_of(wanted)]) if name.kind == "person"})
        if len(set(map(directory.person, known))) > 1:
            raise InvalidInputError(f"several people are called {wanted}: {', '.join(known[:5])}")
    if not known:
        raise NotFoundError(f"nobody is called {wanted}; an identity reads like slack:U7")
    return known[0]


def list_teams(parts: Parts) -> dict[str, list[str]]:
    """A team that a channel names is listed even if its members never were."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        named = {room.team for room in directory.rooms.values() if room.team} | directory.teams.keys()
        return {team: sorted(directory.teams.get(team, ())) for team in sorted(named)}


def list_links(parts: Parts) -> list[list[str]]:
    """Each person who has more than one identity."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        return sorted(map(sorted, directory.linked_people()))


def list_entities(parts: Parts) -> list[EntityRecord]:
    """Those that operators have added."""
    found: dict[tuple[str, str], list[str]] = {}
    with parts.database.read() as connection:
        for name in names.operators_own(connection):
            found.setdefault((name.target, name.kind), []).append(name.label)
    return [
        EntityRecord(name=name, kind=kind, aliases=sorted(set(labels) - {name}))
        for (name, kind), labels in sorted(found.items())
    ]


def _room(directory: Directory, wanted: str) -> Room:
    if room := directory.rooms.get(wanted):
        return room
    named = [room for room in directory.rooms.values() if (room.name or "").casefold() == wanted.lstrip("#").casefold()]
    if len(named) > 1:
        raise InvalidInputError(f"{len(named)} channels are called {wanted}: {', '.join(r.address for r in named[:5])}")
    if not named:
        raise NotFoundError(f"there is no channel {wanted}; `memroute channels` lists them")
    return named[0]


def _by_activity(directory: Directory, totals: dict[int, Totals]) -> list[Room]:
    return sorted(
        directory.rooms.values(), key=lambda room: (-totals.get(room.key, _NO_MESSAGES).last_at, room.address)
    )


def _record(directory: Directory, room: Room, totals: dict[int, Totals]) -> ChannelRecord:
    scope, total = Audience(directory, room, None).scope(), totals.get(room.key)
    return ChannelRecord(
        channel=room.address,
        name=room.name,
        readers=room.readers,
        declared=room.declared_at is not None,
        team=room.team,
        members=len(room.joined),
        history=room.history,
        messages=total.messages if total else 0,
        last_at=clock.to_datetime(total.last_at) if total else None,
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
