"""Vector search over the signs of the vectors, one bit for each dimension. faiss compares every row in the scope.

The rows are kept in immutable files, one for each range of message keys. A change writes only its own part again.
"""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from memroute.clock import BEGINNING, END
from memroute.files import write_durably
from memroute.scope import Scope
from memroute.store.vectors import MAIN, MODELS, Embedded
from memroute.text.embedding import Vector

# Parts are searched in groups, since a thread must wait for the interpreter again after each call to faiss.
_PARTS_IN_A_GROUP = 16
_FEW_ROWS = 0.2  # of a group: so few are copied out and searched alone
_RERANK_FACTOR = 5  # times the limit: how many of the nearest by their bits are compared more closely
_ROW_BYTES = 32  # in memory, rows are padded to a multiple of this, for which faiss has faster code


def file_name(part: int, version: int) -> str:
    return f"{part}-{version}.npz"


def write_part(path: Path, dimensions: int, embedded: Sequence[Embedded]) -> None:
    """Write one part's file durably. It has a row for each passage that has a vector."""
    width = -(-dimensions // 8)
    hot = [each for each in embedded if not each.packed_dimensions]
    cold = [each for each in embedded if each.packed_dimensions]
    messages, channels, times, data, models, _ = zip(*hot, *cold, strict=True) if embedded else [()] * 6
    full = np.frombuffer(b"".join(data[: len(hot)]), np.int8).reshape(-1, dimensions)
    packed = np.frombuffer(b"".join(data[len(hot) :]), np.uint8).reshape(-1, width)
    passages = np.fromiter(map(len, data), np.intp) // np.repeat([dimensions, width], [len(hot), len(cold)])
    slots = np.array(channels, np.int64) * len(MODELS) + np.array(models, np.int64)
    about = np.repeat(np.array([messages, slots, times], np.int64), passages, axis=1)
    bits = np.vstack([np.packbits(full > 0, axis=1), packed])
    order = np.argsort(about[0], kind="stable")
    order = order[bits[order].any(axis=1)]
    # Neighbours have close keys and times and mostly one channel, so their differences compress to a few bytes.
    steps = zstandard.compress(np.diff(about[:, order], prepend=0).astype("<i8").tobytes())
    content = io.BytesIO()
    np.savez(content, steps=np.frombuffer(steps, np.uint8), bits=bits[order])
    write_durably(path, content.getvalue())


def _read_part(path: Path) -> tuple[NDArray[Any], ...]:
    """The message key, slot, time and bits of each row."""
    with np.load(path) as part:
        steps = np.frombuffer(zstandard.decompress(part["steps"].tobytes()), "<i8")
        messages, slots, times = steps.reshape(3, -1).cumsum(axis=1)
        return messages, slots.astype(np.int32), times, _padded(part["bits"])


def _padded(bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.pad(bits, [(0, 0), (0, -bits.shape[1] % _ROW_BYTES)])


class VectorIndex:
    """Finds the messages nearest to a query vector. It holds the parts in memory."""

    def __init__(self, folder: Path, versions: Mapping[int, int], earlier: "VectorIndex | None" = None) -> None:
        """`versions` has the version of each part. What has not changed is taken over from `earlier`."""
        grouped = defaultdict[int, list[Path]](list)
        for part, version in sorted(versions.items()):
            grouped[part // _PARTS_IN_A_GROUP].append(folder / file_name(part, version))
        known = earlier._groups if earlier else {}
        self._groups: dict[tuple[Path, ...], _Group] = {
            files: known.get(files) or _Group(files) for files in map(tuple, grouped.values())
        }
        slots = {slot for group in self._groups.values() for slot in group.slots.tolist()}
        self._channels = [{slot // len(MODELS) for slot in slots if slot % len(MODELS) == model} for model in MODELS]

    def models_in(self, scope: Scope) -> list[int]:
        """The models that made the vectors in the scope's channels."""
        held = enumerate(self._channels)
        return [model for model, keys in held if not (keys.isdisjoint(scope.whole) and keys.isdisjoint(scope.partial))]

    def nearest(self, vector: Vector, scope: Scope, limit: int, model: int = MAIN) -> list[int]:
        """The keys of the messages in the scope that lie closest, of those that this model embedded."""
        readable, query, most = _Readable(scope, model), _padded(np.packbits(vector > 0)[None]), _RERANK_FACTOR * limit
        found = [rows for group in self._groups.values() if (rows := group.closest(query, readable, most))]
        if not found:
            return []
        distances, messages, bits = map(np.concatenate, zip(*found, strict=True))
        near = np.argsort(distances, kind="stable")[:most]
        signs = np.unpackbits(bits[near], axis=1, count=len(vector)).astype(np.float32)
        # The query at full precision tells close rows apart. Not `@`: BLAS would wake its threads, which then spin.
        best = near[np.argsort(-np.einsum("ij,j->i", signs, vector), kind="stable")[:limit]]
        return list(dict.fromkeys(messages[best].tolist()))


class _Readable:
    """A scope as a lookup table. A slot stands for a channel and a model, so one look-up checks both."""

    def __init__(self, scope: Scope, model: int) -> None:
        slots = np.fromiter([*scope.whole, *scope.partial], dtype=np.int64) * len(MODELS) + model
        self._since, self.until = np.full(slots.max() + 2, END), scope.until  # the last entry is for every higher slot
        self._since[slots] = BEGINNING
        self._since[slots[len(scope.whole) :]] = [reach.since for reach in scope.partial.values()]

    def since(self, slots: NDArray[Any]) -> NDArray[Any]:
        """From when each of these slots may be read. END is never."""
        return np.asarray(self._since.take(slots, mode="clip"))


class _Group:
    """The rows of several parts, in order of their slots, so that a small scope's rows are found without a scan."""

    def __init__(self, files: Sequence[Path]) -> None:
        messages, slots, times, bits = map(np.concatenate, zip(*map(_read_part, files), strict=True))
        order = np.argsort(slots, kind="stable")
        self._messages, self._times, self._bits = messages[order], times[order], bits.take(order, axis=0)
        self.slots, self._sizes = np.unique_counts(slots)
        self._ends = self._sizes.cumsum()

    def closest(self, query: NDArray[np.uint8], readable: _Readable, limit: int) -> tuple[NDArray[Any], ...] | None:
        """The distances, message keys and bits of the nearest readable rows."""
        since = readable.since(self.slots)
        is_open = since < END
        sizes = self._sizes[is_open]
        if not (count := int(sizes.sum())):
            return None

        def allowed(rows: NDArray[Any], starts: NDArray[Any]) -> NDArray[np.bool_]:
            times = self._times[rows]
            return np.asarray((starts <= times) & (times <= readable.until))

        # Where much is readable, searching everything for a few more is quicker than picking out the readable rows.
        if count > _FEW_ROWS * len(self._bits):
            distances, rows = _nearest_rows(query, self._bits, limit * (2 * len(self._bits) - count) // count)
            kept = np.flatnonzero(allowed(rows, since[self._ends.searchsorted(rows, "right")]))[:limit]
            if len(kept) == min(limit, count):
                return distances[kept], self._messages[rows[kept]], self._bits[rows[kept]]
        rows = np.arange(count) + (self._ends[is_open] - sizes.cumsum()).repeat(sizes)
        rows = rows[allowed(rows, since[is_open].repeat(sizes))]
        distances, found = _nearest_rows(query, self._bits.take(rows, axis=0), limit)
        return distances, self._messages[rows[found]], self._bits[rows[found]]


def _nearest_rows(query: NDArray[np.uint8], bits: NDArray[np.uint8], limit: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distances and positions of the nearest rows, nearest first."""
    import faiss  # slow to import, and not needed without vectors

    faiss.omp_set_num_threads(1)  # for this thread only; idle OpenMP threads would spin
    [distances], [rows] = faiss.knn_hamming(query, bits, limit, "mc")  # counting is quicker than a heap
    return distances[rows >= 0], rows[rows >= 0]
