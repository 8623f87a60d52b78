"""Segments: JSON Lines of original messages, one zstd frame a block, never changed once written."""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import orjson
import zstandard

from memroute import clock
from memroute.coldstore.cipher import (
    HEADER_BYTES,
    Cipher,
    DamagedCiphertextError,
    EncryptionKeyError,
    cipher_of,
    decrypt,
    is_encrypted,
    new_cipher,
)
from memroute.coldstore.objects import DamagedSegmentError, open_objects
from memroute.errors import InvalidInputError, StorageError

_PLAIN, _ENCRYPTED = ".jsonl.zst", ".jsonl.zst.enc"
_FETCHERS = ThreadPoolExecutor(32, thread_name_prefix="memroute-cold-read")
_NAME = re.compile(r"\d{8}T\d{6}-[0-9a-f]{16}\.jsonl\.zst(?:\.enc)?(?:#\d+)?")
_CHECKSUM_DIGITS = 32
_OWNER = "memroute-store-id"


class WrongColdStoreError(StorageError):
    """The settings name a cold store that is not this memory's."""


class Original(NamedTuple):
    """A message with its full text, as a segment stores it."""

    key: int
    channel: str
    id: str
    author: str
    name: str | None
    at: int  # microseconds; ISO 8601 in the file
    role: str
    text: str


class Frame(NamedTuple):
    """The location and checksum of one block's compressed bytes in a segment."""

    segment: str
    offset: int
    length: int
    checksum: str  # the start of the stored bytes' SHA-256, in hex; 0.2.0 kept all of it

    def check(self, stored: bytes) -> None:
        if len(stored) < self.length:
            raise DamagedSegmentError(self.segment, f"it is cut short, before byte {self.offset + self.length}")
        if _checksum(stored) != self.checksum[:_CHECKSUM_DIGITS]:
            raise DamagedSegmentError(self.segment, f"the block at byte {self.offset} fails its checksum")


class ColdStore:
    """Reads and writes segments. Safe to share between threads.

    With a key, new segments are encrypted. Earlier ones can still be read if they are plain or under `previous_key`.
    """

    def __init__(self, location: Path | str, key: str | None = None, previous_key: str | None = None) -> None:
        self._objects = open_objects(location)
        self.location, self._key, self._previous_key = location, key, previous_key
        self.has_key = key is not None
        self._store: str | None = None

    def write(
        self, blocks: Sequence[Sequence[Original]], announce: Callable[[str], None] = lambda _: None
    ) -> list[Frame]:
        """Put the blocks in one new segment, which is durable and verified when this returns.

        `announce` is called with the segment's name before the write, so that a file left by a crash can be found.
        """
        compressor = zstandard.ZstdCompressor(write_checksum=True)
        pieces = [compressor.compress(b"".join(map(_to_line, block))) for block in blocks]
        return self._write_frames(pieces, announce)

    def read(self, frame: Frame) -> list[Original]:
        return [_from_line(line) for line in zstandard.decompress(self._compressed(frame)).splitlines()]

    def start_reading(self, frame: Frame) -> Callable[[], list[Original]]:
        """Return a function that gives the frame's messages. Reads from a bucket start now and run in parallel."""
        if self._objects.is_remote:
            return _FETCHERS.submit(self.read, frame).result
        return cache(partial(self.read, frame))

    def segments(self) -> dict[str, int]:
        """Names and sizes, oldest first, with the leftovers of unfinished writes and without other people's files."""
        return {name: size for name, size in sorted(self._objects.sizes().items()) if _NAME.fullmatch(name)}

    def delete(self, segment: str) -> None:
        """Durable, and harmless to repeat."""
        self._objects.delete(_checked(segment))

    def get(self, segment: str) -> bytes:
        """A whole segment as it is stored, encrypted or not."""
        return self._objects.get(_checked(segment))

    def put(self, segment: str, data: bytes) -> None:
        """Durably store a segment as `get` returned it, and check that it reads back the same."""
        self._objects.put(_checked(segment), data)
        if self._objects.get(segment) != data:
            raise DamagedSegmentError(segment, "it reads back differently from how it was written")

    def owner(self) -> str | None:
        """The id of the store that has claimed this place."""
        found = self._objects.find(_OWNER)
        return None if found is None else found.decode(errors="replace").strip()

    def claim(self, store: str) -> None:
        self._objects.put(_OWNER, store.encode())

    def disown(self) -> None:
        self._objects.delete(_OWNER)

    def belong_to(self, store: str) -> None:
        """From now on, `check` expects this owner."""
        self._store = store

    def check(self) -> None:
        """Raise a StorageError if the cold store cannot be reached or belongs to another memory. Costs one request."""
        if self._store and self.owner() != self._store:
            raise WrongColdStoreError(
                f"{self.location} is not this memory's cold store. Every node needs the same cold.url; "
                "`memroute move` takes a folder's segments to a bucket"
            )

    def check_key(self) -> None:
        """Raise EncryptionKeyError if the segments are encrypted and the configured key is missing or wrong."""
        self._cipher()

    def has_present_key(self, segment: str) -> bool:
        """False if it is plain or under the previous key. Raises EncryptionKeyError if it is under neither key."""
        if not segment.endswith(_ENCRYPTED):
            return False
        with _naming(segment):
            return self._key_of(self._objects.get_range(segment, 0, HEADER_BYTES)) == self._key

    def cipher_after(self, earlier: bytes | None) -> Cipher | None:
        """The cipher for data that is kept outside the segments, or None without a key.

        `earlier` is such data, if there is any. As with segments, its salt is used again and a wrong key is refused.
        """
        if earlier and self._key_of(header := earlier[:HEADER_BYTES]) == self._key:
            return cipher_of(header, self._key)
        return self._cipher()

    def decrypt(self, sealed: bytes) -> bytes:
        return decrypt(sealed, self._key_of(sealed[:HEADER_BYTES]))

    def _write_frames(self, pieces: list[bytes], announce: Callable[[str], None]) -> list[Frame]:
        if not pieces:
            return []
        if cipher := self._cipher():
            pieces = [cipher.encrypt(piece) for piece in pieces]
        segment = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(8)}{_ENCRYPTED if cipher else _PLAIN}"
        announce(segment)
        try:
            self.put(segment, b"".join(pieces))
        except StorageError:
            with suppress(StorageError):  # the first failure names the cause, and `segments` lists what stays
                self.delete(segment)
            raise
        frames, offset = [], 0
        for piece in pieces:
            frames.append(Frame(segment, offset, len(piece), _checksum(piece)))
            offset += len(piece)
        return frames

    def _compressed(self, frame: Frame) -> bytes:
        stored = self._objects.get_range(frame.segment, frame.offset, frame.length)
        frame.check(stored)
        if not is_encrypted(stored):
            return stored
        with _naming(frame.segment):
            return self.decrypt(stored)

    def _key_of(self, header: bytes) -> str | None:
        """Whichever of the two keys wrote this header. Raises EncryptionKeyError if neither did."""
        if self._key and self._previous_key:
            with suppress(EncryptionKeyError):
                cipher_of(header, self._previous_key)
                return self._previous_key
        cipher_of(header, self._key)
        return self._key

    def _cipher(self) -> Cipher | None:
        """The cipher of the newest encrypted segment, or a new one if there is none or it is under the previous key.

        With one salt, a reader stretches the key once. And a process with a wrong key or none, or one that has
        missed a change of key, is stopped before it writes what the others cannot read, or writes in the clear.
        """
        for segment in reversed(self.segments()):
            if segment.endswith(_ENCRYPTED):
                with suppress(DamagedSegmentError), _naming(segment):  # the one before has the same header
                    header = self._objects.get_range(segment, 0, HEADER_BYTES)
                    if self._key_of(header) == self._key:
                        return cipher_of(header, self._key)
                    break
        return self._new_cipher

    @cached_property
    def _new_cipher(self) -> Cipher | None:
        return new_cipher(self._key) if self._key else None


@contextmanager
def _naming(segment: str) -> Iterator[None]:
    try:
        yield
    except EncryptionKeyError as error:
        raise EncryptionKeyError(f"cold segment {segment}: {error}") from None
    except DamagedCiphertextError as error:
        raise DamagedSegmentError(segment, str(error)) from None


def _checksum(stored: bytes) -> str:
    return hashlib.sha256(stored).hexdigest()[:_CHECKSUM_DIGITS]


def _checked(segment: str) -> str:
    if not _NAME.fullmatch(segment):
        raise InvalidInputError(f"{segment[:100]!r} is not the name of a cold segment")
    return segment


def _to_line(original: Original) -> bytes:
    return orjson.dumps(original._asdict() | {"at": clock.to_datetime(original.at)}, option=orjson.OPT_APPEND_NEWLINE)


def _from_line(line: bytes) -> Original:
    fields = orjson.loads(line)
    fields["at"] = clock.to_micros(datetime.fromisoformat(fields["at"]))
    return Original(**fields)
