"""Adds and blanks the rows of the append-only tables, which hold nearly all of the store's words and vectors.

Deleting a row does not remove its bytes. SQLite leaves old copies of rows behind whenever it moves them between pages,
which any insert in the middle, longer update or delete can cause. So rows here are only ever added at the end, or
blanked where they lie. Neither moves a row, and `secure_delete` zeroes the one copy that there is. To change a row,
blank it and add another.

PostgreSQL cannot overwrite a row at all. There each table is partitioned by key, and a scrub rewrites the partitions in
which rows were blanked. On both engines, `waste` counts the bytes that a rewrite would give back.
"""

import operator
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

from sqlalchemy import Connection, LargeBinary, Table, Text, func, select, text, update

from memroute.store import dialect
from memroute.store.batches import MANY, add_rows, rows_for, run_each, run_for
from memroute.store.tables import APPEND_ONLY, PARTITION_KEYS

_ADD_WASTE = text(
    "INSERT INTO waste (name, part, bytes) VALUES (:name, :part, :bytes) "
    "ON CONFLICT (name, part) DO UPDATE SET bytes = waste.bytes + excluded.bytes"
)
_NEXT_KEY = {table: select(func.coalesce(func.max(table.c.key), 0) + 1) for table in APPEND_ONLY}


def add(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> range:
    """Append the rows, and return their keys."""
    if not rows:
        return range(0)
    first: int = connection.execute(_NEXT_KEY[table]).scalar_one()
    keys = range(first, first + len(rows))
    if (first - 1) // PARTITION_KEYS != keys[-1] // PARTITION_KEYS:
        dialect.add_partitions(connection, table, keys[-1])
    add_rows(connection, table, ({**row, "key": key} for key, row in zip(keys, rows, strict=True)))
    return keys


def blank(connection: Connection, table: Table, keys: Collection[int | None]) -> None:
    """Empty these rows. The caller must drop its references to them, since their keys may be used again."""
    if not (wanted := [key for key in keys if key is not None]):
        return
    key, *columns = table.columns
    lengths = (func.coalesce(func.length(c), 0) for c in columns if isinstance(c.type, Text | LargeBinary))
    size = reduce(operator.add, lengths)
    freed = dict[int, int]()
    for its_key, its_size in rows_for(connection, select(key, size).where(key.in_(MANY)), wanted):
        part = its_key // PARTITION_KEYS
        freed[part] = freed.get(part, 0) + its_size + 1
    run_for(connection, update(table).where(key.in_(MANY)).values(dict.fromkeys(columns)), wanted)
    run_each(connection, _ADD_WASTE, ({"name": table.name, "part": p, "bytes": n} for p, n in freed.items()))
