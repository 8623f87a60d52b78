"""Carries messages and edits over Redis to whichever worker is free, and is that worker.

A publisher waits until its events are applied, so what it acknowledges is in the store for every node to read. An entry
that is delivered twice is a duplicate the second time, and each batch starts with its partition's oldest entry. So
neither a takeover nor a worker that wakes up late can double or reorder anything.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from memroute import events
from memroute.errors import StorageError
from memroute.ingest import intake
from memroute.ingest.apply import BATCH, Applier
from memroute.ingest.redis_stream import LEASE_SECONDS, Delivery, Parcel, Partitions
from memroute.store import Connection, Database, channels, messages, state, stream
from memroute.store.batches import in_batches

_SLICE = 2 * BATCH  # published at a time, so that a chat never waits behind a whole import
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 30
_MOST_DEATHS = 4  # of workers holding one entry, before it is a dead letter


class RedisWorker:
    def __init__(self, url: str, database: Database, applier: Applier) -> None:
        with database.read() as connection:
            self.partitions = Partitions(url, state.read(connection).store)
        self.works_while_waiting = True  # until background threads take over, or leave it to other nodes
        self._database, self._applier = database, applier
        self._check_once = cache(self.partitions.check)

    def send(self, said: Sequence[events.Message | events.Edit]) -> int:
        """Return how many were new, once all are applied."""
        if not said:  # a leave or a delete by itself needs no Redis
            return 0
        self._check_once()
        new = self._without_spent(said)
        parcels = [Parcel(e.channel, intake.time_of(e), events.EVENT.dump_json(e, exclude_none=True)) for e in new]
        return sum(self._outcome(self.partitions.publish(part), len(part)) for part in in_batches(parcels, _SLICE))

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
        """Leave no erased text in Redis. What waits there is applied first, since applying is what refuses it."""
        head, deadline = self.partitions.backlog().head, time.monotonic() + _PATIENCE_SECONDS
        while self.partitions.backlog().oldest <= head:
            if self.work(_POLL_SECONDS):
                deadline = time.monotonic() + _PATIENCE_SECONDS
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
            elif (silence := time.monotonic() - heard_at) > _PATIENCE_SECONDS:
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
        source = _Admission(arrived)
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

    def _without_spent(self, said: Sequence[events.Message | events.Edit]) -> list[events.Message | events.Edit]:
        """Admission would refuse these too, but by then an erased message that came again is in Redis's files."""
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


class _Admission:
    """Entries from Redis are checked for repeats and erasures in the transaction that applies them."""

    def __init__(self, arrived: dict[int, events.Message | events.Edit]) -> None:
        self._arrived = arrived

    def claim(self, connection: Connection, entries: Sequence[stream.StreamEntry]) -> set[int]:
        dated = [intake.Dated(self._arrived[entry.key], entry.channel, entry.at) for entry in entries]
        admitted = intake.admit(connection, dated, "memroute").to_apply
        return {entries[position].key for position in admitted}

    def set_aside(self, connection: Connection, entry: stream.StreamEntry, cause: str) -> set[int]:
        """A dead letter moves to the store, where `retry` and erasure find it."""
        if claimed := self.claim(connection, [entry]):
            stream.append(connection, [entry])
            stream.set_aside(connection, stream.head(connection), cause)
        return claimed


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
