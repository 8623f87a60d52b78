"""Small key-value rows for the bot, adapters, sessions and nodes. Erasure skips them, so never store chat text here."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from memroute import clock
from memroute.store.tables import marks

_NAMED = marks.c.name == bindparam("wanted")
_CURRENT = marks.c.expires_at > bindparam("now")
_GET = select(marks.c.value).where(_NAMED, _CURRENT)
_REMOVE = delete(marks).where(_NAMED)
_ADD = insert(marks)


def get(connection: Connection, name: str) -> str | None:
    return connection.execute(_GET, {"wanted": name, "now": clock.now()}).scalar()


def starting_with(connection: Connection, prefix: str) -> list[str]:
    """The values, soonest to expire first."""
    query = select(marks.c.value).where(marks.c.name.startswith(prefix, autoescape=True), _CURRENT)
    return list(connection.execute(query.order_by(marks.c.expires_at), {"now": clock.now()}).scalars())


def put(connection: Connection, name: str, value: str, lasting: int | None = None) -> None:
    """Store a value that expires after `lasting` microseconds, or never."""
    remove(connection, name)
    expires_at = clock.END if lasting is None else clock.now() + lasting
    connection.execute(_ADD, {"name": name, "value": value, "expires_at": expires_at})


def remove(connection: Connection, name: str) -> None:
    connection.execute(_REMOVE, {"wanted": name})


def expire(connection: Connection) -> None:
    connection.execute(delete(marks).where(marks.c.expires_at <= clock.now()))
