"""The state of the work, and the ways to push it along."""

import time
from collections.abc import Callable

from pydantic import Field

from memroute import clock
from memroute.operations.parts import Parts
from memroute.results import Result
from memroute.store import blocks, erasures, extractions, stream, tables

_SET_ASIDE_SHOWN = 20

# Told how much is done, and of how much.
Progress = Callable[[int, int], None]


def quietly(_done: int, _total: int) -> None:
    """Shows no progress."""


class SetAsideEvent(Result):
    channel: str
    id: str
    error: str


class Status(Result):
    pending: int = Field(description="Events not yet fully applied, erasures included.")
    background: int = Field(description="Runnable jobs that only improve answers, such as embeddings.")
    set_aside: int
    set_aside_events: list[SetAsideEvent]
    faults: dict[str, str] = Field(description="What is going wrong in the background of this process.")
    embeddings: str
    index: str
    format: int
    channels: int
    messages: int
    cold_messages: int
    blocks: int
    store_bytes: int
    cold_bytes: int


def status(parts: Parts) -> Status:
    llm = parts.settings.llm
    with parts.database.read() as connection:
        waiting, set_aside = stream.count(connection)
        unread = extractions.count_due(connection, clock.now()) if llm and llm.extract_facts else 0
        totals = blocks.totals(connection).values()
        with parts.directory(connection) as directory:
            channels = len(directory.rooms)
        return Status(
            pending=waiting + len(erasures.unfinished(connection)),
            background=parts.enrichment.waiting(connection) + unread,
            set_aside=set_aside,
            set_aside_events=[
                SetAsideEvent(**e._asdict()) for e in stream.list_set_aside(connection, _SET_ASIDE_SHOWN)
            ],
            faults=parts.faults | parts.router.faults,
            embeddings=parts.enrichment.describe(),
            index=parts.settings.index.engine,
            format=tables.FORMAT,
            channels=channels,
            messages=sum(total.messages for total in totals),
            cold_messages=sum(total.messages - total.hot for total in totals),
            blocks=sum(total.blocks for total in totals),
            store_bytes=parts.database.path.stat().st_size,
            cold_bytes=sum(parts.cold.segments().values()),
        )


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
