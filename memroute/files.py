"""Puts files in place privately, or so that a crash leaves either the old one or the new."""

import os
from pathlib import Path


def private(path: str, flags: int) -> int:
    """An `opener` for `open`, under which a new file is its owner's alone from its first moment."""
    return os.open(path, flags, 0o600)


def write_privately(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", encoding="utf-8", opener=private) as file:
        file.write(text)
    move_durably(draft, path)


def write_durably(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(content)
    move_durably(draft, path)


def move_durably(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
