"""Reads messages' texts from wherever they are: the store while hot, a segment once cold."""

from collections.abc import Iterable

from memroute.coldstore import ColdStore, DamagedSegmentError, Frame
from memroute.store import Connection, blocks
from memroute.store.blocks import Block
from memroute.store.messages import Stored


def frame_of(block: Block) -> Frame | None:
    if block.segment is None or block.offset is None or block.length is None or block.checksum is None:
        return None
    return Frame(block.segment, block.offset, block.length, block.checksum)


def read_texts(connection: Connection, cold: ColdStore, wanted: Iterable[Stored]) -> dict[int, str]:
    """The text of each message, by key. Raises a StorageError if a segment cannot be read."""
    texts, frozen = {}, dict[int, list[int]]()
    for message in wanted:
        if message.text is None:
            frozen.setdefault(message.block, []).append(message.key)
        else:
            texts[message.key] = message.text.decode()
    for block in blocks.by_key(connection, frozen).values():
        frame = frame_of(block)
        thawed = {original.key: original.text for original in cold.read(frame)} if frame else {}
        if not thawed.keys() >= set(frozen[block.key]):
            raise DamagedSegmentError(str(block.segment), f"it lacks a message of block {block.number}")
        texts |= {key: thawed[key] for key in frozen[block.key]}
    return texts
