"""One channel's messages backwards in time, filtered, with a bound on the rows that one page may pass over."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select, tuple_

from memroute.store import activity
from memroute.store.tables import messages

_MOST_PASSED = 20_000

_c = messages.c
_NEWEST_FIRST = (_c.at.desc(), _c.key.desc())


class DecisionPage(NamedTuple):
    decisions: dict[int, str | None]  # by message, newest first: the decision that a reply drew on
    next: Sequence[int] | None  # the (at, key) to go on before


def page(
    connection: Connection,
    channel: int,
    *,
    before: Sequence[int],
    since: int,
    topic: int | None,
    authors: Collection[str],
    limit: int,
) -> DecisionPage:
    """A page may be short, or empty, and still have a next one."""
    earlier = (_c.at <= before[0], tuple_(_c.at, _c.key) < tuple(before))
    query = select(_c.at, _c.key, _c.decision).where(*earlier, _c.block.is_not(None))
    floor = None
    # Adding 0 or "" to a column keeps the database off that column's index.
    if topic is not None:
        query = query.where(_c.topic == topic, _c.channel + 0 == channel)
        query = query.where((_c.author + "").in_(authors)) if authors else query
    elif not authors:
        query = query.where(_c.channel == channel)
    elif activity.count_by(connection, authors, _MOST_PASSED) < _MOST_PASSED:
        query = query.where(_c.author.in_(authors), _c.channel + 0 == channel)
    else:
        places = select(_c.at, _c.key).where(_c.channel == channel, _c.at >= since, *earlier).order_by(*_NEWEST_FIRST)
        floor = connection.execute(places.offset(_MOST_PASSED).limit(1)).first()
        query = query.where(_c.channel == channel, (_c.author + "").in_(authors))
        if floor:
            query, since = query.where(tuple_(_c.at, _c.key) >= tuple(floor)), floor.at
    rows = connection.execute(query.where(_c.at >= since).order_by(*_NEWEST_FIRST).limit(limit + 1)).all()
    following = rows[limit - 1] if len(rows) > limit else floor
    return DecisionPage({row.key: row.decision for row in rows[:limit]}, following[:2] if following else None)
