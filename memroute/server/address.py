"""A running server writes its address in the data folder, so that a command can call it and not load the engine."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from memroute.files import private

# The lock tells a live address from one that a crash left, or that was copied along with the folder.
_ADDRESS_FILE, _LOCK_FILE = "server.json", "server.lock"
_WAIT_FOR_LOCK_SECONDS = 0.2
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Address(NamedTuple):
    """How a command reaches the server that is running on its data folder."""

    url: str
    token: str  # an auditor's, good until the server stops
    timezone: str


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def announced(folder: Path, host: str, port: int, timezone: str) -> Iterator[str | None]:
    """Publish the address during the block, and yield the token to accept.

    Yields None if another server on this folder has published its own.
    """
    lock, path = FileLock(folder / _LOCK_FILE), folder / _ADDRESS_FILE
    if not _acquire(lock, _WAIT_FOR_LOCK_SECONDS):
        yield None
        return
    address = Address(url_of(_LOOPBACK.get(host, host), port), secrets.token_urlsafe(32), timezone)
    try:
        path.unlink(missing_ok=True)
        with open(path, "x", opener=private) as file:
            json.dump(address._asdict(), file)
        yield address.token
    finally:
        path.unlink(missing_ok=True)
        lock.release()


def find_server(folder: Path) -> Address | None:
    """The address of the server that is running on this folder, if there is one."""
    try:
        written = (folder / _ADDRESS_FILE).read_text()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    lock = FileLock(folder / _LOCK_FILE)
    if _acquire(lock, 0):
        lock.release()
        return None
    return Address(**json.loads(written)) if written else None  # empty while the server is writing it


def _acquire(lock: FileLock, seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        return False
    return True
