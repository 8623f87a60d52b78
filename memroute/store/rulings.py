"""What people decided about statements."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from memroute import clock
from memroute.events import Ruling
from memroute.store import dialect, provenance, statements
from memroute.store.batches import MANY, rows_for, run_for
from memroute.store.provenance import Kind
from memroute.store.tables import rulings


class RulingRow(NamedTuple):
    """A correction, a pin or a retraction of the statement `fact`, made in the channel `within`."""

    key: int
    action: str
    fact: int
    other: int | None
    at: int
    author: str | None
    within: int | None
    reason: bytes
    message: int | None = None
    channel: int | None = None
    id: str | None = None
    event: bytes | None = None

    @property
    def named(self) -> list[int]:
        """The keys of the statements that it concerns."""
        return [self.fact] if self.other is None else [self.fact, self.other]

    @property
    def undoes(self) -> int | None:
        """For an undo, the time of the ruling on the same fact that it takes back."""
        moment = Ruling.model_validate_json(self.event).undoes if self.action == "undo" and self.event else None
        return clock.to_micros(moment) if moment else None


_c = rulings.c
_ALL = select(*_c[RulingRow._fields])
_NAMING = _c.fact.in_(MANY) | _c.other.in_(MANY)
_ON = _ALL.where(_NAMING).order_by(_c.at, _c.key)
_REMOVE_ABOUT = delete(rulings).where(_c.channel == bindparam("in_channel"), _c.id.in_(MANY))


def add(connection: Connection, ruling: RulingRow) -> bool:
    """False if it is a repeat."""
    if not connection.execute(dialect.insert_new(rulings), ruling._asdict()).rowcount:
        return False
    if ruling.message:
        provenance.add(connection, Kind.RULING, [(ruling.key, ruling.message)])
    leave_hints(connection, [ruling])
    return True


def leave_hints(connection: Connection, made: Collection[RulingRow]) -> None:
    """Flag the statements that they name, so that reads look up rulings only for those."""
    pinned = {ruling.fact for ruling in made if ruling.action == "pin"}
    statements.mark_ruled(connection, {key for ruling in made for key in ruling.named}, pinned)


def on(connection: Connection, keys: Collection[int]) -> list[RulingRow]:
    return list(map(RulingRow._make, rows_for(connection, _ON, keys)))


def latest_on_pairs(connection: Connection, limit: int) -> list[RulingRow]:
    """The latest rulings that settled a pair of facts, newest first."""
    query = _ALL.where(_c.other.is_not(None), _c.action != "contradict").order_by(_c.at.desc(), _c.key).limit(limit)
    return list(map(RulingRow._make, connection.execute(query)))


def facts_under(connection: Connection, action: str) -> list[int]:
    return list(connection.execute(select(_c.fact).where(_c.action == action).order_by(_c.key)).scalars())


def events(connection: Connection) -> list[bytes]:
    """Those that came as events, as JSON, oldest first."""
    return list(connection.execute(select(_c.event).where(_c.event.is_not(None)).order_by(_c.at, _c.key)).scalars())


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(rulings).where(_c.key.in_(MANY)), keys)
    provenance.remove(connection, Kind.RULING, keys)


def remove_about(connection: Connection, channel: int, ids: Collection[str]) -> None:
    run_for(connection, _REMOVE_ABOUT, ids, in_channel=channel)


def made_by(connection: Connection, authors: Collection[str], channels: Collection[int]) -> list[int]:
    """The keys of those from these authors, or in or about these channels."""
    query = select(_c.key).where(_c.author.in_(authors) | _c.within.in_(channels) | _c.channel.in_(channels))
    return list(connection.execute(query).scalars())
