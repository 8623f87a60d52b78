"""Lets an erasure on a shared store wait until every running node has purged its index.

Each running node holds its own lock, and records in a key-value row how far it has purged.
"""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from memroute.errors import StorageError
from memroute.store import Connection, Database, kv, state

_WANTED, _NODE = "nodes: purge to", "nodes: one "
_TICK_SECONDS = 0.25
# A node whose lock stays free this long is off. One that has only lost its connection takes it again sooner.
ABSENCE_SECONDS = 8.0
_TIMEOUT_SECONDS, _TIMEOUT_WHEN_STOPPING = 600, 15


class NodeRegistry:
    """Registers this node in the store, purges its index on request, and waits for the other nodes to purge theirs."""

    def __init__(self, database: Database, purge: Callable[[], None], stopping: threading.Event) -> None:
        self._database, self._purge, self._stopping = database, purge, stopping
        self._name = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(3)}"
        self._lock = database.lock(_NODE + self._name)
        self._is_present = False
        self._purged = -1

    def step(self) -> float:
        """Register this node, and purge on the first call or on request. Return the seconds until the next call."""
        if not self._database.is_shared:
            return _TIMEOUT_SECONDS
        if self._is_present and not self._lock.is_held():
            self._release()
        if not self._is_present:
            self._is_present = self._lock.acquire()
        with self._database.read() as connection:
            wanted, is_listed = int(kv.get(connection, _WANTED) or 0), kv.get(connection, _NODE + self._name)
        if not is_listed:
            self._report()
        if wanted > self._purged:
            self._purge()
            self._purged = wanted
            self._report()
        return _TICK_SECONDS

    def leave(self) -> None:
        if self._is_present:
            with suppress(StorageError), self._database.write() as connection:  # or the next erasure removes it
                kv.remove(connection, _NODE + self._name)
            self._release()

    def purge_everywhere(self) -> None:
        """Return once no running node has anything left of what has been erased so far."""
        if not self._database.is_shared:
            return self._purge()
        with self._database.write() as connection:
            wanted = state.read(connection).purged
            kv.put(connection, _WANTED, str(wanted))
        self._purge()
        started, seen = time.monotonic(), dict[str, float]()
        while behind := self._behind(wanted):
            now = time.monotonic()
            if now - started > (_TIMEOUT_WHEN_STOPPING if self._stopping.is_set() else _TIMEOUT_SECONDS):
                raise StorageError(f"these nodes have not purged their index: {', '.join(behind)}")
            for name in behind:
                if self._is_running(name):
                    seen[name] = now
                elif now - seen.get(name, started) > ABSENCE_SECONDS:
                    with self._database.write() as connection:
                        kv.remove(connection, _NODE + name)
            time.sleep(_TICK_SECONDS / 2)
        return None

    def _behind(self, wanted: int) -> list[str]:
        with self._database.read() as connection:
            reports = [report.split(" ", 1) for report in kv.starting_with(connection, _NODE)]
        return [name for purged, name in reports if int(purged) < wanted and name != self._name]

    def _is_running(self, name: str) -> bool:
        with self._database.lock(_NODE + name).if_free() as is_free:
            return not is_free

    def _report(self) -> None:
        with self._database.write() as connection:
            kv.put(connection, _NODE + self._name, f"{self._purged} {self._name}")

    def _release(self) -> None:
        self._is_present = False
        self._lock.release()


def forget_nodes(connection: Connection) -> None:
    """Remove all node registrations. Use it on a copy of the store, which no node has open."""
    for report in kv.starting_with(connection, _NODE):
        kv.remove(connection, _NODE + report.split(" ", 1)[1])
