"""Opens the store, checks its format, and hands out transactions."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, inspect, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from memroute.errors import NewerDataError, StorageError
from memroute.store import dialect, tables


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = dialect.connect(path)
        # SQLite's own lock is polled with sleeps of up to 100 ms; this one hands over at once.
        self._writing = threading.Lock()
        try:
            with FileLock(path.with_suffix(".lock")):
                self._bring_up_to_date()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._connect() as connection:
            dialect.begin_reading(connection)
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Commits durably on leaving, or rolls back on an error."""
        with self._writing, self._connect() as connection:
            dialect.begin_writing(connection)
            yield connection
            dialect.commit(connection)

    def scrub(self) -> None:
        """Clear deleted rows out of the log. When this returns, nobody is still reading a moment before the call."""
        deadline = time.monotonic() + dialect.LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._writing, self._connect() as connection:
                if dialect.scrub(connection):
                    return
            time.sleep(0.1)
        raise StorageError(f"another process has been reading {self.path} for minutes; the erasure waits for it")

    def copy_to(self, path: Path) -> None:
        with self._connect() as connection:
            dialect.copy_to(connection, path)

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:  # the pool rolls back whatever is left open
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise StorageError(f"the store at {self.path} failed: {error.orig}") from None

    def _bring_up_to_date(self) -> None:
        with self.read() as connection:
            exists = inspect(connection).has_table(tables.state.name)
            found = connection.execute(select(tables.state.c.format)).scalar_one() if exists else 0
        if found > tables.FORMAT:
            raise NewerDataError(
                f"{self.path} has data format {found}, from a newer memroute; this one reads up to "
                f"format {tables.FORMAT}. Upgrade memroute. Nothing was changed."
            )
        if found < tables.FORMAT:
            from memroute.store.migrations import upgrade  # Alembic is slow to import and seldom needed

            with self.write() as connection:
                upgrade(connection)
