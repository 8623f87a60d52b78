"""The originals of compacted blocks, in immutable segments in a folder or on S3."""

from memroute.coldstore.cipher import (
    Cipher,
    DamagedCiphertextError,
    EncryptionKeyError,
    decrypting,
    encrypting,
    is_encrypted,
)
from memroute.coldstore.objects import ColdStoreAwayError, DamagedSegmentError, open_objects
from memroute.coldstore.segments import ColdStore, Frame, Original, WrongColdStoreError

__all__ = [
    "Cipher",
    "ColdStore",
    "ColdStoreAwayError",
    "DamagedCiphertextError",
    "DamagedSegmentError",
    "EncryptionKeyError",
    "Frame",
    "Original",
    "WrongColdStoreError",
    "decrypting",
    "encrypting",
    "is_encrypted",
    "open_objects",
]
