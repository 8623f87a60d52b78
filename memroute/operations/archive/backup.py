"""Backs up one moment of the store with the segments that it points to, and restores them.

The index is left out, since it is rebuilt.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from memroute import clock
from memroute.coldstore import ColdStore, DamagedSegmentError
from memroute.errors import InvalidInputError, StorageError
from memroute.files import appearing_when_whole, move_durably
from memroute.index.attendance import forget_nodes
from memroute.operations import placing
from memroute.operations.archive import backup_file, erasure, moving
from memroute.operations.archive import receipts as receipt_files
from memroute.operations.parts import (
    COLD_FOLDER,
    LIBRARY,
    SNAPSHOT_FILE,
    SNAPSHOT_LOCK,
    STORE_FILE,
    Parts,
    audit_copy,
    open_parts,
    remove_snapshot,
)
from memroute.operations.progress import Progress, quietly
from memroute.originals import frame_of
from memroute.records import Receipt
from memroute.results import Result
from memroute.settings import Settings
from memroute.store import Database, audit, blocks, erasures, marks
from memroute.store.erasures import Erasure

_SCRATCH_PREFIX = ".unfinished-"
_URLS = ("store", "stream", "cold")


class BackedUp(Result):
    path: str
    bytes: int
    segments: int
    encrypted: bool
    faults: list[str]  # missing or damaged segments and unfinished erasures, which are so in the backup too


class Restored(Result):
    path: str
    segments: int
    receipts_found: int
    erasures_applied: int  # those made since the backup


def backup(parts: Parts, path: Path | str, *, progress: Progress = quietly, actor: str = LIBRARY) -> BackedUp:
    """Consistent while serving: chat goes on, and only compaction and erasure wait."""
    path, key, faults = Path(path).expanduser(), parts.settings.secret_key, list[str]()
    if path.exists():
        raise InvalidInputError(f"{path} exists already; name a new file, since a backup never overwrites")
    parts.cold.check()
    parts.cold.check_key()  # or a forgotten key would give a backup in the clear
    try:
        erasure.finish_erasures(parts)
    except StorageError as error:  # a disk in trouble is when a backup is needed most
        faults.append(f"this backup holds the data of an unfinished erasure, which a restore clears: {error}")
    with (
        _failing_as(f"the backup cannot be written to {path}"),
        parts.segments.lock,
        appearing_when_whole(path) as file,
        _snapshot(parts, path.parent) as store,
    ):
        with parts.database.read() as connection:
            segments = blocks.segments(connection)
        backup_file.pack(file, key, store, _contents(parts, segments, faults, progress))
        parts.segments.lock.confirm()  # or segments may have been replaced since the snapshot
        audit_copy(parts, actor, "backup", segments=len(segments))
    return BackedUp(
        path=str(path), bytes=path.stat().st_size, segments=len(segments), encrypted=bool(key), faults=faults
    )


@contextmanager
def _snapshot(parts: Parts, target_folder: Path) -> Iterator[BinaryIO]:
    """The copy is not encrypted, so it goes to the target's disk only if the data folder cannot take it."""
    with ExitStack() as stack:
        try:
            with ExitStack() as attempt:
                attempt.enter_context(FileLock(parts.folder / SNAPSHOT_LOCK))
                remove_snapshot(parts.folder)
                attempt.callback(remove_snapshot, parts.folder)  # after a crash, the next erasure does
                parts.database.copy_to(parts.folder / SNAPSHOT_FILE)
                file: BinaryIO = attempt.enter_context((parts.folder / SNAPSHOT_FILE).open("rb"))
                stack.push(attempt.pop_all())
        except (OSError, StorageError):
            if parts.database.is_shared:
                raise
            file = stack.enter_context(parts.database.nameless_copy(target_folder))
        yield file


def restore(
    path: Path,
    folder: Path,
    settings: Settings,
    receipts: Iterable[Path | str] = (),
    *,
    no_receipts: bool = False,
    actor: str = LIBRARY,
) -> Restored:
    """Unpack a backup into a folder that has no store, and apply the erasures made since it was taken.

    Receipts are looked for in the folder itself and in each of `receipts`. Without them erased data would come back,
    so the restore is refused unless `no_receipts` says that there are none. Where the settings name PostgreSQL or S3,
    which must be empty, the memory is then moved there.
    """
    gather = partial(receipt_files.gather, folder, list(receipts), may_be_none=no_receipts)
    if not (settings.store or settings.cold):
        return _restore_here(path, folder, settings, gather, actor)
    moving.check_target_is_empty(settings)
    restored = _restore_here(path, folder, settings.model_copy(update=dict.fromkeys(_URLS)), gather, actor)
    try:
        moving.move(folder, settings, actor=actor)
    except StorageError as error:
        raise StorageError(f"the backup is restored in {folder}, but {error}. Go on with `memroute move`") from None
    if settings.cold:
        shutil.rmtree(folder / COLD_FOLDER)
    if settings.store:
        shutil.rmtree(folder / "index")
        (folder / STORE_FILE).unlink()
    return restored


def _restore_here(
    path: Path, folder: Path, settings: Settings, gather: Callable[[], list[Receipt]], actor: str
) -> Restored:
    # SQLite would play a log that it finds into the restored store.
    if left := [name for name in (STORE_FILE, f"{STORE_FILE}-wal", f"{STORE_FILE}-shm") if (folder / name).exists()]:
        raise _occupied(folder, left[0])
    found = {receipt.id: receipt for receipt in gather()}
    with _failing_as(f"{path} cannot be restored into {folder}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):  # of a restore that was killed
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as scratch:
            draft = Path(scratch)
            backup_file.unpack(path, settings.secret_key, draft)
            unpacked = ColdStore(draft / COLD_FOLDER, settings.secret_key)
            unpacked.check_key()
            segments = unpacked.segments()
            if ColdStore(folder / COLD_FOLDER).segments().keys() - segments:
                raise _occupied(folder, "cold segments that the backup lacks")
            applied = _apply(draft / STORE_FILE, found.values(), actor)
            for segment in segments:
                move_durably(draft / COLD_FOLDER / segment, folder / COLD_FOLDER / segment)
            if (folder / "index").exists():
                shutil.rmtree(folder / "index")
            # The store takes its place last, with the erasures already in it, so that a crash never brings data back.
            move_durably(draft / STORE_FILE, folder / STORE_FILE)
    with open_parts(folder, settings) as parts:
        erasure.finish_erasures(parts)
        receipt_files.file_in_folder(folder, erasure.list_receipts(parts))
        parts.index.commit()
    return Restored(path=str(folder), segments=len(segments), receipts_found=len(found), erasures_applied=applied)


def _contents(parts: Parts, segments: list[str], faults: list[str], progress: Progress) -> Iterator[tuple[str, bytes]]:
    """A damaged segment is still copied, for the sake of its good blocks."""
    for done, segment in enumerate(segments, 1):
        try:
            data = parts.cold.get(segment)
            yield segment, data
            with parts.database.read() as connection:
                for frame in filter(None, map(frame_of, blocks.in_segment(connection, segment))):
                    frame.check(data[frame.offset : frame.offset + frame.length])
        except DamagedSegmentError as error:
            faults.append(str(error))
        progress(done, len(segments))


def _occupied(folder: Path, what: str) -> InvalidInputError:
    return InvalidInputError(f"{folder} holds {what}. Restore into a new folder, with --receipts {folder}")


def _apply(store: Path, receipts: Iterable[Receipt], actor: str) -> int:
    database = Database(store)
    try:
        with database.write() as connection:
            known = {each.id for each in erasures.list_all(connection)}
            new = sorted((receipt for receipt in receipts if receipt.id not in known), key=lambda receipt: receipt.at)
            for receipt in new:
                at = clock.to_micros(receipt.at)
                count = erasure.hide(connection, receipt.kind, receipt.subjects, at)
                erasures.add(connection, Erasure(receipt.id, at, receipt.kind, receipt.subjects, count))
            forget_nodes(connection)
            marks.remove(connection, placing.COLD_MARK)
            audit.record(connection, actor, "restore", erasures=[receipt.id for receipt in new])
        database.outwait_readers()  # which empties the log, so that the one file is the whole store
    finally:
        database.close()
    return len(new)


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{what}: {error.strerror or error}") from None
