"""Marks a reply that drew on more than the memory knows, such as a client's own prompts.

The mark is a source that no message has as its key. Like an erased source it is never visible, so no grant carries the
reply, while an erasure still follows its other sources.
"""

import json

from sqlalchemy import Connection, bindparam, update

from memroute.store import decisions, tables

UNKNOWN = 0

_SET_SOURCES = update(tables.decisions).where(tables.decisions.c.id == bindparam("decision"))


def add_to_decision(connection: Connection, id: str) -> bool:
    """For every reply that names the decision from now on. False if the decision is not in the store."""
    if (known := decisions.sources(connection, [id]).get(id)) is not None:
        connection.execute(_SET_SOURCES, {"decision": id, "sources": json.dumps([*known, UNKNOWN])})
    return known is not None
