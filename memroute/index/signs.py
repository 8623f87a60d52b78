"""Vector search over one bit for each dimension, in two memory-mapped files.

Comparing signs finds the neighbourhood of a query; the caller then scores those few messages with
their full vectors from the store. New rows go on the end of one file. Each full run of them is
copied to the other, sorted into cells, and is searched there.
"""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memroute.clock import BEGINNING, END
from memroute.extract.embedding import Vector
from memroute.index import bits, cells
from memroute.index.bits import AT, BITS, CHANNEL, MESSAGE, Pages, Rows
from memroute.index.cells import CELL_ROWS, CELLS, RUN_ROWS
from memroute.index.checksums import Stretch
from memroute.scope import Scope
from memroute.store.batches import in_batches
from memroute.store.vectors import MAIN, MODELS, Embedded

_CELLS_FILE = "cells.bin"
_PAGE_ROWS = 16_384
_CELLS_SEARCHED = 400
_FEW_ROWS = 30_000  # a scope with no more is searched whole, since its best may lie in any cell
_SECOND_LOOK = 5  # times the limit: how many of the nearest by their bits are compared more closely
_OUT_OF_SCOPE = np.iinfo(np.uint16).max


def append(path: Path, rows: int, dimensions: int, embedded: Iterable[Embedded], give_way: Callable[[], None]) -> int:
    """Write after the first `rows` rows, durably, and return how many there are now."""
    runs = rows // RUN_ROWS
    for batch in in_batches(embedded, _PAGE_ROWS):
        vectors = np.frombuffer(b"".join(each.data for each in batch), dtype=np.int8).reshape(-1, dimensions)
        about = np.array([(each.message, _slot(each.channel, each.model), each.at) for each in batch], dtype=np.int64)
        passages = [len(each.data) // dimensions for each in batch]
        new = np.hstack([np.repeat(about, passages, axis=0), bits.pack(vectors)])
        pages = _grown(path, _pages_shape(rows + len(new), dimensions))
        page, row = np.divmod(np.arange(rows, rows + len(new)), _PAGE_ROWS)
        pages[page, :, row] = new
        pages.flush()
        rows += len(new)
    for run in range(runs, rows // RUN_ROWS):
        if run:  # fails on an index from before there were cells, which is then built again
            _mapped(path.with_name(_CELLS_FILE), _cells_shape(run, dimensions))
        full = _mapped(path, _pages_shape((run + 1) * RUN_ROWS, dimensions))[run * RUN_ROWS // _PAGE_ROWS :]
        pages = _grown(path.with_name(_CELLS_FILE), _cells_shape(run + 1, dimensions))
        pages[-CELLS:] = cells.sort(np.hstack(list(full)).T, give_way)
        pages.flush()
    return rows


def stretches(path: Path, rows: int, dimensions: int) -> list[Stretch]:
    """The bytes that a search of the first `rows` rows can read. Appending changes none of them."""
    runs, (full_pages, last_rows) = rows // RUN_ROWS, divmod(rows, _PAGE_ROWS)
    first_page, fields = runs * RUN_ROWS // _PAGE_ROWS, _pages_shape(rows, dimensions)[1]
    page_bytes = 8 * fields * _PAGE_ROWS
    found = [
        Stretch(_CELLS_FILE, 0, 8 * math.prod(_cells_shape(runs, dimensions))),
        Stretch(path.name, first_page * page_bytes, (full_pages - first_page) * page_bytes),
        Stretch(path.name, full_pages * page_bytes, 8 * last_rows, runs=fields, stride=8 * _PAGE_ROWS),
    ]
    return [stretch for stretch in found if stretch.length]


class Signs:
    def __init__(self, path: Path, rows: int, dimensions: int, earlier: "Signs | None" = None) -> None:
        runs, self._unsorted_rows = divmod(rows, RUN_ROWS)
        self._unsorted = _mapped(path, _pages_shape(rows, dimensions))[runs * RUN_ROWS // _PAGE_ROWS :]
        self._sorted: _Sorted | None = earlier._sorted if earlier else None  # a map is slow to touch for the first time
        wanted = path.with_name(_CELLS_FILE), _cells_shape(runs, dimensions)
        if self._sorted is None or self._sorted.source != wanted:
            self._sorted = _Sorted(*wanted) if runs else None
        slots = _distinct(self._unsorted[:, CHANNEL].ravel()[: self._unsorted_rows])
        slots |= self._sorted.slots if self._sorted else set()
        self._channels = [{slot // len(MODELS) for slot in slots if slot % len(MODELS) == model} for model in MODELS]

    def models_in(self, scope: Scope) -> list[int]:
        """The models that made the vectors in the scope's channels."""
        held = enumerate(self._channels)
        return [model for model, keys in held if not (keys.isdisjoint(scope.whole) and keys.isdisjoint(scope.partial))]

    def nearest(self, vector: Vector, scope: Scope, limit: int, model: int = MAIN) -> list[int]:
        """The keys of the messages in the scope that lie closest, of those that this model embedded."""
        search = _Search(vector, scope, _SECOND_LOOK * limit, model)
        unsorted = self._unsorted[:, :, : self._unsorted_rows]
        found = search.closest(unsorted, np.arange(len(unsorted)), self._unsorted_rows)
        if self._sorted:
            found = np.vstack([found, self._sorted.closest(search)])
        order = np.argsort(-bits.agreement(found[:, BITS:], vector), kind="stable")[:limit]
        return list(dict.fromkeys(found[order, MESSAGE].tolist()))


class _Search:
    def __init__(self, vector: Vector, scope: Scope, limit: int, model: int) -> None:
        self.vector, self._limit, self._until = vector, limit, scope.until
        keys = np.fromiter([*scope.whole, *scope.partial], dtype=np.int64) * len(MODELS) + model
        self._since = np.full(keys.max() + 2, END)  # the last entry stands for every higher key
        self._since[keys] = BEGINNING
        self._since[keys[len(scope.whole) :]] = [reach.since for reach in scope.partial.values()]
        self._is_timeless = not scope.partial and scope.until == END

    def readable(self, pages: Pages, chosen: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.bool_]:
        channels = pages[chosen, CHANNEL]
        if self._is_timeless:
            return np.asarray((self._since < END).take(channels, mode="clip"))
        times = pages[chosen, AT]
        return np.asarray((times >= self._since.take(channels, mode="clip")) & (times <= self._until))

    def closest(self, pages: Pages, chosen: NDArray[np.intp], rows: int | None = None) -> Rows:
        """Of the chosen pages, or of so many of their first rows."""
        if not len(chosen) or not pages.shape[2]:
            return np.zeros((0, pages.shape[1]), dtype=np.int64)
        distances = bits.distances(pages, chosen, self.vector)
        distances[~self.readable(pages, chosen)] = _OUT_OF_SCOPE
        each = distances.ravel()[:rows]
        rank = min(self._limit, len(each)) - 1
        near = np.flatnonzero(each <= min(np.partition(each, rank)[rank], _OUT_OF_SCOPE - 1))
        page, row = np.divmod(near[np.argsort(each[near], kind="stable")[: self._limit]], pages.shape[2])
        return pages[chosen[page], :, row]


class _Sorted:
    def __init__(self, path: Path, shape: tuple[int, int, int]) -> None:
        self.source, whole = (path, shape), _mapped(path, shape)
        self._cells = whole[:, :, :-1]
        self.slots = _distinct(self._cells[:, CHANNEL].ravel())
        # Each is one page. The second tells how much of the history a scope covers.
        self._centres, each = whole[:, :, -1].T[None].copy(), np.arange(len(whole))
        self._sample = whole[each, :BITS, each % CELL_ROWS].T[None].copy()

    def closest(self, search: _Search) -> Rows:
        readable, only_page = np.count_nonzero(search.readable(self._sample)), np.arange(1)
        if readable * CELL_ROWS <= _FEW_ROWS:
            page, row = np.divmod(np.flatnonzero(search.readable(self._cells)), CELL_ROWS)
            return search.closest(self._cells[page, :, row].T[None], only_page)
        # The narrower the scope, the farther from the query its best rows lie.
        wanted = int(_CELLS_SEARCHED * math.sqrt(len(self._cells) / readable))
        nearest = np.argsort(bits.distances(self._centres, only_page, search.vector)[0], kind="stable")
        return search.closest(self._cells, nearest[:wanted])


def _slot(channel: int, model: int) -> int:
    """The field for the channel holds the model too, so that one look-up applies the scope and chooses the model."""
    return channel * len(MODELS) + model


def _distinct(slots: NDArray[np.int64]) -> set[int]:
    return set(np.flatnonzero(np.bincount(slots)).tolist())


def _pages_shape(rows: int, dimensions: int) -> tuple[int, int, int]:
    return -(-rows // _PAGE_ROWS), BITS + bits.words_for(dimensions), _PAGE_ROWS


def _cells_shape(runs: int, dimensions: int) -> tuple[int, int, int]:
    return runs * CELLS, BITS + bits.words_for(dimensions), CELL_ROWS + 1


def _mapped(path: Path, shape: tuple[int, int, int]) -> Pages:
    return np.asarray(np.memmap(path, dtype=np.int64, mode="r", shape=shape))


def _grown(path: Path, shape: tuple[int, int, int]) -> np.memmap[tuple[int, ...], np.dtype[np.int64]]:
    with path.open("ab") as file:
        # Zeros are written out: a sparse file on a full disk would kill the process through its map.
        file.write(bytes(max(0, 8 * math.prod(shape) - file.tell())))
    return np.memmap(path, dtype=np.int64, mode="r+", shape=shape)
