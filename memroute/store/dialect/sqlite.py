"""The store on SQLite, in one file."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from filelock import FileLock, Timeout
from sqlalchemy import Connection, QueuePool, Table, create_engine, delete, func, select
from sqlalchemy.exc import DBAPIError

from memroute.errors import StorageError, as_storage_error
from memroute.files import create_privately, private
from memroute.store import dialect, tables
from memroute.store.dialect import LOCK_WAIT_SECONDS, OPENING_LOCK, WORTH_RECLAIMING, Backend, Lock
from memroute.store.dialect.sqlite_log import WriteAheadLog

_PRAGMAS = (
    "synchronous = FULL",  # an acknowledged event survives a power cut
    "secure_delete = ON",
    "temp_store = MEMORY",  # no text in files outside the data folder
    "cache_size = -8000",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 33554432",
)
_LEAST_FREE_BYTES = 1 << 20
_SCRUB_STEP_SECONDS = 0.2  # after which a scrub lets writers in, as soon as its table is done
_POLL_SECONDS = 0.1  # as long as another process sleeps between its tries for the write lock
_CAN_SHRINK = "auto_vacuum = INCREMENTAL"
_WORTH_A_REWRITE = 0.05  # a table's share of all the waste
_CHANGED_BY_COMPACTION = {tables.messages, tables.blocks, tables.keypoints, tables.provenance}
_PAGES_RELEASED_AT_ONCE = 5000
_SCHEMA = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND type != 'trigger' AND sql NOT NULL ORDER BY type DESC"
_TRIGGERS = "SELECT name, sql FROM sqlite_master WHERE tbl_name = ? AND type = 'trigger'"


class Sqlite(Backend):
    """The SQLite backend."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.name, self._path, self._is_read_only = f"the store at {path}", path, read_only
        self._options, self._closing = "mode=ro" if read_only else "mode=rw", ExitStack()
        self._unshared_since: list[tuple[int, int]] | None = None
        self._engine = create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=QueuePool,
            isolation_level="AUTOCOMMIT",  # the driver would begin transactions late, and never for reads
            hide_parameters=True,  # errors hold no message text
            pool_size=8,  # opening a connection costs more than most calls
            max_overflow=-1,
            pool_use_lifo=True,  # the connection used last has the warmest cache
        )
        # SQLite's own lock is polled with sleeps of up to 100 ms; this one hands over at once.
        self._writing = threading.Lock()
        self._log = WriteAheadLog(path)
        with as_storage_error(f"{self.name} failed"):
            if read_only:
                self._find_way_to_read()
            else:
                create_privately(path)

    def close(self) -> None:
        self._engine.dispose()
        self._closing.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._engine.connect() as connection:  # the pool rolls back whatever is left open
            connection.exec_driver_sql("BEGIN")
            yield connection
        self._check_nobody_wrote()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writing, self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def lock(self, name: str) -> Lock:
        return _LockFile(self._path.with_name(f"{quote(name, safe='')}.lock"), is_optional=self._is_read_only)

    def wait_for_readers(self) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while not self._try_to_empty_log():
            if time.monotonic() > deadline:
                raise StorageError(f"another process has been reading {self._path} for minutes")
            time.sleep(_POLL_SECONDS)

    def trim_log(self) -> None:
        if self._log.is_long():
            self._try_to_empty_log()

    def scrub(self) -> None:
        """`secure_delete` has zeroed the blanked rows of the append-only tables. Other tables are written anew.

        When SQLite moves their rows between pages, it leaves old copies in the pages' unused space.
        """
        with self.reading() as connection:
            wasteful = _waste(connection).keys() - set(tables.APPEND_ONLY)
        self._rewrite_tables(wasteful | tables.ALWAYS_REWRITTEN)
        self.wait_for_readers()  # which empties the log

    def reclaim(self) -> None:
        with self.reading() as connection:
            wasted = _waste(connection)
            pages, free_pages, page_bytes, can_shrink = (
                connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
                for name in ("page_count", "freelist_count", "page_size", "auto_vacuum")
            )
        total = sum(wasted.values()) + free_pages * page_bytes
        if total < WORTH_RECLAIMING * pages * page_bytes:
            return
        chosen = {table for table, size in wasted.items() if size >= _WORTH_A_REWRITE * total}
        # Compaction also leaves gaps in the pages of the tables that it updates.
        self._rewrite_tables(chosen | (_CHANGED_BY_COMPACTION if tables.texts in chosen else set()))
        if can_shrink:
            while self._release_free_pages():
                time.sleep(_POLL_SECONDS)
        else:
            self._vacuum()
        self._try_to_empty_log()  # if a reader is in the way, a later checkpoint shortens the file

    def size(self, connection: Connection) -> int:
        return sum(file.stat().st_size for file in self._path.parent.glob(f"{self._path.name}*"))

    def check(self, connection: Connection) -> list[str]:
        return [fault for fault in connection.exec_driver_sql("PRAGMA quick_check(10)").scalars() if fault != "ok"]

    def check_writable(self, connection: Connection) -> None:
        if not is_writable(self._path.parent):
            raise StorageError(f"the disk of {self._path} is full or read-only")

    def explain(self, error: DBAPIError) -> StorageError:
        return StorageError(f"{self.name} failed: {error.orig}")

    def copy_to(self, path: Path) -> None:
        create_privately(path)
        with self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        self._check_nobody_wrote()

    @contextmanager
    def unnamed_copy(self, folder: Path) -> Iterator[BinaryIO]:
        """A copy in a file that loses its name before anything is written to it, so that a crash leaves nothing."""
        path = folder / f"memroute-{os.urandom(8).hex()}"
        with open(path, "x+b", opener=private) as file:
            try:
                with closing(sqlite3.connect(path)) as copy, closing(self._connect()) as source:
                    copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                    path.unlink()
                    source.backup(copy)
            except sqlite3.Error as error:
                path.unlink(missing_ok=True)
                raise StorageError(f"{self.name} cannot be copied to {folder}: {error}") from None
            self._check_nobody_wrote()
            yield file

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?{self._options}"
        connection = sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT_SECONDS, check_same_thread=False)
        with ExitStack() as on_error:
            on_error.callback(connection.close)
            if self._unshared_since:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory
            elif not self._is_read_only:
                if not connection.execute("PRAGMA page_count").fetchone()[0]:  # only a new file can take it
                    connection.execute(f"PRAGMA {_CAN_SHRINK}")
                connection.execute("PRAGMA journal_mode = WAL")
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            on_error.pop_all()
        return connection

    def _rewrite_tables(self, chosen: Collection[Table]) -> None:
        """Other writers can run between tables. VACUUM would keep them all waiting until its end."""
        waiting = sorted(chosen, key=str)
        while waiting:
            with self._writing, as_storage_error(f"{self.name} failed"), self._with_scratch(waiting) as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                until = time.monotonic() + _SCRUB_STEP_SECONDS
                _rewrite(connection, waiting.pop())
                while waiting and time.monotonic() < until:
                    _rewrite(connection, waiting.pop())
                dialect.commit(connection)
            time.sleep(_POLL_SECONDS if waiting else 0)

    def _release_free_pages(self) -> bool:
        """Cut some free pages off the file. Return whether any are left."""
        with self._writing, self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            free: int = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
            for _ in range(min(free, _PAGES_RELEASED_AT_ONCE)):  # the driver stops the statement after one page
                connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
            dialect.commit(connection)
        return free > _PAGES_RELEASED_AT_ONCE

    def _vacuum(self) -> None:
        """A file from an earlier release cannot shrink until one VACUUM has turned `auto_vacuum` on."""
        folder = str(self._path.parent.absolute()).replace("'", "''")
        with self._writing, self._engine.connect() as connection:
            try:
                # Its copy of the store belongs neither in memory nor outside the data folder.
                for pragma in (_CAN_SHRINK, "temp_store = FILE", f"temp_store_directory = '{folder}'"):
                    connection.exec_driver_sql(f"PRAGMA {pragma}")
                connection.exec_driver_sql("VACUUM")
            finally:
                connection.exec_driver_sql("PRAGMA temp_store_directory = ''")  # it applies to the whole process
                connection.invalidate()

    def _find_way_to_read(self) -> None:
        """Connections coordinate through a `-shm` file. If it cannot be made, then nobody has the store open."""
        with suppress(sqlite3.DatabaseError), closing(self._connect()) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master")
            return
        self._closing.enter_context(self.lock(OPENING_LOCK))  # and nobody may open it until this is closed
        self._unshared_since = self._file_states()
        has_log = len(self._unshared_since) > 1
        self._options = "mode=ro&vfs=unix-none" if has_log else "mode=ro&immutable=1"

    def _file_states(self) -> list[tuple[int, int]]:
        states = (file.stat() for file in (self._path, Path(f"{self._path}-wal")) if file.exists())
        return [(state.st_size, state.st_mtime_ns) for state in states if state.st_size]

    def _check_nobody_wrote(self) -> None:
        """Fail if the files changed during an unlocked read.

        A folder that is read-only here may be writable elsewhere.
        """
        if self._unshared_since and self._unshared_since != self._file_states():
            raise StorageError(f"{self.name} was changed while it was being read; try again")

    @contextmanager
    def _with_scratch(self, chosen: Collection[Table]) -> Iterator[Connection]:
        """A connection with empty copies of these tables in `scratch`. The next scrub removes one left by a crash."""
        scratch = Path(f"{self._path}-scratch")
        scratch.unlink(missing_ok=True)
        with ExitStack() as stack:
            stack.callback(scratch.unlink, missing_ok=True)
            create_privately(scratch)
            connection = stack.enter_context(self._engine.connect())
            stack.callback(connection.invalidate)  # detaches the file, and rolls back after an error
            # With the same indexes on both sides, SQLite copies them in order instead of building them.
            schema = [sql for table in chosen for sql in connection.exec_driver_sql(_SCHEMA, (table.name,)).scalars()]
            try:
                with closing(sqlite3.connect(scratch)) as empty:
                    empty.executescript(";".join(["PRAGMA journal_mode = OFF", "PRAGMA synchronous = OFF", *schema]))
            except sqlite3.Error as error:
                raise StorageError(f"{scratch} cannot be written: {error}") from None
            connection.exec_driver_sql("ATTACH ? AS scratch", (str(scratch),))
            for pragma in ("journal_mode", "synchronous", "secure_delete"):
                connection.exec_driver_sql(f"PRAGMA scratch.{pragma} = OFF")
            yield connection

    def _try_to_empty_log(self) -> bool:
        with self._writing, self._engine.connect() as connection, as_storage_error(f"{self.name} failed"):
            return self._log.try_to_empty(connection)


class _LockFile(Lock):
    """A `Lock` held on a file. An optional one counts as held if its file cannot be made, as on a read-only disk."""

    def __init__(self, path: Path, *, is_optional: bool) -> None:
        super().__init__()
        self._file, self._is_optional, self._is_waived = FileLock(path, thread_local=False), is_optional, False

    def is_held(self) -> bool:
        return self._file.is_locked or self._is_waived

    def _try(self) -> bool:
        try:
            self._file.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            if not self._is_optional:
                raise StorageError(f"the lock {self._file.lock_file} failed: {error.strerror}") from None
            self._is_waived = True
        return True

    def _give_back(self) -> None:
        self._file.release()


def is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free >= _LEAST_FREE_BYTES


def is_open_elsewhere(path: Path) -> bool:
    """In WAL mode every connection, even an idle one, keeps a shared lock on the file."""
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        try:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.DatabaseError as error:  # any other fault is named when the store is opened
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _waste(connection: Connection) -> dict[Table, int]:
    query = select(tables.waste.c.name, func.sum(tables.waste.c.bytes)).group_by(tables.waste.c.name)
    return {tables.metadata.tables[name]: size for name, size in connection.execute(query)}


def _rewrite(connection: Connection, table: Table) -> None:
    """Emptying a table that has no triggers zeroes all its pages, and those of its indexes."""
    triggers = connection.exec_driver_sql(_TRIGGERS, (table.name,)).all()
    for name, _ in triggers:
        connection.exec_driver_sql(f"DROP TRIGGER main.{name}")
    live = f" WHERE {table.columns[1].name} IS NOT NULL" if table in tables.APPEND_ONLY else ""
    # OR ROLLBACK, or SQLite would keep a journal of the whole statement in memory.
    connection.exec_driver_sql(f"INSERT OR ROLLBACK INTO scratch.{table.name} SELECT * FROM main.{table.name}{live}")
    connection.exec_driver_sql(f"DELETE FROM main.{table.name}")
    connection.exec_driver_sql(f"INSERT OR ROLLBACK INTO main.{table.name} SELECT * FROM scratch.{table.name}")
    for _, sql in triggers:
        connection.exec_driver_sql(sql)
    connection.execute(delete(tables.waste).where(tables.waste.c.name == table.name))
