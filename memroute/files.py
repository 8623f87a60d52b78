"""Writes files that only their owner can read, and replaces files so that a crash leaves the old version or the new."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def private(path: str, flags: int) -> int:
    """An `opener` for `open`, under which a new file is its owner's alone from its first moment."""
    return os.open(path, flags, 0o600)


def create_privately(path: Path) -> None:
    """Make an empty file, unless there is one. That one is not even opened: closing it would drop SQLite's locks."""
    with suppress(FileExistsError):
        os.close(private(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL))


def make_private(path: Path) -> None:
    """Remove other users' permissions from a file or folder, if it exists."""
    with suppress(FileNotFoundError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & 0o700)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A private file that gets its name, durably, only if the block ends without an error.

    Until then it has no name, so a process that is killed leaves no copy of the data behind. Where the file system
    cannot do that, it is written as `<name>.unfinished`, which the next attempt replaces.
    """
    draft = path.with_name(f"{path.name}.unfinished")
    draft.unlink(missing_ok=True)
    nameless = _open_nameless(path.parent)
    try:
        with open(draft if nameless is None else nameless, "xb", opener=private) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is None:
                draft.replace(path)
            else:  # a folder's descriptor is ignored with an absolute path, but makes Python follow the link
                os.link(f"/proc/self/fd/{nameless}", path, src_dir_fd=nameless, follow_symlinks=True)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # any cause but a lack of support comes up again with the named file
            return private(str(folder), os.O_TMPFILE | os.O_WRONLY)
    return None


def write_privately(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", encoding="utf-8", opener=private) as file:
        file.write(text)
    move_durably(draft, path)


def write_durably(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=private) as file:
        file.write(content)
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
