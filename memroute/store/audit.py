"""The append-only log of who did what. It holds ids and counts, never text."""

import json
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select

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


def page(connection: Connection, before: int, limit: int, action: str | None = None) -> list[AuditRow]:
    """Newest first."""
    query = select(audit).where(audit.c.key < before).order_by(audit.c.key.desc()).limit(limit)
    rows = connection.execute(query.where(audit.c.action == action) if action else query)
    return [AuditRow(key, at, actor, action, json.loads(details)) for key, at, actor, action, details in rows]
