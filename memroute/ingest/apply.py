"""Stores messages and edits, whether they come from a stream or straight from the caller.

Any number of threads and processes may do so at once.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from memroute import clock, events
from memroute.audience.visibility import AccessChecker
from memroute.coldstore import ColdStore, ColdStoreAwayError, DamagedSegmentError, EncryptionKeyError
from memroute.errors import StorageError, describe_fault, stack_of
from memroute.facts.recording import Recorder
from memroute.ingest.edits import bring_up_to_date, keep_edits, regroup
from memroute.ingest.prepare import Plan, Preparation, PreparedEntry, PreparedMessage, plan
from memroute.ingest.reply_sources import trace_replies
from memroute.priority import MOST_LIVE_EVENTS, Priorities
from memroute.processes import ProcessPool
from memroute.store import Connection, Database, blocks, extractions, messages, names, state, stream, vectors
from memroute.store.batches import in_batches
from memroute.text.tokens import Trait
from memroute.topics.placement import assign_blocks, move_message

log = logging.getLogger(__name__)

BATCH = 500  # keeps each transaction short, so that an import does not starve a chat
_READ_AT_ONCE = 2 * BATCH  # so that child processes can analyse one batch while another is stored
_BATCH_BYTES = 1 << 20  # analysed text takes up to a hundred times its size
_ATTEMPTS = 3
_QUIET_BEFORE_THE_LLM_READS = 10 * clock.MINUTE  # so that a live block costs one call, not one a message
_SINGLE_EVENT_ERRORS = (DamagedSegmentError, EncryptionKeyError, ColdStoreAwayError)  # only an edit reads cold text
_WAITS_FOR_COLD_STORE = "it needs the cold store, and is applied as soon as that is back"


Transaction = Callable[[], AbstractContextManager[Connection]]


class EntryQueue(Protocol):
    """A queue of entries to apply. Both calls run in a write transaction, and return the keys of the entries taken."""

    def claim(self, connection: Connection, entries: Sequence[stream.StreamEntry]) -> set[int]: ...

    def set_aside(self, connection: Connection, entry: stream.StreamEntry, cause: str) -> set[int]: ...


class _Table:
    """The `EntryQueue` for the store's own stream table."""

    def claim(self, connection: Connection, entries: Sequence[stream.StreamEntry]) -> set[int]:
        return stream.claim(connection, [entry.key for entry in entries])

    def set_aside(self, connection: Connection, entry: stream.StreamEntry, cause: str) -> set[int]:
        stream.set_aside(connection, entry.key, cause)
        return {entry.key}


class Applier:
    """Turns stream entries into stored messages, topics, blocks, names and facts."""

    def __init__(
        self,
        database: Database,
        checker: AccessChecker,
        cold: ColdStore,
        priorities: Priorities,
        processes: ProcessPool,
        recorder: Recorder,
        *,
        llm_reads: bool,
    ) -> None:
        self._recorder, self._llm_reads = recorder, llm_reads
        self._database, self._checker, self._cold = database, checker, cold
        self._priorities, self._processes = priorities, processes

    def drain(self, channels: Collection[int], last: int) -> None:
        """Return once these channels have nothing waiting up to entry `last`."""
        is_more = bool(channels)
        while is_more:
            with self._database.read() as connection:
                entries = stream.waiting(connection, channels, last, _READ_AT_ONCE)
            self.apply(_Table(), entries)
            is_more = len(entries) == _READ_AT_ONCE

    def drain_all(self, last: int | None = None) -> None:
        with self._database.read() as connection:
            last = stream.head(connection) if last is None else last
            channels = stream.waiting_channels(connection, last)
        self.drain(channels, last)

    def resume_if_cold_store_is_back(self) -> None:
        with self._database.read() as connection:
            is_awaited = stream.has_set_aside(connection, _WAITS_FOR_COLD_STORE)
        if is_awaited:
            self._cold.check()
            with self._database.write() as connection:
                stream.requeue(connection, _WAITS_FOR_COLD_STORE)
            self.drain_all()

    def apply(self, source: EntryQueue, entries: Sequence[stream.StreamEntry]) -> set[int]:
        """Apply each entry, or set it aside if it keeps failing.

        Return the keys of the entries claimed from `source`.
        """
        is_bulk, is_worth_sharing = len(entries) > MOST_LIVE_EVENTS, len(entries) >= BATCH
        preparation = Preparation(
            self._recorder.zone,
            self._priorities.answering.wait_if_busy if is_bulk else _no_pause,
            self._processes,
            entries if is_worth_sharing and _size(entries) <= _BATCH_BYTES else (),
        )
        return set[int]().union(*(self._apply_each(source, batch, preparation) for batch in in_batches(entries, BATCH)))

    def apply_together(self, source: EntryQueue, entries: Sequence[stream.StreamEntry], write: Transaction) -> set[int]:
        """Apply a few entries in one transaction of the caller's making, or raise and apply none."""
        return self._apply(source, entries, Preparation(self._recorder.zone, _no_pause, self._processes), write)

    def _apply_each(
        self, source: EntryQueue, entries: Sequence[stream.StreamEntry], preparation: Preparation, attempt: int = 1
    ) -> set[int]:
        """A batch that is too large, or that fails, is split in two."""
        half = len(entries) // 2
        if not half or _size(entries) <= _BATCH_BYTES:
            try:
                return self._apply(source, entries, preparation, self._database.write)
            except Exception as error:
                if isinstance(error, StorageError) and not isinstance(error, _SINGLE_EVENT_ERRORS):
                    raise  # every other event would fail too, so it waits on the stream
                if not half and attempt < _ATTEMPTS:
                    return self._apply_each(source, entries, preparation, attempt + 1)
                if not half:
                    cause = _WAITS_FOR_COLD_STORE if isinstance(error, ColdStoreAwayError) else describe_fault(error)
                    return self.set_aside(source, entries[0], cause, error)
        first, second = (self._apply_each(source, part, preparation) for part in (entries[:half], entries[half:]))
        return first | second

    def set_aside(
        self, source: EntryQueue, entry: stream.StreamEntry, cause: str, error: Exception | None = None
    ) -> set[int]:
        log.error("set aside an event about message %r: %s", entry.id, cause, exc_info=stack_of(error))
        with self._database.write() as connection:
            return source.set_aside(connection, entry, cause)

    def _apply(
        self, source: EntryQueue, entries: Sequence[stream.StreamEntry], preparation: Preparation, write: Transaction
    ) -> set[int]:
        jobs = preparation.of(entries)
        with self._database.read() as connection:
            now = state.read(connection)
            plans = self._plans(connection, now, _said_by_channel(jobs), preparation.pause)
        with write() as connection:
            mine = source.claim(connection, entries)
            jobs = [job for job in jobs if job.entry.key in mine]
            self._store(connection, jobs, self._current(connection, plans, now.feed, _said_by_channel(jobs)))
        return mine

    def _plans(
        self,
        connection: Connection,
        now: state.State,
        said: dict[int, list[PreparedMessage]],
        pause: Callable[[], None],
    ) -> dict[int, Plan]:
        if not said:
            return {}
        with self._checker.directory(connection, now.audience) as directory:
            pairs = {channel for channel in said if directory.is_pair(channel)}
        key = messages.next_key(connection)
        return {
            channel: plan(connection, its, key, self._recorder.zone, is_pair=channel in pairs, pause=pause)
            for channel, its in said.items()
        }

    def _current(
        self, connection: Connection, plans: dict[int, Plan], planned_at: int, said: dict[int, list[PreparedMessage]]
    ) -> dict[int, Plan]:
        """Plan again for a channel that another writer has changed meanwhile, or some of whose entries were taken."""
        now = state.read(connection)
        changed = blocks.channels_changed_since(connection, planned_at) if now.feed > planned_at else ()
        stale = {channel: its for channel, its in said.items() if channel in changed or not plans[channel].is_for(its)}
        return {channel: plans[channel] for channel in said} | self._plans(connection, now, stale, _no_pause)

    def _store(self, connection: Connection, jobs: Sequence[PreparedEntry], plans: dict[int, Plan]) -> None:
        by_channel, touched = defaultdict(list), set[int]()
        for job in jobs:
            by_channel[job.entry.channel].append(job)
        for channel, its in by_channel.items():
            if channel in plans:
                touched |= self._add_messages(connection, channel, plans[channel])
            edits = [(event, entry.at) for entry, event, _ in its if isinstance(event, events.Edit)]
            keep_edits(connection, channel, edits)
            ids = {job.entry.id for job in its}
            touched |= bring_up_to_date(connection, self._cold, self._recorder, channel, ids)
        blocks.refresh(connection, touched)
        if self._llm_reads:
            extractions.accept(connection, touched, clock.now() + _QUIET_BEFORE_THE_LLM_READS)
        else:
            extractions.outdate(connection, touched)
        for entry, event, _ in jobs:
            if isinstance(event, events.Regroup):
                regroup(connection, entry.channel, event)
        if decisions := {id for job in jobs if (id := getattr(job.event, "decision", None))}:
            trace_replies(connection, decisions)

    def _add_messages(self, connection: Connection, channel: int, planned: Plan) -> set[int]:
        planned = planned.renumbered(messages.next_key(connection))
        said, turns = planned.said, planned.turns
        for root in planned.placement.thread_roots:
            move_message(connection, root, None)
        texts = [turn.text.encode() for turn in turns]
        homes = assign_blocks(connection, channel, turns, list(map(len, texts)))
        rows = (
            {
                "key": turn.key,
                "channel": channel,
                "id": m.id,
                "block": block,
                "topic": turn.topic,
                "previous": turn.previous,
                "at": turn.at,
                "author": m.author,
                "name": turn.name,
                "assistant": turn.assistant,
                "traced": False,
                "traits": turn.traits,
                "size": len(text),
                "terms": messages.pack_terms(turn.terms),
                "thread": m.thread,
                "reply_to": m.reply_to,
                "decision": m.decision if turn.assistant or m.fact else None,
                "url": m.url or None,
                "markup": markup,
                "text": text,
                "expires_at": m.expires_at and clock.to_micros(m.expires_at),
            }
            for turn, (_, m, _, markup, *_), text, block in zip(turns, said, texts, homes, strict=True)
        )
        messages.add(connection, rows)
        vectors.enqueue(connection, ((turn.at, turn.key) for turn in turns if turn.traits & Trait.SUBSTANCE.value))
        names.add(connection, planned.names)
        self._add_facts(connection, planned)
        return set(homes)

    def _add_facts(self, connection: Connection, planned: Plan) -> None:
        stored = {
            each.message.id: each.utterance._replace(key=turn.key, topic=turn.topic)
            for turn, each in zip(planned.turns, planned.said, strict=True)
            if each.claims or each.is_retraction or each.message.fact
        }
        found = [claim._replace(cited=[stored[each.id] for each in claim.cited]) for claim in planned.claims]
        retractions = [stored[each.message.id] for each in planned.said if each.is_retraction]
        self._recorder.record(connection, planned.said[0].message.channel, list(stored.values()), found, retractions)


def _no_pause() -> None:
    """Live messages do not give way to context calls, since somebody is waiting for them too."""


def _size(entries: Iterable[stream.StreamEntry]) -> int:
    return sum(len(entry.event) for entry in entries)


def _said_by_channel(jobs: Iterable[PreparedEntry]) -> dict[int, list[PreparedMessage]]:
    said = defaultdict(list)
    for job in jobs:
        if job.said:
            said[job.entry.channel].append(job.said)
    return said
