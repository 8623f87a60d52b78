"""Runs a statement for many values at once, within the database's limit on parameters."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

from sqlalchemy import BindParameter, Connection, Executable, Insert, Row, Table, bindparam, func, insert, select
from sqlalchemy.dialects import sqlite

from memroute.store import dialect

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


def rows_for_keys(
    connection: Connection, query: Executable, keys: Collection[int], **more: Any
) -> Sequence[Row[*tuple[Any, ...]]]:
    return connection.execute(query, {"keys": json.dumps(list(keys)), **more}).all() if keys else []


def run_for(connection: Connection, statement: Executable, values: Iterable[Any], **more: Any) -> None:
    for batch in in_batches(values):
        connection.execute(statement, {"many": batch, **more})


def run_each(connection: Connection, statement: Executable, rows: Iterable[dict[str, Any]]) -> None:
    """Run once for each row, and not at all for none."""
    for batch in in_batches(rows):
        connection.execute(statement, batch)


def add_rows(connection: Connection, table: Table, rows: Iterable[Mapping[str, Any]], *, if_new: bool = False) -> None:
    """Insert rows that all have the same columns. With `if_new`, pass over those that are there already."""
    for batch in in_batches(rows):
        statement, sql, names = _insertion(table, tuple(batch[0]), if_new=if_new)
        if connection.dialect.name == "sqlite" and len(names) > 1:
            # SQLite's driver takes every value as it is, so SQLAlchemy's slow conversion of each is not needed.
            connection.exec_driver_sql(sql, list(map(itemgetter(*names), batch)))
        else:
            connection.execute(statement, batch)


@cache
def _insertion(table: Table, columns: tuple[str, ...], *, if_new: bool) -> tuple[Insert, str, Sequence[str]]:
    """The statement, its text for SQLite, and the columns in the order of that text."""
    statement = dialect.insert_new(table) if if_new else insert(table)
    compiled = statement.compile(dialect=sqlite.dialect(), column_keys=columns)
    return statement, compiled.string, compiled.positiontup or ()
