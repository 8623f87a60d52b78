"""The jobs in which an LLM reads a block for facts."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, case, delete, exists, func, insert, literal, select, update

from memroute.store.batches import MANY, add_rows, run_for
from memroute.store.tables import blocks, extractions


class Job(NamedTuple):
    """The state of one block's reading. `due_at` is None once nothing more is to be tried."""

    block: int
    state: str
    due_at: int | None
    attempts: int = 0
    facts: int = 0
    error: str | None = None


_c = extractions.c
_REMOVE = delete(extractions).where(_c.block.in_(MANY))
_ALL = select(*_c[Job._fields])


def accept(connection: Connection, blocks: Collection[int], due_at: int) -> None:
    """A block that has a job starts afresh."""
    run_for(connection, _REMOVE, blocks)
    add_rows(connection, extractions, (Job(block, "accepted", due_at)._asdict() for block in blocks))


def next_due(connection: Connection, now: int) -> Job | None:
    row = connection.execute(_ALL.where(_c.due_at <= now).order_by(_c.due_at, _c.block).limit(1)).first()
    return Job._make(row) if row else None


def replace(connection: Connection, old: Job, new: Job) -> bool:
    """False if the job is no longer as it was read."""
    same = update(extractions).where(_c.block == old.block, _c.state == old.state, _c.due_at == old.due_at)
    return bool(connection.execute(same.values(new._asdict())).rowcount)


def hasten(connection: Connection, now: int) -> None:
    """Make every waiting or failed job due."""
    waiting = update(extractions).where(_c.state.in_(["accepted", "failed"]))
    due_at = case((_c.due_at < now, _c.due_at), else_=now)  # those that are due keep their order
    connection.execute(waiting.values(state="accepted", due_at=due_at, attempts=0))


def count_due(connection: Connection, now: int) -> int:
    """Those that are running, or may start."""
    running = (_c.due_at <= now) | (_c.state == "processing")
    return connection.execute(select(func.count()).where(_c.due_at.is_not(None), running)).scalar_one()


def latest(connection: Connection, state: str | None, limit: int) -> list[Job]:
    query = _ALL.order_by(_c.block.desc()).limit(limit)
    return list(map(Job._make, connection.execute(query.where(_c.state == state) if state else query)))


def outdate(connection: Connection, changed: Collection[int]) -> None:
    """These blocks changed while no LLM was configured, so they count as unread."""
    run_for(connection, _REMOVE, changed)


def count_unread(connection: Connection) -> int:
    """The blocks that have no job, and those whose job has not completed."""
    completed = exists().where(_c.block == blocks.c.key, _c.state == "completed")
    return connection.execute(select(func.count()).where(blocks.c.messages > 0, ~completed)).scalar_one()


def accept_unread(connection: Connection, now: int) -> None:
    """Give a job to every block that has none. The oldest is due first, since a later one may change its facts."""
    due_at = case((blocks.c.first_at < now, blocks.c.first_at), else_=now)
    jobs = select(blocks.c.key, literal("accepted"), due_at, literal(0), literal(0))
    jobs = jobs.where(blocks.c.messages > 0, ~exists().where(_c.block == blocks.c.key))
    connection.execute(insert(extractions).from_select(Job._fields[:-1], jobs))
