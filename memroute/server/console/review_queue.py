"""The queue of compacted blocks to look over, those that lost most first."""

from collections import defaultdict
from typing import NamedTuple

from memroute.api.compaction import find_block
from memroute.api.messages import block_records
from memroute.models import BlockRecord, Result
from memroute.services import LIBRARY, Services
from memroute.store import audit, blocks, channels, keypoints

MOST_COUNTED = 1000


class Loss(Result):
    block: BlockRecord
    dropped: int  # names, numbers and dates that its key points lacked when they were written
    text_bytes: int
    kept_bytes: int


class ReviewState(NamedTuple):
    awaits_review: bool
    checksum: str | None
    earlier: str | None  # its neighbours in the channel
    later: str | None


def review_queue(services: Services, limit: int = 25, offset: int = 0) -> list[Loss]:
    with services.database.read() as connection:
        dropped = keypoints.reviews_page(connection, offset, limit)
        found, by_channel = blocks.by_key(connection, dropped), defaultdict(list)
        for block in found.values():
            by_channel[block.channel].append(block)
        records: dict[int, BlockRecord] = {}
        for channel, address in channels.addresses_of(connection, by_channel).items():
            its = by_channel[channel]
            records.update(
                zip((block.key for block in its), block_records(services, connection, address, its), strict=True)
            )
    return [
        Loss(block=records[key], dropped=count, text_bytes=found[key].size, kept_bytes=kept_bytes(records[key]))
        for key, count in dropped.items()
    ]


def kept_bytes(block: BlockRecord) -> int:
    return sum(len(point.text.encode()) for point in block.keypoints)


def count_awaiting_review(services: Services) -> int:
    """Up to `MOST_COUNTED`."""
    with services.database.read() as connection:
        return keypoints.count_reviews(connection, MOST_COUNTED)


def standing_of(services: Services, block: str) -> ReviewState:
    with services.database.read() as connection:
        found = find_block(connection, block)
        channel = block.rpartition("#")[0]
        earlier, later = (f"{channel}#{n}" if n else None for n in keypoints.neighbouring_blocks(connection, found))
        return ReviewState(keypoints.awaits_review(connection, found.key), found.checksum, earlier, later)


def mark_reviewed(services: Services, block: str, *, actor: str = LIBRARY) -> None:
    """Take a block off the queue until it is compacted again."""
    with services.write() as connection:
        keypoints.remove_reviews(connection, [find_block(connection, block).key])
        audit.record(connection, actor, "review", block=block)
