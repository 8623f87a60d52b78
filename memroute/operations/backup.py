"""Backups: one tar file with one moment of the store and the segments that it points to.

The index is left out, since it is rebuilt. With a key set, the whole file is encrypted.
"""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from memroute import clock
from memroute.coldstore import ColdStore, DamagedSegmentError, decrypting, encrypting, is_encrypted
from memroute.errors import InvalidInputError, StorageError
from memroute.operations import erasure
from memroute.operations.erasure import Receipt
from memroute.operations.health import Progress, quietly
from memroute.operations.parts import COLD_FOLDER, LIBRARY, RECEIPTS_FOLDER, STORE_FILE, Parts, open_parts
from memroute.results import Result
from memroute.settings import Settings
from memroute.store import Database, audit, blocks, erasures
from memroute.store.erasures import Erasure

_SCRATCH_PREFIX = ".unfinished-"


class BackedUp(Result):
    path: str
    bytes: int
    segments: int
    encrypted: bool
    faults: list[str]  # segments that were missing, and are missing from the backup too


class Restored(Result):
    path: str
    segments: int
    receipts_found: int
    erasures_applied: int  # those made since the backup


def backup(parts: Parts, path: Path | str, *, progress: Progress = quietly, actor: str = LIBRARY) -> BackedUp:
    """Consistent while serving: chat goes on, and only compaction and erasure wait."""
    path, key, faults = Path(path), parts.settings.secret_key, []
    if path.exists():
        raise InvalidInputError(f"{path} exists already; a backup never overwrites")
    erasure.finish_erasures(parts)
    with _failing_as(f"the backup cannot be written to {path}"), parts.segments.lock, ExitStack() as stack:
        # The plain copy stays in the data folder, where erasure removes any that a crash leaves.
        snapshot = parts.folder / erasure.SNAPSHOT_FILE
        snapshot.unlink(missing_ok=True)
        stack.callback(snapshot.unlink, missing_ok=True)
        parts.database.copy_to(snapshot)
        with parts.database.read() as connection:
            segments = blocks.segments(connection)
        draft = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=path.parent))) / path.name
        )
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            with ExitStack() as layers:
                stream = layers.enter_context(encrypting(file, key)) if key else file
                archive = layers.enter_context(tarfile.open(fileobj=stream, mode="w|"))
                archive.add(snapshot, STORE_FILE)
                for done, segment in enumerate(segments, 1):
                    try:
                        _add(archive, f"{COLD_FOLDER}/{segment}", parts.cold.get(segment))
                    except DamagedSegmentError as error:
                        faults.append(str(error))
                    progress(done, len(segments))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    with parts.write() as connection:
        audit.record(connection, actor, "backup", segments=len(segments))
    return BackedUp(
        path=str(path), bytes=path.stat().st_size, segments=len(segments), encrypted=bool(key), faults=faults
    )


def restore(
    path: Path, folder: Path, settings: Settings, receipts: Iterable[Path] = (), *, actor: str = LIBRARY
) -> Restored:
    """Unpack a backup into a folder that has no store, and apply the erasures made since it was taken.

    Receipts are looked for in the folder itself and in each of `receipts`.
    """
    if (folder / STORE_FILE).exists():
        raise InvalidInputError(
            f"{folder} holds a memory already. Restore into a new folder, with --receipts {folder / RECEIPTS_FOLDER}"
        )
    found = {
        receipt.id: receipt
        for place in [folder / RECEIPTS_FOLDER, *_existing(receipts)]
        for receipt in _receipts_in(place)
    }
    with _failing_as(f"{path} cannot be restored"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The store takes its place last, with the erasures already in it, so that a crash never brings data back.
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as scratch, path.open("rb") as file:
            draft = Path(scratch) / STORE_FILE
            segments = _unpack(file, settings.secret_key, draft, ColdStore(folder / COLD_FOLDER, settings.secret_key))
            applied = _apply(draft, found.values(), actor)
            draft.replace(folder / STORE_FILE)
    shutil.rmtree(folder / "index", ignore_errors=True)
    with open_parts(folder, settings) as parts:
        erasure.finish_erasures(parts)
        for receipt in erasure.list_receipts(parts):
            erasure.file_receipt(parts, receipt)
        parts.index.commit()
    return Restored(path=str(folder), segments=segments, receipts_found=len(found), erasures_applied=applied)


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o600
    archive.addfile(entry, io.BytesIO(content))


def _unpack(file: io.BufferedReader, key: str | None, store: Path, cold: ColdStore) -> int:
    """Nothing is extracted by the archive's own paths."""
    segments = 0
    with ExitStack() as layers:
        stream: IO[bytes] = layers.enter_context(decrypting(file, key)) if is_encrypted(file.peek(16)[:16]) else file
        archive = layers.enter_context(tarfile.open(fileobj=stream, mode="r|"))
        for entry in archive:
            content = archive.extractfile(entry) if entry.isfile() else None
            if content and entry.name == STORE_FILE:
                with store.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
            elif content and store.exists() and entry.name.startswith(f"{COLD_FOLDER}/"):
                cold.put(entry.name.removeprefix(f"{COLD_FOLDER}/"), content.read())
                segments += 1
            else:
                break
    if not store.exists():
        raise InvalidInputError(f"{file.name} is not a memroute backup")
    return segments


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
            audit.record(connection, actor, "restore", erasures=[receipt.id for receipt in new])
        database.scrub()
    finally:
        database.close()
    return len(new)


def _existing(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        if not folder.is_dir():
            raise InvalidInputError(f"the receipts folder {folder} does not exist")
        yield folder / RECEIPTS_FOLDER if (folder / RECEIPTS_FOLDER).is_dir() else folder


def _receipts_in(folder: Path) -> Iterator[Receipt]:
    for path in sorted(folder.glob("*.json")):
        try:
            yield Receipt.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise InvalidInputError(f"{path} cannot be read as an erasure's receipt, so nothing was restored") from None


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{what}: {error.strerror or error}") from None
    except tarfile.TarError as error:
        raise InvalidInputError(f"{what}: it is damaged, or is not a memroute backup ({error})") from None
