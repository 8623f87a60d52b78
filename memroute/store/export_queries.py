"""The queries of an export, and of an import that restores or joins one."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Result,
    Select,
    bindparam,
    false,
    func,
    or_,
    select,
    true,
)

from memroute.store.batches import MANY, rows_for
from memroute.store.names import EVERYWHERE, Name
from memroute.store.reactions import ReactionRow
from memroute.store.statements import StatementOrigin
from memroute.store.tables import (
    blocks,
    cutoffs,
    extractions,
    messages,
    names,
    reactions,
    revisions,
    statements,
    stream,
)

_m = messages.c
_LIVE = _m.block.is_not(None)
_AROUND = (
    select(_m.key)
    .where(_m.channel.in_(MANY), _m.at >= bindparam("since"), _m.at <= bindparam("until"))
    .where(_m.key < bindparam("before"), _LIVE)
)
_KEYS = select(_m.id, _m.key).where(_m.channel == bindparam("channel"), _m.id.in_(MANY))


class ExportSelection(NamedTuple):
    """What to export: whole channels (None for all), plus whatever these authors said elsewhere."""

    channels: Collection[int] | None
    authors: Collection[str] = ()

    def whole(self, channel: ColumnElement[int]) -> ColumnElement[bool]:
        return true() if self.channels is None else channel.in_(self.channels)

    def takes(self, channel: ColumnElement[int], author: ColumnElement[str]) -> ColumnElement[bool]:
        return or_(self.whole(channel), author.in_(self.authors) if self.authors else false())

    def has_whole(self, channel: int) -> bool:
        return self.channels is None or channel in self.channels

    def has(self, channel: int, author: str) -> bool:
        return self.has_whole(channel) or author in self.authors


class Markers(NamedTuple):
    """The thread and the replied-to message that the platform gave for a message."""

    thread: str | None
    reply_to: str | None


def _scan(connection: Connection, query: Select[*tuple[Any, ...]]) -> Result[*tuple[Any, ...]]:
    """PostgreSQL would otherwise send all the rows at once."""
    return connection.execute(query, execution_options={"yield_per": 2000})


def count(connection: Connection, wanted: ExportSelection) -> int:
    return connection.execute(select(func.count()).where(_LIVE, wanted.takes(_m.channel, _m.author))).scalar_one()


def in_order(connection: Connection, wanted: ExportSelection) -> Iterator[tuple[int, int]]:
    """The key and size of each message, oldest first across the channels."""
    query = select(_m.key, _m.size).where(_LIVE, wanted.takes(_m.channel, _m.author)).order_by(_m.at, _m.key)
    yield from _scan(connection, query)


def replies(connection: Connection, wanted: ExportSelection) -> Iterator[int]:
    query = select(_m.key).where(_m.assistant | _m.traced, wanted.takes(_m.channel, _m.author)).order_by(_m.key)
    yield from _scan(connection, query).scalars()


def markers(connection: Connection, keys: Collection[int]) -> dict[int, Markers]:
    rows = rows_for(connection, select(_m.key, _m.thread, _m.reply_to).where(_m.key.in_(MANY)), keys)
    return {key: Markers(thread, reply_to) for key, thread, reply_to in rows}


def tombstones(connection: Connection, wanted: ExportSelection) -> Iterator[tuple[int, str]]:
    """The channel and id of each message that was erased, or is refused."""
    query = select(_m.channel, _m.id).where(~_LIVE, wanted.whole(_m.channel)).order_by(_m.channel, _m.id)
    yield from _scan(connection, query)


def early_edits(connection: Connection, wanted: ExportSelection) -> Iterator[tuple[int, str, int, bytes, bytes | None]]:
    """The channel, id, time, text and markup of each edit whose message has not arrived."""
    r = revisions.c
    has_arrived = select(_m.key).where(_m.channel == r.channel, _m.id == r.id).exists()
    query = select(r.channel, r.id, r.at, r.text, r.markup).where(wanted.whole(r.channel), ~has_arrived).order_by(r.key)
    yield from _scan(connection, query)


def reactions_in(connection: Connection, wanted: ExportSelection) -> Iterator[ReactionRow]:
    r = reactions.c
    query = select(reactions).where(wanted.takes(r.channel, r.author)).order_by(r.channel, r.id, r.emoji, r.author)
    yield from map(ReactionRow._make, _scan(connection, query))


def unapplied(connection: Connection, wanted: ExportSelection) -> Iterator[tuple[int, bytes]]:
    """The time and event of what waits on the stream or was set aside."""
    s = stream.c
    yield from _scan(connection, select(s.at, s.event).where(wanted.takes(s.channel, s.author)).order_by(s.key))


def statement_keys(connection: Connection, wanted: ExportSelection) -> Iterator[int]:
    s = statements.c
    yield from _scan(connection, select(s.key).where(wanted.takes(s.channel, s.author)).order_by(s.key)).scalars()


def inferred_keys(connection: Connection, wanted: ExportSelection) -> Iterator[int]:
    """Of the statements that an import would not find again, in the order in which they were said."""
    s = statements.c
    query = select(s.key).where(
        s.origin.in_([StatementOrigin.LLM.value, StatementOrigin.KEPT.value]), wanted.takes(s.channel, s.author)
    )
    yield from _scan(connection, query.order_by(s.at, s.message, s.key)).scalars()


def facts_found_in(connection: Connection, blocks: Collection[int]) -> dict[int, int]:
    """For each of these blocks that an LLM has read as it now stands."""
    e = extractions.c
    query = select(e.block, e.facts).where(e.block.in_(MANY), e.state == "completed")
    return {row.block: row.facts for row in rows_for(connection, query, blocks)}


def block_keys(connection: Connection, wanted: ExportSelection) -> Iterator[int]:
    b = blocks.c
    yield from _scan(connection, select(b.key).where(b.messages > 0, wanted.whole(b.channel)).order_by(b.key)).scalars()


def ids_of(connection: Connection, keys: Collection[int]) -> dict[int, str]:
    """Of erased messages too, like `keys_of`: one may have opened a topic that goes on."""
    return {row.key: row.id for row in rows_for(connection, select(_m.key, _m.id).where(_m.key.in_(MANY)), keys)}


def keys_of(connection: Connection, channel: int, ids: Collection[str]) -> dict[str, int]:
    return {row.id: row.key for row in rows_for(connection, _KEYS, ids, channel=channel)}


def given_names(connection: Connection, wanted: ExportSelection) -> Iterator[Name]:
    """The display names, grouped by speaker. Names listed by an operator or learned from a message are left out."""
    n = names.c
    query = select(names).where(n.channel != EVERYWHERE, n.source == 0, wanted.takes(n.channel, n.target))
    yield from map(Name._make, connection.execute(query.order_by(n.target, n.channel, n.label, n.alias)))


def all_cutoffs(connection: Connection) -> list[tuple[str, int]]:
    return list(connection.execute(select(cutoffs).order_by(cutoffs.c.subject)))


def channels_of(connection: Connection, authors: Collection[str]) -> set[int]:
    spoke = select(_m.channel).where(_m.author.in_(authors))
    return set(connection.execute(spoke.union(select(stream.c.channel).where(stream.c.author.in_(authors)))).scalars())


def speakers(connection: Connection, channel: int) -> set[str]:
    """The authors who have written in the channel, except the bot."""
    return set(
        connection.execute(select(_m.author).where(_m.channel == channel, _LIVE, ~_m.assistant).distinct()).scalars()
    )


def span(connection: Connection, channel: int) -> tuple[int, int] | None:
    """The times of the channel's first and last messages."""
    times = select(_m.at).where(_m.channel == channel, _LIVE).limit(1)
    first, last = (connection.execute(times.order_by(order)).scalar() for order in (_m.at.asc(), _m.at.desc()))
    return None if first is None or last is None else (first, last)


def around(connection: Connection, channels: Collection[int], since: int, until: int, before: int) -> list[int]:
    """The keys, lower than `before`, of the messages between these times."""
    return [key for (key,) in rows_for(connection, _AROUND, channels, since=since, until=until, before=before)]
