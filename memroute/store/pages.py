"""Zeroes the unused middle of SQLite's pages, which `secure_delete` misses.

When SQLite rebalances a b-tree it rebuilds pages without clearing them, so old copies of rows stay between
a page's cell pointers and its cells, and outlive the rows' deletion. VACUUM would clear them too, but it
holds every writer up while it copies the whole store twice. See https://www.sqlite.org/fileformat2.html.
"""

import os
import struct
import threading
from pathlib import Path
from typing import ClassVar, Self

from memroute.errors import StorageError

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a b-tree page's first byte
_CELLS_AND_CONTENT = struct.Struct(">3xHH")
_PAGE_SIZE_AND_AUTO_VACUUM = struct.Struct(">16xH34xI")
# Every other page begins with a page's number, whose first byte is 0 or 1 below this many.
_MOST_PAGES = 1 << 25
_CHUNK_BYTES = 1 << 21


class PageFile:
    """A process's one descriptor of a database file.

    Closing any descriptor drops all the locks that the process has on the file, SQLite's included. So it
    is opened before the first connection and closed after the last.
    """

    _shared: ClassVar[dict[tuple[int, int], Self]] = {}
    _sharing = threading.Lock()

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._users = descriptor, 0

    @classmethod
    def open(cls, path: Path) -> Self:
        with cls._sharing:
            file = cls._shared.get(_identity(path.stat())) if path.exists() else None
            if file is None:
                file = cls(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                cls._shared[_identity(os.fstat(file._descriptor))] = file
            file._users += 1
            return file

    def close(self) -> None:
        with self._sharing:
            self._users -= 1
            if not self._users:
                del self._shared[_identity(os.fstat(self._descriptor))]
                os.close(self._descriptor)

    def wipe(self) -> None:
        """The caller holds the write lock, and the log is empty. No byte that SQLite reads is changed."""
        size = os.fstat(self._descriptor).st_size
        page_bytes, auto_vacuum = _PAGE_SIZE_AND_AUTO_VACUUM.unpack_from(os.pread(self._descriptor, 100, 0))
        page_bytes = 65536 if page_bytes == 1 else page_bytes
        if auto_vacuum or size >= _MOST_PAGES * page_bytes:
            raise StorageError("a store with auto_vacuum, or of 33 million pages, cannot be cleared of erased rows")
        for offset in range(page_bytes, size, _CHUNK_BYTES):  # the first page holds only the schema
            chunk = bytearray(os.pread(self._descriptor, _CHUNK_BYTES, offset))
            if gaps := _soiled_gaps(chunk, page_bytes):
                for start, end in gaps:
                    chunk[start:end] = bytes(end - start)
                changed = chunk[gaps[0][0] : gaps[-1][1]]
                if os.pwrite(self._descriptor, changed, offset + gaps[0][0]) < len(changed):
                    raise StorageError("the store cannot be cleared of erased rows: a write was cut short")

    def sync(self) -> None:
        os.fsync(self._descriptor)


def _soiled_gaps(chunk: bytearray, page_bytes: int) -> list[tuple[int, int]]:
    gaps, zeros = [], memoryview(bytes(page_bytes))
    for page in range(0, len(chunk), page_bytes):
        if header := _HEADER_BYTES.get(chunk[page]):
            cells, content = _CELLS_AND_CONTENT.unpack_from(chunk, page)
            start, end = header + 2 * cells, content or 65536
            if start < end <= page_bytes and not chunk.startswith(zeros[start:end], page + start):
                gaps.append((page + start, page + end))
    return gaps


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
