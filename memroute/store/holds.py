"""Legal holds, the deleted messages that they keep, and retention periods."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, LargeBinary, delete, false, func, insert, select, true, update

from memroute.store import dialect
from memroute.store.batches import MANY, add_rows, run_for
from memroute.store.tables import held_messages, holds, retention

WHOLE_MEMORY = ""  # in place of a channel's address


class HoldRow(NamedTuple):
    """A legal hold on a person or a channel."""

    kind: str
    subject: str
    identities: list[str]  # a person's when the hold was placed, so that an unlink does not escape it
    at: int
    reason: str = ""

    @property
    def id(self) -> str:
        return f"{self.kind} {self.subject}"


class HeldRow(NamedTuple):
    """A deleted message that a hold keeps."""

    channel: int
    id: str
    author: str
    at: int
    deleted_at: int
    holds: list[str]
    details: bytes  # JSON of its author's name, its role, its link and its versions; if encrypted, so is `text`
    text: bytes | None  # None until it has been fetched from the cold store
    segment: str | None = None  # where it still is, with `frame`
    frame: str | None = None  # JSON of the offset, length and checksum there, and of the message's key
    key: int | None = None


_h = held_messages.c


def list_all(connection: Connection) -> list[HoldRow]:
    rows = connection.execute(select(holds).order_by(holds.c.at, holds.c.kind, holds.c.subject))
    return [HoldRow(kind, subject, json.loads(people), at, reason) for kind, subject, people, at, reason in rows]


def add(connection: Connection, hold: HoldRow) -> bool:
    """False if it is there already."""
    row = hold._asdict() | {"identities": json.dumps(hold.identities)}
    return bool(connection.execute(dialect.insert_new(holds), row).rowcount)


def remove(connection: Connection, hold: HoldRow) -> None:
    connection.execute(delete(holds).filter_by(kind=hold.kind, subject=hold.subject))


def keep(connection: Connection, rows: Iterable[HeldRow], *, is_new: bool = True) -> None:
    """A message that is kept already is left as it is. The next receipt counts those that are new."""
    values = (
        dict(zip(HeldRow._fields[:-1], row, strict=False)) | {"holds": json.dumps(row.holds), "is_new": is_new}
        for row in rows
    )
    add_rows(connection, held_messages, values, if_new=True)


def among(
    *, authors: Collection[str] = (), channels: Collection[int] = (), ids: Collection[str] | None = None
) -> ColumnElement[bool]:
    """A condition for the kept messages of these authors or channels. With `ids`, only those in the channels."""
    in_channels = _h.channel.in_(list(channels)) & (true() if ids is None else _h.id.in_(ids))
    return (_h.author.in_(authors) if authors else false()) | (in_channels if channels else false())


def count_by_hold(connection: Connection, condition: ColumnElement[bool] | None = None) -> list[tuple[list[str], int]]:
    """How many messages each combination of holds keeps."""
    query = select(_h.holds, func.count()).where(true() if condition is None else condition).group_by(_h.holds)
    return [(json.loads(its_holds), count) for its_holds, count in connection.execute(query)]


def report_new(connection: Connection, condition: ColumnElement[bool]) -> tuple[int, list[str]]:
    """How many messages have been kept since the last call or meet the condition, and by which holds."""
    found = count_by_hold(connection, _h.is_new | condition)
    connection.execute(update(held_messages).where(_h.is_new).values(is_new=False))
    return sum(count for _, count in found), sorted({hold for its_holds, _ in found for hold in its_holds})


def kept(connection: Connection, condition: ColumnElement[bool] | None = None, after: int = 0) -> Iterator[HeldRow]:
    """In the order in which they were deleted. They are read a page at a time."""
    query = select(*_h[HeldRow._fields]).where(true() if condition is None else condition).order_by(_h.key).limit(200)
    while rows := connection.execute(query.where(_h.key > after)).all():
        yield from (HeldRow._make(row)._replace(holds=json.loads(row.holds)) for row in rows)
        after = rows[-1].key


def still_in(connection: Connection, segments: Collection[str]) -> list[HeldRow]:
    """Those whose texts have yet to be fetched from these segments."""
    return [row for row in kept(connection, _h.segment.is_not(None)) if row.segment in segments]


def encrypted_sample(connection: Connection) -> bytes | None:
    """The details of one encrypted copy. Plain ones are JSON."""
    query = select(_h.details).where(~_begins_with(b"{")).order_by(_h.key).limit(1)
    return connection.execute(query).scalar()


def not_encrypted_as(header: bytes) -> ColumnElement[bool]:
    """A condition for the copies whose texts are in the store, and are plain or encrypted under another header."""
    return _h.segment.is_(None) & ~_begins_with(header)


def _begins_with(start: bytes) -> ColumnElement[bool]:
    return func.substr(_h.details, 1, len(start), type_=LargeBinary) == start


def change(connection: Connection, key: int | None, **values: Any) -> None:
    values |= {"holds": json.dumps(values["holds"])} if "holds" in values else {}
    connection.execute(update(held_messages).where(_h.key == key).values(values))


def discard(connection: Connection, keys: Collection[int | None]) -> None:
    run_for(connection, delete(held_messages).where(_h.key.in_(MANY)), keys)


def periods(connection: Connection) -> dict[str, float]:
    """The days that messages are kept, by channel address or WHOLE_MEMORY."""
    return {channel: days for channel, days in connection.execute(select(retention).order_by("channel"))}  # noqa: C416


def set_period(connection: Connection, channel: str, days: float | None) -> None:
    connection.execute(delete(retention).where(retention.c.channel == channel))
    if days is not None:
        connection.execute(insert(retention), {"channel": channel, "days": days})
