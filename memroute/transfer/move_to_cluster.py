"""Moves a data folder's store to PostgreSQL and its segments to S3, as far as the settings name those.

The segments go first and the store in one transaction, so a move that is cut short can be run again.
"""

from contextlib import ExitStack, closing
from pathlib import Path

from memroute import services
from memroute.api import erasure
from memroute.coldstore import ColdStore, WrongColdStoreError
from memroute.errors import InvalidInputError, NotFoundError
from memroute.models import Progress, Result
from memroute.services import COLD_FOLDER, LIBRARY, STORE_FILE, no_progress, open_cold_store
from memroute.settings import Settings
from memroute.store import Connection, Database, audit, blocks, erasures, is_open_elsewhere, kv, state


class Moved(Result):
    """The summary of a move."""

    rows: int
    segments: int
    left_behind: list[str]  # the old local copies, which erasures no longer clear


def move(folder: Path, settings: Settings, *, progress: Progress = no_progress, actor: str = LIBRARY) -> Moved:
    """Copy the memory to the cluster, then read it back and compare. The folder's own store and segments are kept."""
    if not (settings.store or settings.cold):
        raise InvalidInputError("set store.url and cold.url to where the memory should go")
    file = folder / STORE_FILE
    if not (file.exists() or (settings.store and (folder / COLD_FOLDER).is_dir())):
        raise NotFoundError(f"there is no memory in {folder}; name its folder with --data")
    if file.exists() and is_open_elsewhere(file):
        raise InvalidInputError(f"stop what has {file} open first, or what it takes in from now on would stay behind")
    with ExitStack() as stack:
        target = stack.enter_context(closing(Database(settings.store or file)))
        source = stack.enter_context(closing(Database(file))) if settings.store and file.exists() else target
        with source.read() as old, target.read() as new:
            if services.was_moved(new, state.read(old)):
                source = target
            elif source is not target:
                _check_has_no_data(target, new)
        stack.enter_context(source.lock("cold"))
        with source.read() as old, target.read() as new:
            ids = state.read(old).store, state.read(new).store
            cited, stale = set(blocks.segments(old)), set(erasures.stale(old))
            filed = list(map(erasure.as_receipt, erasures.list_all(old)))
        local, cold = ColdStore(folder / COLD_FOLDER), open_cold_store(folder, settings)
        cited -= stale - local.segments().keys() - cold.segments().keys()  # damaged, and removed by an erasure
        segments = _move_segments(local, cold, cited, ids, progress)
        erasure.file_in_bucket(settings, filed)
        with ExitStack() as writing:
            # The source's write lock too, so that nothing is acknowledged there meanwhile.
            held = writing.enter_context(source.write()) if source is not target else None
            connection = writing.enter_context(target.write())
            rows = _move_rows(held, target, connection, progress) if held else 0
            kv.put(connection, services.COLD_STORE_KEY, ids[1])
            audit.record(connection, actor, "move", rows=rows, segments=segments)
    left = [path for path, went in ((file, settings.store), (folder / COLD_FOLDER, settings.cold)) if went]
    return Moved(rows=rows, segments=segments, left_behind=[str(path) for path in left if path.exists()])


def check_target_is_empty(settings: Settings) -> None:
    store = None
    if settings.store:
        with closing(Database(settings.store)) as target, target.read() as connection:
            _check_has_no_data(target, connection)
            store = state.read(connection).store
    if settings.cold:
        cold = ColdStore(settings.cold.url)
        if cold.owner() not in (None, store) or cold.segments():
            raise InvalidInputError(
                f"{cold.location} is in use. Set cold.url to a new prefix, and add --receipts {cold.location}"
            )


def _check_has_no_data(target: Database, connection: Connection) -> None:
    if services.has_data(state.read(connection)):
        raise InvalidInputError(
            f"{target.name} holds a memory already; name an empty one. To join two memories, export and import"
        )


def _move_segments(local: ColdStore, cold: ColdStore, cited: set[str], ids: tuple[str, str], progress: Progress) -> int:
    """Copy the cited segments that the target lacks. `ids` are the source store's id and the target's."""
    owner, there = cold.owner(), cold.segments().keys()
    if owner not in (None, *ids) or (owner is None and there and there.isdisjoint(cited)):
        raise WrongColdStoreError(f"the cold store at {cold.location} belongs to another memory; name an empty place")
    missing = sorted(cited - there)
    for done, segment in enumerate(missing, 1):
        cold.put(segment, local.get(segment))
        progress(done, len(missing))
    if local.location != cold.location:
        if owner is None or ids[0] != ids[1]:  # so no store cites what an earlier attempt left
            for segment in there - cited:
                cold.delete(segment)
        local.disown()
    cold.claim(ids[1])
    return len(missing)


def _move_rows(source: Connection, target: Database, connection: Connection, progress: Progress) -> int:
    _check_has_no_data(target, connection)
    own = state.read(connection).store  # the cold store is already labelled with this id
    rows = target.fill(connection, source, progress)
    state.rename(connection, own)
    kv.put(connection, services.MOVED_FROM_KEY, services.moment_of(state.read(source)))
    return rows
