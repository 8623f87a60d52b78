"""Block rows. Every change gives a block a higher version, which is how an index finds what has changed (the feed)."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, select, update

from memroute.clock import END
from memroute.store import state
from memroute.store.batches import MANY, MANY_KEYS, add_rows, rows_for, rows_for_keys, run_each, run_for
from memroute.store.tables import annotations, blocks, messages, outdated_blocks


class Block(NamedTuple):
    """A row of `blocks`: a run of messages in one topic, which is the unit of indexing and compaction."""

    key: int
    channel: int
    number: int
    topic: int
    version: int = 0
    first_at: int = 0
    last_at: int = 0
    messages: int = 0
    size: int = 0
    hot: int = 0
    held_until: int = 0
    generator: str | None = None
    segment: str | None = None
    offset: int | None = None
    length: int | None = None
    checksum: str | None = None


class IndexedBlock(NamedTuple):
    """A block as an index sees it. One with no terms is empty, and leaves the index."""

    key: int
    channel: int
    first_at: int
    last_at: int
    terms: str


class Totals(NamedTuple):
    """One channel's message and block counts, text size and latest time."""

    messages: int
    hot: int
    blocks: int
    size: int
    last_at: int


_c, _m = blocks.c, messages.c
_ALL = select(blocks)
_COMPACTED = _c.segment.is_not(None) | (_c.hot < _c.messages)
_BY_KEY = _ALL.where(_c.key.in_(MANY)).order_by(_c.key)
_NUMBERS = select(_c.key, _c.channel, _c.number).where(_c.key.in_(MANY_KEYS)).order_by(_c.key)
_LAST_OF_TOPICS = _ALL.where(_c.key.in_(select(func.max(_c.key)).where(_c.topic.in_(MANY)).group_by(_c.topic)))
_NEXT = select(
    select(func.coalesce(func.max(_c.key), 0) + 1).scalar_subquery(),
    select(func.coalesce(func.max(_c.number), 0) + 1).where(_c.channel == bindparam("channel")).scalar_subquery(),
)
_MESSAGE_TERMS = annotations.c.terms + "by:" + func.replace(_m.author, " ", "_")  # as `author_term` has it
_TERMS = select(func.coalesce(func.aggregate_strings(_MESSAGE_TERMS, ""), "")).where(_m.block == _c.key)
_TERMS = _TERMS.join_from(messages, annotations, annotations.c.key == _m.annotation_key)
_INDEXED = select(_c.key, _c.channel, _c.first_at, _c.last_at, _TERMS.scalar_subquery())
_CHANGED = _INDEXED.where(_c.version > bindparam("after")).order_by(_c.version, _c.key)
_CHANGED_CHANNELS = select(_c.channel).where(_c.version > bindparam("after"))
_COUNT_CHANGED = select(func.count()).where(_c.version > bindparam("after"))
_BETWEEN = _INDEXED.where(_c.key >= bindparam("start"), _c.key < bindparam("stop")).order_by(_c.key)


def _summed(value: ColumnElement[Any]) -> ColumnElement[Any]:
    return select(func.coalesce(value, 0)).where(_m.block == _c.key).scalar_subquery()


_REFRESH = (
    update(blocks)
    .where(_c.key.in_(MANY))
    .values(
        version=bindparam("feed"),
        first_at=_summed(func.min(_m.at)),
        last_at=_summed(func.max(_m.at)),
        messages=_summed(func.count()),
        size=_summed(func.sum(_m.size)),
        hot=_summed(func.count(_m.text_key)),
    )
)


def author_term(author: str) -> str:
    return "by:" + author.replace(" ", "_")


def next_key_and_number(connection: Connection, channel: int) -> tuple[int, int]:
    key, number = connection.execute(_NEXT, {"channel": channel}).one()
    return key, number


def add(connection: Connection, new: Iterable[Block]) -> None:
    add_rows(connection, blocks, (block._asdict() for block in new))


def change(connection: Connection, rows: Iterable[dict[str, Any]]) -> None:
    """Each row holds `block`, a key, and the same columns to set."""
    run_each(connection, update(blocks).where(_c.key == bindparam("block")), rows)


def hold(connection: Connection, keys: Collection[int], until: int) -> None:
    """Exempt these blocks from scheduled compaction until at least `until`."""
    run_for(connection, update(blocks).where(_c.key.in_(MANY), _c.held_until < until).values(held_until=until), keys)


def refresh(connection: Connection, keys: Collection[int]) -> None:
    """After their messages have changed: count them again and put them on the change feed."""
    if keys:
        run_for(connection, _REFRESH, keys, feed=state.advance_feed(connection))


def changed_since(connection: Connection, version: int) -> Iterator[IndexedBlock]:
    return map(
        IndexedBlock._make, connection.execute(_CHANGED, {"after": version}, execution_options={"yield_per": 200})
    )


def keys_changed_since(connection: Connection, version: int) -> list[int]:
    return list(connection.execute(select(_c.key).where(_c.version > version)).scalars())


def channels_changed_since(connection: Connection, version: int) -> set[int]:
    return set(connection.execute(_CHANGED_CHANNELS, {"after": version}).scalars())


def indexed_between(connection: Connection, start: int, stop: int) -> Iterator[IndexedBlock]:
    """The blocks whose keys are from `start` up to but not including `stop`, in order."""
    return map(IndexedBlock._make, connection.execute(_BETWEEN, {"start": start, "stop": stop}).all())


def count_changed_since(connection: Connection, version: int) -> int:
    return connection.execute(_COUNT_CHANGED, {"after": version}).scalar_one()


def by_key(connection: Connection, keys: Collection[int]) -> dict[int, Block]:
    return {row.key: Block._make(row) for row in rows_for(connection, _BY_KEY, keys)}


def numbers(connection: Connection, keys: Collection[int]) -> dict[int, tuple[int, int]]:
    """The channel and number of each."""
    return {key: (channel, number) for key, channel, number in rows_for_keys(connection, _NUMBERS, keys)}


def by_number(connection: Connection, channel: int, number: int) -> Block | None:
    return next(iter(_where(connection, (_c.channel == channel) & (_c.number == number), 1)), None)


def last_of_topics(connection: Connection, topics: Collection[int]) -> dict[int, Block]:
    return {row.topic: Block._make(row) for row in rows_for(connection, _LAST_OF_TOPICS, topics)}


def page(connection: Connection, channel: int, after_number: int, limit: int) -> list[Block]:
    query = _ALL.where(_c.channel == channel, _c.number > after_number, _c.messages > 0).order_by(_c.number)
    return list(map(Block._make, connection.execute(query.limit(limit))))


def latest_topics(connection: Connection, channel: int, limit: int) -> list[int]:
    query = select(_c.topic).where(_c.channel == channel, _c.messages > 0).group_by(_c.topic)
    return list(connection.execute(query.order_by(func.max(_c.last_at).desc(), _c.topic).limit(limit)).scalars())


def totals(connection: Connection) -> dict[int, Totals]:
    """For each channel that has messages."""
    sums = (func.sum(_c.messages), func.sum(_c.hot), func.count(), func.sum(_c.size), func.max(_c.last_at))
    query = select(_c.channel, *sums).where(_c.messages > 0).group_by(_c.channel).order_by(_c.channel)
    return {row[0]: Totals._make(row[1:]) for row in connection.execute(query)}


def not_all_cold(connection: Connection, before: int = END) -> list[Block]:
    return _where(connection, (_c.hot > 0) & (_c.last_at < before))


def in_segment(connection: Connection, segment: str) -> list[Block]:
    return _where(connection, _c.segment == segment)


def compacted(connection: Connection, after: int, limit: int) -> list[Block]:
    return _where(connection, _COMPACTED & (_c.key > after), limit)


def count_compacted(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(_COMPACTED)).scalar_one()


def segments(connection: Connection) -> list[str]:
    return sorted(connection.execute(select(_c.segment).where(_c.segment.is_not(None)).distinct()).scalars())


def _where(connection: Connection, condition: ColumnElement[bool], limit: int | None = None) -> list[Block]:
    return list(map(Block._make, connection.execute(_ALL.where(condition).order_by(_c.key).limit(limit))))


def outdated(connection: Connection, among: Collection[int] | None = None) -> list[int]:
    """The blocks that have to be read again, such as those that an earlier release stored."""
    query = select(outdated_blocks).order_by(outdated_blocks.c.block)
    query = query if among is None else query.where(outdated_blocks.c.block.in_(among))
    return list(connection.execute(query).scalars())


def mark_outdated(connection: Connection, keys: Collection[int]) -> None:
    add_rows(connection, outdated_blocks, ({"block": key} for key in keys), if_new=True)


def mark_all_outdated(connection: Connection) -> None:
    mark_outdated(connection, connection.execute(select(blocks.c.key).where(blocks.c.messages > 0)).scalars().all())


def mark_current(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(outdated_blocks).where(outdated_blocks.c.block.in_(MANY)), keys)
