"""Erasure receipts, the times before which an erased person's or channel's events are refused, and stale segments."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, insert, select, true, update

from memroute.store.batches import MANY, add_rows, rows_for, run_for
from memroute.store.tables import cutoffs, erasures, stale_segments


class Erasure(NamedTuple):
    """The receipt for one erasure. It holds ids and counts, never content."""

    id: str
    at: int
    kind: str  # as `models.ReceiptKind`
    subjects: list[str]  # the identities; the channel's ids; or the channel and then its messages' ids
    messages: int
    finished_at: int | None = None
    held: int = 0
    holds: Sequence[str] = ()


_c = erasures.c
_HAS_UNFINISHED = select(_c.key).where(_c.finished_at.is_(None)).limit(1)
_CUTOFFS = select(cutoffs).where(cutoffs.c.subject.in_(MANY))


def add(connection: Connection, erasure: Erasure) -> None:
    lists = {"subjects": json.dumps(erasure.subjects), "holds": json.dumps(erasure.holds)}
    connection.execute(insert(erasures), erasure._asdict() | lists)


def unfinished(connection: Connection) -> list[Erasure]:
    return _where(connection, _c.finished_at.is_(None))


def has_unfinished(connection: Connection) -> bool:
    return connection.execute(_HAS_UNFINISHED).first() is not None


def list_all(connection: Connection) -> list[Erasure]:
    return _where(connection, true())


def by_id(connection: Connection, id: str) -> Erasure:
    return _where(connection, _c.id == id)[0]


def find(connection: Connection, id: str) -> Erasure | None:
    return next(iter(_where(connection, _c.id == id)), None)


def was_released_since(connection: Connection, hold: str, at: int) -> bool:
    return any(hold in each.subjects for each in _where(connection, (_c.kind == "release") & (_c.at >= at)))


def erased_people(connection: Connection) -> set[str]:
    return {identity for erasure in _where(connection, _c.kind == "person") for identity in erasure.subjects}


def finish(connection: Connection, ids: Collection[str], at: int) -> None:
    run_for(connection, update(erasures).where(_c.id.in_(MANY)).values(finished_at=at), ids)


def as_channel(address: str) -> str:
    """The subject of an erased channel's cutoff. A Telegram DM has its person's id, and their other chats must stay."""
    return f"#{address}"


def subjects_of(channel: str, author: str | None) -> tuple[str, ...]:
    """The cutoffs that apply to an event. A bare id is a person, or a channel that was erased before format 3."""
    return (channel, as_channel(channel), author) if author else (channel, as_channel(channel))


def cut_off(connection: Connection, subjects: Collection[str], at: int) -> None:
    """From now on, refuse events of these people or channels that are dated `at` or earlier."""
    add_rows(connection, cutoffs, ({"subject": subject, "at": at} for subject in subjects), if_new=True)
    run_for(connection, update(cutoffs).where(cutoffs.c.subject.in_(MANY), cutoffs.c.at < at).values(at=at), subjects)


def cutoffs_of(connection: Connection, subjects: Collection[str]) -> dict[str, int]:
    return {subject: at for subject, at in rows_for(connection, _CUTOFFS, subjects)}  # noqa: C416


def mark_stale(connection: Connection, segments: Collection[str]) -> None:
    add_rows(connection, stale_segments, ({"segment": segment} for segment in segments), if_new=True)


def stale(connection: Connection) -> list[str]:
    return list(connection.execute(select(stale_segments)).scalars())


def unmark_stale(connection: Connection, segment: str) -> None:
    connection.execute(delete(stale_segments).where(stale_segments.c.segment == segment))


def _where(connection: Connection, condition: ColumnElement[bool]) -> list[Erasure]:
    rows = connection.execute(select(*_c[Erasure._fields]).where(condition).order_by(_c.key))
    return [Erasure._make(row)._replace(subjects=json.loads(row.subjects), holds=json.loads(row.holds)) for row in rows]
