"""The key points of compacted blocks, and the queue of blocks to review because their key points dropped details."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, delete, func, insert, select, update

from memroute.store import contents, provenance
from memroute.store.batches import MANY, add_rows, rows_for, run_for
from memroute.store.blocks import Block
from memroute.store.provenance import Kind
from memroute.store.tables import blocks, keypoint_texts, keypoints, reviews
from memroute.text.parts import OWN, Attribution


class Point(NamedTuple):
    """A stored key point, with the keys of the messages that it cites."""

    key: int
    block: int
    message: int
    kind: str
    corrected: bool
    text: str
    sources: Sequence[int]
    origin: Attribution = OWN


_c, _t = keypoints.c, keypoint_texts.c
_ALL = select(_c.key, _c.block, _c.message, _c.kind, _c.corrected, _t.text, _t.origin)
_ALL = _ALL.outerjoin(keypoint_texts, _t.key == _c.text_key)
_IN_BLOCKS = _ALL.where(_c.block.in_(MANY)).order_by(_c.key)
_ADD = insert(keypoints).returning(_c.key, sort_by_parameter_order=True)


def add(connection: Connection, points: Sequence[Point]) -> None:
    """The points' own keys are ignored."""
    if not points:
        return
    texts = [{"text": point.text.encode(), "origin": _packed(point.origin)} for point in points]
    rows = [
        {"block": p.block, "message": p.message, "kind": p.kind, "corrected": p.corrected, "text_key": text_key}
        for p, text_key in zip(points, contents.add(connection, keypoint_texts, texts), strict=True)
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
    _replace_text(connection, key, origin=_packed(origin))


def correct(connection: Connection, key: int, text: str) -> None:
    _replace_text(connection, key, text=text.encode())
    connection.execute(update(keypoints).where(_c.key == key).values(corrected=True))


def _replace_text(connection: Connection, key: int, **changed: bytes | None) -> None:
    old = connection.execute(_ALL.add_columns(_c.text_key).where(_c.key == key)).one()
    contents.blank(connection, keypoint_texts, [old.text_key])
    [new] = contents.add(connection, keypoint_texts, [{"text": old.text, "origin": old.origin} | changed])
    connection.execute(update(keypoints).where(_c.key == key).values(text_key=new))


def remove(connection: Connection, keys: Collection[int]) -> None:
    found = rows_for(connection, select(_c.text_key).where(_c.key.in_(MANY)), keys)
    contents.blank(connection, keypoint_texts, [text_key for (text_key,) in found])
    run_for(connection, delete(keypoints).where(_c.key.in_(MANY)), keys)
    provenance.remove(connection, Kind.KEYPOINT, keys)


def remove_citing(connection: Connection, messages: Collection[int]) -> None:
    remove(connection, provenance.citing(connection, Kind.KEYPOINT, messages))


def _packed(origin: Attribution) -> bytes | None:
    return None if origin == OWN else orjson.dumps(tuple(origin))


def _unpacked(origin: bytes | None) -> Attribution:
    return Attribution(*orjson.loads(origin)) if origin else OWN


_r = reviews.c
# A block that was restored or emptied since has nothing left to review.
_TO_REVIEW = (
    select(_r.block, _r.dropped)
    .where(select(blocks.c.generator).where(blocks.c.key == _r.block, blocks.c.messages > 0).scalar_subquery() != "")
    .order_by(_r.dropped.desc(), _r.block.desc())
)


def queue_reviews(connection: Connection, dropped: Mapping[int, int]) -> None:
    """Queue blocks for review. `dropped` gives how many names, numbers and dates each one has just lost."""
    remove_reviews(connection, dropped)
    add_rows(connection, reviews, ({"block": key, "dropped": count} for key, count in dropped.items() if count))


def remove_reviews(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(reviews).where(_r.block.in_(MANY)), keys)


def reviews_page(connection: Connection, offset: int, limit: int) -> dict[int, int]:
    """The blocks to review and how many details each dropped, the most first."""
    return {block: dropped for block, dropped in connection.execute(_TO_REVIEW.offset(offset).limit(limit))}  # noqa: C416


def count_reviews(connection: Connection, most: int) -> int:
    return connection.execute(select(func.count()).select_from(_TO_REVIEW.limit(most).subquery())).scalar_one()


def awaits_review(connection: Connection, block: int) -> bool:
    return connection.execute(_TO_REVIEW.where(_r.block == block)).first() is not None


def neighbouring_blocks(connection: Connection, block: Block) -> tuple[int | None, int | None]:
    """The numbers of the blocks before and after it in its channel."""
    number = blocks.c.number
    near = select(number).where(blocks.c.channel == block.channel, blocks.c.messages > 0).limit(1)
    return (
        connection.execute(near.where(number < block.number).order_by(number.desc())).scalar(),
        connection.execute(near.where(number > block.number).order_by(number)).scalar(),
    )
