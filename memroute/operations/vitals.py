"""Quick looks at a memory, for readiness and metrics. Unlike status, none lists or counts what is stored."""

from collections.abc import Callable
from typing import NamedTuple

from memroute import clock
from memroute.operations.parts import Parts
from memroute.store import erasures, extractions, stream


class Backlog(NamedTuple):
    """What waits in the store."""

    events: int
    set_aside: int
    erasures: int
    jobs: int  # that only improve answers
    unindexed_blocks: int
    has_unindexed_vectors: bool


def backlog(parts: Parts) -> Backlog:
    with parts.database.read() as connection:
        events, set_aside = stream.count(connection)
        unfinished = len(erasures.unfinished(connection))
        unread = extractions.count_due(connection, clock.now()) if parts.fact_reader else 0
        jobs = parts.enrichment.waiting(connection) + unread
    return Backlog(events, set_aside, unfinished, jobs, *parts.index.lag())


def checks(parts: Parts) -> dict[str, Callable[[], None]]:
    """By what each checks. One raises a StorageError if that cannot be used."""
    store = parts.database.check_writable
    return {"store": store, "stream": parts.relay.partitions.check if parts.relay else store, "cold": parts.cold.check}
