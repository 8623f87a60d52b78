"""A named lock that holds across all the processes, on any machine, that have one store open."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class Lock(ABC):
    """Like `threading.Lock`, it is not re-entrant, and any thread may release it."""

    def __init__(self) -> None:
        self._here = threading.Lock()

    def acquire(self, *, blocking: bool = True) -> bool:
        if not self._here.acquire(blocking):
            return False
        is_taken = False
        try:
            # Polled, since PostgreSQL counts a waiting session as a reader, and the holder may be outwaiting those.
            while not (is_taken := self._try()) and blocking:
                time.sleep(0.05)
        finally:
            if not is_taken:
                self._here.release()
        return is_taken

    def release(self) -> None:
        """Also for a lock that was lost, before it is acquired again."""
        try:
            self._give_back()
        finally:
            self._here.release()

    @contextmanager
    def if_free(self) -> Iterator[bool]:
        """Whether it was free, in which case it is held until leaving."""
        is_taken = self.acquire(blocking=False)
        try:
            yield is_taken
        finally:
            if is_taken:
                self.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @abstractmethod
    def is_held(self) -> bool:
        """False once it is lost: a database server drops its locks when it restarts, or loses touch with the holder."""

    @abstractmethod
    def _try(self) -> bool: ...

    @abstractmethod
    def _give_back(self) -> None: ...
