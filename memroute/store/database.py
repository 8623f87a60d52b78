"""Opens the store, checks its format, and hands out transactions."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, inspect, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from memroute.errors import NewerDataError, StorageError
from memroute.store import dialect, tables
from memroute.store.pages import PageFile


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = dialect.connect(path)
        # SQLite's own lock is polled with sleeps of up to 100 ms; this one hands over at once.
        self._writing = threading.Lock()
        with ExitStack() as stack, self._failing():
            self._pages = PageFile.open(path)
            stack.callback(self._pages.close)
            stack.callback(self._engine.dispose)
            with FileLock(path.with_suffix(".lock")):
                self._bring_up_to_date()
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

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

    def outwait_readers(self) -> None:
        """Return once nobody, in any process, is still reading a moment before the call."""
        self._persist(dialect.empty_log)

    def scrub(self) -> None:
        """Leave nothing of deleted rows in the files. Writers wait while the store is read through once."""
        self._persist(lambda connection: dialect.scrub(connection, self.path, self._pages))
        with self._failing():
            self._pages.sync()

    def copy_to(self, path: Path) -> None:
        with self._connect() as connection:
            dialect.copy_to(connection, path)

    def _persist(self, attempt: Callable[[Connection], bool]) -> None:
        deadline = time.monotonic() + dialect.LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._writing, self._connect() as connection, self._failing():
                if attempt(connection):
                    return
            time.sleep(0.1)
        raise StorageError(f"another process has been reading {self.path} for minutes")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:  # the pool rolls back whatever is left open
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise StorageError(f"the store at {self.path} failed: {error.orig}") from None

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"the store at {self.path} failed: {error.strerror}") from None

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
