"""The state of the work, and the ways to push it along."""

import time

from memroute.errors import StorageError
from memroute.operations import vitals
from memroute.operations.parts import Parts
from memroute.operations.progress import Progress, quietly
from memroute.records import SetAsideEvent, Status
from memroute.store import activity, blocks, stream, tables

_SET_ASIDE_SHOWN = 20


def status(parts: Parts) -> Status:
    on_redis, stream_faults = _waiting_on_redis(parts)
    cold_bytes, cold_faults = _cold_size(parts)
    waiting = vitals.backlog(parts)
    with parts.database.read() as connection:
        stored = activity.between(connection)
        with parts.directory(connection) as directory:
            channels = len(directory.rooms)
        return Status(
            pending=waiting.events + on_redis + waiting.erasures,
            background=waiting.jobs + waiting.has_unindexed_vectors,
            set_aside=waiting.set_aside,
            set_aside_events=[
                SetAsideEvent(**e._asdict()) for e in stream.list_set_aside(connection, _SET_ASIDE_SHOWN)
            ],
            faults=parts.faults | parts.router.faults | stream_faults | cold_faults,
            embeddings=parts.enrichment.describe(),
            index=parts.settings.index.engine,
            format=tables.FORMAT,
            channels=channels,
            messages=stored.messages,
            cold_messages=stored.messages - stored.hot,
            blocks=stored.blocks,
            store_bytes=parts.database.size(),
            cold_bytes=cold_bytes,
        )


def _cold_size(parts: Parts) -> tuple[int, dict[str, str]]:
    try:
        parts.cold.check()  # which gives up sooner than a listing
        return sum(parts.cold.segments().values()), {}
    except StorageError as error:
        return 0, {"cold store": str(error)}


def _waiting_on_redis(parts: Parts) -> tuple[int, dict[str, str]]:
    if parts.relay is None:
        return 0, {}
    try:
        backlog = parts.relay.partitions.backlog()
    except StorageError as error:
        return 0, {"stream": str(error)}
    is_stuck = backlog.length and not backlog.has_worker
    return backlog.length, {"stream": "events are waiting, and no worker is running"} if is_stuck else {}


def retry(parts: Parts) -> Status:
    """Try again everything that was set aside."""
    with parts.write() as connection:
        stream.take_back(connection)
    parts.applier.drain_all()
    return status(parts)


def reindex(parts: Parts, progress: Progress = quietly) -> int:
    """Build the index again from the store, vectors included, and return how many blocks that took."""
    with parts.database.read() as connection:
        total = blocks.count_changed_since(connection, 0)
    parts.index.rebuild(lambda done: progress(done, total))
    return total


def wait_for_embeddings(parts: Parts, progress: Progress = quietly) -> None:
    """Return once every message can be found by meaning, or once it is clear that no model is to be had."""
    total = 0
    while not parts.stopping.is_set():
        done_here = parts.enrichment.step()
        with parts.database.read() as connection:
            waiting = parts.enrichment.waiting(connection)
        total = max(total, waiting)
        progress(total - waiting, total)
        if not waiting:
            parts.index.commit()
            return
        if not done_here:  # the model is downloading, or another thread or process has the turn
            time.sleep(0.05)
