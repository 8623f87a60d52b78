"""Opens the store, checks its format, and hands out transactions and locks."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from sqlalchemy import Connection, Table, delete, func, insert, inspect, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from memroute.errors import NewerDataError, StorageError, needing_extra
from memroute.settings import StoreSettings
from memroute.store import dialect, kv, tables
from memroute.store.batches import in_batches
from memroute.store.dialect import Lock
from memroute.store.dialect.sqlite import Sqlite
from memroute.store.tables import metadata

_UNHEALTHY_SECONDS = 3  # after a failed write, since a full disk may still take a small one
_TRIAL_KEY, _TRIAL_BYTES = "trial write", 1 << 18

_ROWS_AT_ONCE = 500
_REWRITING_LOCK = "rewriting"


class _RollBackError(Exception):
    """Leaves a write transaction without committing it."""


class Database:
    """The SQL store, on SQLite or PostgreSQL. Opening it migrates an older format."""

    def __init__(self, place: Path | StoreSettings, *, read_only: bool = False) -> None:
        """`read_only` opens a SQLite file even on a full or read-only disk. Every write then fails."""
        self._backend = _backend(place, read_only=read_only)
        self.name = self._backend.name
        self.is_shared = not isinstance(place, Path)  # between machines
        self._failed_write: tuple[float, str] | None = None  # when, and why
        with ExitStack() as stack:
            stack.callback(self._backend.close)
            if not read_only:
                with self.lock(dialect.OPENING_LOCK):
                    self._bring_up_to_date()
            elif self._format() < tables.FORMAT:
                raise StorageError(
                    f"{self.name} must be upgraded, but its disk is full or read-only. Copy the data folder to "
                    "another disk and use the copy"
                )
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._backend.explaining(), self._backend.reading() as connection:
            yield connection

    @contextmanager
    def write(self, *, roll_back: bool = False) -> Iterator[Connection]:
        """Commits durably on leaving, or rolls back on an error. With `roll_back` it never commits."""
        with self._backend.explaining(), suppress(_RollBackError):
            try:
                with self._backend.writing() as connection:
                    yield connection
                    if roll_back:
                        raise _RollBackError
                    dialect.commit(connection)
            except DBAPIError as error:
                cause = self._backend.explain(error)
                if isinstance(cause, StorageError) and not isinstance(error, IntegrityError):
                    self._failed_write = time.monotonic(), str(cause)
                raise

    def check_writable(self) -> None:
        """Raise a StorageError unless the store takes writes. It tries one only after another has failed."""
        with self.read() as connection:
            connection.execute(select(tables.state.c.format))
            self._backend.check_writable(connection)
        if failed := self._failed_write:
            at, cause = failed
            if time.monotonic() - at < _UNHEALTHY_SECONDS:
                raise StorageError(cause)
            with self.write() as connection:
                kv.put(connection, _TRIAL_KEY, secrets.token_urlsafe(_TRIAL_BYTES))
                kv.remove(connection, _TRIAL_KEY)
            if self._failed_write is failed:
                self._failed_write = None

    def lock(self, name: str) -> Lock:
        return self._backend.lock(name)

    def wait_for_readers(self) -> None:
        """Wait until every read transaction that began before this call, in any process, has ended."""
        with self._backend.explaining():
            self._backend.wait_for_readers()

    def trim_log(self) -> None:
        """Try once to empty the write-ahead log, if reads that never pause have made it long."""
        with self._backend.explaining():
            self._backend.trim_log()

    def scrub(self) -> None:
        """Remove what deleted rows have left in the database's files."""
        with self._backend.explaining(), self.lock(_REWRITING_LOCK):
            self._backend.scrub()

    def reclaim(self) -> None:
        """Give the space of removed content back to the disk, if enough is wasted. Writers wait meanwhile."""
        with self._backend.explaining(), self.lock(_REWRITING_LOCK).if_free() as has_lock:
            if has_lock:
                self._backend.reclaim()

    def size(self) -> int:
        with self.read() as connection:
            return self._backend.size(connection)

    def check(self) -> list[str]:
        """What is wrong with the database itself."""
        with self.read() as connection:
            return self._backend.check(connection)

    def copy_to(self, path: Path) -> None:
        """Write one consistent moment of the store to a new SQLite file, while others go on writing."""
        if isinstance(self._backend, Sqlite):
            with self._backend.explaining():
                self._backend.copy_to(path)
            return
        with closing(Database(path)) as other:
            with self.read() as source, other.write() as target:
                copy(source, target)
            other.wait_for_readers()  # which empties the log, so that the one file is the whole store

    def unnamed_copy(self, folder: Path) -> AbstractContextManager[BinaryIO]:
        """Snapshot the store to an open, unnamed file in `folder`, so that a crash leaves no copy behind."""
        if not isinstance(self._backend, Sqlite):
            raise StorageError(f"a copy of {self.name} needs room in the data folder; name another with --data")
        return self._backend.unnamed_copy(folder)

    def fill(self, connection: Connection, source: Connection, advance: Callable[[int, int], None]) -> int:
        """Put another store's rows in place of this one's, in the caller's transaction. Returns how many."""
        rows = copy(source, connection, advance)
        self._backend.fit_copied_rows(connection)
        return rows

    def _format(self) -> int:
        """0 for a new store. A newer one is refused."""
        with self.read() as connection:
            exists = inspect(connection).has_table(tables.state.name)
            found: int = connection.execute(select(tables.state.c.format)).scalar_one() if exists else 0
        if found > tables.FORMAT:
            raise NewerDataError(
                f"{self.name} has data format {found}, from a newer memroute; this one reads up to "
                f"format {tables.FORMAT}. Upgrade memroute. Nothing was changed."
            )
        return found

    def _bring_up_to_date(self) -> None:
        if self._format() < tables.FORMAT:
            from memroute.store.migrations import upgrade  # Alembic is slow to import and seldom needed

            with self.write() as connection:
                upgrade(connection)


def _backend(place: Path | StoreSettings, *, read_only: bool) -> dialect.Backend:
    if isinstance(place, Path):
        return Sqlite(place, read_only=read_only)
    with needing_extra("cluster", "store.url"):
        from memroute.store.dialect.postgres import Postgres
    return Postgres(place.url.get_secret_value())


def copy(source: Connection, target: Connection, advance: Callable[[int, int], None] = lambda *_: None) -> int:
    """Put the source's rows in place of the target's, read them back, and return how many there are."""
    total = 0
    for done, table in enumerate(metadata.tables.values(), 1):
        target.execute(delete(table))
        if table in tables.APPEND_ONLY:
            dialect.add_partitions(target, table, source.execute(select(func.max(table.c.key))).scalar() or 0)
        written, names = 0, table.columns.keys()
        for batch in in_batches(_rows(source, table), _ROWS_AT_ONCE):
            target.execute(insert(table), [dict(zip(names, row, strict=True)) for row in batch])
            written, total = written + sum(map(_digest, batch)), total + len(batch)
        if sum(map(_digest, _rows(target, table))) != written:
            raise StorageError(f"the copy of the table {table.name} reads back differently from how it was written")
        advance(done, len(metadata.tables))
    return total


def _rows(connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    query = select(table).order_by(table.c.key) if table in tables.APPEND_ONLY else select(table)
    return iter(connection.execute(query, execution_options={"yield_per": _ROWS_AT_ONCE}))


def _digest(row: Sequence[Any]) -> int:
    """A number, so that a table's sum does not depend on the order of its rows."""
    return int.from_bytes(hashlib.blake2b(repr(tuple(row)).encode(), digest_size=16).digest())
