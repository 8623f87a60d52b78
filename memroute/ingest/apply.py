"""Applies the messages and edits that wait on the stream. Any number of threads and processes may do so at once."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from memroute import clock, events
from memroute.audience.visibility import AccessChecker
from memroute.coldstore import ColdStore, ColdStoreAwayError, DamagedSegmentError, EncryptionKeyError
from memroute.errors import StorageError, describe_fault, stack_of
from memroute.facts.claims import Utterance
from memroute.facts.recording import Recorder
from memroute.facts.rule_reader import FRAME_LASTS
from memroute.ingest.edits import bring_up_to_date, keep_edits, regroup
from memroute.ingest.names import learn
from memroute.ingest.reply_sources import trace_replies
from memroute.priority import Priorities
from memroute.store import Connection, Database, blocks, extractions, messages, names, state, stream, vectors
from memroute.text.analysis import MessageAnalysis, analyse_message
from memroute.text.parts import Content, pack
from memroute.text.tokens import Trait
from memroute.topics.placement import Arrival, Placement, assign_blocks, move_message, place
from memroute.topics.turn import Turn

log = logging.getLogger(__name__)

BATCH = 500  # keeps each transaction short, so that an import does not starve a chat
_BATCH_BYTES = 1 << 20  # analysed text takes up to a hundred times its size
_ATTEMPTS = 3
_QUIET_BEFORE_THE_LLM_READS = 10 * clock.MINUTE  # so that a live block costs one call, not one a message
_SINGLE_EVENT_ERRORS = (DamagedSegmentError, EncryptionKeyError, ColdStoreAwayError)  # only an edit reads cold text
_WAITS_FOR_COLD_STORE = "it needs the cold store, and is applied as soon as that is back"


class PreparedMessage(NamedTuple):
    """A message from the stream, analysed before the write transaction starts."""

    entry: stream.StreamEntry
    message: events.Message
    text: str  # with its files
    markup: bytes | None
    analysis: MessageAnalysis


class Plan(NamedTuple):
    """The topics chosen for one channel's new messages, worked out before the write transaction starts."""

    said: Sequence[PreparedMessage]  # in order of time
    turns: Sequence[Turn]  # one for each, placed
    placement: Placement

    def is_for(self, said: Sequence[PreparedMessage]) -> bool:
        return {each.entry.key for each in said} == {each.entry.key for each in self.said}

    def renumber(self, first_key: int) -> None:
        """Shift the planned message keys to start at `first_key`, since other writers may have taken the
        planned ones.
        """
        planned = self.turns[0].key
        for turn in self.turns:
            turn.key, turn.topic, turn.previous = (
                key - planned + first_key if key >= planned else key for key in (turn.key, turn.topic, turn.previous)
            )


def plan(
    connection: Connection,
    said: Sequence[PreparedMessage],
    first_key: int,
    *,
    is_pair: bool,
    wait_if_busy: Callable[[], None],
) -> Plan:
    said = sorted(said, key=lambda each: each.entry.at)
    turns = [
        Turn(key, m.author, m.name or "", text, a.terms, a.traits, entry.at, m.role == "assistant", prose=a.prose)
        for key, (entry, m, text, _, a) in enumerate(said, first_key)
    ]
    arrivals = [Arrival(turn, m.id, m.thread, m.reply_to) for turn, (_, m, *_) in zip(turns, said, strict=True)]
    return Plan(
        said, turns, place(connection, said[0].entry.channel, arrivals, is_pair=is_pair, wait_if_busy=wait_if_busy)
    )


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


class _Job(NamedTuple):
    """A stream entry with its parsed event."""

    entry: stream.StreamEntry
    event: events.Event
    said: PreparedMessage | None  # if it is a message


class Applier:
    """Turns stream entries into stored messages, topics, blocks, names and facts."""

    def __init__(
        self,
        database: Database,
        checker: AccessChecker,
        cold: ColdStore,
        priorities: Priorities,
        recorder: Recorder,
        *,
        llm_reads: bool,
    ) -> None:
        self._recorder, self._llm_reads = recorder, llm_reads
        self._database, self._checker, self._cold, self._wait_if_busy = (
            database,
            checker,
            cold,
            priorities.answering.wait_if_busy,
        )

    def drain(self, channels: Collection[int], last: int) -> None:
        """Return once these channels have nothing waiting up to entry `last`."""
        is_more = bool(channels)
        while is_more:
            with self._database.read() as connection:
                entries = stream.waiting(connection, channels, last, BATCH)
            self.apply(_Table(), entries)
            is_more = len(entries) == BATCH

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

    def apply(self, source: EntryQueue, entries: Sequence[stream.StreamEntry], attempt: int = 1) -> set[int]:
        """Apply each entry, or set it aside if it keeps failing.

        Return the keys of the entries claimed from `source`.
        """
        half = len(entries) // 2
        if half and sum(len(entry.event) for entry in entries) > _BATCH_BYTES:
            return self.apply(source, entries[:half]) | self.apply(source, entries[half:])
        try:
            return self._apply(source, entries) if entries else set()
        except Exception as error:
            if isinstance(error, StorageError) and not isinstance(error, _SINGLE_EVENT_ERRORS):
                raise  # every other event would fail too, so it waits on the stream
            if half:
                return self.apply(source, entries[:half]) | self.apply(source, entries[half:])
            if attempt < _ATTEMPTS:
                return self.apply(source, entries, attempt + 1)
            cause = _WAITS_FOR_COLD_STORE if isinstance(error, ColdStoreAwayError) else describe_fault(error)
            return self.set_aside(source, entries[0], cause, error)

    def set_aside(
        self, source: EntryQueue, entry: stream.StreamEntry, cause: str, error: Exception | None = None
    ) -> set[int]:
        log.error("set aside an event about message %r: %s", entry.id, cause, exc_info=stack_of(error))
        with self._database.write() as connection:
            return source.set_aside(connection, entry, cause)

    def _apply(self, source: EntryQueue, entries: Sequence[stream.StreamEntry]) -> set[int]:
        jobs = list(map(self._read, entries))
        with self._database.read() as connection:
            planned_at, plans = state.read(connection).feed, self._plans(connection, _said_by_channel(jobs))
        with self._database.write() as connection:
            mine = source.claim(connection, entries)
            jobs = [job for job in jobs if job.entry.key in mine]
            self._store(connection, jobs, self._current(connection, plans, planned_at, _said_by_channel(jobs)))
        return mine

    def _read(self, entry: stream.StreamEntry) -> _Job:
        self._wait_if_busy()
        event = events.EVENT.validate_json(entry.event)
        if not isinstance(event, events.Message):
            return _Job(entry, event, None)
        text, markup = pack(Content(event.text, event.parts, event.files or None))
        analysis = analyse_message(text, markup, forwarded=event.forwarded)
        return _Job(entry, event, PreparedMessage(entry, event, text, markup, analysis))

    def _plans(self, connection: Connection, said: dict[int, list[PreparedMessage]]) -> dict[int, Plan]:
        if not said:
            return {}
        with self._checker.directory(connection, state.read(connection).audience) as directory:
            pairs = {channel for channel in said if directory.is_pair(channel)}
        key = messages.next_key(connection)
        return {
            channel: plan(connection, its, key, is_pair=channel in pairs, wait_if_busy=self._wait_if_busy)
            for channel, its in said.items()
        }

    def _current(
        self, connection: Connection, plans: dict[int, Plan], planned_at: int, said: dict[int, list[PreparedMessage]]
    ) -> dict[int, Plan]:
        """Plan again for a channel that another writer has changed meanwhile, or some of whose entries were taken."""
        changed = {block.channel for block in blocks.changed_since(connection, planned_at)}
        stale = {channel: its for channel, its in said.items() if channel in changed or not plans[channel].is_for(its)}
        return {channel: plans[channel] for channel in said} | self._plans(connection, stale)

    def _store(self, connection: Connection, jobs: Sequence[_Job], plans: dict[int, Plan]) -> None:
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
        planned.renumber(messages.next_key(connection))
        said, turns, (known, thread_roots) = planned
        for root in thread_roots:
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
        speakers = {turn.key: (turn.author, turn.name) for turn in known if not turn.assistant}
        tokens = [each.analysis.of_prose.tokens for each in said]
        names.add(connection, learn(channel, turns, tokens, speakers))
        self._read_facts(connection, channel, planned)
        return set(homes)

    def _read_facts(self, connection: Connection, channel: int, planned: Plan) -> None:
        said, turns, (known, _) = planned
        sent = {turn.key: each.message for turn, each in zip(turns, said, strict=True)}
        earlier, new = [], []
        for t in known:
            heard = Utterance(t.key, channel, "", t.topic, t.at, t.author, t.name, t.prose, t.assistant)
            if message := sent.get(t.key):
                new.append(heard._replace(id=message.id, prose=t.text if message.fact else t.prose, given=message.fact))
            elif turns[0].at - FRAME_LASTS < t.at <= turns[0].at:
                earlier.append(heard)
        self._recorder.read(connection, said[0].message.channel, earlier, new)


def _said_by_channel(jobs: Iterable[_Job]) -> dict[int, list[PreparedMessage]]:
    said = defaultdict(list)
    for job in jobs:
        if job.said:
            said[job.entry.channel].append(job.said)
    return said
