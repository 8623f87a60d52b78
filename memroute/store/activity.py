"""Counts for operators. They read indexes of blocks and never the messages, so they stay quick in a large store."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from memroute import clock
from memroute.store.batches import MANY, rows_for
from memroute.store.tables import blocks, channels, messages


class Volume(NamedTuple):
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
_NAME = select(_m.name).where(_m.author == bindparam("author")).order_by(_m.at.desc(), _m.key.desc()).limit(20)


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


def latest_speakers(connection: Connection, messages_read: int) -> list[tuple[int, str, str]]:
    """The channel, author and name of the messages that arrived last, newest first."""
    query = select(_m.channel, _m.author, _m.name, _m.assistant).order_by(_m.key.desc()).limit(messages_read)
    return [
        (channel, author, name) for channel, author, name, is_bot in connection.execute(query) if author and not is_bot
    ]


def latest_name(connection: Connection, author: str) -> str | None:
    """Not every message bears one."""
    return next(filter(None, connection.execute(_NAME, {"author": author}).scalars().all()), None)
