"""The router's decisions, kept for a bounded time."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, delete, func, or_, select, update

from memroute import clock
from memroute.store import contents
from memroute.store.batches import MANY, add_rows, rows_for, run_for
from memroute.store.tables import decisions, explanations

MOST_KEPT = 100_000
_FEW = 8


class Decision(NamedTuple):
    """The logged record of one context call."""

    id: str
    at: int
    channel: str
    speaker: str
    milliseconds: float
    sources: list[int]
    blocks: list[int]
    explanation: bytes | None


_c = decisions.c
_EXPLANATION = select(explanations.c.explanation).where(explanations.c.key == _c.explanation_key).scalar_subquery()


def add(connection: Connection, made: Iterable[Decision]) -> None:
    rows = [d._asdict() | {"sources": _as_json(d.sources), "blocks": _as_json(d.blocks)} for d in made]
    explained = [{"explanation": row["explanation"]} for row in rows if row["explanation"] is not None]
    keys = iter(contents.add(connection, explanations, explained))
    for row in rows:
        row["explanation_key"] = None if row.pop("explanation") is None else next(keys)
    add_rows(connection, decisions, rows)


def _as_json(keys: list[int]) -> str:
    return orjson.dumps(keys).decode()


def explanation(connection: Connection, id: str) -> tuple[bool, bytes | None]:
    """Whether the decision is there, and its explanation unless an erasure took it."""
    row = connection.execute(select(_EXPLANATION).where(_c.id == id)).first()
    return row is not None, row[0] if row else None


def latest_explanations(connection: Connection, channel: str | None, limit: int) -> list[bytes]:
    return [explanation for _, explanation in page(connection, channel, clock.END, limit)]


def page(connection: Connection, channel: str | None, before: int, limit: int) -> list[tuple[int, bytes]]:
    """When each was made and its explanation, newest first."""
    query = select(_c.at, _EXPLANATION).where(_c.explanation_key.is_not(None), _c.at < before)
    query = query.where(_c.channel == channel) if channel else query
    return [(at, explanation) for at, explanation in connection.execute(query.order_by(_c.at.desc()).limit(limit))]


def latest_timings(connection: Connection, limit: int) -> list[tuple[str, int, float]]:
    """Each one's id, time and milliseconds, newest first."""
    query = select(_c.id, _c.at, _c.milliseconds).order_by(_c.at.desc()).limit(limit)
    return [(id, at, milliseconds) for id, at, milliseconds in connection.execute(query)]


def sources(connection: Connection, ids: Collection[str]) -> dict[str, list[int]]:
    rows = rows_for(connection, select(_c.id, _c.sources).where(_c.id.in_(MANY)), ids)
    return {id: orjson.loads(keys) for id, keys in rows}


def askers(connection: Connection, ids: Collection[str]) -> dict[str, tuple[str, int]]:
    """For whom each was made, and when."""
    rows = rows_for(connection, select(_c.id, _c.speaker, _c.at).where(_c.id.in_(MANY)), ids)
    return {id: (speaker, at) for id, speaker, at in rows}


def expire(connection: Connection, before: int) -> None:
    _remove(connection, _c.at < before)
    _remove(connection, _c.key <= select(func.max(_c.key) - MOST_KEPT).scalar_subquery())


def expire_in(connection: Connection, channels: Collection[str], before: int) -> None:
    _remove(connection, _c.channel.in_(list(channels)) & (_c.at < before))


def _remove(connection: Connection, condition: ColumnElement[bool]) -> None:
    removed = connection.execute(delete(decisions).where(condition).returning(_c.explanation_key))
    contents.blank(connection, explanations, removed.scalars().all())


def scrub(connection: Connection, blocks: set[int], askers: Collection[tuple[str | None, str | None]]) -> None:
    """Drop the explanations that read these blocks, or answered a (channel, speaker); None matches any."""
    query = select(_c.key, _c.explanation_key, _c.channel, _c.speaker, _c.blocks).where(_c.explanation_key.is_not(None))
    if 0 < len(blocks) + len(askers) <= _FEW:  # as for one deleted message: the database passes over most rows itself
        reading = (_c.blocks.contains(str(block)) for block in blocks)
        asking = (_c.speaker == speaker if speaker else _c.channel == channel for channel, speaker in askers)
        query = query.where(or_(*reading, *asking))
    touched = {
        key: explanation_key
        for key, explanation_key, channel, speaker, read in connection.execute(query)
        if any(asker in askers for asker in ((channel, speaker), (channel, None), (None, speaker)))
        or not blocks.isdisjoint(orjson.loads(read))
    }
    contents.blank(connection, explanations, touched.values())
    run_for(connection, update(decisions).where(_c.key.in_(MANY)).values(explanation_key=None, speaker=""), touched)
