"""Everything that is particular to one database engine."""

import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, Insert, Table, create_engine, event
from sqlalchemy.dialects import sqlite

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
LOCK_WAIT_SECONDS = 120


def connect(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        isolation_level="AUTOCOMMIT",  # the driver would begin transactions late, and never for reads
        connect_args={"timeout": LOCK_WAIT_SECONDS},
        hide_parameters=True,  # errors hold no message text
        pool_size=4,
        max_overflow=-1,
        pool_use_lifo=True,  # the connection used last has the warmest cache
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def begin_reading(connection: Connection) -> None:
    """Start a transaction that sees one moment of the store."""
    connection.exec_driver_sql("BEGIN")


def begin_writing(connection: Connection) -> None:
    """Start a transaction that no other writer runs beside."""
    connection.exec_driver_sql("BEGIN IMMEDIATE")


def commit(connection: Connection) -> None:
    connection.exec_driver_sql("COMMIT")


def insert_new(table: Table) -> Insert:
    """An insert that passes over rows which are there already."""
    return sqlite.insert(table).on_conflict_do_nothing()


def empty_log(connection: Connection) -> bool:
    """Move the log into the main file. False if a reader of an earlier moment is in the way."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 50")  # writers wait while this does
    try:
        busy, _, _ = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * LOCK_WAIT_SECONDS}")
    return not busy


def scrub(connection: Connection, path: Path, pages: PageFile) -> bool:
    """Leave nothing of deleted rows in any file. False if another connection is in the way."""
    if not empty_log(connection):
        return False
    begin_writing(connection)
    if Path(f"{path.resolve()}-wal").stat().st_size:
        return False
    pages.wipe()
    # A cached page would bring the old bytes back. Any commit makes the other connections drop theirs.
    connection.exec_driver_sql("PRAGMA user_version = 0")
    commit(connection)
    connection.invalidate()
    return True


def check(connection: Connection) -> list[str]:
    """What is wrong with the database's own files."""
    return [fault for fault in connection.exec_driver_sql("PRAGMA quick_check(10)").scalars() if fault != "ok"]


def copy_to(connection: Connection, path: Path) -> None:
    """Write one consistent moment of the store to a new file, while others go on writing."""
    connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
