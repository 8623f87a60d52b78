"""Writes blocks to segments and removes old segments, in an order that is safe against crashes.

A segment is flagged as stale before it is written, and the flag is cleared once its blocks point to it. A file left by
an interruption is therefore removed by the same sweep that removes segments holding erased messages.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

from memroute.coldstore import Cipher, ColdStore, DamagedSegmentError, Frame, Original
from memroute.errors import StorageError
from memroute.originals import frame_of, read_held
from memroute.store import Connection, Database, blocks, erasures, holds, messages
from memroute.store.blocks import Block
from memroute.store.holds import HeldRow

log = logging.getLogger(__name__)

_HELD_AT_ONCE = 500  # in one transaction


class _ColdLock:
    """The re-entrant lock on the cold store.

    On PostgreSQL it is lost if the connection drops, so call `confirm` inside any write transaction that relies on it.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, database.lock("cold")
        self._thread = threading.RLock()
        self._exits: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._thread)
            if not self._exits:
                stack.enter_context(self._lock)
                if self._database.is_shared:
                    # The previous holder may have lost the lock after `confirm`, so wait for its transaction to end.
                    with self._database.write():
                        pass
            self._exits.append(stack.pop_all())

    def __exit__(self, *_: object) -> None:
        self._exits.pop().close()

    def confirm(self) -> None:
        if not self._lock.is_held():
            raise StorageError("the lock on the cold store was lost with the connection to the database; try again")


class Segments:
    """Keeps the blocks' locations in the store consistent with the segment files in the cold store."""

    def __init__(self, database: Database, cold: ColdStore) -> None:
        self._database, self._cold = database, cold
        # Held from reading a block until its new place is committed, and by backups.
        self.lock = _ColdLock(database)

    @contextmanager
    def written(self, contents: Mapping[int, Sequence[Original]]) -> Iterator[tuple[Connection, dict[int, Frame]]]:
        """Write one new segment, then yield a write transaction and each block's frame, for `adopt`.

        The caller must hold `lock`.
        """

        def announce(segment: str) -> None:
            with self._database.write() as connection:
                erasures.mark_stale(connection, [segment])

        self._cold.check()
        frames = self._cold.write(list(contents.values()), announce)
        uncited = {frame.segment for frame in frames}
        try:
            with self._database.write() as connection:
                self.lock.confirm()
                uncited.clear()
                yield connection, dict(zip(contents, frames, strict=True))
        finally:
            for segment in uncited:  # a sweep may have cleared its stale flag before the file existed
                with suppress(StorageError):  # `verify` reports any file left behind
                    self._cold.delete(segment)

    def adopt(self, connection: Connection, frames: Mapping[int, Frame], read: Mapping[int, Block]) -> set[int]:
        """Point the blocks at their new frames, skipping those that changed since they were read.

        Return those updated.
        """
        now = blocks.by_key(connection, frames)
        unchanged = {key for key in frames if now[key].version == read[key].version}
        blocks.change(connection, ({"block": key, **frames[key]._asdict()} for key in unchanged))
        erasures.mark_stale(connection, {segment for key in unchanged if (segment := now[key].segment)})
        if frames and len(unchanged) == len(frames):
            erasures.unmark_stale(connection, next(iter(frames.values())).segment)
        return unchanged

    def sweep(self, *, erasing: bool = False) -> None:
        """Rewrite each stale segment with only what must stay, and remove it. Encrypt the copies that holds keep.

        A segment that cannot be read in full is removed only when `erasing`, since it may hold what was erased.
        """
        with self.lock:
            with self._database.read() as connection:
                stale = set(erasures.stale(connection))
            if stale:
                self._remove_stale(stale, erasing=erasing)
            if self._cold.has_key:
                self._encrypt_held()

    def _remove_stale(self, stale: set[str], *, erasing: bool) -> None:
        self._cold.check()
        emptied = {segment for segment in sorted(stale) if self._rewrite(segment)}
        emptied -= self._fetch_held(stale)
        to_delete = stale if erasing else emptied
        if files := [file for file in self._cold.segments() if file.partition("#")[0] in to_delete]:
            self._database.wait_for_readers()  # they may still be reading the old segments
            for file in files:
                self._cold.delete(file)
        if emptied:  # a damaged segment stays stale, so that it is rewritten if a good copy is put back
            with self._database.write() as connection:
                for segment in emptied:
                    erasures.unmark_stale(connection, segment)

    def _fetch_held(self, segments: Collection[str]) -> set[str]:
        """Copy into the store the deleted texts that legal holds keep. Return the segments that could not be read."""
        with self._database.read() as connection:
            waiting = holds.still_in(connection, segments)
        fetched, damaged = [], set()
        for row in waiting:
            try:
                fetched.append(read_held(self._cold, row))
            except DamagedSegmentError as error:
                log.error("a message under a legal hold cannot be read: %s", error)
                damaged.add(error.segment)
        if fetched:
            self._store_held(fetched, self._held_cipher() if self._cold.has_key else None)
        return damaged

    def _encrypt_held(self) -> None:
        """A hot message's copy is made where no key is at hand, and none is ever compacted."""
        with self._database.read() as connection:
            has_copies = any(holds.kept(connection))
        if not (has_copies and (cipher := self._held_cipher())):
            return
        has_changed = False
        while rows := self._held_not_under(cipher):
            self._store_held([read_held(self._cold, row) for row in rows], cipher)
            has_changed = True
        if has_changed:
            self._database.scrub()

    def _held_cipher(self) -> Cipher | None:
        with self._database.read() as connection:
            sample = holds.encrypted_sample(connection)
        return self._cold.cipher_after(sample)

    def _held_not_under(self, cipher: Cipher) -> list[HeldRow]:
        with self._database.read() as connection:
            return list(islice(holds.kept(connection, holds.not_encrypted_as(cipher.header)), _HELD_AT_ONCE))

    def _store_held(self, rows: Sequence[HeldRow], cipher: Cipher | None) -> None:
        encrypt = cipher.encrypt if cipher else bytes
        with self._database.write() as connection:
            for row in rows:
                text, details = row.text and encrypt(row.text), encrypt(row.details)
                holds.change(connection, row.key, text=text, details=details, segment=None, frame=None)

    def _rewrite(self, segment: str) -> bool:
        """Copy the segment's remaining messages to a new segment. Return False if some could not be read."""
        with self._database.read() as connection:
            read = {block.key: block for block in blocks.in_segment(connection, segment)}
            cold_keys = defaultdict(set)
            for message in messages.in_blocks(connection, read):
                if message.text is None:
                    cold_keys[message.block].add(message.key)
        contents, damage = {}, None
        for key, block in read.items():
            try:
                if key in cold_keys and (frame := frame_of(block)):
                    contents[key] = [original for original in self._cold.read(frame) if original.key in cold_keys[key]]
            except DamagedSegmentError as error:
                damage = error
        if damage:
            log.error("the originals of %d blocks cannot be read: %s", len(cold_keys) - len(contents), damage)
        with self.written(contents) as (connection, frames):
            # Without the lock a block can only lose cold messages, so even one that has changed takes its new
            # frame. The new segment then stays stale, for the erasure that changed it to sweep.
            changed = frames.keys() - self.adopt(connection, frames, read)
            blocks.change(connection, ({"block": key, **frames[key]._asdict()} for key in changed))
            blocks.change(
                connection, ({"block": key, **dict.fromkeys(Frame._fields)} for key in read.keys() - cold_keys)
            )
        return damage is None
