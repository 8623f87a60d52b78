"""An advisory lock, which lasts as long as the session that took it."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from memroute.store.locks import Lock

# The server ends a session that holds a lock and has been silent this long: its process is frozen or cut off.
SILENCE_SECONDS = 30


def number_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"memroute {name}".encode()).digest()[:8]) >> 1


class AdvisoryLock(Lock):
    def __init__(
        self, name: str, connect: Callable[[str], Connection], explaining: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__()
        self._number, self._connect, self._explaining = number_of(name), connect, explaining
        self._session: Connection | None = None
        self._using = threading.Lock()
        self._released = threading.Event()

    def is_held(self) -> bool:
        with self._using:
            return self._run("SELECT 1")

    def _try(self) -> bool:
        with self._explaining():
            session = self._connect(f"SET idle_session_timeout = '{SILENCE_SECONDS}s'")
            try:
                is_taken = session.exec_driver_sql(f"SELECT pg_try_advisory_lock({self._number})").scalar_one()
            except BaseException:
                _discard(session)
                raise
        self._session, self._released = session, threading.Event()
        if is_taken:
            threading.Thread(target=self._beat, args=(self._released,), name="memroute-lock", daemon=True).start()
        else:
            self._give_back()
        return bool(is_taken)

    def _give_back(self) -> None:
        self._released.set()
        with self._using:
            if self._run("SELECT pg_advisory_unlock_all(); RESET idle_session_timeout") and self._session:
                self._session.close()
                self._session = None

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(SILENCE_SECONDS / 6) and self.is_held():
            pass

    def _run(self, statement: str) -> bool:
        """False if the session is gone. It is never connected again, since the new one would lack the lock."""
        if self._session is None:
            return False
        with suppress(DBAPIError):
            self._session.exec_driver_sql(statement)
            return True
        _discard(self._session)
        self._session = None
        return False


def _discard(session: Connection) -> None:
    session.invalidate()
    session.close()
