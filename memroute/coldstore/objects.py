"""Stores segment files in a folder or an S3 bucket, through obstore. Writes are durable, and errors are memroute's."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from obstore.exceptions import BaseError, GenericError
from obstore.store import LocalStore, S3Store

from memroute.errors import InvalidInputError, StorageError
from memroute.files import sync

_CLIENT_OPTIONS = ("allow_http", "allow_invalid_certificates", "proxy_url", "proxy_ca_certificate", "proxy_excludes")
_QUICK_SECONDS = 2
_PAUSE_PER_FAILED_SECOND = 8
_ADVICE = {  # by how obstore's message ends
    "404 Not Found": "see that the bucket in cold.url exists",
    "403 Forbidden": "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy",
    "builder error": "check AWS_ENDPOINT, which for plain HTTP needs AWS_ALLOW_HTTP=true",
}


class DamagedSegmentError(StorageError):
    """A segment is missing, cut short or changed."""

    def __init__(self, segment: str, cause: str) -> None:
        super().__init__(segment, cause)
        self.segment = segment
        self.cause = cause

    def __str__(self) -> str:
        return f"cold segment {self.segment} is damaged: {self.cause}"


class ColdStoreAwayError(StorageError):
    """The bucket does not answer or refuses the request. The segment itself may be undamaged."""


class Objects:
    """Named bytes in a store whose writes and deletes are atomic and durable, as S3's are."""

    is_remote = False

    def __init__(self, store: LocalStore | S3Store, quick: S3Store | None = None) -> None:
        self._store, self._quick = store, quick or store

    def put(self, name: str, data: bytes) -> None:
        with _translating_errors(f"write {name} to the cold store"):
            # The parts of an interrupted multipart upload would lie where no listing or erasure finds them.
            self._store.put(name, data, use_multipart=False)

    def get(self, name: str) -> bytes:
        with _reading(name):
            return bytes(self._store.get(name).bytes())

    def find(self, name: str) -> bytes | None:
        """A small object, or None if there is none."""
        with _translating_errors("reach the cold store"), suppress(FileNotFoundError):
            return bytes(self._quick.get(name).bytes())
        return None

    def get_range(self, name: str, offset: int, length: int) -> bytes:
        """Read a byte range. The result is shorter than `length` if the object ends early."""
        with _reading(name):
            try:
                return bytes(self._quick.get_range(name, start=offset, length=length))
            except GenericError:  # which stands for a range past the end as well as for an outage
                if self._quick.head(name)["size"] > offset:
                    raise
                return b""

    def sizes(self) -> dict[str, int]:
        with _translating_errors("list the cold store"):
            return {entry["path"]: entry["size"] for entry in self._store.list_with_delimiter()["objects"]}

    def delete(self, name: str) -> None:
        with _translating_errors(f"delete cold segment {name}"), suppress(FileNotFoundError):
            self._store.delete(name)


class _Bucket(Objects):
    """Objects in S3.

    A context call may be waiting on a range read, so those time out fast and pause after a failure.
    """

    is_remote = True

    def __init__(self, url: str) -> None:
        # By default obstore retries for three minutes.
        retrying = S3Store.from_url(url, retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)})
        # With any option of its own, a client no longer reads these from the environment.
        options: Any = {name: value for name in _CLIENT_OPTIONS if (value := os.environ.get(f"AWS_{name.upper()}"))}
        quick = S3Store.from_url(
            url,
            retry_config={"max_retries": 1, "retry_timeout": timedelta(seconds=1)},
            client_options=options | {"timeout": timedelta(seconds=_QUICK_SECONDS)},
        )
        super().__init__(retrying, quick)
        self._outage: tuple[float, str] = (0, "")

    def find(self, name: str) -> bytes | None:
        found = super().find(name)
        self._outage = (0, "")
        return found

    def get_range(self, name: str, offset: int, length: int) -> bytes:
        started, (until, cause) = time.monotonic(), self._outage
        if started < until:
            raise ColdStoreAwayError(cause)
        try:
            return super().get_range(name, offset, length)
        except DamagedSegmentError:
            raise
        except StorageError as error:
            now = time.monotonic()
            self._outage = (now + _PAUSE_PER_FAILED_SECOND * (now - started), str(error))
            raise ColdStoreAwayError(str(error)) from None


class _Folder(Objects):
    """Objects in a local folder.

    obstore does not sync files, and cannot list or delete the `name#1` that an interrupted put leaves. This class does.
    """

    def __init__(self, path: Path) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path.resolve()
        sync(self._path.parent)
        super().__init__(LocalStore(self._path))

    def put(self, name: str, data: bytes) -> None:
        super().put(name, data)
        with _translating_errors(f"write cold segment {name}"):
            (self._path / name).chmod(0o600)
            sync(self._path / name)
            sync(self._path)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with _translating_errors("list the cold store"):
            for path in self._path.iterdir():
                with suppress(FileNotFoundError):  # another process has just renamed or deleted it
                    sizes[path.name] = path.stat().st_size
        return sizes

    def delete(self, name: str) -> None:
        with _translating_errors(f"delete cold segment {name}"):
            (self._path / name).unlink(missing_ok=True)
            sync(self._path)


def open_objects(location: Path | str) -> Objects:
    """`location` is a folder, a file:// URL, or an s3:// URL, which the usual AWS_* variables configure."""
    with _translating_errors("open the cold store"):
        if isinstance(location, Path) or "://" not in location:
            return _Folder(Path(location).expanduser())
        url = urlsplit(location)
        if url.scheme == "file" and url.netloc in ("", "localhost"):
            return _Folder(Path(url2pathname(url.path)))
        if url.scheme == "s3" and url.netloc and "@" not in url.netloc:
            return _Bucket(location)
    raise InvalidInputError("the cold store must be a folder or s3://bucket/prefix, with no credentials in the URL")


@contextmanager
def _translating_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, BaseError) as error:
        # What follows is a debug dump, or S3's XML, which can quote credentials.
        cause = str(error).partition("\n")[0].partition("<")[0].rstrip(": ")
        advice = "".join(f"; {text}" for ending, text in _ADVICE.items() if cause.endswith(ending))
        raise StorageError(f"cannot {action}: {cause}{advice}") from None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    with _translating_errors(f"read cold segment {name}"):
        try:
            yield
        except FileNotFoundError:
            raise DamagedSegmentError(name, "it is missing") from None
