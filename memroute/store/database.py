"""Opens the store, checks its format, and hands out transactions and locks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect, select

from memroute.errors import NewerDataError, needing_extra
from memroute.settings import StoreSettings
from memroute.store import copying, dialect, tables
from memroute.store.dialect.sqlite import Sqlite
from memroute.store.locks import Lock


class Database:
    def __init__(self, place: Path | StoreSettings) -> None:
        self._backend = _backend(place)
        self.name = self._backend.name
        self.is_shared = not isinstance(place, Path)  # between machines
        with ExitStack() as stack:
            stack.callback(self._backend.close)
            with self.lock("memroute"):
                self._bring_up_to_date()
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._backend.explaining(), self._backend.reading() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Commits durably on leaving, or rolls back on an error."""
        with self._backend.explaining(), self._backend.writing() as connection:
            yield connection
            dialect.commit(connection)

    def lock(self, name: str) -> Lock:
        return self._backend.lock(name)

    def outwait_readers(self) -> None:
        """Return once nobody, in any process, is still reading a moment before the call."""
        with self._backend.explaining():
            self._backend.outwait_readers()

    def scrub(self) -> None:
        """Clear the files of deleted rows."""
        with self._backend.explaining():
            self._backend.scrub()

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
        with closing(Database(path)) as copy:
            with self.read() as source, copy.write() as target:
                copying.copy(source, target)
            copy.outwait_readers()  # which empties the log, so that the one file is the whole store

    def fill(self, connection: Connection, source: Connection, advance: Callable[[int, int], None]) -> int:
        """Put another store's rows in place of this one's, in the caller's transaction. Returns how many."""
        rows = copying.copy(source, connection, advance)
        self._backend.fit_copied_rows(connection)
        return rows

    def _bring_up_to_date(self) -> None:
        with self.read() as connection:
            exists = inspect(connection).has_table(tables.state.name)
            found = connection.execute(select(tables.state.c.format)).scalar_one() if exists else 0
        if found > tables.FORMAT:
            raise NewerDataError(
                f"{self.name} has data format {found}, from a newer memroute; this one reads up to "
                f"format {tables.FORMAT}. Upgrade memroute. Nothing was changed."
            )
        if found < tables.FORMAT:
            from memroute.store.migrations import upgrade  # Alembic is slow to import and seldom needed

            with self.write() as connection:
                upgrade(connection)
                if not exists:
                    self._backend.fit_new_schema(connection)


def _backend(place: Path | StoreSettings) -> dialect.Backend:
    if isinstance(place, Path):
        return Sqlite(place)
    with needing_extra("cluster", "store.url"):
        from memroute.store.dialect.postgres import Postgres
    return Postgres(place.url.get_secret_value(), place.rewrite_mb * 1e6)
