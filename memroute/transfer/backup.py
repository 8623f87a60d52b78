"""Backs up one moment of the store with the segments that it points to, and restores them.

The index is left out, since it is rebuilt.
"""

import hashlib
import io
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

from filelock import FileLock

from memroute import clock, services
from memroute.api import erasure, retention
from memroute.coldstore import ColdStore, DamagedSegmentError, decrypting, encrypting, is_encrypted
from memroute.errors import InvalidInputError, StorageError, as_storage_error
from memroute.files import atomic_file, move_durably
from memroute.index.node_purge import forget_nodes
from memroute.models import BackedUp, Progress, Receipt, Result
from memroute.originals import frame_of
from memroute.services import (
    COLD_FOLDER,
    LIBRARY,
    SNAPSHOT_FILE,
    SNAPSHOT_LOCK,
    STORE_FILE,
    Services,
    audit_copy,
    no_progress,
    open_services,
    remove_snapshot,
)
from memroute.settings import Settings
from memroute.store import Connection, Database, audit, blocks, erasures, holds, kv
from memroute.store.erasures import Erasure
from memroute.store.holds import HoldRow
from memroute.transfer import move_to_cluster

_SCRATCH_PREFIX = ".unfinished-"
_CLUSTER_SETTINGS = ("store", "stream", "cold")
_CHECKSUMS = "SHA256SUMS"
_PIECE_BYTES = 1 << 20


class Restored(Result):
    """The summary of a restore."""

    path: str
    segments: int
    receipts_found: int
    erasures_applied: int  # those made since the backup


def backup(services: Services, path: Path | str, *, progress: Progress = no_progress, actor: str = LIBRARY) -> BackedUp:
    """Write a consistent backup to a new file. Chat goes on meanwhile; only compaction and erasure wait."""
    path, key, faults = Path(path).expanduser(), services.settings.secret_key, list[str]()
    if path.exists():
        raise InvalidInputError(f"{path} exists already; name a new file, since a backup never overwrites")
    services.cold.check()
    services.cold.check_key()  # or a forgotten key would give a backup in the clear
    try:
        erasure.finish_erasures(services)
    except StorageError as error:  # a disk in trouble is when a backup is needed most
        faults.append(f"this backup holds the data of an unfinished erasure, which a restore clears: {error}")
    with (
        as_storage_error(f"the backup cannot be written to {path}"),
        services.segments.lock,
        atomic_file(path) as file,
        _snapshot(services, path.parent) as store,
    ):
        with services.database.read() as connection:
            segments = blocks.segments(connection)
        pack(file, key, store, _contents(services, segments, faults, progress))
        services.segments.lock.confirm()  # or segments may have been replaced since the snapshot
        audit_copy(services, actor, "backup", segments=len(segments))
    return BackedUp(
        path=str(path), bytes=path.stat().st_size, segments=len(segments), encrypted=bool(key), faults=faults
    )


@contextmanager
def _snapshot(services: Services, target_folder: Path) -> Iterator[BinaryIO]:
    """Yield a copy of the store.

    It is not encrypted, so it goes to the target's disk only if the data folder cannot take it.
    """
    with ExitStack() as stack:
        try:
            with ExitStack() as attempt:
                attempt.enter_context(FileLock(services.folder / SNAPSHOT_LOCK))
                remove_snapshot(services.folder)
                attempt.callback(remove_snapshot, services.folder)  # after a crash, the next erasure removes it
                services.database.copy_to(services.folder / SNAPSHOT_FILE)
                file: BinaryIO = attempt.enter_context((services.folder / SNAPSHOT_FILE).open("rb"))
                stack.push(attempt.pop_all())
        except (OSError, StorageError):
            if services.database.is_shared:
                raise
            file = stack.enter_context(services.database.unnamed_copy(target_folder))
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
    gather = partial(erasure.gather, folder, list(receipts), may_be_none=no_receipts)
    if not (settings.store or settings.cold):
        return _restore_here(path, folder, settings, gather, actor)
    move_to_cluster.check_target_is_empty(settings)
    restored = _restore_here(path, folder, settings.model_copy(update=dict.fromkeys(_CLUSTER_SETTINGS)), gather, actor)
    try:
        move_to_cluster.move(folder, settings, actor=actor)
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
    with as_storage_error(f"{path} cannot be restored into {folder}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):  # of a restore that was killed
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as scratch:
            draft = Path(scratch)
            unpack(path, settings.secret_key, draft)
            unpacked = ColdStore(draft / COLD_FOLDER, settings.secret_key, settings.previous_secret_key)
            unpacked.check_key()
            segments = unpacked.segments()
            if ColdStore(folder / COLD_FOLDER).segments().keys() - segments:
                raise _occupied(folder, "cold segments that the backup lacks")
            applied = _apply_receipts(draft / STORE_FILE, found.values(), actor)
            for segment in segments:
                move_durably(draft / COLD_FOLDER / segment, folder / COLD_FOLDER / segment)
            if (folder / "index").exists():
                shutil.rmtree(folder / "index")
            # The store takes its place last, with the erasures already in it, so that a crash never brings data back.
            move_durably(draft / STORE_FILE, folder / STORE_FILE)
    with open_services(folder, settings) as services:
        erasure.finish_erasures(services)
        erasure.file_in_folder(folder, erasure.list_receipts(services))
        services.index.commit()
    return Restored(path=str(folder), segments=len(segments), receipts_found=len(found), erasures_applied=applied)


def _contents(
    services: Services, segments: list[str], faults: list[str], progress: Progress
) -> Iterator[tuple[str, bytes]]:
    """Each segment's name and bytes.

    A damaged one is noted in `faults` and still copied, since some blocks may be good.
    """
    for done, segment in enumerate(segments, 1):
        try:
            data = services.cold.get(segment)
            yield segment, data
            with services.database.read() as connection:
                for frame in filter(None, map(frame_of, blocks.in_segment(connection, segment))):
                    frame.check(data[frame.offset : frame.offset + frame.length])
        except DamagedSegmentError as error:
            faults.append(str(error))
        progress(done, len(segments))


def _occupied(folder: Path, what: str) -> InvalidInputError:
    return InvalidInputError(f"{folder} holds {what}. Restore into a new folder, with --receipts {folder}")


def _apply_receipts(store: Path, receipts: Iterable[Receipt], actor: str) -> int:
    """Repeat in an unpacked store the erasures that it lacks, and return how many there were."""
    database = Database(store)
    try:
        with database.write() as connection:
            known = {each.id for each in erasures.list_all(connection)}
            new = sorted((receipt for receipt in receipts if receipt.id not in known), key=lambda receipt: receipt.at)
            for receipt in new:
                _repeat_erasure(connection, receipt)
            forget_nodes(connection)
            kv.remove(connection, services.COLD_STORE_KEY)
            audit.record(connection, actor, "restore", erasures=[receipt.id for receipt in new])
        database.wait_for_readers()  # which empties the log, so that the one file is the whole store
    finally:
        database.close()
    return len(new)


def _repeat_erasure(connection: Connection, receipt: Receipt) -> None:
    at = clock.to_micros(receipt.at)
    for kind, _, subject in (id.partition(" ") for id in receipt.holds):  # it may have been placed since the backup
        identities = receipt.subjects if receipt.kind == "person" and subject in receipt.subjects else [subject]
        holds.add(connection, HoldRow(kind, subject, identities if kind == "person" else [], at))
    if receipt.kind == "retention" or receipt.kind == "release":
        count = retention.repeat(connection, receipt)
    else:
        count = erasure.hide(connection, receipt.kind, receipt.subjects, at)
    held, _ = holds.report_new(connection, holds.among())
    erasures.add(connection, Erasure(receipt.id, at, receipt.kind, receipt.subjects, count, None, held, receipt.holds))


def pack(file: BinaryIO, key: str | None, store: BinaryIO, segments: Iterable[tuple[str, bytes]]) -> None:
    with ExitStack() as layers:
        stream = layers.enter_context(encrypting(file, key)) if key else file
        archive = layers.enter_context(tarfile.open(fileobj=stream, mode="w|"))
        checksums = [_add(archive, STORE_FILE, store)]
        checksums += [_add(archive, f"{COLD_FOLDER}/{name}", io.BytesIO(data)) for name, data in segments]
        _add(archive, _CHECKSUMS, io.BytesIO(b"".join(checksums)))


def unpack(path: Path, key: str | None, folder: Path) -> None:
    """Unpack a backup into an empty folder. Only known names are written, never the archive's own paths."""
    try:
        with ExitStack() as layers:
            file = layers.enter_context(path.open("rb"))
            stream = layers.enter_context(decrypting(file, key)) if is_encrypted(file.peek(16)) else file
            _extract(layers.enter_context(tarfile.open(fileobj=stream, mode="r|")), folder)
    except tarfile.TarError as error:
        raise InvalidInputError(f"{path} is damaged, or is not a memroute backup: {error}") from None


def _extract(archive: tarfile.TarFile, folder: Path) -> None:
    cold, checksums = ColdStore(folder / COLD_FOLDER), list[bytes]()
    for entry in archive:
        content = archive.extractfile(entry) if entry.isfile() else None
        if content and entry.name == STORE_FILE:
            digest = hashlib.sha256()
            (folder / STORE_FILE).touch(0o600)
            with (folder / STORE_FILE).open("wb") as copy:
                while piece := content.read(_PIECE_BYTES):
                    digest.update(piece)
                    copy.write(piece)
        elif content and checksums and entry.name.startswith(f"{COLD_FOLDER}/"):
            data = content.read()
            digest = hashlib.sha256(data)
            cold.put(entry.name.removeprefix(f"{COLD_FOLDER}/"), data)
        elif content and checksums and entry.name == _CHECKSUMS:
            if content.read() != b"".join(checksums):
                raise tarfile.ReadError("it fails its checksums")
            return
        else:
            raise tarfile.ReadError("it holds other files")
        checksums.append(_line(digest.hexdigest(), entry.name))
    raise tarfile.ReadError("it is cut short")


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> bytes:
    """Add a file to the archive, and return its line of the checksums."""
    digest, entry = hashlib.sha256(), tarfile.TarInfo(name)
    while piece := content.read(_PIECE_BYTES):
        digest.update(piece)
    entry.size, entry.mode = content.tell(), 0o600
    content.seek(0)
    archive.addfile(entry, content)
    return _line(digest.hexdigest(), name)


def _line(digest: str, name: str) -> bytes:
    return f"{digest}  {name}\n".encode()
