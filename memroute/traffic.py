"""Lets bulk work give way to calls that somebody is waiting on.

Python runs one thread at a time. A context call lets go of the interpreter at every row that it
reads, and would wait its turn behind a busy thread each time.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_PAUSE = 0.05
_SHORTEST_TURN = 0.02  # after a full pause, so that a stream of urgent calls cannot starve the rest


class Lane:
    def __init__(self) -> None:
        self._users = 0
        self._lock = threading.Lock()
        self._clear = threading.Event()
        self._clear.set()
        self._patient_from = 0.0

    @contextmanager
    def occupied(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            self._clear.clear()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._clear.set()

    def give_way(self, longest: float = _LONGEST_PAUSE) -> None:
        """Wait a while if the lane is in use. Cheap enough to call for every message."""
        if self._users and time.monotonic() >= self._patient_from and not self._clear.wait(longest):
            self._patient_from = time.monotonic() + _SHORTEST_TURN


class Traffic:
    def __init__(self) -> None:
        self.answering = Lane()
        self.ingesting = Lane()
