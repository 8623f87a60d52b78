"""Which messages each reply, key point, statement and ruling cites as its sources."""

import json
from collections.abc import Collection, Iterable
from enum import IntEnum

from sqlalchemy import Connection, bindparam, delete, select, update

from memroute.store import tables
from memroute.store.batches import MANY, add_rows, rows_for, run_for
from memroute.store.tables import provenance

UNKNOWN = 0

_SET_SOURCES = update(tables.decisions).where(tables.decisions.c.id == bindparam("decision"))


class Kind(IntEnum):
    """The kinds of item that cite messages. The values are stored."""

    REPLY = 1  # the item is the key of a message of the bot's
    KEYPOINT = 2
    STATEMENT = 3
    RULING = 4


_c = provenance.c
_OF_KIND = _c.kind == bindparam("of_kind")
_SOURCES = select(_c.item, _c.message).where(_OF_KIND, _c.item.in_(MANY)).order_by(_c.item, _c.message)


def add(connection: Connection, kind: Kind, pairs: Iterable[tuple[int, int]]) -> None:
    """Each pair is an item and one of its messages."""
    rows = ({"kind": kind.value, "item": item, "message": message} for item, message in pairs)
    add_rows(connection, provenance, rows, if_new=True)


def sources(connection: Connection, kind: Kind, items: Collection[int]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {item: [] for item in items}
    for item, message in rows_for(connection, _SOURCES, items, of_kind=kind.value):
        found[item].append(message)
    return found


def citing(connection: Connection, kind: Kind, messages: Collection[int]) -> set[int]:
    """The items of this kind that cite any of these messages."""
    rows = rows_for(connection, select(_c.kind, _c.item).where(_c.message.in_(MANY)), messages)
    return {item for found, item in rows if found == kind}


def remove(connection: Connection, kind: Kind, items: Collection[int]) -> None:
    run_for(connection, delete(provenance).where(_OF_KIND, _c.item.in_(MANY)), items, of_kind=kind.value)


def set_for_decision(connection: Connection, id: str, keys: Collection[int]) -> None:
    """Replace a decision's sources, and so those of later replies that name it."""
    connection.execute(_SET_SOURCES, {"decision": id, "sources": json.dumps(sorted(keys))})
