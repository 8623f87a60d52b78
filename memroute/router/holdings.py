"""Which candidates hold which terms."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


class Holdings:
    """Terms are compared by their 64-bit hashes, which NumPy can sort and search."""

    def __init__(self, packed_terms: Sequence[str]) -> None:
        self._packed = packed_terms
        self._containers: dict[str, Flags] = {}
        hashes = _hashes("".join(packed_terms).split(" ")[:-1])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._holders = np.repeat(np.arange(len(packed_terms)), [terms.count(" ") for terms in packed_terms])[order]

    def of_each(self, terms: Sequence[str]) -> Flags:
        """By candidate and term."""
        wanted, held = _hashes(terms), np.zeros((len(self._packed), len(terms)), dtype=bool)
        ends = self._hashes.searchsorted(wanted, "right")
        counts = ends - self._hashes.searchsorted(wanted)
        columns = np.arange(len(terms)).repeat(counts)
        held[self._holders[(ends - counts.cumsum())[columns] + np.arange(len(columns))], columns] = True
        return held

    def of_any(self, terms: Collection[str]) -> Flags:
        held = np.zeros(len(self._packed), dtype=bool)
        for wanted in map(hash, terms):
            held[self._holders[self._hashes.searchsorted(wanted) : self._hashes.searchsorted(wanted, "right")]] = True
        return held

    def of_piece(self, piece: str) -> Flags:
        """Within any term. A space stands for a term's start or end."""
        if piece not in self._containers:
            self._containers[piece] = np.array([piece in terms for terms in self._packed], dtype=bool)
        return self._containers[piece]


def _hashes(terms: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, terms), dtype=np.int64, count=len(terms))
