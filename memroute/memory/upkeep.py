"""The background work of a long-lived memory. Each job has a thread, and one's failure leaves the others running."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from memroute.compaction.schedule import Schedule
from memroute.errors import MemrouteError
from memroute.operations import chat, extracting, notifying
from memroute.operations.erasure import finish_erasures
from memroute.operations.parts import Parts
from memroute.store import erasures, stream

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_AFTER_FAILURE_SECONDS = 5
# A commit syncs many files, while every reader pays for each block not yet committed.
COMMIT_AT_BLOCKS, COMMIT_AFTER_SECONDS = 150, 2.0
_REST_PER_ERASURE_SECOND = 5  # deletes that arrive meanwhile share the next rebuild
_LEFTOVERS_SECONDS, _FACTS_SECONDS, _EXPIRY_SECONDS = 5, 5, 600

# A job does one round of work and returns how many seconds to rest.
Job = Callable[[], float]


@contextmanager
def upkeep(parts: Parts, *, only_indexing: bool = False) -> Iterator[None]:
    jobs: dict[str, Job] = {"index": _Indexing(parts).step}
    schedule = Schedule(parts.folder, parts.settings, parts.compactor, lambda fault: _note(parts, "compaction", fault))
    if not only_indexing:
        jobs |= {
            "decisions": _Journalling(parts).step,
            "stream": _Leftovers(parts).step,
            "erasure": lambda: _erase(parts),
            "embeddings": lambda: 0 if parts.enrichment.step() else _TICK_SECONDS,
        }
        if llm := parts.fact_reader:
            jobs["facts"] = lambda: 0 if extracting.run_next_job(parts, llm) else _FACTS_SECONDS
        if webhook := parts.settings.webhook:
            jobs["webhook"] = lambda: 0 if notifying.call_webhook(parts, webhook) else _TICK_SECONDS
        schedule.start()
    stopping = threading.Event() if only_indexing else parts.stopping
    threads = [
        threading.Thread(target=_repeat, args=(parts, stopping, *job), name=f"memroute-{job[0]}", daemon=True)
        for job in jobs.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        schedule.stop()
        for thread in threads:
            thread.join()


def _repeat(parts: Parts, stopping: threading.Event, name: str, job: Job) -> None:
    rest = 0.0
    while not stopping.wait(rest):
        try:
            rest = job()
            _note(parts, name, None)
        except Exception as error:
            # Other people's errors may quote a message.
            fault = str(error) if isinstance(error, MemrouteError | OSError) else type(error).__name__
            if parts.faults.get(name) != fault:
                log.error("the %s job failed and will be tried again: %s", name, fault)
            _note(parts, name, fault)
            rest = _AFTER_FAILURE_SECONDS


def _note(parts: Parts, job: str, fault: str | None) -> None:
    if fault:
        parts.faults[job] = fault
    else:
        parts.faults.pop(job, None)


def _erase(parts: Parts) -> float:
    with parts.database.read() as connection:
        if not erasures.unfinished(connection):
            return _TICK_SECONDS
    started = time.monotonic()
    finish_erasures(parts)
    return min(600, _REST_PER_ERASURE_SECOND * (time.monotonic() - started))


class _Indexing:
    def __init__(self, parts: Parts) -> None:
        self._index = parts.index
        self._level_at = time.monotonic()

    def step(self) -> float:
        changed, has_vectors = self._index.lag()
        is_behind = changed or has_vectors
        if changed >= COMMIT_AT_BLOCKS or (is_behind and time.monotonic() - self._level_at > COMMIT_AFTER_SECONDS):
            self._index.commit()
        elif is_behind:
            return _TICK_SECONDS
        self._level_at = time.monotonic()
        return _TICK_SECONDS


class _Journalling:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._expire_at = 0.0

    def step(self) -> float:
        self._parts.save_decisions()
        if time.monotonic() >= self._expire_at:
            chat.tidy_decisions(self._parts)
            notifying.tidy_notices(self._parts)
            self._expire_at = time.monotonic() + _EXPIRY_SECONDS
        return _TICK_SECONDS


class _Leftovers:
    """Applies what another process accepted and did not live to apply."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._seen = 0

    def step(self) -> float:
        self._parts.applier.drain_all(self._seen)
        with self._parts.database.read() as connection:
            self._seen = stream.head(connection)
        return _LEFTOVERS_SECONDS
