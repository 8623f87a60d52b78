"""Applies what waits on the stream. Any number of threads and processes may do so at once."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from memroute import clock, events
from memroute.audience.gate import Gate
from memroute.coldstore import ColdStore, DamagedSegmentError, EncryptionKeyError
from memroute.errors import MemrouteError, NotFoundError, StorageError
from memroute.extract.analysis import Analysis, analyse
from memroute.extract.tokens import Trait
from memroute.facts.recording import Reading, Recorder
from memroute.originals import read_texts
from memroute.store import (
    Connection,
    Database,
    blocks,
    extractions,
    keypoints,
    messages,
    names,
    revisions,
    state,
    stream,
    vectors,
)
from memroute.store.revisions import Revision
from memroute.topics.blocks import assign_blocks
from memroute.topics.placement import Arrival, place
from memroute.topics.regrouping import merge_topics, move_message
from memroute.topics.untangle import Turn
from memroute.traffic import Traffic
from memroute.worker import naming, rereading
from memroute.worker.intake import digest_of
from memroute.worker.tracing import trace_replies

log = logging.getLogger(__name__)

_BATCH = 500  # keeps each transaction short, so that an import does not starve a chat
_ATTEMPTS = 3
_QUIET_BEFORE_THE_LLM_READS = 10 * clock.MINUTE  # so that a live block costs one call, not one a message
_thread_pools = cache(ThreadpoolController)


class _Job(NamedTuple):
    entry: stream.Entry
    event: events.Event
    analysis: Analysis


class Applier:
    def __init__(
        self, database: Database, gate: Gate, cold: ColdStore, traffic: Traffic, recorder: Recorder, *, llm_reads: bool
    ) -> None:
        self._recorder, self._llm_reads = recorder, llm_reads
        self._database, self._gate, self._cold, self._give_way = database, gate, cold, traffic.answering.give_way

    def drain(self, channels: Collection[int], last: int) -> None:
        """Return once these channels have nothing waiting up to entry `last`."""
        while True:
            with self._database.read() as connection:
                entries = stream.waiting(connection, channels, last, _BATCH)
            if not entries:
                return
            self._apply_or_set_aside(entries)

    def drain_all(self, last: int | None = None) -> None:
        with self._database.read() as connection:
            last = stream.head(connection) if last is None else last
            channels = stream.waiting_channels(connection, last)
        self.drain(channels, last)

    def _apply_or_set_aside(self, entries: Sequence[stream.Entry], attempt: int = 1) -> None:
        try:
            self._apply(entries)
        except Exception as error:
            if isinstance(error, StorageError) and not isinstance(error, DamagedSegmentError | EncryptionKeyError):
                raise  # no fault of the event's: it waits on the stream
            if len(entries) > 1:
                self._apply_or_set_aside(entries[: len(entries) // 2])
                self._apply_or_set_aside(entries[len(entries) // 2 :])
            elif attempt < _ATTEMPTS:
                self._apply_or_set_aside(entries, attempt + 1)
            else:
                # Other people's errors may quote the text.
                cause = str(error) if isinstance(error, MemrouteError) else type(error).__name__
                log.error("set aside an event about message %r: %s", entries[0].id, cause)
                with self._database.write() as connection:
                    stream.set_aside(connection, entries[0].key, cause)

    def _apply(self, entries: Sequence[stream.Entry]) -> None:
        jobs = []
        for entry in entries:
            self._give_way()
            event = events.EVENT.validate_json(entry.event)
            jobs.append(_Job(entry, event, analyse(event.text if isinstance(event, events.Message) else "")))
        # The models' matrices are large enough for BLAS to wake its threads, which then spin on another core.
        with self._database.write() as connection, _thread_pools().limit(limits=1, user_api="blas"):
            mine, by_channel = stream.claim(connection, [entry.key for entry in entries]), defaultdict(list)
            for job in jobs:
                if job.entry.key in mine:
                    by_channel[job.entry.channel].append(job)
            with self._gate.directory(connection, state.read(connection).audience) as directory:
                pairs = {channel for channel in by_channel if directory.is_pair(channel)}
            touched = set[int]()
            for channel, its_jobs in by_channel.items():
                touched |= self._add_messages(connection, channel, its_jobs, is_pair=channel in pairs)
                touched |= self._edit(connection, channel, its_jobs)
            blocks.refresh(connection, touched)
            if self._llm_reads:
                extractions.accept(connection, touched, clock.now() + _QUIET_BEFORE_THE_LLM_READS)
            for job in jobs:
                if isinstance(job.event, events.Regroup) and job.entry.key in mine:
                    _regroup(connection, job.entry.channel, job.event)
            trace_replies(connection, {id for job in jobs if (id := getattr(job.event, "decision", None))})

    def _add_messages(self, connection: Connection, channel: int, jobs: list[_Job], *, is_pair: bool) -> set[int]:
        said = [(entry, event, read) for entry, event, read in jobs if isinstance(event, events.Message)]
        if not said:
            return set()
        said.sort(key=lambda job: job[0].at)
        turns = [
            Turn(key, m.author, m.name or "", m.text, read.terms, _traits(m, read), entry.at, m.role == "assistant")
            for key, (entry, m, read) in enumerate(said, messages.next_key(connection))
        ]
        arrivals = [Arrival(turn, m.id, m.thread, m.reply_to) for turn, (_, m, _) in zip(turns, said, strict=True)]
        known = place(connection, channel, arrivals, is_pair=is_pair, give_way=self._give_way)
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
                "decision": m.decision if turn.assistant else None,
            }
            for turn, (_, m, _), text, block in zip(turns, said, texts, homes, strict=True)
        )
        messages.add(connection, rows)
        messages.put_texts(connection, {turn.key: text for turn, text in zip(turns, texts, strict=True)})
        vectors.enqueue(connection, ((turn.at, turn.key) for turn in turns if turn.traits & Trait.SUBSTANCE.value))
        speakers = {turn.key: (turn.author, turn.name) for turn in known if not turn.assistant}
        names.add(connection, naming.learn(channel, turns, [read.tokens for _, _, read in said], speakers))
        readings = {turn.key: Reading(m.id, read, m.fact) for turn, (_, m, read) in zip(turns, said, strict=True)}
        self._recorder.read(connection, channel, said[0][1].channel, known, readings)
        return set(homes)

    def _edit(self, connection: Connection, channel: int, jobs: list[_Job]) -> set[int]:
        """Keep each edit, then give every message concerned its latest text. An edit may have come first."""
        for entry, event, _ in jobs:
            if isinstance(event, events.Edit):
                edit = Revision(event.id, entry.at, False, digest_of(event, entry.at), event.text.encode())
                revisions.add(connection, channel, edit)
        edited = revisions.of(connection, channel, {job.entry.id for job in jobs})
        changed = {}
        for id, message in messages.by_id(connection, channel, edited).items():
            text, latest = read_texts(connection, self._cold, [message])[message.key].encode(), edited[id][-1].text
            if not edited[id][0].original:
                revisions.add(connection, channel, Revision(id, message.at, True, b"", text))
            if latest != text:
                _replace_text(connection, message, latest)
                changed[message.key] = message.block
        rereading.after_edit(connection, self._recorder, self._cold, changed)
        return set(changed.values())


def _traits(message: events.Message, read: Analysis) -> int:
    return read.traits | Trait.FORWARDED.value * message.forwarded


def _replace_text(connection: Connection, message: messages.Stored, text: bytes) -> None:
    _, terms, traits = analyse(text.decode())
    traits |= message.traits & Trait.FORWARDED.value
    row = {"size": len(text), "terms": messages.pack_terms(terms), "traits": traits}
    messages.change(connection, [{"message": message.key, **row}])
    messages.drop_texts(connection, [message.key])
    messages.put_texts(connection, {message.key: text})
    vectors.remove(connection, [message.key])
    vectors.enqueue(connection, [(message.at, message.key)])
    keypoints.remove_citing(connection, [message.key])
    names.forget_taught_by(connection, [message.key])


def _regroup(connection: Connection, channel: int, event: events.Regroup) -> None:
    found = messages.by_id(connection, channel, [event.id, event.into or event.id])
    if missing := {event.id, event.into or event.id} - found.keys():
        raise NotFoundError(f"{event.channel} has no message {min(missing)}")
    into = found[event.into].topic if event.into else None
    if event.type == "merge" and into:
        merge_topics(connection, found[event.id].topic, into)
    else:
        move_message(connection, found[event.id], into)
