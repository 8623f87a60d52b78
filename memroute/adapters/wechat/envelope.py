"""Checks and opens what WeChat delivers."""

import base64
import hashlib
import hmac

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from defusedxml import ElementTree

from memroute.errors import InvalidInputError

_PADDED_TO_BITS = 256
_RANDOM_BYTES, _LENGTH_BYTES = 16, 4


def is_signed(signature: str, *parts: str) -> bool:
    expected = hashlib.sha1("".join(sorted(parts)).encode()).hexdigest()
    return hmac.compare_digest(signature.encode(), expected.encode())


def fields_of(xml: bytes) -> dict[str, str]:
    try:
        return {child.tag: child.text or "" for child in ElementTree.fromstring(xml, forbid_dtd=True)}
    except (ElementTree.ParseError, ValueError, LookupError):
        raise InvalidInputError("the body is not WeChat's XML") from None


def decrypt(encrypted: str, aes_key: str, app_id: str) -> bytes:
    key = base64.b64decode(f"{aes_key}=")
    decryptor = Cipher(algorithms.AES(key), modes.CBC(key[:16])).decryptor()
    unpadder = padding.PKCS7(_PADDED_TO_BITS).unpadder()
    try:
        padded = decryptor.update(base64.b64decode(encrypted)) + decryptor.finalize()
        plain = (unpadder.update(padded) + unpadder.finalize())[_RANDOM_BYTES:]
    except ValueError:
        raise InvalidInputError("a delivery cannot be decrypted; check wechat.aes_key") from None
    end = _LENGTH_BYTES + int.from_bytes(plain[:_LENGTH_BYTES])
    if plain[end:] != app_id.encode():
        raise InvalidInputError("a delivery is for another account; check wechat.app_id and wechat.aes_key")
    return plain[_LENGTH_BYTES:end]
