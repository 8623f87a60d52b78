"""Runs a statement for many values at once, within the database's limit on parameters."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import (
    BindParameter,
    Connection,
    Executable,
    Row,
    bindparam,
    func,
    select,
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
