"""Messages' vectors, and the backlog of messages that the trained models have yet to read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from memroute.store import dialect
from memroute.store.batches import MANY, MANY_KEYS, rows_for_keys, run_each, run_for
from memroute.store.tables import backlog, messages, vectors


class Embedded(NamedTuple):
    key: int
    message: int
    channel: int
    at: int
    data: bytes


_c, _m = vectors.c, messages.c
_OF = select(_c.message, _c.data).where(_c.message.in_(MANY_KEYS)).order_by(_c.message)
_AFTER = select(_c.key, _c.message, _m.channel, _m.at, _c.data).join(messages, _m.key == _c.message)
_AFTER = _AFTER.where(_c.key > bindparam("after")).order_by(_c.key)
_ENQUEUE = dialect.insert_new(backlog)
_DEQUEUE = delete(backlog).where(backlog.c.at == bindparam("said_at"), backlog.c.message == bindparam("key"))


def of(connection: Connection, keys: Collection[int]) -> dict[int, bytes]:
    return {message: data for message, data in rows_for_keys(connection, _OF, keys)}  # noqa: C416


def after(connection: Connection, key: int) -> Iterator[Embedded]:
    return map(Embedded._make, connection.execute(_AFTER, {"after": key}, execution_options={"yield_per": 2000}))


def head(connection: Connection) -> int:
    key: int = connection.execute(select(func.coalesce(func.max(_c.key), 0))).scalar_one()
    return key


def put(connection: Connection, data: Mapping[int, bytes]) -> None:
    remove(connection, data)
    run_each(connection, insert(vectors), ({"message": key, "data": value} for key, value in data.items()))


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(vectors).where(_c.message.in_(MANY)), keys)


def remove_all(connection: Connection) -> None:
    connection.execute(delete(vectors))


def enqueue(connection: Connection, waiting: Iterable[tuple[int, int]]) -> None:
    """Each is a message's time and key, here and in `dequeue`."""
    run_each(connection, _ENQUEUE, ({"at": at, "message": key} for at, key in waiting))


def dequeue(connection: Connection, done: Iterable[tuple[int, int]]) -> None:
    run_each(connection, _DEQUEUE, ({"said_at": at, "key": key} for at, key in done))


def enqueue_all(connection: Connection, with_trait: int) -> None:
    connection.execute(delete(backlog))
    worth_reading = select(_m.at, _m.key).where(_m.traits.bitwise_and(with_trait) != 0)
    connection.execute(insert(backlog).from_select(["at", "message"], worth_reading))


def newest_waiting(connection: Connection, limit: int) -> list[int]:
    query = select(backlog.c.message).order_by(backlog.c.at.desc(), backlog.c.message.desc()).limit(limit)
    return list(connection.execute(query).scalars())


def count_waiting(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(backlog)).scalar_one()
