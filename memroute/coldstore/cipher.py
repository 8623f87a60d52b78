"""Encryption under an operator's passphrase, for one frame or for a stream of any length.

The format is a header, then the data in Cobblestone-256: `cryptography`'s chunked AES-GCM, which detects
changed, reordered and missing chunks. The header holds the scrypt salt, a fingerprint of the key and its
own CRC, so that a wrong key can be told from damage.
"""

import hmac
import io
import secrets
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, TYPE_CHECKING, NamedTuple

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from memroute.errors import StorageError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_MAGIC = b"memroute-enc-1\n"
_SALT_BYTES, _FINGERPRINT_BYTES, _CRC_BYTES, _SECRET_BYTES = 16, 16, 4, 32
_BUFFER_BYTES = 1 << 18
HEADER_BYTES = len(_MAGIC) + _SALT_BYTES + _FINGERPRINT_BYTES + _CRC_BYTES


class EncryptionKeyError(StorageError):
    """The data is encrypted and the key is missing or wrong. The data itself is not at fault."""


class DamagedCiphertextError(StorageError):
    """Encrypted data was changed or cut short."""


class Cipher(NamedTuple):
    """A passphrase stretched with one salt."""

    header: bytes
    secret: bytes

    def __repr__(self) -> str:
        return "Cipher(...)"

    def encrypt(self, plain: bytes) -> bytes:
        encryptor = Cobblestone256Encryptor(self.secret, self.header)
        return self.header + encryptor.update(plain) + encryptor.finalize()


def is_encrypted(start: bytes) -> bool:
    """Whether data that begins with these bytes (16 are enough) is in this format."""
    return start.startswith(_MAGIC)


def new_cipher(key: str) -> Cipher:
    return _derive(key, secrets.token_bytes(_SALT_BYTES))


def cipher_of(header: bytes, key: str | None) -> Cipher:
    """Return the cipher that wrote this header. Raises EncryptionKeyError if `key` is missing or wrong."""
    if len(header) != HEADER_BYTES or not is_encrypted(header) or header != _with_crc(header[:-_CRC_BYTES]):
        raise DamagedCiphertextError("the encryption header is damaged or absent")
    if not key:
        raise EncryptionKeyError("the data is encrypted, and no encryption key is set")
    cipher = _derive(key, header[len(_MAGIC) : len(_MAGIC) + _SALT_BYTES])
    if not hmac.compare_digest(cipher.header, header):
        raise EncryptionKeyError("the encryption key is wrong: the data was encrypted with another one")
    return cipher


def decrypt(sealed: bytes, key: str | None) -> bytes:
    cipher = cipher_of(sealed[:HEADER_BYTES], key)
    decryptor = Cobblestone256Decryptor(cipher.secret, cipher.header)
    with _authenticating():
        return decryptor.update(sealed[HEADER_BYTES:]) + decryptor.finalize()


@contextmanager
def encrypting(file: IO[bytes], key: str) -> Iterator[IO[bytes]]:
    """A file whose bytes reach `file` encrypted. It cannot seek, and leaves `file` open.

    After an exception the last chunk is withheld, so that a partial stream fails to decrypt.
    """
    cipher = new_cipher(key)
    encryptor = Cobblestone256Encryptor(cipher.secret, cipher.header)
    file.write(cipher.header)
    with io.BufferedWriter(_EncryptingWriter(file, encryptor), _BUFFER_BYTES) as plain:
        yield plain
    file.write(encryptor.finalize())


@contextmanager
def decrypting(file: IO[bytes], key: str | None) -> Iterator[IO[bytes]]:
    """A file that reads as the plain bytes of `file`. It cannot seek, and leaves `file` open.

    Every byte read is authentic, but the stream is known to be whole only once the `with` block has ended.
    """
    cipher = cipher_of(file.read(HEADER_BYTES), key)
    reader = _DecryptingReader(file, Cobblestone256Decryptor(cipher.secret, cipher.header))
    with io.BufferedReader(reader, _BUFFER_BYTES) as plain:
        yield plain
        while reader.advance():  # a reader such as tarfile stops early, and would miss a truncation
            pass


@lru_cache(maxsize=64)
def _derive(key: str, salt: bytes) -> Cipher:
    # Keyboards differ in how they compose an accent. An environment variable may hold any bytes.
    passphrase = unicodedata.normalize("NFC", key).encode(errors="surrogateescape")
    derived = Scrypt(salt, _SECRET_BYTES + _FINGERPRINT_BYTES, n=2**15, r=8, p=3).derive(passphrase)
    return Cipher(_with_crc(_MAGIC + salt + derived[_SECRET_BYTES:]), derived[:_SECRET_BYTES])


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CRC_BYTES)


@contextmanager
def _authenticating() -> Iterator[None]:
    try:
        yield
    except InvalidTag:
        raise DamagedCiphertextError("the encrypted data was changed or cut short") from None


class _EncryptingWriter(io.RawIOBase):
    """A write-only file that encrypts what is written to it."""

    def __init__(self, file: IO[bytes], encryptor: Cobblestone256Encryptor) -> None:
        self._file = file
        self._encryptor = encryptor

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        piece = memoryview(data)[:_BUFFER_BYTES]
        self._file.write(self._encryptor.update(piece))
        return len(piece)


class _DecryptingReader(io.RawIOBase):
    """A read-only file that decrypts another as it is read."""

    def __init__(self, file: IO[bytes], decryptor: Cobblestone256Decryptor) -> None:
        self._file = file
        self._decryptor = decryptor
        self._plain = io.BytesIO()
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not (count := self._plain.readinto(buffer)) and self.advance():
            pass
        return count

    def advance(self) -> bool:
        """Decrypt the next piece, if there is one."""
        if self._ended:
            return False
        sealed = self._file.read(_BUFFER_BYTES)
        with _authenticating():
            self._plain = io.BytesIO(self._decryptor.update(sealed) if sealed else self._decryptor.finalize())
        self._ended = not sealed
        return True
