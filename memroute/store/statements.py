"""Statements, the terms that they are filed under, and the links between them."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Select,
    bindparam,
    delete,
    insert,
    select,
    text,
    union_all,
    update,
)

from memroute.store import dialect, provenance
from memroute.store.batches import MANY, MANY_KEYS, BatchedQuery, rows_for_keys, run_each, run_for
from memroute.store.provenance import Kind
from memroute.store.tables import realms, statement_links, statement_terms, statements


class Origin(IntEnum):
    READ = 1
    GIVEN = 2
    LLM = 3
    NOTED = 4  # given by a model, not by a person


class Statement(NamedTuple):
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
    definite: bool
    claim: bytes
    quote: bytes
    given: bytes | None = None
    linked: bool = False
    ruled: bool = False
    kept: bool = False
    uses: int = 0
    used_at: int = 0

    @property
    def order(self) -> tuple[int, int]:
        """Its place among what was said."""
        return self.at, self.message


class Link(NamedTuple):
    old: int
    new: int
    verdict: str


class Filed(NamedTuple):
    term: int
    at: int
    statement: int
    channel: int


class Ask(NamedTuple):
    term: int
    moment: int
    most: int


Entry = tuple[int, int, int]  # the time, key and channel of a statement under a term

_FIRST_PAGE = 32

_c, _t, _l = statements.c, statement_terms.c, statement_links.c
_ALL = select(*_c[Statement._fields])
_LIMIT: BindParameter[int] = bindparam("limit")
_NEWEST_FIRST = (_c.at.desc(), _c.key.desc())
_DEFINITE = _ALL.where(text("definite"))  # worded as in the partial indexes, or SQLite would not use them
_BY_KEY = _ALL.where(_c.key.in_(MANY_KEYS)).order_by(_c.key)
_OF_MESSAGES = _ALL.where(_c.message.in_(MANY_KEYS)).order_by(_c.message, _c.key)
_LINKED_OF_MESSAGES = _OF_MESSAGES.where(_c.linked | _c.ruled | _c.given.is_not(None))
_ABOUT = _DEFINITE.where(_c.subject == bindparam("subject")).order_by(_c.kept.desc(), *_NEWEST_FIRST)
_ABOUT_A_PART = _DEFINITE.where(_c.subject > bindparam("low"), _c.subject < bindparam("high")).order_by(
    _c.subject, _c.kept, _c.at, _c.key
)
_POINTING_AT = _ALL.where(_c.object == bindparam("object")).order_by(*_NEWEST_FIRST)
_LATEST_BY = _ALL.where(_c.author == bindparam("author"), _c.at <= bindparam("until")).order_by(*_NEWEST_FIRST)
_LATEST = _DEFINITE.order_by(*_NEWEST_FIRST)
_JUDGED = _ALL.where(_c.key.in_(select(_l.new).where(_l.verdict == bindparam("verdict")))).order_by(*_NEWEST_FIRST)
_LATEST_WITHIN, _JUDGED_WITHIN = (query.where(_c.channel.in_(MANY_KEYS)) for query in (_LATEST, _JUDGED))
_ANY_AFTER = select(_c.key).where(_c.at > bindparam("after")).limit(1)
_REALM_OF = select(realms.c.realm).where(realms.c.channel == bindparam("channel"))
_UNFILE = delete(statement_terms).where(*(_t[name] == bindparam(f"its_{name}") for name in Filed._fields))
_ADD, _FILE, _LINK = insert(statements), insert(statement_terms), dialect.insert_new(statement_links)
_MARK = update(statements).where(_c.key.in_(MANY))
_MARK_LINKED, _MARK_RULED, _MARK_KEPT = (_MARK.values({hint: True}) for hint in ("linked", "ruled", "kept"))
_NEIGHBOURS = union_all(
    *(
        _ALL.add_columns(*_l).join(statement_links, far == _c.key).where(near.in_(MANY_KEYS))
        for near, far in ((_l.old, _l.new), (_l.new, _l.old))
    )
)
_USE = (
    update(statements)
    .where(_c.message == bindparam("shown"))
    .values(uses=_c.uses + bindparam("times"), used_at=bindparam("now"))
)


def _shelf(within: ColumnElement[int], *, after: bool = False) -> BatchedQuery:
    def build(term: ColumnElement[int], moment: ColumnElement[int], most: Any) -> Select[*tuple[Any, ...]]:
        query = select(_t.at, _t.statement, _t.channel).where(within == bindparam("within"), _t.term == term)
        query = query.limit(most)
        if after:
            return query.where(_t.at > moment).order_by(_t.at, _t.statement)
        return query.where(_t.at <= moment).order_by(_t.at.desc(), _t.realm.desc(), _t.statement.desc())

    return BatchedQuery(build, *Ask._fields)


_FILED_IN_REALM, _FILED_IN_CHANNEL, _FILED_AFTER = _shelf(_t.realm), _shelf(_t.channel), _shelf(_t.realm, after=True)


def add(connection: Connection, new: Sequence[Statement], sources: Mapping[int, Iterable[int]]) -> None:
    run_each(connection, _ADD, (statement._asdict() for statement in new))
    provenance.add(connection, Kind.STATEMENT, ((s.key, source) for s in new for source in sources[s.key]))


def remove(connection: Connection, keys: Collection[int], filed: Iterable[Filed]) -> None:
    run_each(connection, _UNFILE, ({f"its_{name}": value for name, value in row._asdict().items()} for row in filed))
    run_for(connection, delete(statement_links).where(_l.old.in_(MANY) | _l.new.in_(MANY)), keys)
    run_for(connection, delete(statements).where(_c.key.in_(MANY)), keys)
    provenance.remove(connection, Kind.STATEMENT, keys)


def by_key(connection: Connection, keys: Collection[int]) -> list[Statement]:
    return list(map(Statement._make, rows_for_keys(connection, _BY_KEY, keys)))


def of_messages(connection: Connection, messages: Collection[int], *, plain_too: bool = True) -> list[Statement]:
    """A plain statement was read from the text, and nothing confirms, changes or rules on it."""
    query = _OF_MESSAGES if plain_too else _LINKED_OF_MESSAGES
    return list(map(Statement._make, rows_for_keys(connection, query, messages)))


def given_by(connection: Connection, messages: Collection[int]) -> dict[int, bytes]:
    """The `fact` of each message that had one, as JSON."""
    return {statement.message: statement.given for statement in of_messages(connection, messages) if statement.given}


def given_about(connection: Connection, identities: Collection[str]) -> list[int]:
    """The messages whose `fact` names one of these people as its subject."""
    query = select(_c.message).where(text("definite"), _c.subject.in_(identities), _c.given.is_not(None))
    return list(connection.execute(query).scalars())


def about(connection: Connection, subject: str) -> Iterator[Statement]:
    """Those that are kept, then the rest; each newest first. Read only as far as the caller goes, like those below."""
    return _stream(connection, _ABOUT, subject=subject)


def about_parts_of(connection: Connection, prefix: str) -> Iterator[Statement]:
    return _stream(connection, _ABOUT_A_PART, low=prefix, high=prefix + "\U0010ffff")


def pointing_at(connection: Connection, handle: str) -> Iterator[Statement]:
    return _stream(connection, _POINTING_AT, object=handle)


def latest(connection: Connection, channels: Sequence[int] | None = None) -> Iterator[Statement]:
    if channels is None:
        return _stream(connection, _LATEST)
    return _stream(connection, _LATEST_WITHIN, keys=json.dumps(channels))


def latest_by(connection: Connection, author: str, until: int) -> Iterator[Statement]:
    return _stream(connection, _LATEST_BY, author=author, until=until)


def latest_with_verdict(connection: Connection, verdict: str, channels: Sequence[int] | None) -> Iterator[Statement]:
    """The later statement of each such link."""
    if channels is None:
        return _stream(connection, _JUDGED, verdict=verdict)
    return _stream(connection, _JUDGED_WITHIN, verdict=verdict, keys=json.dumps(channels))


def mark_ruled(connection: Connection, keys: Collection[int], pinned: Collection[int]) -> None:
    run_for(connection, _MARK_RULED, keys)
    run_for(connection, _MARK_KEPT, pinned)


def note_uses(connection: Connection, times_by_message: Mapping[int, int], now: int) -> None:
    run_each(connection, _USE, ({"shown": key, "times": times, "now": now} for key, times in times_by_message.items()))


def keep_uses(connection: Connection, earlier: Iterable[Statement]) -> None:
    """For statements that were taken out and read again."""
    rows = ({"same": each.key, "uses": each.uses, "used_at": each.used_at} for each in earlier if each.uses)
    run_each(connection, update(statements).where(_c.key == bindparam("same")), rows)


def file(connection: Connection, realm: int, rows: Iterable[Filed]) -> None:
    run_each(connection, _FILE, ({"realm": realm, **row._asdict()} for row in rows))


def filed_in_realm(connection: Connection, realm: int, asks: Sequence[Ask]) -> list[list[Entry]]:
    """For each, the newest statements under the term."""
    return _FILED_IN_REALM.rows(connection, asks, within=realm)


def filed_in_channel(connection: Connection, channel: int, asks: Sequence[Ask]) -> list[list[Entry]]:
    return _FILED_IN_CHANNEL.rows(connection, asks, within=channel)


def filed_after(connection: Connection, realm: int, asks: Sequence[Ask]) -> list[list[Entry]]:
    """The oldest of those after the time."""
    return _FILED_AFTER.rows(connection, asks, within=realm)


def any_after(connection: Connection, at: int) -> bool:
    return connection.execute(_ANY_AFTER, {"after": at}).first() is not None


def link(connection: Connection, new: Collection[Link]) -> None:
    run_each(connection, _LINK, (each._asdict() for each in new))
    run_for(connection, _MARK_LINKED, {key for each in new for key in each[:2]})


def neighbours(connection: Connection, keys: Collection[int]) -> list[tuple[Link, Statement]]:
    """Each link of these statements, with the statement at its other end."""
    rows = rows_for_keys(connection, _NEIGHBOURS, keys)
    return sorted((Link._make(row[-3:]), Statement._make(row[:-3])) for row in rows)


def realms_of_channels(connection: Connection) -> dict[int, int]:
    return {row.channel: row.realm for row in connection.execute(select(realms).order_by(realms.c.channel))}


def realm_of(connection: Connection, channel: int) -> int | None:
    return connection.execute(_REALM_OF, {"channel": channel}).scalar()


def enter_realm(connection: Connection, channel: int, realm: int) -> None:
    connection.execute(dialect.insert_new(realms), {"channel": channel, "realm": realm})


def move_to_realms(connection: Connection, moves: Mapping[int, int]) -> None:
    for table in (realms, statement_terms):
        statement = update(table).where(table.c.channel == bindparam("moved")).values(realm=bindparam("into"))
        run_each(connection, statement, ({"moved": channel, "into": realm} for channel, realm in moves.items()))


def _stream(connection: Connection, query: Select[*tuple[Any, ...]], **parameters: Any) -> Iterator[Statement]:
    """In growing pages, since a database server sends all of a result at once."""
    paged, offset, limit = _paged(query), 0, _FIRST_PAGE
    while True:
        rows = connection.execute(paged, parameters | {"offset": offset, "limit": limit}).all()
        yield from map(Statement._make, rows)
        if len(rows) < limit:
            return
        offset, limit = offset + limit, 4 * limit


@lru_cache(maxsize=16)
def _paged(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    return query.limit(_LIMIT).offset(bindparam("offset"))
