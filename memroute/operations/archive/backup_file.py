"""A backup's format: a tar file of the store, its segments, and last their checksums. A key encrypts all of it."""

import hashlib
import io
import tarfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, BinaryIO

from memroute.coldstore import ColdStore, decrypting, encrypting, is_encrypted
from memroute.errors import InvalidInputError
from memroute.operations.parts import COLD_FOLDER, STORE_FILE

_CHECKSUMS = "SHA256SUMS"
_PIECE_BYTES = 1 << 20


def pack(file: BinaryIO, key: str | None, store: BinaryIO, segments: Iterable[tuple[str, bytes]]) -> None:
    with ExitStack() as layers:
        stream = layers.enter_context(encrypting(file, key)) if key else file
        archive = layers.enter_context(tarfile.open(fileobj=stream, mode="w|"))
        checksums = [_add(archive, STORE_FILE, store)]
        checksums += [_add(archive, f"{COLD_FOLDER}/{name}", io.BytesIO(data)) for name, data in segments]
        _add(archive, _CHECKSUMS, io.BytesIO(b"".join(checksums)))


def unpack(path: Path, key: str | None, folder: Path) -> None:
    """Into an empty folder. Nothing is extracted by the archive's own paths."""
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
    """Returns the file's line of the checksums."""
    digest, entry = hashlib.sha256(), tarfile.TarInfo(name)
    while piece := content.read(_PIECE_BYTES):
        digest.update(piece)
    entry.size, entry.mode = content.tell(), 0o600
    content.seek(0)
    archive.addfile(entry, content)
    return _line(digest.hexdigest(), name)


def _line(digest: str, name: str) -> bytes:
    return f"{digest}  {name}\n".encode()
