"""Notices damage to the index's files. The engines do not: a zeroed page may only make them find less."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PIECE_BYTES = 1 << 20


class DamagedIndexError(ValueError):
    """A file of the index is not as it was written."""


class Stretch(NamedTuple):
    """Bytes of a file that never change once they are committed: so many `runs` of `length`, one each `stride`."""

    name: str
    start: int
    length: int
    runs: int = 1
    stride: int = 0


class Checksum(NamedTuple):
    stretch: Stretch
    crc: int


class Checksums:
    """Reads a file again only when the file system says that it has changed, so a check is cheap enough to repeat."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, Stretch], tuple[tuple[int, ...], int]] = {}

    def take(self, folder: Path, stretches: Iterable[Stretch]) -> list[Checksum]:
        return [Checksum(stretch, self._crc(folder, stretch)) for stretch in stretches]

    def check(self, folder: Path, expected: Iterable[Checksum], *, are_open: bool = False) -> None:
        """Files that `are_open` may have been removed by a later commit, which does their readers no harm."""
        for stretch, crc in expected:
            try:
                if self._crc(folder, stretch) != crc:
                    raise DamagedIndexError(f"{folder / stretch.name} fails its checksum")
            except FileNotFoundError:
                if not are_open:
                    raise

    def keep_only(self, folder: Path, current: Iterable[Checksum]) -> None:
        wanted = {(folder, stretch) for stretch, _ in current}
        self._known = {key: known for key, known in self._known.copy().items() if key in wanted}

    def _crc(self, folder: Path, stretch: Stretch) -> int:
        path = folder / stretch.name
        status = path.stat()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = self._known.get((folder, stretch))
        if known is None or known[0] != stamp:
            known = self._known[folder, stretch] = stamp, _read_crc(path, stretch)
        return known[1]


def _read_crc(path: Path, stretch: Stretch) -> int:
    crc = 0
    with path.open("rb") as file:
        for run in range(stretch.runs):
            file.seek(stretch.start + run * stretch.stride)
            for done in range(0, stretch.length, _PIECE_BYTES):
                crc = zlib.crc32(file.read(min(_PIECE_BYTES, stretch.length - done)), crc)
    return crc
