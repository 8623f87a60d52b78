"""The background work of a long-lived memory. Each job has a thread, and one's failure leaves the others running."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

from memroute.api import chat, fact_extraction, notices, retention
from memroute.api.compaction import recount_reviews
from memroute.api.erasure import finish_erasures
from memroute.compaction.compactor import Schedule
from memroute.errors import describe_fault, stack_of
from memroute.ingest.erase import erase_expired
from memroute.ingest.upgrade import read_outdated_blocks
from memroute.services import Services
from memroute.settings import Role
from memroute.store import erasures, stream

if TYPE_CHECKING:
    from memroute.ingest.redis_stream import RedisWorker

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_FIRST_RETRY_SECONDS, _SLOWEST_RETRY_SECONDS = 0.25, 5
# A commit syncs many files, while every reader pays for each block not yet committed.
COMMIT_AT_BLOCKS, _COMMIT_AFTER_SECONDS = 150, 30
_COMMIT_AT_BLOCKS_IN_IMPORT = 1000  # while nobody reads, since each commit writes the whole of the newest part again
_VERIFY_INDEX_SECONDS = _RETENTION_SECONDS = 3600
_VECTORS_AFTER_SECONDS = 2  # unlike words, they are searched only once committed
_UNREAD_SECONDS = 5
_PAUSE_PER_ERASURE_SECOND = 1  # deletes that arrive meanwhile share the next purge
_LEFTOVERS_SECONDS, _FACTS_SECONDS, _EXPIRY_SECONDS = 5, 5, 600

# A job does one round of work and returns the seconds to wait before the next.
Job = Callable[[], float]


@contextmanager
def upkeep(services: Services, roles: Collection[Role]) -> Iterator[None]:
    """Run the background jobs of a memory that stays open.

    Every node keeps its own index and saves its own decisions.
    """
    jobs: dict[str, Job] = {
        "index": _Indexing(services).step,
        "replica": services.nodes.step,
        "decisions": _DecisionSaving(services).step,
        "leftovers": _Leftovers(services).step,
        "erasure": lambda: _erase(services),
        "expiry": lambda: _expire(services),
        "reclaim": lambda: _reclaim(services),
        "log": lambda: _trim_log(services),
        "processes": services.processes.stop_idle,
        "upgrade": lambda: _upgrade(services),
    }
    if redis_worker := services.redis_worker:
        redis_worker.works_while_waiting = False
    if Role.WORKER in roles:
        jobs["embeddings"] = lambda: 0 if services.embedding_worker.step() else _TICK_SECONDS
        if redis_worker:
            jobs["stream"] = lambda: _work(redis_worker)
        if llm := services.fact_reader:
            jobs["facts"] = lambda: 0 if fact_extraction.run_next_job(services, llm) else _FACTS_SECONDS
        if webhook := services.settings.webhook:
            jobs["webhook"] = lambda: 0 if notices.call_webhook(services, webhook) else _TICK_SECONDS
    else:
        jobs["embeddings"] = lambda: _fetch_model(services)
    if Role.COMPACTOR in roles:
        jobs["retention"] = lambda: _apply_retention(services)
    schedule = Schedule(services.settings, services.compactor, lambda fault: _note(services, "compaction", fault))
    with _running(services, jobs, services.stopping), ExitStack() as stack:
        if Role.COMPACTOR in roles:
            schedule.start()
            stack.callback(schedule.stop)
        stack.callback(services.stopping.set)  # first, since a compaction in progress watches it
        yield


def indexing(services: Services) -> AbstractContextManager[None]:
    """Run only the indexing job, for a command that writes a lot."""
    return _running(services, {"index": _Indexing(services).step}, threading.Event())


@contextmanager
def _running(services: Services, jobs: dict[str, Job], stopping: threading.Event) -> Iterator[None]:
    threads = [
        threading.Thread(target=_repeat, args=(services, stopping, *job), name=f"memroute-{job[0]}", daemon=True)
        for job in jobs.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def _repeat(services: Services, stopping: threading.Event, name: str, job: Job) -> None:
    rest, retry = 0.0, _FIRST_RETRY_SECONDS
    while not stopping.wait(rest):
        services.priorities.answering.wait_if_busy()
        try:
            rest, retry = job(), _FIRST_RETRY_SECONDS
            _note(services, name, None)
        except Exception as error:
            fault = describe_fault(error)
            if services.faults.get(name) != fault:
                log.error("the %s job failed and will be tried again: %s", name, fault, exc_info=stack_of(error))
            _note(services, name, fault)
            rest, retry = retry, min(2 * retry, _SLOWEST_RETRY_SECONDS)


def _note(services: Services, job: str, fault: str | None) -> None:
    if fault:
        services.faults[job] = fault
    else:
        services.faults.pop(job, None)


def _work(redis_worker: "RedisWorker") -> float:
    redis_worker.work(wait_seconds=_TICK_SECONDS)
    return 0


def _fetch_model(services: Services) -> float:
    """A node that embeds no messages still embeds questions."""
    services.embedding_worker.fetch_if_due()
    return _SLOWEST_RETRY_SECONDS


def _expire(services: Services) -> float:
    erase_expired(services.database)
    return 1


def _apply_retention(services: Services) -> float:
    retention.apply_retention(services, actor="schedule")
    return _RETENTION_SECONDS


def _reclaim(services: Services) -> float:
    """Expired decisions and deleted messages leave waste too, even where nothing is compacted."""
    services.database.reclaim()
    return _EXPIRY_SECONDS


def _trim_log(services: Services) -> float:
    services.database.trim_log()
    return 1


def _upgrade(services: Services) -> float:
    read_outdated_blocks(services.database, services.cold, services.recorder)
    recount_reviews(services)
    return 60


def _erase(services: Services) -> float:
    with services.database.read() as connection:
        if not erasures.has_unfinished(connection):
            return _TICK_SECONDS
    started = time.monotonic()
    finish_erasures(services)
    return min(600, max(_TICK_SECONDS, _PAUSE_PER_ERASURE_SECOND * (time.monotonic() - started)))


class _Indexing:
    """The job that commits changed blocks and new vectors to the index, and verifies it every hour."""

    def __init__(self, services: Services) -> None:
        self._index, self._priorities = services.index, services.priorities
        self._words_current_at = self._vectors_current_at = self._verified_at = time.monotonic()

    def step(self) -> float:
        (changed, has_vectors), now = self._index.lag(), time.monotonic()
        is_unread = self._priorities.answering.idle_seconds > _UNREAD_SECONDS
        is_import = is_unread and not self._priorities.ingesting.is_quiet
        enough = _COMMIT_AT_BLOCKS_IN_IMPORT if is_import else COMMIT_AT_BLOCKS
        commits_words = changed >= enough or (changed and now - self._words_current_at > _COMMIT_AFTER_SECONDS)
        commits = commits_words or (has_vectors and now - self._vectors_current_at > _VECTORS_AFTER_SECONDS)
        if commits:
            self._index.commit(only_vectors=not commits_words)
            self._index.refresh()
        if now - self._verified_at > _VERIFY_INDEX_SECONDS:
            self._verified_at = now
            self._index.verify()
        if commits_words or not changed:
            self._words_current_at = time.monotonic()
        if commits or not has_vectors:
            self._vectors_current_at = time.monotonic()
        return _TICK_SECONDS


class _DecisionSaving:
    """The job that saves buffered decisions, and removes expired decisions and notices."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._expire_at = 0.0

    def step(self) -> float:
        self._services.save_decisions()
        if time.monotonic() >= self._expire_at:
            chat.tidy_decisions(self._services)
            notices.tidy_notices(self._services)
            self._expire_at = time.monotonic() + _EXPIRY_SECONDS
        return _TICK_SECONDS


class _Leftovers:
    """The job that applies events left by a process that died, and events that were waiting for the cold store."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._seen = 0

    def step(self) -> float:
        self._services.applier.drain_all(self._seen)
        with self._services.database.read() as connection:
            self._seen = stream.head(connection)
        self._services.applier.resume_if_cold_store_is_back()
        return _LEFTOVERS_SECONDS
