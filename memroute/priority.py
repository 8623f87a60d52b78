"""Runs calls in threads, and lets bulk work yield to the calls that somebody is waiting on."""

import asyncio
import contextvars
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import ParamSpec, TypeVar

_LONGEST_PAUSE = 0.05
_SHORTEST_RUN = 0.02  # after a full pause, so that a stream of urgent calls cannot starve the rest
_IDLE_SECONDS = 0.05  # a shorter gap is only a busy caller between two calls
_LONGEST_WAIT_FOR_IDLE = 1.0
MOST_LIVE_EVENTS = 50  # in one call; a larger batch is bulk work, such as an import

P = ParamSpec("P")
T = TypeVar("T")


class Threads:
    """A pool of threads to run blocking calls in, with the caller's context variables."""

    def __init__(self, count: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(count, f"memroute-{name}")

    async def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = partial(function, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._executor, contextvars.copy_context().run, call)


# Each kind of call has its own threads, so that calls which wait to write cannot hold up a read, nor an import a chat.
in_thread = Threads(64, "call")
in_reader_thread = Threads(64, "read")
in_bulk_thread = Threads(4, "bulk")


class PriorityClass:
    """Counts the running calls of one kind, so that less urgent work can wait for them."""

    def __init__(self) -> None:
        self._users = 0
        self._lock = threading.Lock()
        self._clear = threading.Event()
        self._clear.set()
        self._next_pause_at = self._cleared_at = 0.0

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

    def wait_if_busy(self) -> None:
        """Wait a while if a call of this class is running. Cheap enough to call for every message."""
        if self._users and time.monotonic() >= self._next_pause_at and not self._clear.wait(_LONGEST_PAUSE):
            self._next_pause_at = time.monotonic() + _SHORTEST_RUN

    @property
    def idle_seconds(self) -> float:
        return 0 if self._users else time.monotonic() - self._cleared_at

    @property
    def is_quiet(self) -> bool:
        return self.idle_seconds >= _IDLE_SECONDS


class Priorities:
    """One process's priority classes (answering and ingesting), and its counts of acknowledged events."""

    def __init__(self) -> None:
        self.answering = PriorityClass()
        self.ingesting = PriorityClass()
        self.events = Counter(accepted=0, duplicate=0, ignored=0)  # that this process has acknowledged
        self.live_events = 0  # how many of the accepted ones came a few at a time, as chat does
        self._counting = threading.Lock()

    def count_events(self, offered: int, accepted: int, ignored: int) -> None:
        with self._counting:
            self.events.update(accepted=accepted, duplicate=offered - accepted - ignored, ignored=ignored)
            self.live_events += accepted if offered <= MOST_LIVE_EVENTS else 0

    @property
    def is_idle(self) -> bool:
        """Whether nothing is being answered or ingested."""
        return self.answering.is_quiet and self.ingesting.is_quiet

    def wait_for_idle(self, unless: Callable[[], bool]) -> None:
        """Wait until the process is idle, but not so long that background work starves."""
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_IDLE
        while not (self.is_idle or unless()) and time.monotonic() < deadline:
            time.sleep(_IDLE_SECONDS)
