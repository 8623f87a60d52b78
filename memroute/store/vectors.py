"""Messages' vectors, and the backlog of messages that the trained models have yet to read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select

from memroute.store import dialect
from memroute.store.batches import MANY, MANY_KEYS, rows_for_keys, run_each, run_for
from memroute.store.tables import backlog, messages, postponed, vectors

MAIN, MULTILINGUAL = MODELS = range(2)


class Vectors(NamedTuple):
    """One message's quantised vectors, and the number of the model that made them."""

    model: int
    data: bytes


class Embedded(NamedTuple):
    """A message's vectors with its channel and time, as the vector index reads them."""

    key: int
    message: int
    channel: int
    at: int
    data: bytes
    model: int = MAIN


_c, _m = vectors.c, messages.c
_OF = select(_c.message, _c.model, _c.data).where(_c.message.in_(MANY_KEYS)).order_by(_c.message)
_AFTER = select(_c.key, _c.message, _m.channel, _m.at, _c.data, _c.model).join(messages, _m.key == _c.message)
_AFTER = _AFTER.where(_c.key > bindparam("after")).order_by(_c.key)
_ENQUEUE, _POSTPONE = dialect.insert_new(backlog), dialect.insert_new(postponed)
_DEQUEUE = [
    delete(queue).where(queue.c.at == bindparam("said_at"), queue.c.message == bindparam("key"))
    for queue in (backlog, postponed)
]


def of(connection: Connection, keys: Collection[int]) -> dict[int, Vectors]:
    return {message: Vectors(model, data) for message, model, data in rows_for_keys(connection, _OF, keys)}


def after(connection: Connection, key: int) -> Iterator[Embedded]:
    return map(Embedded._make, connection.execute(_AFTER, {"after": key}, execution_options={"yield_per": 2000}))


def head(connection: Connection) -> int:
    key: int = connection.execute(select(func.coalesce(func.max(_c.key), 0))).scalar_one()
    return key


def put(connection: Connection, data: Mapping[int, Vectors]) -> None:
    remove(connection, data)
    run_each(connection, insert(vectors), ({"message": key, **value._asdict()} for key, value in data.items()))


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(vectors).where(_c.message.in_(MANY)), keys)


def remove_all(connection: Connection, model: int) -> None:
    connection.execute(delete(vectors).where(_c.model == model))


def enqueue(connection: Connection, waiting: Iterable[tuple[int, int]]) -> None:
    """Each is a message's time and key, here and in `dequeue`."""
    run_each(connection, _ENQUEUE, ({"at": at, "message": key} for at, key in waiting))


def dequeue(connection: Connection, done: Iterable[tuple[int, int]]) -> None:
    rows = [{"said_at": at, "key": key} for at, key in done]
    for statement in _DEQUEUE:
        run_each(connection, statement, rows)


def postpone(connection: Connection, waiting: Iterable[tuple[int, int]]) -> None:
    run_each(connection, _POSTPONE, ({"at": at, "message": key} for at, key in waiting))


def resume_postponed(connection: Connection) -> None:
    is_queued = exists().where(backlog.c.at == postponed.c.at, backlog.c.message == postponed.c.message)
    connection.execute(insert(backlog).from_select(["at", "message"], select(postponed).where(~is_queued)))
    connection.execute(delete(postponed))


def count_postponed(connection: Connection, most: int) -> int:
    first = select(postponed.c.message).limit(most).subquery()
    return connection.execute(select(func.count()).select_from(first)).scalar_one()


def enqueue_all(connection: Connection, with_trait: int) -> None:
    connection.execute(delete(backlog))
    worth_reading = select(_m.at, _m.key).where(_m.traits.bitwise_and(with_trait) != 0)
    connection.execute(insert(backlog).from_select(["at", "message"], worth_reading))


def newest_waiting(connection: Connection, limit: int) -> list[int]:
    query = select(backlog.c.message).order_by(backlog.c.at.desc(), backlog.c.message.desc()).limit(limit)
    return list(connection.execute(query).scalars())


def count_waiting(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(backlog)).scalar_one()
