"""Runs a statement for many values at once, within the database's limit on parameters."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import (
    ARRAY,
    BigInteger,
    BindParameter,
    Connection,
    Executable,
    Row,
    Select,
    bindparam,
    func,
    select,
    true,
)

T = TypeVar("T")

# Stands for the list that `rows_for` and `run_for` fill in.
MANY: BindParameter[Any] = bindparam("many", expanding=True)
# The same for a list of keys, as one parameter: the statement is then compiled and prepared once, not for each length.
MANY_KEYS = select(func.json_each(bindparam("keys")).table_valued("value")).scalar_subquery()


def in_batches(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    iterator = iter(values)
    while batch := list(islice(iterator, size)):
        yield batch


def rows_for(
    connection: Connection, query: Executable, values: Iterable[Any], **more: Any
) -> list[Row[*tuple[Any, ...]]]:
    rows: list[Row[*tuple[Any, ...]]] = []
    for batch in in_batches(values):
        rows += connection.execute(query, {"many": batch, **more}).all()
    return rows


def rows_for_keys(connection: Connection, query: Executable, keys: Collection[int]) -> Sequence[Row[*tuple[Any, ...]]]:
    return connection.execute(query, {"keys": json.dumps(list(keys))}).all() if keys else []


def run_for(connection: Connection, statement: Executable, values: Iterable[Any], **more: Any) -> None:
    for batch in in_batches(values):
        connection.execute(statement, {"many": batch, **more})


def run_each(connection: Connection, statement: Executable, rows: Iterable[dict[str, Any]]) -> None:
    """Run once for each row, and not at all for none."""
    for batch in in_batches(rows):
        connection.execute(statement, batch)


class BatchedQuery:
    """Runs one small query for many sets of numbers: in a loop on SQLite, and in one round trip on PostgreSQL."""

    def __init__(self, build: Callable[..., Select[*tuple[Any, ...]]], *varying: str) -> None:
        """`build` is given an expression for each varying number."""
        self._varying = varying
        self._single = build(*map(bindparam, varying))
        arrays = (bindparam(name, type_=ARRAY(BigInteger)) for name in varying)
        asked = func.unnest(*arrays).table_valued(*varying, with_ordinality="place").render_derived()
        answers = build(*(asked.c[name] for name in varying)).lateral()
        self._together = select(asked.c.place, answers).select_from(asked.join(answers, true()))

    def rows(self, connection: Connection, asks: Sequence[Sequence[int]], **fixed: int) -> list[list[tuple[Any, ...]]]:
        """Return the rows for each set of numbers in `asks`. Rows within a set are in no particular order."""
        if connection.dialect.name == "sqlite" or not asks:
            each = (fixed | dict(zip(self._varying, ask, strict=True)) for ask in asks)
            return [list(map(tuple, connection.execute(self._single, parameters).all())) for parameters in each]
        found: list[list[tuple[Any, ...]]] = [[] for _ in asks]
        columns = dict(zip(self._varying, map(list, zip(*asks, strict=True)), strict=True))
        for row in connection.execute(self._together, {**fixed, **columns}).all():
            found[row[0] - 1].append(row[1:])
        return found
