"""Copies a whole store into another, of the same engine or not."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, delete, insert, select

from memroute.errors import StorageError
from memroute.store.batches import in_batches
from memroute.store.tables import metadata

_ROWS_AT_ONCE = 500


def copy(source: Connection, target: Connection, advance: Callable[[int, int], None] = lambda *_: None) -> int:
    """Put the source's rows in place of the target's, read them back, and return how many there are."""
    total = 0
    for done, table in enumerate(metadata.tables.values(), 1):
        target.execute(delete(table))
        written, names = 0, table.columns.keys()
        for batch in in_batches(_rows(source, table), _ROWS_AT_ONCE):
            target.execute(insert(table), [dict(zip(names, row, strict=True)) for row in batch])
            written, total = written + sum(map(_digest, batch)), total + len(batch)
        if sum(map(_digest, _rows(target, table))) != written:
            raise StorageError(f"the copy of the table {table.name} reads back differently from how it was written")
        advance(done, len(metadata.tables))
    return total


def _rows(connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    return iter(connection.execute(select(table), execution_options={"yield_per": _ROWS_AT_ONCE}))


def _digest(row: Sequence[Any]) -> int:
    """A number, so that a table's sum does not depend on the order of its rows."""
    return int.from_bytes(hashlib.blake2b(repr(tuple(row)).encode(), digest_size=16).digest())
