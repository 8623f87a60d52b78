"""Vector search over binary vectors (one bit per dimension) in memory-mapped files.

New rows are appended unsorted. Each full run of rows is clustered into IVF lists, so that a search can read only the
lists nearest to the query.
"""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memroute.clock import BEGINNING, END
from memroute.scope import Scope
from memroute.store.batches import in_batches
from memroute.store.vectors import MAIN, MODELS, Embedded
from memroute.text.embedding import Vector

Rows = NDArray[np.int64]  # by row and field
Pages = NDArray[np.int64]  # by page, field and row
MESSAGE, CHANNEL, AT, BITS = 0, 1, 2, 3  # the fields; from the last on, each holds 64 bits

_SCANNED_AT_ONCE = 16_384  # rows, so that the work stays in the processor's cache


IVF_LISTS, LIST_ROWS = 256, 256
RUN_ROWS = IVF_LISTS * LIST_ROWS

_ROUNDS, _TRAINED_ON_EVERY = 3, 8
_COMPARED_AT_ONCE = 2048
_CHOICES = 6  # a row that finds so many of its nearest lists full takes whatever room is left

_IVF_FILE = "cells.bin"
_PAGE_ROWS = 16_384
_LISTS_SEARCHED = 400
_FEW_ROWS = 30_000  # a scope with no more is searched whole, since its best may be in any IVF list
_RERANK_FACTOR = 5  # times the limit: how many of the nearest by their bits are compared more closely
_OUT_OF_SCOPE = np.iinfo(np.uint16).max


def words_for(dimensions: int) -> int:
    return -(-dimensions // 64)


def pack(vectors: NDArray[np.int8] | NDArray[np.float32]) -> Rows:
    padded = np.zeros((len(vectors), words_for(vectors.shape[1]) * 64), dtype=bool)
    padded[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(padded, axis=1).view(np.int64)


def unpack(words: Rows) -> NDArray[np.uint8]:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1)


def hamming_distances(pages: Pages, chosen: NDArray[np.intp], vector: Vector) -> NDArray[np.uint16]:
    """For each row of the chosen pages, in how many bits it differs from the vector."""
    query, step = pack(vector[None, :]).T.view(np.uint64), max(1, _SCANNED_AT_ONCE // pages.shape[2])
    found = np.empty((len(chosen), pages.shape[2]), dtype=np.uint16)
    for start in range(0, len(chosen), step):
        words = pages[chosen[start : start + step], BITS:].view(np.uint64)
        words ^= query
        np.add.reduce(np.bitwise_count(words), axis=1, dtype=np.uint16, out=found[start : start + step])
    return found


def agreement(words: Rows, vector: Vector) -> NDArray[np.float32]:
    """Score rows against the full-precision vector. Slower than `hamming_distances`, but more accurate."""
    # Not `@`: BLAS would wake its threads, which then spin.
    found: NDArray[np.float32] = np.einsum("ij,j->i", unpack(words)[:, : len(vector)].astype(np.float32), vector)
    return found


def sort(rows: Rows, wait_if_busy: Callable[[], None]) -> Pages:
    """Cluster one run of rows into IVF lists, one page each.

    A page's last row is the list's centroid, not a message.
    """
    sample = rows[::_TRAINED_ON_EVERY, BITS:]
    centres = sample[:: len(sample) // IVF_LISTS].copy()
    for _ in range(_ROUNDS):  # of k-means
        nearest = _similarity(sample, centres, wait_if_busy).argmax(axis=1)
        for ivf_list in np.unique(nearest):
            centres[ivf_list] = _centre(sample[nearest == ivf_list])
    members = rows[
        np.argsort(_fill_evenly(_similarity(rows[:, BITS:], centres, wait_if_busy), wait_if_busy), kind="stable")
    ]
    lists = np.zeros((IVF_LISTS, LIST_ROWS + 1, rows.shape[1]), dtype=np.int64)
    lists[:, :-1] = members.reshape(IVF_LISTS, LIST_ROWS, -1)
    lists[:, -1, BITS:] = [_centre(ivf_list[:-1, BITS:]) for ivf_list in lists]
    return lists.transpose(0, 2, 1)


def _centre(words: Rows) -> Rows:
    centre: Rows = pack(unpack(words).mean(axis=0, dtype=np.float32, keepdims=True) - np.float32(0.5))[0]
    return centre


def _similarity(words: Rows, centres: Rows, wait_if_busy: Callable[[], None]) -> NDArray[np.int16]:
    """The similarity of each row to each centroid."""
    similarity, targets = np.empty((len(words), len(centres)), dtype=np.int16), _as_plus_minus_one(centres).T
    for start in range(0, len(words), _COMPARED_AT_ONCE):
        wait_if_busy()
        similarity[start : start + _COMPARED_AT_ONCE] = (
            _as_plus_minus_one(words[start : start + _COMPARED_AT_ONCE]) @ targets
        )
    return similarity


def _as_plus_minus_one(words: Rows) -> NDArray[np.float32]:
    return unpack(words).astype(np.float32) * np.float32(2) - np.float32(1)


def _fill_evenly(similarity: NDArray[np.int16], wait_if_busy: Callable[[], None]) -> NDArray[np.intp]:
    """Assign each row to an IVF list. When a list is full, its closest rows stay and the rest choose again."""
    placed, room, waiting = np.zeros(RUN_ROWS, dtype=np.intp), np.full(IVF_LISTS, LIST_ROWS), np.arange(RUN_ROWS)
    for _ in range(_CHOICES):
        wait_if_busy()
        if not len(free := np.flatnonzero(room)):
            break
        choices = similarity[waiting].take(free, axis=1)
        order = np.lexsort((-choices.max(axis=1), wanted := free[choices.argmax(axis=1)]))
        waiting, wanted = waiting[order], wanted[order]
        fits = np.arange(len(wanted)) - np.searchsorted(wanted, wanted) < room[wanted]
        placed[waiting[fits]] = wanted[fits]
        room -= np.bincount(wanted[fits], minlength=IVF_LISTS)
        waiting = waiting[~fits]
    placed[waiting] = np.repeat(np.arange(IVF_LISTS), room)
    return placed


def append(
    path: Path, rows: int, dimensions: int, embedded: Iterable[Embedded], wait_if_busy: Callable[[], None]
) -> int:
    """Write after the first `rows` rows, durably, and return how many there are now."""
    runs = rows // RUN_ROWS
    for batch in in_batches(embedded, _PAGE_ROWS):
        vectors = np.frombuffer(b"".join(each.data for each in batch), dtype=np.int8).reshape(-1, dimensions)
        about = np.array([(each.message, _slot(each.channel, each.model), each.at) for each in batch], dtype=np.int64)
        passages = [len(each.data) // dimensions for each in batch]
        new = np.hstack([np.repeat(about, passages, axis=0), pack(vectors)])
        pages = _grown(path, _pages_shape(rows + len(new), dimensions))
        page, row = np.divmod(np.arange(rows, rows + len(new)), _PAGE_ROWS)
        pages[page, :, row] = new
        pages.flush()
        rows += len(new)
    for run in range(runs, rows // RUN_ROWS):
        if run:  # fails on an index from before there were IVF lists, which is then built again
            _mapped(path.with_name(_IVF_FILE), _lists_shape(run, dimensions))
        full = _mapped(path, _pages_shape((run + 1) * RUN_ROWS, dimensions))[run * RUN_ROWS // _PAGE_ROWS :]
        pages = _grown(path.with_name(_IVF_FILE), _lists_shape(run + 1, dimensions))
        pages[-IVF_LISTS:] = sort(np.hstack(list(full)).T, wait_if_busy)
        pages.flush()
    return rows


class ByteRange(NamedTuple):
    """Bytes of a file that never change once committed: `runs` pieces of `length` bytes, `stride` bytes apart."""

    name: str
    start: int
    length: int
    runs: int = 1
    stride: int = 0


def byte_ranges(path: Path, rows: int, dimensions: int) -> list[ByteRange]:
    """The bytes that a search of the first `rows` rows can read. Appending changes none of them."""
    runs, (full_pages, last_rows) = rows // RUN_ROWS, divmod(rows, _PAGE_ROWS)
    first_page, fields = runs * RUN_ROWS // _PAGE_ROWS, _pages_shape(rows, dimensions)[1]
    page_bytes = 8 * fields * _PAGE_ROWS
    found = [
        ByteRange(_IVF_FILE, 0, 8 * math.prod(_lists_shape(runs, dimensions))),
        ByteRange(path.name, first_page * page_bytes, (full_pages - first_page) * page_bytes),
        ByteRange(path.name, full_pages * page_bytes, 8 * last_rows, runs=fields, stride=8 * _PAGE_ROWS),
    ]
    return [stretch for stretch in found if stretch.length]


class VectorIndex:
    """Finds the messages nearest to a query vector, among the first `rows` rows of a vector file."""

    def __init__(self, path: Path, rows: int, dimensions: int, earlier: "VectorIndex | None" = None) -> None:
        runs, self._unsorted_rows = divmod(rows, RUN_ROWS)
        self._unsorted = _mapped(path, _pages_shape(rows, dimensions))[runs * RUN_ROWS // _PAGE_ROWS :]
        self._sorted: _Sorted | None = earlier._sorted if earlier else None  # a map is slow to touch for the first time
        wanted = path.with_name(_IVF_FILE), _lists_shape(runs, dimensions)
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
        search = _Search(vector, scope, _RERANK_FACTOR * limit, model)
        unsorted = self._unsorted[:, :, : self._unsorted_rows]
        found = search.closest(unsorted, np.arange(len(unsorted)), self._unsorted_rows)
        if self._sorted:
            found = np.vstack([found, self._sorted.closest(search)])
        order = np.argsort(-agreement(found[:, BITS:], vector), kind="stable")[:limit]
        return list(dict.fromkeys(found[order, MESSAGE].tolist()))


class _Search:
    """One query: its vector, and a lookup table of the channels and times that its scope may read."""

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
        """The nearest readable rows in the chosen pages. `rows` limits the search to that many leading rows."""
        if not len(chosen) or not pages.shape[2]:
            return np.zeros((0, pages.shape[1]), dtype=np.int64)
        distances = hamming_distances(pages, chosen, self.vector)
        distances[~self.readable(pages, chosen)] = _OUT_OF_SCOPE
        each = distances.ravel()[:rows]
        rank = min(self._limit, len(each)) - 1
        near = np.flatnonzero(each <= min(np.partition(each, rank)[rank], _OUT_OF_SCOPE - 1))
        page, row = np.divmod(near[np.argsort(each[near], kind="stable")[: self._limit]], pages.shape[2])
        return pages[chosen[page], :, row]


class _Sorted:
    """The rows that have been clustered into IVF lists."""

    def __init__(self, path: Path, shape: tuple[int, int, int]) -> None:
        self.source, whole = (path, shape), _mapped(path, shape)
        self._lists = whole[:, :, :-1]
        self.slots = _distinct(self._lists[:, CHANNEL].ravel())
        # Each is one page. The second tells how much of the history a scope covers.
        self._centres, each = whole[:, :, -1].T[None].copy(), np.arange(len(whole))
        self._sample = whole[each, :BITS, each % LIST_ROWS].T[None].copy()

    def closest(self, search: _Search) -> Rows:
        readable, only_page = np.count_nonzero(search.readable(self._sample)), np.arange(1)
        if readable * LIST_ROWS <= _FEW_ROWS:
            page, row = np.divmod(np.flatnonzero(search.readable(self._lists)), LIST_ROWS)
            return search.closest(self._lists[page, :, row].T[None], only_page)
        # The narrower the scope, the farther from the query its best rows lie.
        wanted = int(_LISTS_SEARCHED * math.sqrt(len(self._lists) / readable))
        nearest = np.argsort(hamming_distances(self._centres, only_page, search.vector)[0], kind="stable")
        return search.closest(self._lists, nearest[:wanted])


def _slot(channel: int, model: int) -> int:
    """The field for the channel holds the model too, so that one look-up applies the scope and chooses the model."""
    return channel * len(MODELS) + model


def _distinct(slots: NDArray[np.int64]) -> set[int]:
    return set(np.flatnonzero(np.bincount(slots)).tolist())


def _pages_shape(rows: int, dimensions: int) -> tuple[int, int, int]:
    return -(-rows // _PAGE_ROWS), BITS + words_for(dimensions), _PAGE_ROWS


def _lists_shape(runs: int, dimensions: int) -> tuple[int, int, int]:
    return runs * IVF_LISTS, BITS + words_for(dimensions), LIST_ROWS + 1


def _mapped(path: Path, shape: tuple[int, int, int]) -> Pages:
    return np.asarray(np.memmap(path, dtype=np.int64, mode="r", shape=shape))


def _grown(path: Path, shape: tuple[int, int, int]) -> np.memmap[tuple[int, ...], np.dtype[np.int64]]:
    with path.open("ab") as file:
        # Zeros are written out: a sparse file on a full disk would kill the process through its map.
        file.write(bytes(max(0, 8 * math.prod(shape) - file.tell())))
    return np.memmap(path, dtype=np.int64, mode="r+", shape=shape)
