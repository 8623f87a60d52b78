"""Cuts each topic into blocks: short runs, closed by size or silence."""

from collections.abc import Sequence

from memroute.store import Connection, blocks
from memroute.store.blocks import Block
from memroute.topics.placement import SILENCE
from memroute.topics.turn import Turn

MOST_MESSAGES = 12
MOST_BYTES = 4000


def assign_blocks(connection: Connection, channel: int, turns: Sequence[Turn], sizes: Sequence[int]) -> list[int]:
    """The block of each placed turn. The caller refreshes these blocks once it has added the messages."""
    last = blocks.last_of_topics(connection, {turn.topic for turn in turns if turn.topic != turn.key})
    next_key, next_number = blocks.next_key_and_number(connection, channel)
    new: list[Block] = []
    assigned = []
    for turn, size in zip(turns, sizes, strict=True):
        block = last.get(turn.topic)
        if block is None or not _has_room(block, turn.at, size):
            block = Block(next_key + len(new), channel, next_number + len(new), turn.topic, first_at=turn.at)
            new.append(block)
        last[turn.topic] = block._replace(messages=block.messages + 1, size=block.size + size, last_at=turn.at)
        assigned.append(block.key)
    blocks.add(connection, new)
    return assigned


def _has_room(block: Block, at: int, size: int) -> bool:
    is_near = block.first_at - SILENCE < at < block.last_at + SILENCE
    return is_near and block.segment is None and block.messages < MOST_MESSAGES and block.size + size <= MOST_BYTES
