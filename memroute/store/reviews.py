"""The review queue: compacted blocks that dropped names, numbers or dates, and that nobody has looked over."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, func, insert, select

from memroute.store.batches import MANY, run_each, run_for
from memroute.store.blocks import Block
from memroute.store.tables import blocks, reviews

_c = reviews.c
# A block that was restored or emptied since has nothing left to review.
_WAITING = (
    select(_c.block, _c.dropped)
    .where(select(blocks.c.generator).where(blocks.c.key == _c.block, blocks.c.messages > 0).scalar_subquery() != "")
    .order_by(_c.dropped.desc(), _c.block.desc())
)


def put(connection: Connection, dropped: Mapping[int, int]) -> None:
    """How many details each of these blocks has just lost."""
    remove(connection, dropped)
    run_each(connection, insert(reviews), ({"block": key, "dropped": count} for key, count in dropped.items() if count))


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(reviews).where(_c.block.in_(MANY)), keys)


def page(connection: Connection, offset: int, limit: int) -> dict[int, int]:
    """By block, the greatest loss first."""
    return {block: dropped for block, dropped in connection.execute(_WAITING.offset(offset).limit(limit))}  # noqa: C416


def count(connection: Connection, most: int) -> int:
    return connection.execute(select(func.count()).select_from(_WAITING.limit(most).subquery())).scalar_one()


def holds(connection: Connection, block: int) -> bool:
    return connection.execute(_WAITING.where(_c.block == block)).first() is not None


def neighbours(connection: Connection, block: Block) -> tuple[int | None, int | None]:
    """The numbers of the blocks before and after it in its channel."""
    number = blocks.c.number
    near = select(number).where(blocks.c.channel == block.channel, blocks.c.messages > 0).limit(1)
    return (
        connection.execute(near.where(number < block.number).order_by(number.desc())).scalar(),
        connection.execute(near.where(number > block.number).order_by(number)).scalar(),
    )
