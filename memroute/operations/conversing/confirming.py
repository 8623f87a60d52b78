"""Which member lists a result relies on, and the notes by which any process asks an adapter to confirm them."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from memroute import clock
from memroute.audience.confirmation import ScopeLog, UsedScope
from memroute.audience.directory import Receiver, Room
from memroute.audience.rule import Audience
from memroute.facts.records import Notice
from memroute.operations.parts import Parts
from memroute.results import Result
from memroute.store import decisions, marks, messages, state

HEARTBEAT_SECONDS = 10
_ALIVE_FOR = 3 * HEARTBEAT_SECONDS * clock.SECOND
_REPORTED_FOR = 10 * clock.SECOND  # how long other processes rely on a list whose changes the platform reports
_REQUESTS_LAST = 30 * clock.SECOND


class Check(NamedTuple):
    """That these people are still in the channel and, with `whole`, that nobody else is."""

    channel: str
    members: frozenset[str]
    whole: bool
    required: bool = True  # otherwise it only gives the adapter a chance to find that the channel is lost

    @property
    def platform(self) -> str:
        return self.channel.partition(":")[0]


class Heartbeat(Result):
    """An adapter keeps this platform's member lists. It stays in the store when the adapter stops."""

    platform: str
    process: str | None  # None once it has stopped
    at: int

    @property
    def is_alive(self) -> bool:
        return self.process is not None and clock.now() < self.at + _ALIVE_FOR


class CheckRequest(Result):
    id: str
    platform: str
    checks: list[Check]


def checks_needed(parts: Parts, used: UsedScope, sources: Collection[str] | None) -> dict[int, set[Check]]:
    """What must be confirmed for each of these channels, by key, to be shown. None means all of the scope."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        audience = Audience(directory, directory.rooms[used.channel], used.speaker)
        here, readers = audience.room, frozenset[str]().union(*audience.people)
        whole = [] if _is_dm(here) else [Check(here.address, frozenset(here.joined), True)]
        in_scope, needed = used.scope.whole | used.scope.partial.keys(), {}
        if sources is not None:
            in_scope &= {directory.rooms[address].key for address in sources if address in directory.rooms}
        for key in in_scope - {room.key for room in here.lineage}:
            source = directory.rooms_by_key[key]
            now = source.present
            if not audience.is_granted(source):
                listed = [] if _is_dm(now) else [Check(now.address, readers.intersection(now.joined), False)]
                needed[key] = {*whole, *listed}
            else:
                is_required = _is_granted_as_public(source, here)
                needed[key] = set() if _is_dm(now) else {Check(now.address, frozenset(), False, is_required)}
        return needed


def has_narrowed(parts: Parts, used: UsedScope, keys: Iterable[int]) -> bool:
    """Whether less of any of these channels may be shown now than when the scope was made."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        if state.read(connection).audience == used.version:
            return False
        audience = Audience(directory, directory.rooms[used.channel], used.speaker)
        reaches = ((audience.reach(directory.rooms_by_key[key]), used.scope.reach(key)) for key in keys)
        return any(now.since > then.since or now.replies_since > then.replies_since for now, then in reaches)


def behind_notice(parts: Parts, notice: Notice, scopes: ScopeLog) -> tuple[UsedScope, set[str]]:
    """The scope that a notice was written under, and the channels that it draws on."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        ids = {room.address for room in directory.rooms[notice.channel].lineage}
        shown = messages.by_key(connection, decisions.sources(connection, [notice.decision]).get(notice.decision, ()))
        sources = {directory.rooms_by_key[message.channel].address for message in shown}
    return next(used for used in scopes.used.values() if used.channel in ids), sources


def _is_dm(room: Room) -> bool:
    """A chat that has its one reader's address can have no other."""
    return room.readers == "members" and len(room.joined) == 1 and room.address in room.joined


def _is_granted_as_public(source: Room, here: Room) -> bool:
    """Whether it flows only because it is open to a team that trusts `here`. It may have turned private."""
    receivers = {Receiver("target", here.address), *(Receiver("team", team) for team in here.trusted_by)}
    return receivers.isdisjoint(source.shared_with) and here.trusted_by.isdisjoint(source.trusted_by)


def heartbeats(parts: Parts) -> dict[str, Heartbeat]:
    with parts.database.read() as connection:
        found = map(Heartbeat.model_validate_json, marks.starting_with(connection, "heartbeat "))
        return {heartbeat.platform: heartbeat for heartbeat in found}


def record_heartbeat(parts: Parts, platform: str, process: str, *, stopped: bool = False) -> None:
    name = f"heartbeat {platform}"
    with parts.database.write() as connection:
        if (last := marks.get(connection, name)) is None:
            state.note_audience_change(connection)  # so that every process looks for heartbeats again
        elif stopped and Heartbeat.model_validate_json(last).process != process:
            return
        heartbeat = Heartbeat(platform=platform, process=None if stopped else process, at=clock.now())
        marks.put(connection, name, heartbeat.model_dump_json())
        marks.expire(connection)


def declared_by_others(parts: Parts, last: Heartbeat, checks: Iterable[Check]) -> set[Check]:
    """Those whose channel was declared after the adapter had gone. Whoever did that answers for the list."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        return {check for check in checks if (directory.rooms[check.channel].declared_at or 0) > last.at + _ALIVE_FOR}


def reported_lately(parts: Parts, checks: Iterable[Check]) -> set[Check]:
    with parts.database.read() as connection:
        return {check for check in checks if marks.get(connection, f"reported {check.channel}")}


def add_request(parts: Parts, request: CheckRequest) -> None:
    with parts.database.write() as connection:
        marks.put(connection, f"check {request.platform} {request.id}", request.model_dump_json(), _REQUESTS_LAST)


def open_requests(parts: Parts, platform: str) -> list[CheckRequest]:
    with parts.database.read() as connection:
        return list(map(CheckRequest.model_validate_json, marks.starting_with(connection, f"check {platform} ")))


def answer_request(parts: Parts, request: CheckRequest, confirmed: dict[Check, bool]) -> None:
    """`confirmed` says of each whether the platform reports its channel's changes."""
    positions = " ".join(str(position) for position, check in enumerate(request.checks) if check in confirmed)
    with parts.database.write() as connection:
        marks.remove(connection, f"check {request.platform} {request.id}")
        marks.put(connection, f"checked {request.id}", positions, _REQUESTS_LAST)
        for check in filter(confirmed.get, confirmed):
            marks.put(connection, f"reported {check.channel}", "yes", _REPORTED_FOR)


def read_answer(parts: Parts, request: CheckRequest) -> set[Check] | None:
    """The checks that were confirmed. None until the adapter has answered."""
    with parts.database.read() as connection:
        positions = marks.get(connection, f"checked {request.id}")
    return None if positions is None else {request.checks[int(position)] for position in positions.split()}
