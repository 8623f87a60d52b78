"""Reactions to messages. A row holds one person's latest state for one emoji, so a removed reaction keeps its row."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from memroute.store.batches import MANY, MANY_KEYS, rows_for, rows_for_keys, run_for
from memroute.store.tables import messages, reactions

UNNAMED = ""  # the author of a row that counts those whom the platform does not name


class ReactionRow(NamedTuple):
    """One person's reaction to a message with one emoji."""

    channel: int
    id: str
    emoji: str
    author: str
    at: int
    total: int  # 0 once withdrawn


_c = reactions.c
_SAME = [_c[name] == bindparam(f"its_{name}") for name in ReactionRow._fields[:4]]
_FIND, _REMOVE = select(_c.at, _c.total).where(*_SAME), delete(reactions).where(*_SAME)
_ON_MESSAGES = (
    select(messages.c.key, _c.emoji, _c.at, _c.total)
    .join(reactions, (_c.channel == messages.c.channel) & (_c.id == messages.c.id))
    .where(messages.c.key.in_(MANY_KEYS), _c.total > 0)
    .order_by(_c.at, _c.emoji)
)


def put(connection: Connection, reaction: ReactionRow) -> bool:
    """False if it is a repeat, or older than what is known."""
    same = {f"its_{name}": value for name, value in zip(ReactionRow._fields[:4], reaction, strict=False)}
    if known := connection.execute(_FIND, same).first():
        if known.at > reaction.at or (known.at, known.total) == (reaction.at, reaction.total):
            return False
        connection.execute(_REMOVE, same)
    connection.execute(insert(reactions), reaction._asdict())
    return True


def counts(connection: Connection, keys: Collection[int], until: int) -> dict[int, dict[str, int]]:
    """For each of these messages that has any: how many reacted with each emoji, the commonest first."""
    found = defaultdict[int, Counter[str]](Counter)
    for key, emoji, at, total in rows_for_keys(connection, _ON_MESSAGES, keys):
        if at <= until:
            found[key][emoji] += total
    return {key: dict(totals.most_common()) for key, totals in found.items()}


def unnamed_emoji(connection: Connection, channel: int, id: str) -> list[str]:
    query = select(_c.emoji).where(_c.channel == channel, _c.id == id, _c.author == UNNAMED, _c.total > 0)
    return list(connection.execute(query).scalars())


def about(connection: Connection, channel: int, ids: Collection[str]) -> list[ReactionRow]:
    query = select(reactions).where(_c.channel == channel, _c.id.in_(MANY))
    return list(map(ReactionRow._make, rows_for(connection, query, ids)))


def remove_about(connection: Connection, channel: int, ids: Collection[str]) -> None:
    run_for(connection, delete(reactions).where(_c.channel == channel, _c.id.in_(MANY)), ids)


def remove_from(connection: Connection, authors: Collection[str], channels: Collection[int]) -> None:
    connection.execute(delete(reactions).where(_c.author.in_(authors) | _c.channel.in_(channels)))
