"""Lets bulk work give way to calls that somebody is waiting on.

Python runs one thread at a time. A context call lets go of the interpreter at every row that it
reads, and would wait its turn behind a busy thread each time.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_PAUSE = 0.05
_SHORTEST_TURN = 0.02  # after a full pause, so that a stream of urgent calls cannot starve the rest
_LULL = 0.05  # a shorter gap is only a busy caller between two calls
_LONGEST_WAIT_FOR_LULL = 2.0


class Lane:
    def __init__(self) -> None:
        self._users = 0
        self._lock = threading.Lock()
        self._clear = threading.Event()
        self._clear.set()
        self._patient_from = self._cleared_at = 0.0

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
                    self._cleared_at = time.monotonic()
                    self._clear.set()

    def give_way(self) -> None:
        """Wait a while if the lane is in use. Cheap enough to call for every message."""
        if self._users and time.monotonic() >= self._patient_from and not self._clear.wait(_LONGEST_PAUSE):
            self._patient_from = time.monotonic() + _SHORTEST_TURN

    @property
    def is_quiet(self) -> bool:
        return not self._users and time.monotonic() - self._cleared_at >= _LULL


class Traffic:
    def __init__(self) -> None:
        self.answering = Lane()
        self.ingesting = Lane()
        self.events = Counter(accepted=0, duplicate=0, ignored=0)  # that this process has acknowledged
        self._counting = threading.Lock()

    def count_events(self, offered: int, accepted: int, ignored: int) -> None:
        with self._counting:
            self.events.update(accepted=accepted, duplicate=offered - accepted - ignored, ignored=ignored)

    def wait_for_lull(self) -> None:
        """For work that only improves answers. Under unbroken load it still gets a turn now and then."""
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_LULL
        while not (self.answering.is_quiet and self.ingesting.is_quiet) and time.monotonic() < deadline:
            time.sleep(_LULL)
