"""The log of membership, link, grant, entity and topic events. Replaying a subject's events gives its present state."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select

from memroute import clock
from memroute.events import EVENT, Event
from memroute.store import dialect, state
from memroute.store.tables import changes


class ChangeRow(NamedTuple):
    """One event in the log."""

    key: int
    subject: str
    at: int
    event: Event


_ADD = dialect.insert_new(changes)


def add(connection: Connection, subject: str, at: int, digest: bytes, event: Event) -> bool:
    """False if it is a repeat."""
    row = {"subject": subject, "at": at, "digest": digest, "event": EVENT.dump_json(event, exclude_none=True)}
    is_new = bool(connection.execute(_ADD, row).rowcount)
    if is_new:
        state.note_audience_change(connection)
    return is_new


def after(connection: Connection, key: int) -> list[ChangeRow]:
    return _where(connection, changes.c.key > key)


def about(connection: Connection, subject: str) -> list[ChangeRow]:
    return _where(connection, changes.c.subject == subject)


def dated_after(connection: Connection, subject: str, at: int) -> list[ChangeRow]:
    return _where(connection, (changes.c.subject == subject) & (changes.c.at > at))


def redate(connection: Connection, found: Iterable[ChangeRow], at: int) -> None:
    """Move these events to the time `at`. Each gets a new key, so that readers of the log see it again.

    Digests are kept, so a repeat of the original event is still recognised.
    """
    for change in found:
        its_row = changes.c.key == change.key
        digest = connection.execute(select(changes.c.digest).where(its_row)).scalar_one()
        connection.execute(delete(changes).where(its_row))
        add(connection, change.subject, at, digest, change.event.model_copy(update={"at": clock.to_datetime(at)}))


def rewrite(connection: Connection, subject: str, events: Mapping[int, Event]) -> None:
    """Put these in place of the subject's events with those keys. A repeat of an old one is still a repeat.

    All of the subject's events get new keys, in their old order, so that every follower of the log reads them again.
    """
    rows = connection.execute(select(changes).where(changes.c.subject == subject).order_by(changes.c.key)).all()
    remove(connection, subject)
    for row in rows:
        add(connection, subject, row.at, row.digest, events.get(row.key) or EVENT.validate_json(row.event))


def remove(connection: Connection, subject: str) -> None:
    connection.execute(delete(changes).where(changes.c.subject == subject))


def _where(connection: Connection, condition: ColumnElement[bool]) -> list[ChangeRow]:
    query = select(*changes.c[ChangeRow._fields]).where(condition).order_by(changes.c.at, changes.c.key)
    return [
        ChangeRow(key, subject, at, EVENT.validate_json(event)) for key, subject, at, event in connection.execute(query)
    ]
