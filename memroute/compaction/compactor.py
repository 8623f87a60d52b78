"""Chooses blocks, writes their key points, and switches them to the cold store."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from apscheduler.triggers.cron import CronTrigger

from memroute import clock
from memroute.coldstore import ColdStore, DamagedSegmentError, Original
from memroute.compaction import llm_keypoints
from memroute.compaction.details import count_dropped
from memroute.compaction.keypoints import GENERATOR, SourceMessage, pick_keypoints
from memroute.compaction.segments import Segments
from memroute.errors import InvalidInputError, describe_fault, stack_of
from memroute.llm import Llm, LlmError
from memroute.masking import Masker
from memroute.originals import read_texts
from memroute.priority import Priorities
from memroute.settings import CompactionSettings, Settings
from memroute.store import Connection, Database, audit, blocks, channels, keypoints, messages, state, vectors
from memroute.store.blocks import Block
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage
from memroute.text.parts import Piece, credit

log = logging.getLogger(__name__)

_SEGMENT_BYTES = 1 << 20  # of text; an erasure rewrites a whole segment
_SEGMENT_MESSAGES = 2000
_SEGMENT_BLOCKS_WITH_LLM = 10
_FAILURES_TOLERATED = 5
_PASSES = 3

# A script that opens the memory for a moment should not start a long job.
CATCH_UP_AFTER = timedelta(seconds=60)


@dataclass
class CompactionRun:
    """The totals and failures of one compaction run."""

    blocks: int = 0
    messages: int = 0
    text_bytes: int = 0
    keypoint_bytes: int = 0
    untried: int = 0
    failures: dict[int, str] = field(default_factory=dict)  # by block


def due(connection: Connection, settings: CompactionSettings) -> list[Block]:
    """Return the blocks to compact: those older than `after_days`, or with `after_messages` newer messages
    after them.
    """
    now, newer, chosen = clock.now(), Counter[int](), []
    for block in sorted(blocks.not_all_cold(connection), key=lambda block: block.last_at, reverse=True):
        is_old = block.last_at < now - settings.after_days * clock.DAY
        if block.held_until <= now and (is_old or newer[block.channel] >= settings.after_messages or block.generator):
            chosen.append(block)
        newer[block.channel] += block.hot
    return chosen[::-1]


@dataclass
class Compactor:
    """Writes key points for blocks and moves their original texts to the cold store."""

    database: Database
    cold: ColdStore
    segments: Segments
    priorities: Priorities
    llm: Llm | None
    stopping: threading.Event
    mask_secrets: bool

    @property
    def generator(self) -> str:
        return llm_keypoints.generator_name(self.llm) if self.llm else GENERATOR

    def compact(
        self,
        chosen: Sequence[Block],
        actor: str,
        *,
        again: bool = False,
        advance: Callable[[int], None] = lambda _: None,
    ) -> CompactionRun:
        """With `again`, blocks that are already compacted get new key points too."""
        outcome = CompactionRun(untried=len(chosen))
        for batch in self._batches(chosen):
            keys = {block.key for block in batch}
            for _ in range(_PASSES):  # a block may change while it is being read
                if keys and not self._should_stop(outcome):
                    keys = self._compact_batch(keys, actor, again, outcome)
            outcome.untried -= len(batch) - len(keys)
            if self._should_stop(outcome):
                break
            outcome.failures |= dict.fromkeys(keys, "it kept changing")
            outcome.untried -= len(keys)
            advance(len(chosen) - outcome.untried)
        if not self.stopping.is_set():
            self.segments.sweep()
            self.database.reclaim()
        return outcome

    def _should_stop(self, outcome: CompactionRun) -> bool:
        is_llm_failing = self.llm is not None and len(outcome.failures) > _FAILURES_TOLERATED + outcome.blocks
        return is_llm_failing or self.stopping.is_set()

    def _batches(self, chosen: Sequence[Block]) -> Iterator[list[Block]]:
        batch, size, count = list[Block](), 0, 0
        for block in sorted(chosen, key=lambda block: (block.held_until, block.channel, block.key)):
            batch.append(block)
            size, count = size + block.size, count + block.messages
            if (
                size >= _SEGMENT_BYTES
                or count >= _SEGMENT_MESSAGES
                or (self.llm and len(batch) >= _SEGMENT_BLOCKS_WITH_LLM)
            ):
                yield batch
                batch, size, count = [], 0, 0
        if batch:
            yield batch

    def _compact_batch(self, keys: set[int], actor: str, again: bool, outcome: CompactionRun) -> set[int]:
        """Compact these blocks. Return those to try again, because they changed meanwhile or the run stopped first."""
        with self.database.read() as connection:
            read = {key: b for key, b in blocks.by_key(connection, keys).items() if b.hot or (again and b.messages)}
            members, texts = self._read(connection, read, outcome)
            masker = Masker(connection, self.cold, enabled=self.mask_secrets)
            pieces = {m.key: masker.pieces(m, texts[m.key]) for said in members.values() for m in said}
            addresses = channels.addresses_of(connection, {block.channel for block in read.values()})
            earlier = defaultdict(list)
            for point in keypoints.in_blocks(connection, read):
                earlier[point.block].append(point)
        points, dropped = {}, {}
        for key, said in sorted(members.items(), key=lambda item: read[item[0]].held_until):
            if self._should_stop(outcome):
                break
            self.priorities.answering.wait_if_busy()
            self.priorities.ingesting.wait_if_busy()
            try:
                points[key] = self._keypoints(key, said, pieces)
                dropped[key] = count_dropped(said, texts, _with_corrections(points[key], earlier[key]))
            except LlmError as error:
                log.warning(
                    "block %s#%s waits for a later run: %s", addresses[read[key].channel], read[key].number, error
                )
                outcome.failures[key] = str(error)
        with self.segments.lock:
            # Checked under the lock: an erasure that has finished must not have its text written out again.
            with self.database.read() as connection:
                now = blocks.by_key(connection, points)
            still = [key for key in sorted(points) if now[key].version == read[key].version]
            fresh = [key for key in still if again or now[key].hot]  # another process may have got there first
            contents = {key: [_original(m, addresses, texts) for m in members[key]] for key in fresh}
            with self.segments.written(contents) as (connection, frames):
                done = self.segments.adopt(connection, frames, read)
                self._switch(connection, {key: points[key] for key in done}, members)
                keypoints.queue_reviews(connection, {key: dropped[key] for key in done})
                # Blocks that always fail go to the back of the line, or they would end every run at its start.
                blocks.hold(connection, read.keys() & outcome.failures, clock.now())
                if done:
                    ids = sorted(f"{addresses[read[key].channel]}#{read[key].number}" for key in done)
                    audit.record(connection, actor, "compact", generator=self.generator, blocks=ids)
        outcome.blocks += len(done)
        outcome.messages += sum(read[key].messages for key in done)
        outcome.text_bytes += sum(read[key].size for key in done)
        outcome.keypoint_bytes += sum(len(point.text.encode()) for key in done for point in points[key])
        return (members.keys() - outcome.failures - set(still)) | (frames.keys() - done)

    def _read(
        self, connection: Connection, read: Mapping[int, Block], outcome: CompactionRun
    ) -> tuple[dict[int, list[StoredMessage]], dict[int, str]]:
        members, texts = defaultdict(list), dict[int, str]()
        for message in sorted(messages.in_blocks(connection, read), key=messages.chronological):
            members[message.block].append(message)
        for key in list(members):
            try:
                texts |= read_texts(connection, self.cold, members[key])
            except DamagedSegmentError as error:
                outcome.failures[key] = str(error)
                del members[key]
        return members, texts

    def _keypoints(self, block: int, members: Sequence[StoredMessage], cut: Mapping[int, list[Piece]]) -> list[Point]:
        """Make a block's key points. Quotes and files go in as separate turns, so that no point mixes two authors."""
        pieces = [(m, piece) for m in members for piece in cut[m.key]]
        last_turn = {m.key: number for number, (m, _) in enumerate(pieces, 1)}
        turns = [
            SourceMessage(
                number,
                credit(m.name or m.author, origin),
                text,
                m.assistant,
                last_turn.get(m.previous, 0),
                origin.kind in ("code", "preview"),
            )
            for number, (m, (origin, text)) in enumerate(pieces, 1)
        ]
        points = []
        for point in llm_keypoints.write_keypoints(self.llm, turns) if self.llm else pick_keypoints(turns):
            message, piece = pieces[point.message - 1]
            sources = list(dict.fromkeys(pieces[number - 1][0].key for number in point.sources))
            points.append(Point(0, block, message.key, point.kind, False, point.text, sources, piece.origin))
        return points

    def _switch(
        self, connection: Connection, points: Mapping[int, list[Point]], members: Mapping[int, list[StoredMessage]]
    ) -> None:
        """Replace the blocks' texts with key points, and their vectors with the vectors' signs.

        The index is built from terms and signs, so it finds the same messages as before.
        """
        earlier = keypoints.in_blocks(connection, points)
        corrected = {point.message for point in earlier if point.corrected}
        keypoints.remove(connection, [point.key for point in earlier if point.message not in corrected])
        new = [point for its_points in points.values() for point in its_points if point.message not in corrected]
        keypoints.add(connection, new)
        keys = [message.key for key in points for message in members[key]]
        messages.drop_texts(connection, keys)
        vectors.shrink(connection, keys)
        blocks.change(
            connection, ({"block": key, "hot": 0, "held_until": 0, "generator": self.generator} for key in points)
        )


def _with_corrections(new: Sequence[Point], earlier: Sequence[Point]) -> list[Point]:
    """A message with a corrected key point keeps all the points that it had."""
    corrected = {point.message for point in earlier if point.corrected}
    return [*(p for p in earlier if p.message in corrected), *(p for p in new if p.message not in corrected)]


def _original(m: StoredMessage, addresses: Mapping[int, str], texts: Mapping[int, str]) -> Original:
    role = "assistant" if m.assistant else "user"
    return Original(m.key, addresses[m.channel], m.id, m.author, m.name or None, m.at, role, texts[m.key])


class Schedule:
    """Runs compaction on the configured cron schedule, in one process at a time."""

    def __init__(self, settings: Settings, compactor: Compactor, report: Callable[[str | None], None]) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler  # slow to import, and no command needs it

        self._settings, self._compactor, self._report = settings.compaction, compactor, report
        self._lock = compactor.database.lock("compaction")
        self._trigger = _trigger(settings)
        self._scheduler = BackgroundScheduler(
            timezone=settings.timezone, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )

    def start(self) -> None:
        if self._trigger is None:
            return
        with self._compactor.database.read() as connection:
            last = clock.to_datetime(state.read(connection).compacted_at)
        now = datetime.now(UTC)
        first = self._trigger.get_next_fire_time(None, now)
        if self._trigger.get_next_fire_time(None, last) <= now:
            first = min(first, now + CATCH_UP_AFTER)
        self._scheduler.add_job(self._run, self._trigger, name="compaction", next_run_time=first)
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown()

    def _run(self) -> None:
        database = self._compactor.database
        try:
            with self._lock.if_free() as has_lock:
                if not has_lock:
                    log.debug("another process is compacting")
                    return
                with database.read() as connection:
                    chosen = due(connection, self._settings)
                outcome = self._compactor.compact(chosen, "schedule")
                if not self._compactor.stopping.is_set():
                    with database.write() as connection:
                        state.note_compaction(connection, clock.now())
                self._report(next(iter(outcome.failures.values()), None))
        except Exception as error:  # APScheduler would log it whole
            fault = describe_fault(error)
            log.error("compaction failed, and will run again as scheduled: %s", fault, exc_info=stack_of(error))
            self._report(fault)


def _trigger(settings: Settings) -> CronTrigger | None:
    crontab = settings.compaction.schedule.strip().lower()
    if crontab == "off":
        return None
    try:
        if any(character.isdigit() for character in "".join(crontab.split()[4:5])):
            raise ValueError("write the day of the week by name, such as mon-fri")  # APScheduler counts from Monday
        trigger = CronTrigger.from_crontab(crontab, timezone=settings.timezone)
        if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
            raise ValueError("that day never comes")
        return trigger
    except ValueError as error:
        raise InvalidInputError(
            f"compaction.schedule should be `off` or a crontab line like `0 3 * * *`: {error}"
        ) from None
