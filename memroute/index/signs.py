"""Vector search over one bit for each dimension, in a memory-mapped file.

Comparing signs finds the neighbourhood of a query; the caller then scores those few messages with
their full vectors from the store. The file is a run of pages, each holding its rows column by
column, which is the layout that NumPy scans fastest.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memroute.clock import BEGINNING, END
from memroute.scope import Scope
from memroute.store.batches import in_batches
from memroute.store.vectors import Embedded

_PAGE_ROWS = 16_384
_MESSAGE, _CHANNEL, _AT, _BITS = 0, 1, 2, 3
_FIRST_LOOK = 8  # times the limit: how many of the nearest are tried before the scope is applied to every row
_SAMPLE_STEP = 61


def _signs(vectors: NDArray[np.int8] | NDArray[np.float32]) -> NDArray[np.int64]:
    padded = np.zeros((len(vectors), _words(vectors.shape[1]) * 64), dtype=bool)
    padded[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(padded, axis=1).view(np.int64)


def _words(dimensions: int) -> int:
    return -(-dimensions // 64)


def _shape(rows: int, dimensions: int) -> tuple[int, int, int]:
    return -(-rows // _PAGE_ROWS), _BITS + _words(dimensions), _PAGE_ROWS


def append(path: Path, rows: int, dimensions: int, embedded: Iterable[Embedded]) -> int:
    """Write after the first `rows` rows, durably, and return how many there are now."""
    for batch in in_batches(embedded, _PAGE_ROWS):
        vectors = np.frombuffer(b"".join(each.data for each in batch), dtype=np.int8).reshape(-1, dimensions)
        about = np.array([(each.message, each.channel, each.at) for each in batch], dtype=np.int64)
        new = np.hstack([np.repeat(about, [len(each.data) // dimensions for each in batch], axis=0), _signs(vectors)])
        shape = _shape(rows + len(new), dimensions)
        with path.open("ab") as file:
            # Zeros are written out: a sparse file on a full disk would kill the process through its map.
            file.write(bytes(max(0, 8 * int(np.prod(shape)) - file.tell())))
        pages = np.memmap(path, dtype=np.int64, mode="r+", shape=shape)
        page, row = np.divmod(np.arange(rows, rows + len(new)), _PAGE_ROWS)
        pages[page, :, row] = new
        pages.flush()
        rows += len(new)
    return rows


class Signs:
    def __init__(self, path: Path, rows: int, dimensions: int) -> None:
        self._rows = rows
        self._pages = np.asarray(np.memmap(path, dtype=np.int64, mode="r", shape=_shape(rows, dimensions)))

    def nearest(self, vector: NDArray[np.float32], scope: Scope, limit: int) -> list[int]:
        """The keys of the messages in the scope that lie closest."""
        distances = self._distances(vector)
        sample = distances[::_SAMPLE_STEP]
        rank = min(len(sample) - 1, _FIRST_LOOK * limit // _SAMPLE_STEP)
        rows = np.flatnonzero(distances <= np.partition(sample, rank)[rank])
        rows = rows[_readable(scope, self._column(_CHANNEL, rows), self._column(_AT, rows))]
        if len(rows) < limit:
            rows = np.flatnonzero(_readable(scope, self._pages[:, _CHANNEL], self._pages[:, _AT]).ravel()[: self._rows])
        if len(rows) > limit:
            rows = rows[np.argpartition(distances[rows], limit)[:limit]]
        return list(dict.fromkeys(self._column(_MESSAGE, rows[np.argsort(distances[rows])]).tolist()))

    def _distances(self, vector: NDArray[np.float32]) -> NDArray[np.uint16]:
        query = _signs(vector[None, :]).T.view(np.uint64)
        distances = np.empty(self._rows, dtype=np.uint16)
        for number, page in enumerate(self._pages):
            out = distances[number * _PAGE_ROWS : (number + 1) * _PAGE_ROWS]
            differing = np.bitwise_count(page[_BITS:, : len(out)].view(np.uint64) ^ query)
            np.add.reduce(differing, axis=0, dtype=np.uint16, out=out)
        return distances

    def _column(self, column: int, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        values: NDArray[np.int64] = self._pages[rows // _PAGE_ROWS, column, rows % _PAGE_ROWS]
        return values


def _readable(scope: Scope, channels: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.bool_]:
    keys = np.fromiter([*scope.whole, *scope.partial], dtype=np.int64)
    since = np.full(keys.max() + 2, END)  # the last entry stands for every higher key
    since[keys] = [BEGINNING] * len(scope.whole) + [reach.since for reach in scope.partial.values()]
    return (times >= since.take(channels, mode="clip")) & (times <= scope.until)
