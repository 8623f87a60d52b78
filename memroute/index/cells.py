"""Sorts a run of vectors into cells of similar ones, so that a search need read only the cells near its query."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from memroute.index import bits
from memroute.index.bits import BITS, Pages, Rows

CELLS, CELL_ROWS = 256, 256
RUN_ROWS = CELLS * CELL_ROWS

_ROUNDS, _TRAINED_ON_EVERY = 3, 8
_COMPARED_AT_ONCE = 2048
_CHOICES = 6  # a row that finds so many of its nearest cells full takes whatever room is left


def sort(rows: Rows, give_way: Callable[[], None]) -> Pages:
    """A page for each cell. Its last row stands for no message: it is the cell's centre."""
    sample = rows[::_TRAINED_ON_EVERY, BITS:]
    centres = sample[:: len(sample) // CELLS].copy()
    for _ in range(_ROUNDS):  # of k-means
        nearest = _likeness(sample, centres, give_way).argmax(axis=1)
        for cell in np.unique(nearest):
            centres[cell] = _centre(sample[nearest == cell])
    members = rows[np.argsort(_fill_evenly(_likeness(rows[:, BITS:], centres, give_way), give_way), kind="stable")]
    cells = np.zeros((CELLS, CELL_ROWS + 1, rows.shape[1]), dtype=np.int64)
    cells[:, :-1] = members.reshape(CELLS, CELL_ROWS, -1)
    cells[:, -1, BITS:] = [_centre(cell[:-1, BITS:]) for cell in cells]
    return cells.transpose(0, 2, 1)


def _centre(words: Rows) -> Rows:
    centre: Rows = bits.pack(bits.unpack(words).mean(axis=0, dtype=np.float32, keepdims=True) - np.float32(0.5))[0]
    return centre


def _likeness(words: Rows, centres: Rows, give_way: Callable[[], None]) -> NDArray[np.int16]:
    """Of each row to each centre."""
    likeness, targets = np.empty((len(words), len(centres)), dtype=np.int16), _signs(centres).T
    for start in range(0, len(words), _COMPARED_AT_ONCE):
        give_way()
        likeness[start : start + _COMPARED_AT_ONCE] = _signs(words[start : start + _COMPARED_AT_ONCE]) @ targets
    return likeness


def _signs(words: Rows) -> NDArray[np.float32]:
    return bits.unpack(words).astype(np.float32) * np.float32(2) - np.float32(1)


def _fill_evenly(likeness: NDArray[np.int16], give_way: Callable[[], None]) -> NDArray[np.intp]:
    """Each row's cell. Where too many want one, the likest stay and the rest choose again."""
    placed, room, waiting = np.zeros(RUN_ROWS, dtype=np.intp), np.full(CELLS, CELL_ROWS), np.arange(RUN_ROWS)
    for _ in range(_CHOICES):
        give_way()
        if not len(free := np.flatnonzero(room)):
            break
        choices = likeness[waiting].take(free, axis=1)
        order = np.lexsort((-choices.max(axis=1), wanted := free[choices.argmax(axis=1)]))
        waiting, wanted = waiting[order], wanted[order]
        fits = np.arange(len(wanted)) - np.searchsorted(wanted, wanted) < room[wanted]
        placed[waiting[fits]] = wanted[fits]
        room -= np.bincount(wanted[fits], minlength=CELLS)
        waiting = waiting[~fits]
    placed[waiting] = np.repeat(np.arange(CELLS), room)
    return placed
