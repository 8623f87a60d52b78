"""The store in one file."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from memroute.errors import StorageError
from memroute.store import dialect
from memroute.store.dialect import LOCK_WAIT_SECONDS, Backend
from memroute.store.locks import Lock
from memroute.store.pages import PageFile

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # an acknowledged event survives a power cut
    "secure_delete = ON",
    "temp_store = MEMORY",  # no text in files outside the data folder
    "cache_size = -16000",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 33554432",
)


class Sqlite(Backend):
    def __init__(self, path: Path) -> None:
        self.name, self._path = f"the store at {path}", path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            isolation_level="AUTOCOMMIT",  # the driver would begin transactions late, and never for reads
            connect_args={"timeout": LOCK_WAIT_SECONDS},
            hide_parameters=True,  # errors hold no message text
            pool_size=4,
            max_overflow=-1,
            pool_use_lifo=True,  # the connection used last has the warmest cache
        )
        event.listen(self._engine, "connect", _configure)
        # SQLite's own lock is polled with sleeps of up to 100 ms; this one hands over at once.
        self._writing = threading.Lock()
        with _failing(self.name):
            self._pages = PageFile.open(path)

    def close(self) -> None:
        self._engine.dispose()
        self._pages.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._engine.connect() as connection:  # the pool rolls back whatever is left open
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writing, self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def lock(self, name: str) -> Lock:
        return _LockFile(self._path.with_name(f"{quote(name, safe='')}.lock"))

    def outwait_readers(self) -> None:
        self._persist(_empty_log)

    def scrub(self) -> None:
        """Writers wait while the store is read through once."""
        self._persist(self._wipe)
        with _failing(self.name):
            self._pages.sync()

    def size(self, connection: Connection) -> int:
        return sum(file.stat().st_size for file in self._path.parent.glob(f"{self._path.name}*"))

    def check(self, connection: Connection) -> list[str]:
        return [fault for fault in connection.exec_driver_sql("PRAGMA quick_check(10)").scalars() if fault != "ok"]

    def explain(self, error: DBAPIError) -> StorageError:
        return StorageError(f"{self.name} failed: {error.orig}")

    def copy_to(self, path: Path) -> None:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

    def _persist(self, attempt: Callable[[Connection], bool]) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._writing, self._engine.connect() as connection, _failing(self.name):
                if attempt(connection):
                    return
            time.sleep(0.1)
        raise StorageError(f"another process has been reading {self._path} for minutes")

    def _wipe(self, connection: Connection) -> bool:
        """False if another connection is in the way."""
        if not _empty_log(connection):
            return False
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        if Path(f"{self._path.resolve()}-wal").stat().st_size:
            return False
        self._pages.wipe()
        # A cached page would bring the old bytes back. Any commit makes the other connections drop theirs.
        connection.exec_driver_sql("PRAGMA user_version = 0")
        dialect.commit(connection)
        connection.invalidate()
        return True


class _LockFile(Lock):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = FileLock(path, thread_local=False)

    def is_held(self) -> bool:
        return self._file.is_locked

    def _try(self) -> bool:
        with _failing(f"the lock {self._file.lock_file}"), suppress(Timeout):
            self._file.acquire(blocking=False)
        return self._file.is_locked

    def _give_back(self) -> None:
        self._file.release()


def is_open_elsewhere(path: Path) -> bool:
    """In WAL mode every connection, even an idle one, keeps a shared lock on the file."""
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        try:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.DatabaseError as error:  # any other fault is named when the store is opened
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _empty_log(connection: Connection) -> bool:
    """Move the log into the main file. False if a reader of an earlier moment is in the way."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 50")  # writers wait while this does
    try:
        busy, _, _ = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * LOCK_WAIT_SECONDS}")
    return not busy


@contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{what} failed: {error.strerror}") from None
