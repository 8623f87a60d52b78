"""The key points of compacted blocks."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, delete, insert, select, update

from memroute.store import provenance
from memroute.store.batches import MANY, rows_for, run_for
from memroute.store.provenance import Kind
from memroute.store.tables import keypoints
from memroute.text.parts import OWN, Attribution


class Point(NamedTuple):
    key: int
    block: int
    message: int
    kind: str
    corrected: bool
    text: str
    sources: Sequence[int]
    origin: Attribution = OWN


_c = keypoints.c
_IN_BLOCKS = select(keypoints).where(_c.block.in_(MANY)).order_by(_c.key)
_ADD = insert(keypoints).returning(_c.key, sort_by_parameter_order=True)


def add(connection: Connection, points: Sequence[Point]) -> None:
    """The points' own keys are ignored."""
    if not points:
        return
    rows = [
        {"block": p.block, "message": p.message, "kind": p.kind, "corrected": p.corrected, "text": p.text.encode()}
        | {"origin": _packed(p.origin)}
        for p in points
    ]
    keyed = zip(connection.execute(_ADD, rows).scalars().all(), points, strict=True)
    provenance.add(connection, Kind.KEYPOINT, ((key, source) for key, point in keyed for source in point.sources))


def in_blocks(connection: Connection, blocks: Collection[int]) -> list[Point]:
    rows = rows_for(connection, _IN_BLOCKS, blocks)
    sources = provenance.sources(connection, Kind.KEYPOINT, [row.key for row in rows])
    return [
        Point(key, block, message, kind, corrected, text.decode(), sources[key], _unpacked(origin))
        for key, block, message, kind, corrected, text, origin in rows
    ]


def attribute(connection: Connection, key: int, origin: Attribution) -> None:
    connection.execute(update(keypoints).where(_c.key == key).values(origin=_packed(origin)))


def correct(connection: Connection, key: int, text: str) -> None:
    connection.execute(update(keypoints).where(_c.key == key).values(text=text.encode(), corrected=True))


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(keypoints).where(_c.key.in_(MANY)), keys)
    provenance.remove(connection, Kind.KEYPOINT, keys)


def remove_citing(connection: Connection, messages: Collection[int]) -> None:
    remove(connection, provenance.drawing_on(connection, Kind.KEYPOINT, messages))


def _packed(origin: Attribution) -> bytes | None:
    return None if origin == OWN else orjson.dumps(tuple(origin))


def _unpacked(origin: bytes | None) -> Attribution:
    return Attribution(*orjson.loads(origin)) if origin else OWN
