"""Queries for the console and status reports: message counts, recent activity and a channel's timeline.

Each reads an index or a bounded number of rows, so it stays fast in a large store.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select, tuple_

from memroute import clock
from memroute.store.batches import MANY, rows_for
from memroute.store.names import DISPLAY_NAME
from memroute.store.tables import blocks, channels, decisions, messages


class Volume(NamedTuple):
    """Counts of messages, of those whose text is still in the store (`hot`), and of blocks."""

    messages: int = 0
    hot: int = 0
    blocks: int = 0


_c, _m = blocks.c, messages.c
_LIVE = _c.messages > 0
_SUMS = (func.coalesce(func.sum(_c.messages), 0), func.coalesce(func.sum(_c.hot), 0), func.count())
_BETWEEN = select(*_SUMS).where(_LIVE, _c.last_at >= bindparam("start"), _c.last_at < bindparam("end"))
_OF_CHANNELS = select(_c.channel, *_SUMS).where(_LIVE, _c.channel.in_(MANY)).group_by(_c.channel)
_LATEST = select(_c.last_at).where(_LIVE).order_by(_c.last_at.desc()).limit(1)
_LATEST_OF_EACH = select(channels.c.key, _LATEST.where(_c.channel == channels.c.key).scalar_subquery()).order_by("key")
_NAME = select(DISPLAY_NAME).where(_m.author == bindparam("author")).order_by(_m.at.desc(), _m.key.desc()).limit(20)


def between(connection: Connection, start: int = clock.BEGINNING, end: int = clock.END) -> Volume:
    """The blocks that ended in this span."""
    return Volume._make(connection.execute(_BETWEEN, {"start": start, "end": end}).one())


def of_channels(connection: Connection, keys: Collection[int]) -> dict[int, Volume]:
    found = {row[0]: Volume._make(row[1:]) for row in rows_for(connection, _OF_CHANNELS, keys)}
    return {key: found.get(key, Volume()) for key in keys}


def latest(connection: Connection, until: int) -> int | None:
    return connection.execute(_LATEST.where(_c.last_at <= until)).scalar()


def latest_of_each(connection: Connection) -> dict[int, int]:
    """When each channel that has messages had its last."""
    return {key: at for key, at in connection.execute(_LATEST_OF_EACH).all() if at is not None}


def count_by(connection: Connection, authors: Collection[str], most: int | None = None) -> int:
    """How many messages these authors have, from an index alone."""
    written = select(_m.at).where(_m.author.in_(authors)).limit(most).subquery()
    return connection.execute(select(func.count()).select_from(written)).scalar_one()


def speakers_by_channel(connection: Connection, people: Collection[str]) -> dict[int, set[str]]:
    """Which of these people have written in each channel, or have lately been answered there."""
    wrote = select(_m.channel, _m.author).where(_m.author.in_(MANY))
    asked = select(channels.c.key, decisions.c.speaker).where(
        channels.c.address == decisions.c.channel, decisions.c.speaker.in_(MANY)
    )
    found: dict[int, set[str]] = {}
    for query in (wrote, asked):
        for channel, person in rows_for(connection, query.distinct(), people):
            found.setdefault(channel, set()).add(person)
    return found


def latest_speakers(connection: Connection, messages_read: int) -> list[tuple[int, str, str]]:
    """The channel, author and name of the messages that arrived last, newest first."""
    query = select(_m.channel, _m.author, DISPLAY_NAME, _m.assistant).order_by(_m.key.desc()).limit(messages_read)
    return [
        (channel, author, name) for channel, author, name, is_bot in connection.execute(query) if author and not is_bot
    ]


def latest_with_trait(connection: Connection, trait: int, before: int, limit: int) -> list[int]:
    """The keys of the messages with this trait that arrived last before the key `before`. No index helps with it."""
    query = select(_m.key).where(_m.traits.bitwise_and(trait) != 0, _m.key < before)
    return list(connection.execute(query.order_by(_m.key.desc()).limit(limit)).scalars())


def latest_name(connection: Connection, author: str) -> str | None:
    """The author's most recent display name. Not every message has one."""
    return next(filter(None, connection.execute(_NAME, {"author": author}).scalars().all()), None)


_MOST_PASSED = 20_000

_NEWEST_FIRST = (_m.at.desc(), _m.key.desc())


class TimelinePage(NamedTuple):
    """One page of a channel's messages, newest first."""

    decisions: dict[int, str | None]  # by message, newest first: the decision that a reply used
    next: Sequence[int] | None  # the (at, key) to go on before


def timeline_page(
    connection: Connection,
    channel: int,
    *,
    before: Sequence[int],
    since: int,
    topic: int | None,
    authors: Collection[str],
    limit: int,
) -> TimelinePage:
    """A page of a channel's messages, going back in time.

    The number of rows scanned is limited, so a page may be short or empty and still have a next one.
    """
    earlier = (_m.at <= before[0], tuple_(_m.at, _m.key) < tuple(before))
    query = select(_m.at, _m.key, _m.decision).where(*earlier, _m.block.is_not(None))
    floor = None
    # Adding 0 or "" to a column keeps the database off that column's index.
    if topic is not None:
        query = query.where(_m.topic == topic, _m.channel + 0 == channel)
        query = query.where((_m.author + "").in_(authors)) if authors else query
    elif not authors:
        query = query.where(_m.channel == channel)
    elif count_by(connection, authors, _MOST_PASSED) < _MOST_PASSED:
        query = query.where(_m.author.in_(authors), _m.channel + 0 == channel)
    else:
        places = select(_m.at, _m.key).where(_m.channel == channel, _m.at >= since, *earlier).order_by(*_NEWEST_FIRST)
        floor = connection.execute(places.offset(_MOST_PASSED).limit(1)).first()
        query = query.where(_m.channel == channel, (_m.author + "").in_(authors))
        if floor:
            query, since = query.where(tuple_(_m.at, _m.key) >= tuple(floor)), floor.at
    rows = connection.execute(query.where(_m.at >= since).order_by(*_NEWEST_FIRST).limit(limit + 1)).all()
    following = rows[limit - 1] if len(rows) > limit else floor
    return TimelinePage({row.key: row.decision for row in rows[:limit]}, following[:2] if following else None)
