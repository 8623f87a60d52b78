"""The state of the work, and the ways to push it along."""

import time
from collections.abc import Callable
from typing import NamedTuple

from memroute import clock
from memroute.api.erasure import finish_erasures
from memroute.errors import StorageError
from memroute.models import Progress, SetAsideEvent, Status
from memroute.services import Services, no_progress
from memroute.store import activity, blocks, erasures, extractions, stream, tables

_SET_ASIDE_SHOWN = 20


def status(services: Services) -> Status:
    on_redis, stream_faults = _waiting_on_redis(services)
    cold_bytes, cold_faults = _cold_size(services)
    waiting = backlog(services)
    with services.database.read() as connection:
        stored = activity.between(connection)
        with services.directory(connection) as directory:
            channels = len(directory.rooms)
        return Status(
            pending=waiting.events + on_redis + waiting.erasures,
            background=waiting.jobs + waiting.has_unindexed_vectors,
            set_aside=waiting.set_aside,
            set_aside_events=[
                SetAsideEvent(**e._asdict()) for e in stream.list_set_aside(connection, _SET_ASIDE_SHOWN)
            ],
            faults=services.faults | services.router.faults | stream_faults | cold_faults,
            embeddings=services.embedding_worker.describe(),
            index=services.settings.index.engine,
            format=tables.FORMAT,
            channels=channels,
            messages=stored.messages,
            cold_messages=stored.messages - stored.hot,
            blocks=stored.blocks,
            store_bytes=services.database.size(),
            cold_bytes=cold_bytes,
        )


def _cold_size(services: Services) -> tuple[int, dict[str, str]]:
    try:
        services.cold.check()  # which gives up sooner than a listing
        cited, there = _cited_segments(services), services.cold.segments()
    except StorageError as error:
        return 0, {"cold store": str(error)}
    missing = cited - {file.partition("#")[0] for file in there}
    if missing and (missing := missing & _cited_segments(services)):  # an erasure may have replaced one meanwhile
        fault = f"{len(missing):,} missing, such as {min(missing)}. Their blocks are served from key points"
        return sum(there.values()), {"cold segments": fault}
    return sum(there.values()), {}


def _cited_segments(services: Services) -> set[str]:
    with services.database.read() as connection:
        return set(blocks.segments(connection))


def _waiting_on_redis(services: Services) -> tuple[int, dict[str, str]]:
    if services.redis_worker is None:
        return 0, {}
    try:
        backlog = services.redis_worker.partitions.backlog()
    except StorageError as error:
        return 0, {"stream": str(error)}
    is_stuck = backlog.length and not backlog.has_worker
    return backlog.length, {"stream": "events are waiting, and no worker is running"} if is_stuck else {}


def retry(services: Services) -> Status:
    finish_erasures(services)
    with services.write() as connection:
        stream.requeue(connection)
    services.applier.drain_all()
    return status(services)


def reindex(services: Services, progress: Progress = no_progress) -> int:
    with services.database.read() as connection:
        total = blocks.count_changed_since(connection, 0)
    services.index.rebuild(lambda done: progress(done, total))
    return total


def wait_for_embeddings(services: Services, progress: Progress = no_progress) -> None:
    total = 0
    while not services.stopping.is_set():
        done_here = services.embedding_worker.step()
        with services.database.read() as connection:
            waiting = services.embedding_worker.waiting(connection)
        total = max(total, waiting)
        progress(total - waiting, total)
        if not waiting:
            services.index.commit()
            return
        if not done_here:  # the model is downloading, or another thread or process has the turn
            time.sleep(0.05)


class Backlog(NamedTuple):
    """What waits in the store."""

    events: int
    set_aside: int
    erasures: int
    jobs: int  # that only improve answers
    unindexed_blocks: int
    has_unindexed_vectors: bool


def backlog(services: Services) -> Backlog:
    with services.database.read() as connection:
        events, set_aside = stream.count(connection)
        unfinished = len(erasures.unfinished(connection))
        unread = extractions.count_due(connection, clock.now()) if services.fact_reader else 0
        jobs = services.embedding_worker.waiting(connection) + unread
    return Backlog(events, set_aside, unfinished, jobs, *services.index.lag())


def checks(services: Services) -> dict[str, Callable[[], None]]:
    """By what each checks. One raises a StorageError if that cannot be used."""
    store = services.database.check_writable
    return {
        "store": store,
        "stream": services.redis_worker.partitions.check if services.redis_worker else store,
        "cold": services.cold.check,
    }
