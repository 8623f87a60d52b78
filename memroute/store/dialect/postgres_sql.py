"""Makes PostgreSQL take the store's queries and answer them as SQLite does.

It is a dialect of its own, so that a program's other SQLAlchemy engines are left as they are.
"""

import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import ARRAY, BinaryExpression, BindParameter, Column, Connection, String, Text, bindparam, func, select
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGDDLCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg
from sqlalchemy.sql.compiler import OPERATORS

from memroute.store.batches import MANY, MANY_KEYS
from memroute.store.tables import metadata

URL = "postgresql+memroute://"
registry.register("postgresql.memroute", __name__, "Dialect")

_ESCAPED = re.compile("\x01([\x01\x02])")


class _AnyText(String):
    """PostgreSQL refuses NUL. It is stored as two other characters, which sort as it does."""

    render_bind_cast = True

    def bind_processor(self, dialect: Any) -> Callable[[str | None], str | None]:
        return lambda text: text and text.replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")

    def result_processor(self, dialect: Any, coltype: object) -> Callable[[str | None], str | None]:
        return lambda text: _ESCAPED.sub(lambda pair: chr(ord(pair[1]) - 1), text) if text and "\x01" in text else text


class _Statements(PGCompiler_psycopg):
    def visit_in_op_binary(self, binary: BinaryExpression[Any], operator: Any, **options: Any) -> str:
        """A list is one array, so that a statement is prepared once and not for each length."""
        if isinstance(binary.right, BindParameter) and binary.right.key == MANY.key:
            array = self.process(bindparam(MANY.key, type_=ARRAY(binary.left.type)), **options)
        elif binary.right is MANY_KEYS:
            array = (
                f"(SELECT translate({self.process(bindparam('keys'), **options)}, '[]', '{{}}')::bigint[])::bigint[]"
            )
        else:
            return self._generate_generic_binary(binary, OPERATORS[operator], **options)
        return f"{self.process(binary.left, **options)} = ANY({array})"

    def visit_on_conflict_do_nothing(self, on_conflict: Any, **options: Any) -> str:
        return "ON CONFLICT DO NOTHING"


class _Tables(PGDDLCompiler):
    def get_column_specification(self, column: Column[Any], **options: Any) -> str:
        """Text sorts by code point, whatever the database's language."""
        written: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        return f'{written} COLLATE "C"' if isinstance(column.type, Text) else written


class Dialect(PGDialect_psycopg):
    supports_statement_cache = True
    statement_compiler = _Statements
    ddl_compiler = _Tables
    colspecs = {**PGDialect_psycopg.colspecs, String: _AnyText}  # noqa: RUF012


def fit_copied_rows(connection: Connection) -> None:
    for table in metadata.tables.values():
        if table.autoincrement_column is not None and table.name not in ("statements", "rulings"):  # keyed by digests
            sequence = func.pg_get_serial_sequence(table.name, table.autoincrement_column.name)
            connection.execute(select(func.setval(sequence, func.greatest(func.max(table.autoincrement_column), 1))))
    connection.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")
