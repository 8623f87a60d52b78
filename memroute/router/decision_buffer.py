"""Holds decisions until the next write, so that a context call never waits for the disk."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memroute.store import Connection, decisions, state
from memroute.store.decisions import Decision

_MOST_HELD = 1000  # bounds memory while the store cannot be written


class BufferedDecision(NamedTuple):
    """A decision, with the store's change sequence number when it was made."""

    decision: Decision
    feed: int


class DecisionBuffer:
    """The decisions that are not saved yet. Safe to share between threads."""

    def __init__(self) -> None:
        self._entries: list[BufferedDecision] = []
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def note(self, entry: BufferedDecision) -> None:
        """Add a decision. If the buffer is full, the oldest is dropped."""
        with self._lock:
            self._entries.append(entry)
            del self._entries[:-_MOST_HELD]

    @contextmanager
    def taken(self) -> Iterator[list[BufferedDecision]]:
        """Empty the buffer and yield its decisions. They are put back if the caller raises."""
        with self._lock:
            entries, self._entries = self._entries, []
        try:
            yield entries
        except BaseException:
            with self._lock:
                self._entries[:0] = entries
            raise


def save(connection: Connection, entries: list[BufferedDecision]) -> list[str]:
    """Write the decisions to the store, and return their ids."""
    if not entries:
        return []
    purged = state.read(connection).purged
    # A decision made before the latest erasure may quote what was erased, so its details are dropped.
    made = (d if feed >= purged else d._replace(speaker="", explanation=None) for d, feed in entries)
    decisions.add(connection, made)
    return [entry.decision.id for entry in entries]
