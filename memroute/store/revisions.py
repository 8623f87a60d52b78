"""The texts that edited messages have had."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from memroute.store.batches import MANY, rows_for, run_for
from memroute.store.tables import revisions


class Revision(NamedTuple):
    id: str
    at: int
    original: bool
    digest: bytes
    text: bytes
    markup: bytes | None


_c = revisions.c
_MATCHING = (_c.channel == bindparam("in_channel")) & _c.id.in_(MANY)
# The original comes first even where a platform dates an edit before its message.
_OF = select(*_c[Revision._fields]).where(_MATCHING).order_by(_c.original.desc(), _c.at, _c.key)


def add(connection: Connection, channel: int, revision: Revision) -> None:
    connection.execute(insert(revisions), {"channel": channel, **revision._asdict()})


def of(connection: Connection, channel: int, ids: Collection[str]) -> dict[str, list[Revision]]:
    """Oldest first."""
    found: dict[str, list[Revision]] = {}
    for row in rows_for(connection, _OF, ids, in_channel=channel):
        found.setdefault(row.id, []).append(Revision._make(row))
    return found


def remove(connection: Connection, channel: int, ids: Collection[str]) -> None:
    run_for(connection, delete(revisions).where(_MATCHING), ids, in_channel=channel)


def ids_in(connection: Connection, channel: int) -> list[str]:
    return list(connection.execute(select(_c.id).where(_c.channel == channel).distinct()).scalars())
