"""What each database engine must provide: transactions, locks and upkeep. Queries are written for SQLite."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from sqlalchemy import Connection, Insert, Table
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DBAPIError, IntegrityError

from memroute.errors import MemrouteError
from memroute.store.tables import PARTITION_KEYS


class Lock(ABC):
    """A named lock shared by every process, on any machine, that has the store open.

    Like `threading.Lock`, it is not re-entrant, and any thread may release it.
    """

    def __init__(self) -> None:
        self._here = threading.Lock()

    def acquire(self, *, blocking: bool = True) -> bool:
        if not self._here.acquire(blocking):
            return False
        is_taken = False
        try:
            # Polled, since PostgreSQL counts a waiting session as a reader, and the holder may be waiting for readers.
            while not (is_taken := self._try()) and blocking:
                time.sleep(0.05)
        finally:
            if not is_taken:
                self._here.release()
        return is_taken

    def release(self) -> None:
        """Release the lock. A lock that was lost must also be released before it is acquired again."""
        try:
            self._give_back()
        finally:
            self._here.release()

    @contextmanager
    def if_free(self) -> Iterator[bool]:
        """Try to take the lock without waiting, and yield whether that worked."""
        is_taken = self.acquire(blocking=False)
        try:
            yield is_taken
        finally:
            if is_taken:
                self.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @abstractmethod
    def is_held(self) -> bool:
        """False once it is lost: a database server drops its locks when it restarts, or loses touch with the holder."""

    @abstractmethod
    def _try(self) -> bool: ...

    @abstractmethod
    def _give_back(self) -> None: ...


LOCK_WAIT_SECONDS = 120
OPENING_LOCK = "memroute"
WORTH_RECLAIMING = 0.2  # the share of the space that is wasted


class Backend(ABC):
    """The operations that differ between SQLite and PostgreSQL."""

    name: str  # for messages, so without a password

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment of the store."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that no other writer runs beside. It is rolled back unless the caller commits."""

    @abstractmethod
    def lock(self, name: str) -> Lock: ...

    @abstractmethod
    def wait_for_readers(self) -> None: ...

    @abstractmethod
    def trim_log(self) -> None: ...

    @abstractmethod
    def scrub(self) -> None:
        """Remove what deleted and blanked rows have left in the database's files."""

    @abstractmethod
    def reclaim(self) -> None:
        """Give the space of blanked rows back to the disk, if there is enough of it to be worth a rewrite."""

    @abstractmethod
    def size(self, connection: Connection) -> int: ...

    @abstractmethod
    def check(self, connection: Connection) -> list[str]: ...

    @abstractmethod
    def check_writable(self, connection: Connection) -> None:
        """Raise a StorageError if it is plain, without trying, that a write would fail."""

    @abstractmethod
    def explain(self, error: DBAPIError) -> MemrouteError:
        """The driver's error as memroute's, with no row's values in it."""

    def fit_copied_rows(self, connection: Connection) -> None:  # noqa: B027
        """Update sequences and statistics after rows were inserted with explicit keys."""

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise self.explain(error) from None


def commit(connection: Connection) -> None:
    connection.exec_driver_sql("COMMIT")


def insert_new(table: Table) -> Insert:
    """An insert that passes over rows which are there already."""
    return insert(table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)


def add_partitions(connection: Connection, table: Table, last_key: int) -> None:
    """On PostgreSQL, give an append-only table the partitions that it lacks for the keys up to this one."""
    if connection.dialect.name != "postgresql":
        return
    # The planner's samples would outlive an erasure.
    unsampled = ", ".join(f"ALTER {column.name} SET STATISTICS 0" for column in table.columns[1:])
    for part in reversed(range(last_key // PARTITION_KEYS + 1)):
        name, start = partition_name(table.name, part), part * PARTITION_KEYS
        if connection.exec_driver_sql(f"SELECT to_regclass('{name}')").scalar():
            return
        # Unlike CREATE TABLE ... PARTITION OF, attaching does not wait for readers.
        connection.exec_driver_sql(
            f"CREATE TABLE {name} (LIKE {table.name}); ALTER TABLE {name} {unsampled}; "
            f"ALTER TABLE {table.name} ATTACH PARTITION {name} FOR VALUES FROM ({start}) TO ({start + PARTITION_KEYS})"
        )


def partition_name(table: str, part: int) -> str:
    return f"{table}_{part}"
