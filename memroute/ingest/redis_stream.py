"""Redis Streams, partitioned by channel. A worker leases a partition for one batch, so order holds within it."""

import secrets
import threading
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any, NamedTuple

import redis

from memroute.errors import InvalidInputError, StorageError

PARTITIONS = 16  # nodes that disagreed on it would break order, so it is no setting
MOST_WAITING = 100_000
LEASE_SECONDS = 5.0
_SUSPECT_FROM = 2  # attempts that ended in a worker's death
_REPLY_SECONDS = 120
_SOCKET_SECONDS = 10
_LONGEST_REWRITE_SECONDS = 120


class Parcel(NamedTuple):
    channel: str
    at: int
    event: bytes


class Delivery(NamedTuple):
    number: int
    partition: int
    request: bytes
    at: int
    event: bytes
    attempts: int  # before this one, by workers that died

    @property
    def id(self) -> str:
        return f"{self.number}-0"


class Batch(NamedTuple):
    worker: str
    deliveries: list[Delivery]


class PartitionBacklog(NamedTuple):
    length: int
    oldest: int
    head: int
    has_worker: bool


class Partitions:
    def __init__(self, url: str, store: str) -> None:
        """`store` is the store's id, so that several memories can share one Redis."""
        try:
            self._redis: Any = redis.Redis.from_url(
                url, protocol=2, socket_timeout=_SOCKET_SECONDS, socket_connect_timeout=2, max_connections=1000
            )
        except ValueError:  # its message may quote the password
            raise InvalidInputError("stream.url: should be a URL such as redis://:password@host:6379/0") from None
        self._prefix = f"memroute:{{{store}}}:"
        self._script = self._redis.register_script(files(__package__).joinpath("redis_stream.lua").read_bytes())

    def close(self) -> None:
        self._redis.close()

    def check(self) -> None:
        """Refuse a Redis that could lose entries."""
        with _failing():
            info = self._redis.info()
        fixes = []
        if not info["aof_enabled"]:
            fixes.append("it keeps no append-only file: set `appendonly yes`")
        if (policy := info["maxmemory_policy"]) != "noeviction":
            fixes.append(f"it may evict keys ({policy}): set `maxmemory-policy noeviction`")
        if fixes:
            raise StorageError(f"the Redis at stream.url could lose events, since {'; and '.join(fixes)} in redis.conf")

    def publish(self, parcels: Iterable[Parcel]) -> str:
        """Returns the request to ask `replies` about."""
        request = secrets.token_hex(12)
        fields = [
            part for channel, at, event in parcels for part in (zlib.crc32(channel.encode()) % PARTITIONS, at, event)
        ]
        if not self._step("publish", MOST_WAITING, request, *fields):
            raise StorageError(
                f"the stream is full, at {MOST_WAITING:,} events; see that workers are running, and send these again"
            )
        return request

    def replies(self, request: str, wait_seconds: float) -> tuple[int, int]:
        """How many more of the request's entries have been applied, and how many of those were new."""
        with _failing():
            reply = self._redis.blpop([f"{self._prefix}reply:{request}"], wait_seconds)
        done, accepted = reply[1].split() if reply else (0, 0)
        return int(done), int(accepted)

    def wait_for_entries(self, seconds: float) -> None:
        with _failing():
            self._redis.blpop([f"{self._prefix}wake"], seconds)

    def claim(self, most: int) -> Batch:
        """The oldest entries of partitions that nobody owns, in order of arrival."""
        worker = secrets.token_hex(8)
        deliveries = [
            Delivery(int(id.partition(b"-")[0]), partition, request, int(at), event, attempts)
            for partition, attempts, entries in self._step("claim", worker, _lease_ms(), most, _SUSPECT_FROM)
            for id, (_, request, _, at, _, event) in entries
        ]
        return Batch(worker, sorted(deliveries))

    @contextmanager
    def holding(self, batch: Batch) -> Iterator[None]:
        """Keeps the batch's leases alive. After an error its partitions are free for any worker at once."""
        done = threading.Event()

        def extend() -> None:
            while not done.wait(LEASE_SECONDS / 4):
                # A lost lease costs repeated work and no more, and `finish` reports a Redis that stays away.
                with suppress(StorageError):
                    self._step("extend", batch.worker, _lease_ms())

        threading.Thread(target=extend, name="memroute-lease", daemon=True).start()
        try:
            yield
        except Exception:
            self._step("give_back", batch.worker, *(part for d in batch.deliveries for part in (d.partition, d.id)))
            raise
        finally:
            done.set()

    def finish(self, batch: Batch, accepted: Collection[int]) -> None:
        fields = (p for d in batch.deliveries for p in (d.partition, d.id, d.request, int(d.number in accepted)))
        self._step("finish", batch.worker, _REPLY_SECONDS, *fields)

    def backlog(self) -> PartitionBacklog:
        length, oldest, head, has_worker = self._step("measure")
        return PartitionBacklog(length, oldest, head, bool(has_worker))

    def scrub(self) -> None:
        """Leave nothing of finished entries in Redis's files, or in its log of slow commands."""
        self._step("repack")
        with _failing():
            self._redis.slowlog_reset()
            self._rewrite("BGREWRITEAOF", "aof_last_bgrewrite_status")
            if self._redis.config_get("save")["save"]:
                self._rewrite("BGSAVE SCHEDULE", "rdb_last_bgsave_status")

    def _rewrite(self, command: str, outcome: str) -> None:
        self._until_idle()  # a rewrite in progress began with the old data
        self._redis.execute_command(*command.split())
        if self._until_idle()[outcome] != "ok":
            raise StorageError(f"Redis failed at {command}; its own log has the cause")

    def _until_idle(self) -> dict[str, Any]:
        deadline = time.monotonic() + _LONGEST_REWRITE_SECONDS
        while time.monotonic() < deadline:
            info: dict[str, Any] = self._redis.info("persistence")
            if not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"] or info["rdb_bgsave_in_progress"]):
                return info
            time.sleep(0.02)
        raise StorageError("Redis has been rewriting its files for minutes")

    def _step(self, name: str, *arguments: str | bytes | int) -> Sequence[Any]:
        with _failing():
            result: Sequence[Any] = self._script([self._prefix], [name, PARTITIONS, *arguments])
        return result


def _lease_ms() -> int:
    return round(1000 * LEASE_SECONDS)


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StorageError(f"the stream on Redis failed: {error}") from None
