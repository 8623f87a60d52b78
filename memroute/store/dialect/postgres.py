"""The store on PostgreSQL. As on SQLite, one writer runs at a time, so keys follow the order of commits.

The queries are written for SQLite. A SQLAlchemy dialect of our own makes PostgreSQL answer them the same way,
without affecting the host program's other engines.
"""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout, DataError, LockNotAvailable, ProgramLimitExceeded
from psycopg.types.numeric import IntLoader
from sqlalchemy import (
    ARRAY,
    BinaryExpression,
    BindParameter,
    Column,
    Connection,
    String,
    Text,
    bindparam,
    create_engine,
    delete,
    func,
    select,
    text,
)
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGDDLCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import OPERATORS

from memroute.errors import InvalidInputError, MemrouteError, StorageError
from memroute.store import dialect, tables
from memroute.store.batches import MANY, MANY_KEYS
from memroute.store.dialect import LOCK_WAIT_SECONDS, WORTH_RECLAIMING, Backend, Lock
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
    """Compiles the store's queries for PostgreSQL."""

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
    """Compiles the store's table definitions for PostgreSQL."""

    def get_column_specification(self, column: Column[Any], **options: Any) -> str:
        """Text sorts by code point, whatever the database's language."""
        written: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        return f'{written} COLLATE "C"' if isinstance(column.type, Text) else written


class Dialect(PGDialect_psycopg):
    """psycopg's dialect, adjusted to behave like SQLite."""

    supports_statement_cache = True
    statement_compiler = _Statements
    ddl_compiler = _Tables
    colspecs = {**PGDialect_psycopg.colspecs, String: _AnyText}  # noqa: RUF012


PROBE_AFTER_SECONDS = 10.0
_OLDEST_VERSION = 14
# The URL may set others. These make a server that has vanished an error within seconds.
_CONNECTING = {
    "application_name": "memroute",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SESSION = f"""
    SET lock_timeout = '{LOCK_WAIT_SECONDS}s';
    SET idle_in_transaction_session_timeout = '15min';
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '30s';
    -- Every query has an index made for it, and a plan made while a table was small is kept as it grows.
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    -- Prefers plain index scans, which unlike bitmap scans learn to skip the dead rows of a queue.
    SET random_page_cost = 0.5;
    SET jit = off; SET max_parallel_workers_per_gather = 0;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""

# The server ends a session that holds a lock and has been silent this long: its process is frozen or cut off.
SILENCE_SECONDS = 30

MOST_READERS = 12
_OLDEST_READER = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type IS DISTINCT FROM 'autovacuum worker' AND usesysid IS NOT NULL
    AND age(backend_xmin) >= age(CAST(CAST(:mark AS xid8) AS xid))
"""
_FILE = text("SELECT pg_relation_filenode(CAST(:name AS regclass)), pg_total_relation_size(CAST(:name AS regclass))")


class _Waste(NamedTuple):
    """A row of `waste`."""

    name: str
    part: int
    bytes: int

    @property
    def is_partition(self) -> bool:
        return metadata.tables[self.name] in tables.APPEND_ONLY

    @property
    def relation(self) -> str:
        return dialect.partition_name(self.name, self.part) if self.is_partition else self.name


class _Session(psycopg.Connection):
    """A connection that notices when the server hangs.

    A hung server's kernel still answers keepalives, and no single timeout suits both a vacuum and a query. So when a
    statement has had no answer for a while, this checks whether the server still accepts connections.
    """

    parameters: dict[str, Any]

    def wait(self, gen: PQGen[RV], *arguments: Any, **options: Any) -> RV:
        return super().wait(self._watching(gen), *arguments, **options)

    def _watching(self, steps: PQGen[RV]) -> PQGen[RV]:
        alive_at = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                if not (ready := (yield awaited)) and time.monotonic() - alive_at > PROBE_AFTER_SECONDS:
                    self._probe()
                    alive_at = time.monotonic()
                awaited = steps.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result

    def _probe(self) -> None:
        try:
            psycopg.connect(**self.parameters).close()
        except ConnectionTimeout:
            self.close()
            raise psycopg.OperationalError("the server has stopped answering") from None
        except psycopg.OperationalError:  # a refusal, such as of one client too many, is an answer
            return


def connect(wanted: dict[str, Any]) -> psycopg.Connection:
    parameters: dict[str, Any] = _CONNECTING | wanted | {"client_encoding": "utf8"}
    session = _Session.connect(**parameters, autocommit=True)
    session.parameters = parameters
    try:
        if session.info.server_version < 10_000 * _OLDEST_VERSION:
            raise StorageError(f"store.url needs PostgreSQL {_OLDEST_VERSION} or later")
        if session.info.parameter_status("server_encoding") != "UTF8":
            raise StorageError("the database in store.url must be created with ENCODING 'UTF8'")
        session.adapters.register_loader("numeric", IntLoader)  # the type of a sum
        session.execute(_SESSION)
    except BaseException:
        session.close()
        raise
    return session


def number_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"memroute {name}".encode()).digest()[:8]) >> 1


class AdvisoryLock(Lock):
    """A `Lock` held as a PostgreSQL advisory lock, on its own connection with a heartbeat."""

    def __init__(
        self, name: str, connect: Callable[[str], Connection], explaining: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__()
        self._number, self._connect, self._explaining = number_of(name), connect, explaining
        self._session: Connection | None = None
        self._using = threading.Lock()
        self._released = threading.Event()

    def is_held(self) -> bool:
        with self._using:
            return self._run("SELECT 1")

    def _try(self) -> bool:
        with self._explaining():
            session = self._connect(f"SET idle_session_timeout = '{SILENCE_SECONDS}s'")
            try:
                is_taken = session.exec_driver_sql(f"SELECT pg_try_advisory_lock({self._number})").scalar_one()
            except BaseException:
                _discard(session)
                raise
        self._session, self._released = session, threading.Event()
        if is_taken:
            threading.Thread(target=self._heartbeat, args=(self._released,), name="memroute-lock", daemon=True).start()
        else:
            self._give_back()
        return bool(is_taken)

    def _give_back(self) -> None:
        self._released.set()
        with self._using:
            if self._run("SELECT pg_advisory_unlock_all(); RESET idle_session_timeout") and self._session:
                self._session.close()
                self._session = None

    def _heartbeat(self, released: threading.Event) -> None:
        while not released.wait(SILENCE_SECONDS / 6) and self.is_held():
            pass

    def _run(self, statement: str) -> bool:
        """False if the session is gone. It is never connected again, since the new one would lack the lock."""
        if self._session is None:
            return False
        with suppress(DBAPIError):
            self._session.exec_driver_sql(statement)
            return True
        _discard(self._session)
        self._session = None
        return False


def _discard(session: Connection) -> None:
    session.invalidate()
    session.close()


class Postgres(Backend):
    """The PostgreSQL backend."""

    def __init__(self, url: str) -> None:
        wanted = _parsed(url)
        self.name = f"the PostgreSQL database {wanted.get('dbname', '')} on {wanted.get('host', 'this machine')}"
        self._engine = create_engine(
            URL,
            creator=partial(connect, wanted),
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
        with self._reader_slot(), self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            yield connection
            dialect.commit(connection)  # on a rollback, the driver forgets its prepared statements

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        # Read committed, since a snapshot would be taken before the wait for the lock.
        beginning = f"""
            BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s';
            SELECT pg_advisory_xact_lock({number_of("the writer")})
        """
        with self._writing, self._begin(beginning) as connection:
            yield connection

    def lock(self, name: str) -> Lock:
        return AdvisoryLock(name, self._begin, self.explaining)

    def trim_log(self) -> None:
        """The server looks after its own log."""

    def wait_for_readers(self) -> None:
        """Wait until no snapshot predates this call. Only then can a vacuum drop the rows deleted before it."""
        with self._begin("SELECT 1") as connection:
            mark = {"mark": connection.exec_driver_sql("SELECT pg_current_xact_id()::text").scalar_one()}
            self._retry_until(lambda: not connection.execute(text(_OLDEST_READER), mark).scalar_one())

    def scrub(self) -> None:
        with self.reading() as connection:
            wasteful = list(map(_Waste._make, connection.execute(select(tables.waste))))
        self._rewrite_all([*wasteful, *(_Waste(table.name, 0, 0) for table in tables.ALWAYS_REWRITTEN)])

    def reclaim(self) -> None:
        with self.reading() as connection:
            wasteful = [
                each
                for each in map(_Waste._make, connection.execute(select(tables.waste)).all())
                if each.bytes >= WORTH_RECLAIMING * connection.execute(_FILE, {"name": each.relation}).one()[1]
            ]
        if wasteful:
            self._rewrite_all(wasteful)

    def _rewrite_all(self, wasteful: Sequence[_Waste]) -> None:
        """Run VACUUM FULL, which locks one table or partition at a time. A plain vacuum leaves bytes in free space."""
        with self.writing() as connection:
            for each in wasteful:
                if each.is_partition:
                    first_column = metadata.tables[each.name].columns[1].name
                    connection.exec_driver_sql(f"DELETE FROM {each.relation} WHERE {first_column} IS NULL")
            dialect.commit(connection)
        self.wait_for_readers()
        with self._begin("SET lock_timeout = '100ms'") as connection:  # new readers queue behind it as it waits
            connection.detach()  # or the pool would hand out a session with that setting
            for each in wasteful:
                file, _ = connection.execute(_FILE, {"name": each.relation}).one()
                self._retry_until(partial(_rewrite, connection, each.relation))
                if connection.execute(_FILE, {"name": each.relation}).one()[0] == file:
                    raise StorageError(f"the user in store.url must own the table {each.relation} to vacuum it")
        with self.writing() as connection:
            for each in wasteful:  # one that has grown since stays listed
                connection.execute(delete(tables.waste).filter_by(**each._asdict()))
            dialect.commit(connection)

    def size(self, connection: Connection) -> int:
        size: int = connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar_one()
        return size

    def check(self, connection: Connection) -> list[str]:
        """Report unsafe server settings. Checking the files themselves would need a superuser and `pg_amcheck`."""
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
        for table in metadata.tables.values():
            if table.autoincrement_column is not None and table.name not in (
                "statements",
                "rulings",
            ):  # keyed by digests
                sequence = func.pg_get_serial_sequence(table.name, table.autoincrement_column.name)
                connection.execute(
                    select(func.setval(sequence, func.greatest(func.max(table.autoincrement_column), 1)))
                )
        connection.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")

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
    def _reader_slot(self) -> Iterator[None]:
        """Limit concurrent readers.

        A nested read reuses its thread's slot, since waiting for another could deadlock.
        """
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

    def _retry_until(self, attempt: Callable[[], bool]) -> None:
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
