"""Everything that is particular to one database engine. Queries are written for SQLite, and PostgreSQL adapts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Insert, Table
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DBAPIError, IntegrityError

from memroute.errors import MemrouteError
from memroute.store.locks import Lock

LOCK_WAIT_SECONDS = 120
OPENING_LOCK = "memroute"


class Backend(ABC):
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
    def outwait_readers(self) -> None: ...

    @abstractmethod
    def scrub(self) -> None: ...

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
        """After rows have been put in with keys of their own."""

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
