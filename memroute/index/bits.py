"""Vectors as one bit for each dimension, in pages that hold their rows field by field, which NumPy scans fastest."""

import numpy as np
from numpy.typing import NDArray

from memroute.extract.embedding import Vector

Rows = NDArray[np.int64]  # by row and field
Pages = NDArray[np.int64]  # by page, field and row
MESSAGE, CHANNEL, AT, BITS = 0, 1, 2, 3  # the fields; from the last on, each holds 64 bits

_SCANNED_AT_ONCE = 16_384  # rows, so that the work stays in the processor's cache


def words_for(dimensions: int) -> int:
    return -(-dimensions // 64)


def pack(vectors: NDArray[np.int8] | NDArray[np.float32]) -> Rows:
    padded = np.zeros((len(vectors), words_for(vectors.shape[1]) * 64), dtype=bool)
    padded[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(padded, axis=1).view(np.int64)


def unpack(words: Rows) -> NDArray[np.uint8]:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1)


def distances(pages: Pages, chosen: NDArray[np.intp], vector: Vector) -> NDArray[np.uint16]:
    """For each row of the chosen pages, in how many bits it differs from the vector."""
    query, step = pack(vector[None, :]).T.view(np.uint64), max(1, _SCANNED_AT_ONCE // pages.shape[2])
    found = np.empty((len(chosen), pages.shape[2]), dtype=np.uint16)
    for start in range(0, len(chosen), step):
        words = pages[chosen[start : start + step], BITS:].view(np.uint64)
        words ^= query
        np.add.reduce(np.bitwise_count(words), axis=1, dtype=np.uint16, out=found[start : start + step])
    return found


def agreement(words: Rows, vector: Vector) -> NDArray[np.float32]:
    """Slower than `distances` and truer, since each bit counts by the size of the vector's own value."""
    # Not `@`: BLAS would wake its threads, which then spin.
    found: NDArray[np.float32] = np.einsum("ij,j->i", unpack(words)[:, : len(vector)].astype(np.float32), vector)
    return found
