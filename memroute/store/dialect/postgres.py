"""The store on PostgreSQL. As on SQLite, writers take turns: keys and the change feed follow the order of commits."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import DataError, LockNotAvailable, ProgramLimitExceeded
from sqlalchemy import Connection, create_engine, text
from sqlalchemy.exc import DBAPIError

from memroute.errors import InvalidInputError, MemrouteError, StorageError
from memroute.store import dialect, tables
from memroute.store.dialect import LOCK_WAIT_SECONDS, Backend, postgres_lock, postgres_session, postgres_sql
from memroute.store.locks import Lock

log = logging.getLogger(__name__)

MOST_READERS = 12
_OLDEST_READER = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type IS DISTINCT FROM 'autovacuum worker' AND usesysid IS NOT NULL
    AND age(backend_xmin) >= age(CAST(CAST(:mark AS xid8) AS xid))
"""
_FILE = text("SELECT pg_relation_filenode(CAST(:name AS regclass)), pg_total_relation_size(CAST(:name AS regclass))")


class Postgres(Backend):
    def __init__(self, url: str, most_rewritten_bytes: float) -> None:
        wanted = _parsed(url)
        self.name = f"the PostgreSQL database {wanted.get('dbname', '')} on {wanted.get('host', 'this machine')}"
        self._most_rewritten_bytes = most_rewritten_bytes
        self._too_large: set[str] = set()
        self._engine = create_engine(
            postgres_sql.URL,
            creator=partial(postgres_session.connect, wanted),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,  # errors hold no message text
            use_native_hstore=False,
            pool_size=MOST_READERS + 4,
            max_overflow=-1,  # `reading` sets the bound, so that the writer and the locks never wait behind readers
            pool_use_lifo=True,
        )
        self._writing = threading.Lock()
        self._readers = threading.Semaphore(MOST_READERS)
        self._reading: set[int] = set()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._seat(), self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            yield connection
            dialect.commit(connection)  # on a rollback, the driver forgets its prepared statements

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        # Read committed, since a snapshot would be taken before the wait for the lock.
        beginning = f"""
            BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL idle_in_transaction_session_timeout = '{postgres_lock.SILENCE_SECONDS}s';
            SELECT pg_advisory_xact_lock({postgres_lock.number_of("the writer")})
        """
        with self._writing, self._begin(beginning) as connection:
            yield connection

    def lock(self, name: str) -> Lock:
        return postgres_lock.AdvisoryLock(name, self._begin, self.explaining)

    def outwait_readers(self) -> None:
        """Until no snapshot is older than a new transaction, which is also when a vacuum may drop what came before."""
        with self._begin("SELECT 1") as connection:
            mark = {"mark": connection.exec_driver_sql("SELECT pg_current_xact_id()::text").scalar_one()}
            self._persist(lambda: not connection.execute(text(_OLDEST_READER), mark).scalar_one())

    def scrub(self) -> None:
        """A plain vacuum leaves a dead row's bytes in free space. A full one does not, but shuts its table."""
        self.outwait_readers()
        with self._begin("SELECT 1") as connection:
            connection.detach()  # or the pool would hand out a session with the setting below
            for table in tables.metadata.tables.values():
                if table in tables.WITHOUT_CONTENT:
                    continue
                file, size = connection.execute(_FILE, {"name": table.name}).one()
                if size > self._most_rewritten_bytes:
                    if table.name not in self._too_large:
                        log.warning("the table %s is over store.rewrite_mb: erasures only vacuum it", table.name)
                    self._too_large.add(table.name)
                    connection.exec_driver_sql("SET lock_timeout = 0")
                    connection.exec_driver_sql(f"VACUUM (INDEX_CLEANUP ON) {table.name}")
                    continue
                connection.exec_driver_sql("SET lock_timeout = '100ms'")  # new readers queue behind it as it waits
                self._persist(partial(_rewrite, connection, table.name))
                if connection.execute(_FILE, {"name": table.name}).one()[0] == file:
                    raise StorageError(f"the user in store.url must own the table {table.name} to vacuum it")

    def size(self, connection: Connection) -> int:
        size: int = connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar_one()
        return size

    def check(self, connection: Connection) -> list[str]:
        """Reading the files takes a superuser, and `pg_amcheck`."""
        unsafe = "SELECT name FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'"
        return [f"{name} is off, so a power cut can damage it" for name in connection.exec_driver_sql(unsafe).scalars()]

    def check_writable(self, connection: Connection) -> None:
        refuses = "SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean"
        if connection.exec_driver_sql(refuses).scalar_one():
            raise StorageError(f"{self.name} is read-only")

    def explain(self, error: DBAPIError) -> MemrouteError:
        cause = str(error.orig).partition("\n")[0]  # further lines quote rows
        if isinstance(error.orig, ProgramLimitExceeded | DataError):  # trying again would never help
            return InvalidInputError(f"PostgreSQL cannot hold a value: {type(error.orig).__name__}")
        return StorageError(f"{self.name} failed: {cause}")

    def fit_copied_rows(self, connection: Connection) -> None:
        postgres_sql.fit_copied_rows(connection)

    def _begin(self, statement: str) -> Connection:
        """A connection that has run the statement. One from the pool may have died with a restart of the server."""
        for is_last in (False, True):
            connection = self._engine.connect()
            try:
                connection.exec_driver_sql(statement)
                break
            except BaseException as error:
                connection.close()
                if is_last or not (isinstance(error, DBAPIError) and error.connection_invalidated):
                    raise
        return connection

    @contextmanager
    def _seat(self) -> Iterator[None]:
        """A thread that is reading already needs no second seat, for which all might wait for ever."""
        thread = threading.get_ident()
        if thread in self._reading:
            yield
            return
        if not self._readers.acquire(timeout=LOCK_WAIT_SECONDS):
            raise StorageError(f"{self.name} has kept {MOST_READERS} readers busy for minutes")
        self._reading.add(thread)
        try:
            yield
        finally:
            self._reading.discard(thread)
            self._readers.release()

    def _persist(self, attempt: Callable[[], bool]) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while not attempt():
            if time.monotonic() > deadline:
                raise StorageError(f"a transaction on the server of {self.name} has been open for minutes")
            time.sleep(0.05)


def _parsed(url: str) -> dict[str, Any]:
    """The driver's own errors would quote a password that it took for a host or a port."""
    if url.count("@") <= 1 and not re.match(r"[^/]*//[^@]*/.*@", url):
        with suppress(psycopg.Error, UnicodeError):
            wanted = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(wanted.get("port", ""))):
                return wanted
    raise InvalidInputError(
        "store.url should read postgresql://user:password@host:port/database, with any @, / or % in the password "
        "written as %40, %2F or %25"
    )


def _rewrite(connection: Connection, table: str) -> bool:
    try:
        connection.exec_driver_sql(f"VACUUM FULL {table}")
    except DBAPIError as error:
        if isinstance(error.orig, LockNotAvailable):
            return False
        raise
    return True
