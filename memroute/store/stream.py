"""The durable stream: messages and edits wait here from their arrival until they are applied."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, Text, bindparam, delete, exists, func, null, select, update

from memroute.store.batches import MANY, add_rows, rows_for, run_for
from memroute.store.tables import channels, messages, revisions, stream


class StreamEntry(NamedTuple):
    """A serialised event waiting to be applied."""

    key: int
    channel: int
    id: str
    author: str | None
    at: int
    event: bytes


class SetAside(NamedTuple):
    """An entry that kept failing (a dead letter), with its error."""

    channel: str
    id: str
    error: str


_WAITING = select(*stream.c[StreamEntry._fields]).where(stream.c.error.is_(None)).order_by(stream.c.key)
_WAITING_IN = _WAITING.where(stream.c.channel.in_(MANY), stream.c.key <= bindparam("last")).limit(bindparam("limit"))
_HEAD = select(func.coalesce(func.max(stream.c.key), 0))
_QUEUED = select(stream.c.channel, stream.c.id).where(stream.c.author.is_not(None), stream.c.id.in_(MANY))
_EDITS = select(stream.c.at, stream.c.event).where(
    stream.c.author.is_(None), stream.c.channel == bindparam("channel"), stream.c.id.in_(MANY)
)
_CLAIM = delete(stream).where(stream.c.key.in_(MANY)).returning(stream.c.key)


def append(connection: Connection, entries: Iterable[StreamEntry]) -> None:
    """The entries' own keys are ignored."""
    fields = StreamEntry._fields[1:]
    add_rows(connection, stream, (dict(zip(fields, entry[1:], strict=True)) for entry in entries))


def head(connection: Connection) -> int:
    key: int = connection.execute(_HEAD).scalar_one()
    return key


def queued_messages(connection: Connection, ids: Collection[str]) -> set[tuple[int, str]]:
    return {(channel, id) for channel, id in rows_for(connection, _QUEUED, ids)}


def queued_changes(connection: Connection, channel: int, ids: Collection[str]) -> list[tuple[int, bytes]]:
    """The time and event of what is here about these messages, other than the messages themselves."""
    return [(at, event) for at, event in rows_for(connection, _EDITS, ids, channel=channel)]


def waiting(connection: Connection, in_channels: Collection[int], last: int, limit: int) -> list[StreamEntry]:
    return [StreamEntry(*row) for row in rows_for(connection, _WAITING_IN, in_channels, last=last, limit=limit)]


def waiting_channels(connection: Connection, before: int) -> list[int]:
    query = select(stream.c.channel).where(stream.c.error.is_(None), stream.c.key <= before).distinct()
    return list(connection.execute(query).scalars())


def claim(connection: Connection, keys: Collection[int]) -> set[int]:
    """Take entries out. Those that another worker took first are not returned, so each is applied once."""
    return {key for (key,) in rows_for(connection, _CLAIM, keys)}


def set_aside(connection: Connection, key: int, error: str) -> None:
    connection.execute(update(stream).where(stream.c.key == key).values(error=error))


def has_set_aside(connection: Connection, error: str) -> bool:
    return connection.execute(select(stream.c.key).where(stream.c.error == error).limit(1)).first() is not None


def requeue(connection: Connection, error: str | None = None) -> None:
    """Queue set-aside entries again: all of them, or those that failed with this error."""
    failed = stream.c.error == error if error else stream.c.error.is_not(None)
    connection.execute(update(stream).where(failed).values(error=None))


def count(connection: Connection) -> tuple[int, int]:
    """How many are waiting, and how many are set aside."""
    total, aside = connection.execute(select(func.count(), func.count(stream.c.error))).one()
    return total - aside, aside


def list_set_aside(connection: Connection, limit: int) -> list[SetAside]:
    query = (
        select(channels.c.address, stream.c.id, stream.c.error.cast(Text))
        .join(channels, channels.c.key == stream.c.channel)
        .where(stream.c.error.is_not(None))
        .order_by(stream.c.key)
        .limit(limit)
    )
    return [SetAside(*row) for row in connection.execute(query)]


def events_about(connection: Connection, channel: int, ids: Collection[str]) -> list[tuple[int, bytes]]:
    """The time and event of each entry under these message ids."""
    query = select(stream.c.at, stream.c.event).where(stream.c.channel == channel, stream.c.id.in_(MANY))
    return [(at, event) for at, event in rows_for(connection, query.order_by(stream.c.key), ids)]


def drop(connection: Connection, channel: int, ids: Collection[str]) -> None:
    run_for(connection, delete(stream).where(stream.c.channel == channel, stream.c.id.in_(MANY)), ids)


def never_stored(connection: Connection) -> list[tuple[int, str, str | None, int]]:
    """The channel, id, author and time of each message that is known only from a set-aside entry or from an edit.

    An edit does not say who wrote its message.
    """
    aside = select(stream.c.channel, stream.c.id, stream.c.author, stream.c.at).where(stream.c.error.is_not(None))
    edits = select(revisions.c.channel, revisions.c.id, null(), revisions.c.at)
    found = aside.union_all(edits).subquery().c
    is_stored = exists().where(messages.c.channel == found.channel, messages.c.id == found.id)
    query = select(found.channel, found.id, func.max(found.author), func.min(found.at)).where(~is_stored)
    return [tuple(row) for row in connection.execute(query.group_by(found.channel, found.id))]


def ids_from(connection: Connection, authors: Collection[str], channel: int | None) -> list[tuple[int, str]]:
    """The channel and id of what is here from these authors, or in this channel."""
    query = select(stream.c.channel, stream.c.id).where(stream.c.author.in_(authors) | (stream.c.channel == channel))
    return [(found, id) for found, id in connection.execute(query)]
