"""Statements, and an LLM's judgements that one replaces another."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Select, bindparam, delete, exists, select, union_all, update

from memroute.clock import END
from memroute.store import provenance
from memroute.store.batches import MANY, MANY_KEYS, add_rows, rows_for_keys, run_each, run_for
from memroute.store.provenance import Kind
from memroute.store.tables import statement_links, statements


class StatementOrigin(IntEnum):
    """Whether a reader found a statement or somebody gave it. The values are stored."""

    READ = 1
    GIVEN = 2
    LLM = 3
    NOTED = 4  # given by a model, not by a person
    KEPT = 5  # read by an earlier release, and kept under its id because somebody ruled on it


class Statement(NamedTuple):
    """A stored claim, with the message that makes it. `tables.statements` explains the fields."""

    key: int
    message: int
    channel: int
    topic: int
    at: int
    first_at: int
    author: str
    origin: int
    subject: str
    object: str | None
    slot: int
    claim: bytes
    quote: bytes
    given: bytes | None = None
    ruled: bool = False
    kept: bool = False
    uses: int = 0
    used_at: int = 0

    @property
    def order(self) -> tuple[int, int]:
        """Its place among what was said."""
        return self.at, self.message


class Replacement(NamedTuple):
    """An LLM's judgement that the new statement replaces the old one."""

    old: int
    new: int


_FIRST_PAGE = 32

_c, _l = statements.c, statement_links.c
_ALL = select(*_c[Statement._fields])
_LIMIT: BindParameter[int] = bindparam("limit")
_NEWEST_FIRST = (_c.at.desc(), _c.key.desc())
_BY_KEY = _ALL.where(_c.key.in_(MANY_KEYS)).order_by(_c.key)
_OF_MESSAGES = _ALL.where(_c.message.in_(MANY_KEYS)).order_by(_c.message, _c.key)
_ABOUT = _ALL.where(_c.subject == bindparam("subject")).order_by(_c.kept.desc(), *_NEWEST_FIRST)
_ABOUT_A_PART = _ALL.where(_c.subject > bindparam("low"), _c.subject < bindparam("high")).order_by(
    _c.subject, _c.kept, _c.at, _c.key
)
_POINTING_AT = _ALL.where(_c.object == bindparam("object")).order_by(*_NEWEST_FIRST)
_LATEST_BY = _ALL.where(_c.author == bindparam("author"), _c.at <= bindparam("until")).order_by(*_NEWEST_FIRST)
_LATEST = _ALL.where(_c.at <= bindparam("until")).order_by(*_NEWEST_FIRST)
_IN_SLOTS = _ALL.where(_c.slot.in_(MANY_KEYS)).limit(_LIMIT)
_IN_SLOT = _ALL.where(_c.slot == bindparam("slot"), _c.at <= bindparam("until")).order_by(*_NEWEST_FIRST)
_other = statements.alias().c
_NOT_ALONE = _LATEST.where(
    exists().where(_other.slot == _c.slot, _other.key != _c.key) | exists().where(_l.new == _c.key)
)
_MARK = update(statements).where(_c.key.in_(MANY))
_MARK_RULED, _MARK_KEPT = _MARK.values(ruled=True), _MARK.values(kept=True)
_LINKS_OF = union_all(*(select(_l.old, _l.new).where(end.in_(MANY_KEYS)) for end in (_l.old, _l.new)))
_USE = (
    update(statements)
    .where(_c.message == bindparam("shown"))
    .values(uses=_c.uses + bindparam("times"), used_at=bindparam("now"))
)


def add(connection: Connection, new: Sequence[Statement], sources: Mapping[int, Iterable[int]]) -> None:
    add_rows(connection, statements, (statement._asdict() for statement in new))
    provenance.add(connection, Kind.STATEMENT, ((s.key, source) for s in new for source in sources[s.key]))


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(statement_links).where(_l.old.in_(MANY) | _l.new.in_(MANY)), keys)
    run_for(connection, delete(statements).where(_c.key.in_(MANY)), keys)
    provenance.remove(connection, Kind.STATEMENT, keys)


def by_key(connection: Connection, keys: Collection[int]) -> list[Statement]:
    return list(map(Statement._make, rows_for_keys(connection, _BY_KEY, keys)))


def of_messages(connection: Connection, messages: Collection[int]) -> list[Statement]:
    return list(map(Statement._make, rows_for_keys(connection, _OF_MESSAGES, messages)))


def in_slots(connection: Connection, slots: Collection[int], limit: int) -> list[Statement]:
    rows = connection.execute(_IN_SLOTS, {"keys": json.dumps(list(slots)), "limit": limit}) if slots else ()
    return list(map(Statement._make, rows))


def given_by(connection: Connection, messages: Collection[int]) -> dict[int, bytes]:
    """The `fact` of each message that had one, as JSON."""
    return {statement.message: statement.given for statement in of_messages(connection, messages) if statement.given}


def given_about(connection: Connection, identities: Collection[str]) -> list[int]:
    """The messages whose `fact` names one of these people as its subject."""
    query = select(_c.message).where(_c.subject.in_(identities), _c.given.is_not(None))
    return list(connection.execute(query).scalars())


def about(connection: Connection, subject: str) -> Iterator[Statement]:
    """Those that are kept, then the rest; each newest first. Read only as far as the caller goes, like those below."""
    return _stream(connection, _ABOUT, subject=subject)


def about_parts_of(connection: Connection, prefix: str) -> Iterator[Statement]:
    return _stream(connection, _ABOUT_A_PART, low=prefix, high=prefix + "\U0010ffff")


def pointing_at(connection: Connection, handle: str) -> Iterator[Statement]:
    return _stream(connection, _POINTING_AT, object=handle)


def in_slot(connection: Connection, slot: int, until: int, channels: Sequence[int] | None) -> Iterator[Statement]:
    return _stream(connection, _IN_SLOT, channels, slot=slot, until=until)


def latest(connection: Connection, channels: Sequence[int] | None, until: int = END) -> Iterator[Statement]:
    return _stream(connection, _LATEST, channels, until=until)


def latest_by(connection: Connection, author: str, until: int) -> Iterator[Statement]:
    return _stream(connection, _LATEST_BY, author=author, until=until)


def latest_with_peers(connection: Connection, channels: Sequence[int] | None) -> Iterator[Statement]:
    """Those that share their slot with another, or were judged to replace one."""
    return _stream(connection, _NOT_ALONE, channels, until=END)


def mark_ruled(connection: Connection, keys: Collection[int], pinned: Collection[int]) -> None:
    run_for(connection, _MARK_RULED, keys)
    run_for(connection, _MARK_KEPT, pinned)


def note_uses(connection: Connection, times_by_message: Mapping[int, int], now: int) -> None:
    run_each(connection, _USE, ({"shown": key, "times": times, "now": now} for key, times in times_by_message.items()))


def keep_uses(connection: Connection, earlier: Iterable[Statement]) -> None:
    """For statements that were taken out and read again."""
    rows = ({"same": each.key, "uses": each.uses, "used_at": each.used_at} for each in earlier if each.uses)
    run_each(connection, update(statements).where(_c.key == bindparam("same")), rows)


def rewrite(connection: Connection, changed: Iterable[Statement]) -> None:
    """Store their new claims and the columns that follow from those."""
    rows = (
        {"same": s.key, "claim": s.claim, "slot": s.slot, "subject": s.subject, "object": s.object} for s in changed
    )
    run_each(connection, update(statements).where(_c.key == bindparam("same")), rows)


def link(connection: Connection, new: Collection[Replacement]) -> None:
    """Only where both are stored, and the new one was said later."""
    order = {statement.key: statement.order for statement in by_key(connection, {key for each in new for key in each})}
    whole = (each for each in new if each.old in order and each.new in order and order[each.old] < order[each.new])
    add_rows(connection, statement_links, (each._asdict() for each in whole), if_new=True)


def links_of(connection: Connection, keys: Collection[int]) -> list[Replacement]:
    return list(map(Replacement._make, rows_for_keys(connection, _LINKS_OF, keys)))


def _stream(
    connection: Connection, query: Select[*tuple[Any, ...]], channels: Sequence[int] | None = None, **parameters: Any
) -> Iterator[Statement]:
    """In growing pages, since a database server sends all of a result at once. None stands for every channel."""
    paged, offset, limit = _paged(query, is_scoped=channels is not None), 0, _FIRST_PAGE
    parameters |= {} if channels is None else {"keys": json.dumps(channels)}
    while True:
        rows = connection.execute(paged, parameters | {"offset": offset, "limit": limit}).all()
        yield from map(Statement._make, rows)
        if len(rows) < limit:
            return
        offset, limit = offset + limit, 4 * limit


@lru_cache(maxsize=32)
def _paged(query: Select[*tuple[Any, ...]], *, is_scoped: bool) -> Select[*tuple[Any, ...]]:
    query = query.where(_c.channel.in_(MANY_KEYS)) if is_scoped else query
    return query.limit(_LIMIT).offset(bindparam("offset"))
