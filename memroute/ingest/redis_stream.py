"""The event stream on Redis: publishes messages and edits, and applies them on whichever worker is free.

The stream is partitioned by channel. A worker leases a partition for one batch, so order holds within a channel.
A publisher waits until its events are applied, so every node can read what it acknowledges. An entry delivered twice
is recognised as a duplicate, and each batch starts with its partition's oldest entry, so neither a takeover nor a
worker that wakes up late can repeat or reorder events.
"""

import secrets
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import redis

from memroute import events
from memroute.errors import InvalidInputError, StorageError, as_storage_error
from memroute.ingest import intake
from memroute.ingest.apply import BATCH, Applier
from memroute.store import Database, channels, messages, state
from memroute.store.batches import in_batches

PARTITIONS = 16  # nodes that disagreed on it would break order, so it is not a setting
MOST_WAITING = 100_000
LEASE_SECONDS = 5.0
_SUSPECT_FROM = 2  # attempts that ended in a worker's death
_REPLY_SECONDS = 120
_SOCKET_SECONDS = 10
_LONGEST_REWRITE_SECONDS = 120


class OutgoingEvent(NamedTuple):
    """A serialised event to publish."""

    channel: str
    at: int
    event: bytes


class Delivery(NamedTuple):
    """One stream entry as a worker receives it."""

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
    """The entries that one worker has claimed."""

    worker: str
    deliveries: list[Delivery]


class PartitionBacklog(NamedTuple):
    """How many entries wait across the partitions, the oldest and newest numbers, and whether a worker runs."""

    length: int
    oldest: int
    head: int
    has_worker: bool


class Partitions:
    """The Redis side of the stream: publishing, leasing and acknowledging entries."""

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
        with _translating_errors():
            info = self._redis.info()
        fixes = []
        if not info["aof_enabled"]:
            fixes.append("it keeps no append-only file: set `appendonly yes`")
        if (policy := info["maxmemory_policy"]) != "noeviction":
            fixes.append(f"it may evict keys ({policy}): set `maxmemory-policy noeviction`")
        if fixes:
            raise StorageError(f"the Redis at stream.url could lose events, since {'; and '.join(fixes)} in redis.conf")

    def publish(self, outgoing: Iterable[OutgoingEvent]) -> str:
        """Add the events to the stream. Return a request id to pass to `replies`."""
        request = secrets.token_hex(12)
        fields = [
            part for channel, at, event in outgoing for part in (zlib.crc32(channel.encode()) % PARTITIONS, at, event)
        ]
        if not self._step("publish", MOST_WAITING, request, *fields):
            raise StorageError(
                f"the stream is full, at {MOST_WAITING:,} events; see that workers are running, and send these again"
            )
        return request

    def replies(self, request: str, wait_seconds: float) -> tuple[int, int]:
        """How many more of the request's entries have been applied, and how many of those were new."""
        with _translating_errors():
            reply = self._redis.blpop([f"{self._prefix}reply:{request}"], wait_seconds)
        done, accepted = reply[1].split() if reply else (0, 0)
        return int(done), int(accepted)

    def wait_for_entries(self, seconds: float) -> None:
        with _translating_errors():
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
        with _translating_errors():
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
        with _translating_errors():
            result: Sequence[Any] = self._script([self._prefix], [name, PARTITIONS, *arguments])
        return result


def _lease_ms() -> int:
    return round(1000 * LEASE_SECONDS)


def _translating_errors() -> AbstractContextManager[None]:
    return as_storage_error("the stream on Redis failed", redis.RedisError)


_SLICE = 2 * BATCH  # published at a time, so that a chat never waits behind a whole import
_POLL_SECONDS = 0.25
_TIMEOUT_SECONDS = 30
_MOST_DEATHS = 4  # of workers holding one entry, before it is a dead letter


class RedisWorker:
    """Sends events through Redis, and applies the batches that it claims."""

    def __init__(self, url: str, database: Database, applier: Applier) -> None:
        with database.read() as connection:
            self.partitions = Partitions(url, state.read(connection).store)
        self.works_while_waiting = True  # until background threads take over, or leave it to other nodes
        self._database, self._applier = database, applier
        self._check_once = cache(self.partitions.check)

    def send(self, said: Sequence[events.Message | events.Edit]) -> int:
        """Publish the events and wait until all are applied. Return how many were new."""
        if not said:  # a leave or a delete by itself needs no Redis
            return 0
        self._check_once()
        new = self._without_seen(said)
        outgoing = [
            OutgoingEvent(e.channel, intake.time_of(e), events.EVENT.dump_json(e, exclude_none=True)) for e in new
        ]
        return sum(self._outcome(self.partitions.publish(part), len(part)) for part in in_batches(outgoing, _SLICE))

    def work(self, wait_seconds: float = 0) -> bool:
        """Apply one batch. False if none was free, after waiting that long for one to be published."""
        batch = self.partitions.claim(BATCH)
        if not batch.deliveries:
            if wait_seconds:
                self.partitions.wait_for_entries(wait_seconds)
            return False
        with self.partitions.holding(batch):
            accepted = self._apply(batch.deliveries)
        self.partitions.finish(batch, accepted)
        return True

    def scrub(self) -> None:
        """Remove erased text from Redis.

        Waiting entries are applied first, since that is when erased ones are dropped.
        """
        head, deadline = self.partitions.backlog().head, time.monotonic() + _TIMEOUT_SECONDS
        while self.partitions.backlog().oldest <= head:
            if self.work(_POLL_SECONDS):
                deadline = time.monotonic() + _TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise StorageError("a worker has held a partition of the stream for too long")
        self.partitions.scrub()

    def _outcome(self, request: str, waiting: int) -> int:
        accepted, heard_at = 0, time.monotonic()
        while waiting > 0:
            has_worked = self.works_while_waiting and self.work()
            done, new = self.partitions.replies(request, 0.01 if has_worked else _POLL_SECONDS)
            waiting, accepted = waiting - done, accepted + new
            if done or has_worked:
                heard_at = time.monotonic()
            elif (silence := time.monotonic() - heard_at) > _TIMEOUT_SECONDS:
                raise _not_applied("the workers are too far behind, or failing")
            elif silence > LEASE_SECONDS / 5 and not self.partitions.backlog().has_worker:
                raise _not_applied("no worker is running")
        return accepted

    def _apply(self, deliveries: Sequence[Delivery]) -> set[int]:
        """Returns the numbers of those that were new."""
        arrived = {delivery.number: _read(delivery) for delivery in deliveries}
        keys = self._channel_keys(dict.fromkeys(event.channel for event in arrived.values()))
        entries = [
            intake.entry_for(event, keys[event.channel], delivery.at, delivery.event)._replace(key=delivery.number)
            for delivery, event in zip(deliveries, arrived.values(), strict=True)
        ]
        source = intake.Admission(arrived)
        if deliveries[0].attempts >= _MOST_DEATHS:
            return self._applier.set_aside(source, entries[0], f"{_MOST_DEATHS} workers died while applying it")
        return self._applier.apply(source, entries)

    def _channel_keys(self, addresses: Collection[str]) -> dict[str, int]:
        with self._database.read() as connection:
            keys = channels.keys_of(connection, addresses)
        if len(keys) == len(addresses):
            return keys
        with self._database.write() as connection:
            return channels.register(connection, addresses)

    def _without_seen(self, said: Sequence[events.Message | events.Edit]) -> list[events.Message | events.Edit]:
        """Drop repeats and erased messages before publishing, so that erased text never reaches Redis's files."""
        by_channel, taken, gone = defaultdict(list), defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for event in said:
            by_channel[event.channel].append(event)
        with self._database.read() as connection:
            for address, channel in channels.keys_of(connection, by_channel).items():
                its = by_channel[address]
                taken[address] = messages.taken_ids(connection, channel, {event.id for event in its})
                edited = taken[address] & {event.id for event in its if isinstance(event, events.Edit)}
                gone[address] = messages.erased_ids(connection, channel, edited)
        return [e for e in said if e.id not in (gone if isinstance(e, events.Edit) else taken)[e.channel]]


def _read(delivery: Delivery) -> events.Message | events.Edit:
    try:
        event = events.EVENT.validate_json(delivery.event)
    except ValueError:
        event = None
    if not isinstance(event, events.Message | events.Edit):
        raise StorageError(f"entry {delivery.id} of the stream is not an event that this version reads; upgrade it")
    return event


def _not_applied(cause: str) -> StorageError:
    return StorageError(f"the events have not taken effect yet, since {cause}; sending them again is safe")
