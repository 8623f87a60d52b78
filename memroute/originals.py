"""Reads messages' texts from wherever they are: the store while hot, a segment once cold."""

import json
from collections.abc import Callable, Iterable, Sequence

from memroute.coldstore import ColdStore, DamagedSegmentError, Frame, Original, is_encrypted
from memroute.store import Connection, blocks, keypoints, messages
from memroute.store.blocks import Block
from memroute.store.holds import HeldRow
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage
from memroute.text.parts import OWN, Piece, Span, own_prose, pieces_of, spans_of
from memroute.text.secrets import mask_keys
from memroute.text.tokens import Trait

Visible = Callable[[Sequence[StoredMessage]], list[StoredMessage]]


def frame_of(block: Block) -> Frame | None:
    if block.segment is None or block.offset is None or block.length is None or block.checksum is None:
        return None
    return Frame(block.segment, block.offset, block.length, block.checksum)


class Texts:
    """Reads message texts from the store or the cold store, within one transaction. Each cold block is read once."""

    def __init__(self, connection: Connection, cold: ColdStore, visible: Visible = list) -> None:
        """`visible` leaves out the messages that the reader may not see."""
        self._connection, self._cold, self._visible = connection, cold, visible
        self._points: dict[int, list[Point]] = {}  # by block
        self._cold_reads: dict[int, tuple[Block, Callable[[], list[Original]]]] = {}

    def expect(self, wanted: Iterable[StoredMessage]) -> None:
        """Start reading these messages' cold blocks, so that requests to a bucket run in parallel."""
        cold_blocks = {message.block for message in wanted if message.text is None} - self._cold_reads.keys()
        for block in blocks.by_key(self._connection, cold_blocks).values():
            frame = frame_of(block)
            self._cold_reads[block.key] = block, self._cold.start_reading(frame) if frame else list

    def of(self, message: StoredMessage) -> str:
        """Raises a StorageError if its segment cannot be read."""
        if message.text is not None:
            return message.text.decode()
        self.expect([message])
        block, originals = self._cold_reads[message.block]
        for original in originals():
            if original.key == message.key:
                return original.text
        raise DamagedSegmentError(str(block.segment), f"it lacks a message of block {block.number}")

    def correction(self, message: StoredMessage) -> list[Point] | None:
        """The message's key points, if an operator has corrected one. They then stand for it, except in an audit."""
        if message.text is not None:
            return None
        if message.block not in self._points:
            self._points[message.block] = keypoints.in_blocks(self._connection, [message.block])
        points = [point for point in self._points[message.block] if point.message == message.key]
        if not any(point.corrected for point in points):
            return None
        cited = messages.by_key(self._connection, {key for point in points for key in point.sources} - {message.key})
        shown = {message.key, *(each.key for each in self._visible(cited))}
        return [point for point in points if shown.issuperset(point.sources)]

    def pieces(self, message: StoredMessage) -> list[Piece]:
        """What the message says, as `pieces_in` cuts it, or its correction."""
        if (points := self.correction(message)) is None:
            return pieces_in(message, self.of(message))
        return [Piece(point.origin, point.text) for point in points]

    def prose(self, message: StoredMessage) -> str:
        """Its author's own words, or their correction."""
        if (points := self.correction(message)) is None:
            return prose_in(message, self.of(message))
        return mask_keys("\n".join(point.text for point in points if point.origin == OWN))


def read_texts(connection: Connection, cold: ColdStore, wanted: Iterable[StoredMessage]) -> dict[int, str]:
    """The text of each message, by key."""
    texts, wanted = Texts(connection, cold), list(wanted)
    texts.expect(wanted)
    return {message.key: texts.of(message) for message in wanted}


def read_held(cold: ColdStore, row: HeldRow) -> HeldRow:
    """A copy that a legal hold keeps, decrypted and with its text. Raises a StorageError if that cannot be read."""
    if is_encrypted(row.details):
        return row._replace(details=cold.decrypt(row.details), text=row.text and cold.decrypt(row.text))
    if row.segment is None or row.frame is None:
        return row
    offset, length, checksum, key = json.loads(row.frame)
    originals = cold.read(Frame(row.segment, offset, length, checksum))
    text = next((original.text.encode() for original in originals if original.key == key), None)
    return row._replace(text=text, segment=None, frame=None)


def spans_in(message: StoredMessage, text: str) -> list[Span]:
    if not message.traits & Trait.MIXED.value:
        return []
    return spans_of(text, message.markup, forwarded=bool(message.traits & Trait.FORWARDED.value))


def pieces_in(message: StoredMessage, text: str) -> list[Piece]:
    """The message's text, cut into own prose, quotations, previews, code and files."""
    return pieces_of(text, spans) if (spans := spans_in(message, text)) else [Piece(OWN, text)]


def prose_in(message: StoredMessage, text: str) -> str:
    return own_prose(text, spans_in(message, text), has_secrets=bool(message.traits & Trait.SECRET.value))
