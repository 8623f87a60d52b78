"""Empties SQLite's write-ahead log, which SQLite does by itself only at a moment when nobody reads."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from memroute.store.dialect import LOCK_WAIT_SECONDS

_LONG_BYTES = 64 << 20
_SHORTEST_WAIT_MS, _LONGEST_WAIT_MS = 50, 5000


class WriteAheadLog:
    """The log beside one database file."""

    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f"{database.name}-wal")
        self._wait_ms, self._pages_moved = _SHORTEST_WAIT_MS, 0

    def is_long(self) -> bool:
        with suppress(FileNotFoundError):  # there is none while the database is closed
            return self._path.stat().st_size > _LONG_BYTES
        return False

    def try_to_empty(self, connection: Connection) -> bool:
        """Move the log into the main file. Return False if a reader of an earlier moment is in the way.

        Writers wait meanwhile. While readers come and go, each try waits longer, until one outlasts them. A reader
        that stays, such as a backup, gets only the shortest wait.
        """
        _, _, pages_moved = connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
        wait_ms = _SHORTEST_WAIT_MS
        if pages_moved != self._pages_moved:
            wait_ms, self._wait_ms = self._wait_ms, min(2 * self._wait_ms, _LONGEST_WAIT_MS)
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait_ms}")
        try:
            is_busy, _, self._pages_moved = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * LOCK_WAIT_SECONDS}")
        if not is_busy:
            self._wait_ms = _SHORTEST_WAIT_MS
        return not is_busy
