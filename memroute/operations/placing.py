"""Keeps a store, its cold store and a data folder from being mixed up with another memory's."""

import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from memroute.coldstore import ColdStore, WrongColdStoreError
from memroute.errors import InvalidInputError, StorageError
from memroute.store import Connection, Database, blocks, marks, state
from memroute.store.state import State

log = logging.getLogger(__name__)

# Marks: that the cold store bears the store's id, and which moment of which SQLite store was moved here.
COLD_MARK, MOVED_MARK = "cold store", "moved from"


def pair(database: Database, cold: ColdStore, *, is_remote: bool) -> None:
    """Where the two do not lie in one folder, the cold store bears the store's id, from the first start on."""
    with database.read() as connection:
        store, is_paired = state.read(connection).store, marks.get(connection, COLD_MARK)
    if not (is_paired or is_remote or database.is_shared):
        return
    cold.belong_to(store)
    if not is_paired:
        with database.lock("pairing"):
            _claim(database, cold, store)
    try:
        cold.check()
    except WrongColdStoreError:
        raise
    except StorageError as error:  # chat goes on without it, and it is checked before anything is written there
        log.warning("starting without the cold store: %s", error)


def check_store_has_not_gone(file: Path, remains: Iterable[Path]) -> None:
    """A folder that has held a memory must not start a new, empty one. `remains` are files that only a memory makes."""
    # In this order, since another process may be starting a new memory here.
    if (left := next(iter(remains), None)) and not (file.exists() and file.stat().st_size):
        raise StorageError(
            f"{file} is {'empty' if file.exists() else 'missing'}, but {left} shows that this folder has held a "
            f"memory. Put the file back, or restore a backup into a new folder with --receipts {file.parent}. "
            "If the store has moved to PostgreSQL, set store.url. A new memory needs an empty folder"
        )


def check_nothing_is_left_behind(file: Path, database: Database) -> None:
    """A node must not start on an empty PostgreSQL while its history lies in the SQLite file."""
    if not file.exists():
        return
    with closing(Database(file)) as old, old.read() as connection:
        left = state.read(connection)
    if not has_data(left):
        return
    with database.read() as connection:
        if not was_moved(connection, left):
            raise InvalidInputError(
                f"{file} holds data that is not in {database.name}. Run `memroute move`, or use another data folder"
            )
    log.warning("%s has been moved, and erasure no longer reaches it: remove it and the folder `cold`", file)


def has_data(counters: State) -> bool:
    return bool(counters.feed or counters.audience)


def moment_of(counters: State) -> str:
    return f"{counters.store} {counters.feed} {counters.audience}"


def was_moved(connection: Connection, source: State) -> bool:
    return marks.get(connection, MOVED_MARK) == moment_of(source)


def _claim(database: Database, cold: ColdStore, store: str) -> None:
    with database.read() as connection:
        if marks.get(connection, COLD_MARK):  # by a node that started at the same moment
            return
        cited = set(blocks.segments(connection))
    owner, there = cold.owner(), cold.segments().keys()
    if owner not in (None, store) or (there and not cited):
        raise WrongColdStoreError(f"the cold store at {cold.location} belongs to another memory; name an empty place")
    if cited - there:
        raise WrongColdStoreError(f"{cold.location} lacks this memory's cold segments. Run `memroute move`")
    cold.claim(store)
    with database.write() as connection:
        marks.put(connection, COLD_MARK, store)
