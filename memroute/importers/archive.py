"""The JSON and text files of an export, alike for a zip and a folder. Nothing is unpacked to disk."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from memroute.errors import InvalidInputError

MAX_UNPACKED_BYTES = 100 * 2**30
MAX_PACKING_RATIO = 200
_ANY_RATIO_BYTES = 100 * 2**20
_SUFFIXES = (".json", ".txt")
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800


class ExportFile(NamedTuple):
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]


def normal_name(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _path_in_zip(entry: ZipInfo) -> PurePosixPath:
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:
        # Slack writes UTF-8 names without saying so. A name that is not UTF-8 really is cp437.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePosixPath(normal_name(name.replace("\\", "/")))


def zip_files(archive: ZipFile) -> list[ExportFile]:
    entries = [entry for entry in archive.infolist() if entry.filename.lower().endswith(_SUFFIXES)]
    if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
        raise InvalidInputError("the zip has a password; unpack it and import the folder")
    if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
        raise InvalidInputError("the zip is packed by a method other than Deflate; unpack it and import the folder")
    # The declared sizes can be trusted, since zipfile inflates no further than them.
    packed = sum(entry.compress_size for entry in entries)
    unpacked = sum(entry.file_size for entry in entries)
    if unpacked > min(MAX_UNPACKED_BYTES, max(_ANY_RATIO_BYTES, MAX_PACKING_RATIO * packed)):
        raise InvalidInputError(
            f"the zip would unpack to {unpacked:,} bytes, over the limit of {MAX_UNPACKED_BYTES >> 30} GiB "
            f"or {MAX_PACKING_RATIO} times its size; if you trust it, unpack it and import the folder"
        )
    return [ExportFile(_path_in_zip(entry), entry.file_size, partial(archive.open, entry)) for entry in entries]


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def file_at(path: Path, folder: Path) -> ExportFile:
    name = PurePosixPath(normal_name(path.relative_to(folder).as_posix()))
    return ExportFile(name, path.stat().st_size, partial(_open_file, path))


def folder_files(folder: Path) -> list[ExportFile]:
    return [file_at(path, folder) for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file()]
