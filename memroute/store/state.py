"""The store's counters."""

from typing import NamedTuple

from sqlalchemy import Connection, select, update

from memroute.store.tables import state


class State(NamedTuple):
    """The single row of `state`. The columns are explained in `tables.py`."""

    store: str
    feed: int
    audience: int
    purged: int
    model: str
    pipelines: str
    compacted_at: int


_READ = select(*state.c[State._fields])
_ADVANCE_FEED = update(state).values(feed=state.c.feed + 1).returning(state.c.feed)


def read(connection: Connection) -> State:
    return State(*connection.execute(_READ).one())


def advance_feed(connection: Connection) -> int:
    feed: int = connection.execute(_ADVANCE_FEED).scalar_one()
    return feed


def note_audience_change(connection: Connection) -> None:
    connection.execute(update(state).values(audience=state.c.audience + 1))


def outdate_indexes(connection: Connection) -> None:
    """Note that every index committed so far may hold erased words."""
    connection.execute(update(state).values(purged=advance_feed(connection)))


def set_models(connection: Connection, model: str, pipelines: str) -> None:
    connection.execute(update(state).values(model=model, pipelines=pipelines))


def note_compaction(connection: Connection, at: int) -> None:
    connection.execute(update(state).values(compacted_at=at))


def rename(connection: Connection, store: str) -> None:
    connection.execute(update(state).values(store=store))
