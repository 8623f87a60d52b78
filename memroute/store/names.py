"""What people and things are called, and in which channel that was learned."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Text, bindparam, cast, delete, exists, func, literal, select

from memroute.clock import BEGINNING, END
from memroute.store.batches import MANY, add_rows, rows_for, run_each, run_for
from memroute.store.tables import annotations, messages, names

EVERYWHERE = 0


class Name(NamedTuple):
    """An alias of a person or thing, and the channel and message in which it was learned."""

    alias: str
    target: str  # an identity for a person, or else the entity's name
    channel: int
    kind: str
    label: str
    source: int = 0


class NameUsage(NamedTuple):
    """One name with all the channels that know it. An active person's name may be known in hundreds."""

    alias: str
    target: str
    kind: str
    label: str
    source: int
    listed_channels: str

    def channels(self) -> Iterator[int]:
        return map(int, self.listed_channels.split())


_c, _m = names.c, messages.c
_CALLED = select(names).where(_c.alias.in_(MANY)).order_by(_c.alias, _c.target, _c.channel)
_OF = select(names).where(_c.target.in_(MANY)).order_by(_c.target, _c.channel, _c.alias)
_USED = _c.alias, _c.target, _c.kind, _c.label, _c.source
_USAGES = select(*_USED, func.aggregate_strings(cast(_c.channel, Text), " ")).group_by(*_USED).order_by(*_USED)
_USAGES_CALLED, _USAGES_OF = _USAGES.where(_c.alias.in_(MANY)), _USAGES.where(_c.target.in_(MANY))
DISPLAY_NAME = select(annotations.c.name).where(annotations.c.key == _m.annotation_key).scalar_subquery()
_NAME_USED = select(_m.key).where(
    _m.author == bindparam("author"),
    _m.at.between(bindparam("since"), bindparam("until")),
    _m.channel + 0 == bindparam("channel"),
    bindparam("name") == DISPLAY_NAME,
)


def add(connection: Connection, learned: Iterable[Name]) -> None:
    add_rows(connection, names, (name._asdict() for name in learned), if_new=True)


def called(connection: Connection, aliases: Collection[str], *, anywhere: bool = False) -> list[Name]:
    return list(map(Name._make, rows_for(connection, _anywhere(_CALLED) if anywhere else _CALLED, aliases)))


def of(connection: Connection, targets: Collection[str], *, anywhere: bool = False) -> list[Name]:
    return list(map(Name._make, rows_for(connection, _anywhere(_OF) if anywhere else _OF, targets)))


def usages_called(connection: Connection, aliases: Collection[str]) -> list[NameUsage]:
    return list(map(NameUsage._make, rows_for(connection, _USAGES_CALLED, aliases)))


def usages_of(connection: Connection, targets: Collection[str]) -> list[NameUsage]:
    return list(map(NameUsage._make, rows_for(connection, _USAGES_OF, targets)))


def has_used_name(
    connection: Connection, channel: int, author: str, name: str, since: int = BEGINNING, until: int = END
) -> bool:
    """Whether they have written there under this display name."""
    wanted = {"channel": channel, "author": author, "name": name, "since": since, "until": until}
    return connection.execute(_NAME_USED.limit(1), wanted).first() is not None


def people(connection: Connection) -> dict[str, str]:
    """One display name for each identity that has any."""
    query = select(_c.target, func.max(_c.label)).where(_c.kind == "person").group_by(_c.target)
    return {identity: name for identity, name in connection.execute(query)}  # noqa: C416


def operator_list(connection: Connection) -> list[Name]:
    return sorted(map(Name._make, connection.execute(select(names).where(_c.channel == EVERYWHERE))))


def withdraw(connection: Connection, target: str) -> None:
    connection.execute(delete(names).where(_c.target == target, _c.channel == EVERYWHERE))


def forget_taught_by(connection: Connection, sources: Collection[int]) -> None:
    run_for(connection, delete(names).where(_c.source > 0, _c.source.in_(MANY)), sources)


def forget_unused(connection: Connection, speakers: Collection[tuple[str, int]]) -> None:
    """For each (author, channel), drop the display names that no remaining message uses."""
    in_use = exists().where(_m.author == _c.target, _m.channel + 0 == _c.channel, _c.label == DISPLAY_NAME)
    statement = delete(names).where(_c.target == bindparam("author"), _c.channel == bindparam("room"), ~in_use)
    run_each(connection, statement, ({"author": author, "room": channel} for author, channel in speakers))


@cache
def _anywhere(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """Each name once, however many channels know it."""
    query = query.with_only_columns(_c.alias, _c.target, literal(EVERYWHERE), _c.kind, _c.label, _c.source).distinct()
    return query.order_by(None).order_by(_c.alias, _c.target, _c.kind, _c.label, _c.source)
