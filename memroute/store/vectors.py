"""Messages' vectors, and the backlog of messages that the trained models have yet to read.

A hot message's vectors have a byte for each dimension. A cold message keeps only their signs, a bit for each.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, text, update

from memroute.store import contents, state
from memroute.store.batches import MANY, MANY_KEYS, add_rows, rows_for, rows_for_keys, run_each, run_for
from memroute.store.tables import backlog, messages, postponed, vector_parts, vectors

MAIN, MULTILINGUAL = MODELS = range(2)
PART_MESSAGES = 1 << 13  # the vector index is written in parts, each for a range of this many message keys


class Vectors(NamedTuple):
    """One message's vectors as rows of int8, and the number of the model that made them."""

    model: int
    data: bytes
    are_signs: bool = False  # every value is 1 or -1, since the message is cold


class Embedded(NamedTuple):
    """A message's vectors as they are stored, with its channel and time. The vector index reads these."""

    message: int
    channel: int
    at: int
    data: bytes
    model: int = MAIN
    packed_dimensions: int | None = None


_c, _m = vectors.c, messages.c
_STORED = _c.data, _c.model, _c.packed_dimensions
_OF = select(_m.key, *_STORED).join(vectors, _c.key == _m.vector_key).where(_m.key.in_(MANY_KEYS)).order_by(_m.key)
_IN_PART = select(_m.key, _m.channel, _m.at, *_STORED).join(vectors, _c.key == _m.vector_key)
_IN_PART = _IN_PART.where(_m.key >= bindparam("start"), _m.key < bindparam("stop")).order_by(_m.key)
_HELD = select(_m.key, _m.vector_key).where(_m.key.in_(MANY), _m.vector_key.is_not(None))
_COLD = select(_m.key).where(_m.key.in_(MANY), _m.text_key.is_(None))
_POINT = update(messages).where(_m.key == bindparam("message"))
_ADVANCE_PART = text(
    "INSERT INTO vector_parts (part, version) VALUES (:part, 1) "
    "ON CONFLICT (part) DO UPDATE SET version = vector_parts.version + 1"
)
_NEWEST_WAITING = select(backlog.c.message).order_by(backlog.c.at.desc(), backlog.c.message.desc())
_NEWEST_WAITING = _NEWEST_WAITING.limit(bindparam("limit"))
_COUNT_POSTPONED = select(func.count()).select_from(select(postponed.c.message).limit(bindparam("limit")).subquery())
_DEQUEUE = [
    delete(queue).where(queue.c.at == bindparam("said_at"), queue.c.message == bindparam("key"))
    for queue in (backlog, postponed)
]


def of(connection: Connection, keys: Collection[int]) -> dict[int, Vectors]:
    found, packed = {}, dict[int, list[tuple[int, int, bytes]]]()
    for message, data, model, dimensions in rows_for_keys(connection, _OF, keys):
        found[message] = Vectors(model, data)
        if dimensions:
            packed.setdefault(dimensions, []).append((message, model, data))
    for dimensions, rows in packed.items():  # unpacked together, since a context call reads hundreds
        width, start = -(-dimensions // 8), 0
        signs = _unpacked(b"".join([data for _, _, data in rows]), dimensions)
        for message, model, data in rows:
            end = start + len(data) // width * dimensions
            found[message], start = Vectors(model, signs[start:end], True), end
    return found


def in_part(connection: Connection, part: int) -> list[Embedded]:
    rows = connection.execute(_IN_PART, {"start": part * PART_MESSAGES, "stop": (part + 1) * PART_MESSAGES})
    return list(map(Embedded._make, rows.all()))


def part_versions(connection: Connection) -> dict[int, int]:
    return {part: version for part, version in connection.execute(select(vector_parts))}  # noqa: C416


def put(connection: Connection, data: Mapping[int, Vectors]) -> None:
    """Store these messages' vectors in place of any that they have."""
    remove(connection, data)
    cold = {key for (key,) in rows_for(connection, _COLD, data)}
    dimensions = int(state.read(connection).model.rpartition("/")[2] or 0) if cold else 0
    rows = [_row(each, dimensions if key in cold else 0) for key, each in data.items()]
    keyed = zip(data, contents.add(connection, vectors, rows), strict=True)
    run_each(connection, _POINT, ({"message": message, "vector_key": key} for message, key in keyed))
    _advance_parts(connection, data)


def shrink(connection: Connection, keys: Collection[int]) -> None:
    """Keep only the signs of these messages' vectors. Call it once their texts have left the store."""
    put(connection, {key: each for key, each in of(connection, keys).items() if not each.are_signs})


def remove(connection: Connection, keys: Collection[int]) -> None:
    held = {message: key for message, key in rows_for(connection, _HELD, keys)}  # noqa: C416
    contents.blank(connection, vectors, held.values())
    run_for(connection, update(messages).where(_m.key.in_(MANY)).values(vector_key=None), held)
    _advance_parts(connection, held)


def remove_all(connection: Connection, model: int) -> None:
    made = select(_m.key).join(vectors, _c.key == _m.vector_key).where(_c.model == model)
    remove(connection, connection.execute(made).scalars().all())


def _advance_parts(connection: Connection, keys: Iterable[int]) -> None:
    run_each(connection, _ADVANCE_PART, ({"part": part} for part in {key // PART_MESSAGES for key in keys}))


def _row(each: Vectors, packed_dimensions: int) -> dict[str, Any]:
    data = each.data
    if packed_dimensions:
        data = np.packbits(np.frombuffer(data, np.int8).reshape(-1, packed_dimensions) > 0, axis=1).tobytes()
    return {"data": data, "model": each.model, "packed_dimensions": packed_dimensions or None}


def _unpacked(data: bytes, dimensions: int) -> bytes:
    """Rows of 1 and -1. A passage that was not worth a vector has no bit set, and becomes zeros again."""
    bits = np.frombuffer(data, np.uint8).reshape(-1, -(-dimensions // 8))
    signs = np.unpackbits(bits, axis=1, count=dimensions).view(np.int8) * np.int8(2) - np.int8(1)
    signs[~bits.any(axis=1)] = 0
    return signs.tobytes()


def enqueue(connection: Connection, waiting: Iterable[tuple[int, int]]) -> None:
    """Each is a message's time and key, here and in `dequeue`."""
    add_rows(connection, backlog, ({"at": at, "message": key} for at, key in waiting), if_new=True)


def dequeue(connection: Connection, done: Iterable[tuple[int, int]]) -> None:
    rows = [{"said_at": at, "key": key} for at, key in done]
    for statement in _DEQUEUE:
        run_each(connection, statement, rows)


def postpone(connection: Connection, waiting: Iterable[tuple[int, int]]) -> None:
    add_rows(connection, postponed, ({"at": at, "message": key} for at, key in waiting), if_new=True)


def resume_postponed(connection: Connection) -> None:
    is_queued = exists().where(backlog.c.at == postponed.c.at, backlog.c.message == postponed.c.message)
    connection.execute(insert(backlog).from_select(["at", "message"], select(postponed).where(~is_queued)))
    connection.execute(delete(postponed))


def count_postponed(connection: Connection, most: int) -> int:
    return connection.execute(_COUNT_POSTPONED, {"limit": most}).scalar_one()


def enqueue_all(connection: Connection, with_trait: int) -> None:
    connection.execute(delete(backlog))
    worth_reading = select(_m.at, _m.key).where(_m.traits.bitwise_and(with_trait) != 0)
    connection.execute(insert(backlog).from_select(["at", "message"], worth_reading))


def newest_waiting(connection: Connection, limit: int) -> list[int]:
    return list(connection.execute(_NEWEST_WAITING, {"limit": limit}).scalars())


def count_waiting(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(backlog)).scalar_one()
