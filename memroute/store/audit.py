"""The append-only log of who did what. It holds ids and counts, never text."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, or_, select

from memroute import clock
from memroute.store.tables import audit


class AuditRow(NamedTuple):
    """One entry of the audit log."""

    key: int
    at: int
    actor: str
    action: str
    details: dict[str, Any]


def record(connection: Connection, actor: str, action: str, /, **details: Any) -> None:
    row = {"at": clock.now(), "actor": actor, "action": action, "details": json.dumps(details)}
    connection.execute(insert(audit), row)


def actions(connection: Connection) -> list[str]:
    """The kinds of entry that the log holds. It steps along the index, so a long log costs no more than a short one."""
    found = [""]
    while following := connection.execute(select(func.min(audit.c.action)).where(audit.c.action > found[-1])).scalar():
        found.append(following)
    return found[1:]


def page(
    connection: Connection,
    before: int,
    limit: int,
    action: str | None = None,
    *,
    actors: Collection[str] = (),
    ids: Collection[str] = (),
    times: tuple[int, int] = (clock.BEGINNING, clock.END),
) -> list[AuditRow]:
    """Newest first. With `ids`, the entries that name one of them, or a block of one."""
    query = select(audit).where(audit.c.key < before, audit.c.at >= times[0], audit.c.at < times[1])
    if action:
        query = query.where(audit.c.action == action)
    if actors:
        query = query.where(audit.c.actor.in_(actors))
    if ids:
        # SQLite's LIKE ignores case, and ids that differ in it are not the same.
        written = [text for id in ids for text in (json.dumps(id), json.dumps(f"{id}#")[:-1])]
        query = query.where(or_(*(func.replace(audit.c.details, text, "") != audit.c.details for text in written)))
    rows = connection.execute(query.order_by(audit.c.key.desc()).limit(limit))
    return [AuditRow(key, at, actor, action, json.loads(details)) for key, at, actor, action, details in rows]
