"""Compaction on demand, and the operator's means to check and correct it."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from memroute import clock
from memroute.api import fact_changes
from memroute.api.messages import block_records, message_records, note_reading, versions_of
from memroute.coldstore import DamagedSegmentError, Frame
from memroute.compaction.compactor import CompactionRun, due
from memroute.compaction.details import count_dropped, dropped_from_block
from memroute.errors import InvalidInputError, NotFoundError, StorageError, describe_problems
from memroute.events import Stated
from memroute.facts.statements import id_of, wording
from memroute.ingest import edits
from memroute.models import AuditedMessage, BlockAudit, BlockRecord, Compacted, Progress, Rekeyed
from memroute.originals import read_texts
from memroute.router.explain import block_ids
from memroute.services import LIBRARY, Services, no_progress
from memroute.store import (
    Connection,
    audit,
    blocks,
    channels,
    erasures,
    extractions,
    keypoints,
    kv,
    messages,
    statements,
    vectors,
)
from memroute.store.batches import in_batches
from memroute.store.blocks import Block
from memroute.store.statements import Statement
from memroute.text.tokens import Trait, holds

_KEYPOINT_TEXT: TypeAdapter[str] = TypeAdapter(
    Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
)
_FAILURES_SHOWN = 20
_SEGMENTS_AT_ONCE = 20
_RECOUNTED = "reviews recounted"
_CORRECTED = "its key point was corrected"


def compact(
    services: Services,
    before: datetime | None = None,
    *,
    dry_run: bool = False,
    progress: Progress = no_progress,
    actor: str = LIBRARY,
) -> Compacted:
    with services.database.read() as connection:
        if before:
            chosen = blocks.not_all_cold(connection, clock.to_micros(before))
        else:
            chosen = due(connection, services.settings.compaction)
    if dry_run:
        said, size = sum(block.messages for block in chosen), sum(block.size for block in chosen)
        return Compacted(
            dry_run=True, blocks=len(chosen), messages=said, text_bytes=size, keypoint_bytes=None, left=0, failures={}
        )
    return _summary(
        services, services.compactor.compact(chosen, actor, advance=lambda done: progress(done, len(chosen)))
    )


def recompact(services: Services, block: str, *, actor: str = LIBRARY) -> Compacted:
    with services.database.read() as connection:
        found = find_block(connection, block)
    return _summary(services, services.compactor.compact([found], actor, again=True))


def restore_block(services: Services, block: str, *, actor: str = LIBRARY) -> BlockRecord:
    with services.segments.lock:
        with services.write() as connection:
            found = find_block(connection, block)
            frozen = [message for message in messages.in_blocks(connection, [found.key]) if message.text is None]
            messages.put_texts(
                connection, {key: text.encode() for key, text in read_texts(connection, services.cold, frozen).items()}
            )
            vectors.enqueue(connection, ((m.at, m.key) for m in frozen if m.traits & Trait.SUBSTANCE.value))
            points = keypoints.in_blocks(connection, [found.key])
            keypoints.remove(connection, [point.key for point in points])
            erasures.mark_stale(connection, [found.segment] if found.segment else [])
            held_until = clock.now() + round(services.settings.compaction.after_days * clock.DAY)
            blocks.change(
                connection,
                [{"block": found.key, "held_until": held_until, "generator": None, **dict.fromkeys(Frame._fields)}],
            )
            blocks.refresh(connection, [found.key])
            _read_again(services, connection, {point.message for point in points if point.corrected})
            audit.record(connection, actor, "restore-block", block=block)
            [record] = block_records(services, connection, block.rpartition("#")[0], [find_block(connection, block)])
        services.segments.sweep()
    return record


def correct_keypoint(services: Services, block: str, keypoint: int, text: str, *, actor: str = LIBRARY) -> BlockRecord:
    try:
        text = _KEYPOINT_TEXT.validate_python(text)
    except ValidationError as error:
        raise InvalidInputError(f"text: {describe_problems(error.errors())}") from None
    with services.write() as connection:
        found = find_block(connection, block)
        point = next((each for each in keypoints.in_blocks(connection, [found.key]) if each.key == keypoint), None)
        if point is None:
            raise NotFoundError(f"{block} has no key point {keypoint}; `memroute audit` shows their numbers")
        if text == point.text:
            raise InvalidInputError("text: is what the key point says already")
        keypoints.correct(connection, keypoint, text)
        _read_again(services, connection, [point.message])
        _recount(services, connection, found.key)
        audit.record(connection, actor, "correct", block=block, keypoint=keypoint)
        given = [each for each in statements.of_messages(connection, [point.message]) if each.given]
        [record] = block_records(services, connection, block.rpartition("#")[0], [found])
    for statement in given:
        _correct_remembered_fact(services, statement, text, actor)
    return record


def recount_reviews(services: Services) -> None:
    """Count the queued blocks' dropped details again, once. Earlier releases counted some that a key point held."""
    with services.database.read() as connection:
        queued = {} if kv.get(connection, _RECOUNTED) else keypoints.reviews_page(connection, 0, 2**31)
    for block in queued:
        if services.stopping.is_set():
            return
        with services.database.write() as connection, suppress(DamagedSegmentError):  # `verify` reports that
            _recount(services, connection, block)
    if queued:
        with services.database.write() as connection:
            kv.put(connection, _RECOUNTED, "yes")


def _recount(services: Services, connection: Connection, block: int) -> None:
    if keypoints.awaits_review(connection, block):
        said = messages.in_blocks(connection, [block])
        texts, points = read_texts(connection, services.cold, said), keypoints.in_blocks(connection, [block])
        keypoints.queue_reviews(connection, {block: count_dropped(said, texts, points)})


def _read_again(services: Services, connection: Connection, keys: Collection[int]) -> None:
    if said := messages.by_key(connection, keys):
        edits.after_correction(connection, services.recorder, services.cold, said, announce=True)
        if services.fact_reader:
            extractions.accept(connection, {message.block for message in said}, clock.now())


def _correct_remembered_fact(services: Services, statement: Statement, text: str, actor: str) -> None:
    """Such a fact was given field by field, so no reader would find the new value in its message."""
    fact, id = Stated.model_validate_json(statement.given or b""), id_of(statement.key)
    label = wording(fact).removesuffix(fact.value)
    if text.startswith(label):
        fact_changes.improve(services, id, "supersede", value=text.removeprefix(label), reason=_CORRECTED, actor=actor)
    elif not holds(text, fact.value):
        fact_changes.improve(services, id, "retract", reason=_CORRECTED, actor=actor)


def audit_block(services: Services, block: str, *, actor: str = LIBRARY) -> BlockAudit:
    with services.database.read() as connection:
        found = find_block(connection, block)
        [record] = block_records(services, connection, block.rpartition("#")[0], [found])
        said = sorted(messages.in_blocks(connection, [found.key]), key=messages.chronological)
        try:
            originals, fault = message_records(services, connection, said), None
        except StorageError as error:
            originals, fault = [], str(error)
        versions = versions_of(connection, said)
    note_reading(services, actor, record)
    texts = [text for point in record.keypoints for text in (point.text, point.speaker)]
    audited = [
        AuditedMessage(
            **dict(original),
            cited=any(original.id in point.messages for point in record.keypoints),
            dropped=dropped_from_block(original.text, texts) if found.generator else [],
            versions=versions.get(original.id, []),
        )
        for original in originals
    ]
    return BlockAudit(block=record, segment=found.segment, fault=fault, originals=audited)


def rekey(services: Services, *, progress: Progress = no_progress, actor: str = LIBRARY) -> Rekeyed:
    if not services.settings.secret_key:
        raise InvalidInputError("set MEMROUTE_ENCRYPTION_KEY to the key that the cold store should have")
    services.cold.check()
    with services.segments.lock:
        services.segments.sweep()
        outdated = _under_another_key(services)
    for done, batch in enumerate(in_batches(outdated, _SEGMENTS_AT_ONCE)):
        progress(done * _SEGMENTS_AT_ONCE, len(outdated))
        with services.segments.lock:  # erasures can run between the batches
            with services.database.write() as connection:
                erasures.mark_stale(connection, batch)
            services.segments.sweep()
    with services.segments.lock:
        left = _under_another_key(services)
    with services.write() as connection:
        rewritten = len(set(outdated) - set(left))
        audit.record(connection, actor, "rekey", rewritten=rewritten, left=left)
        return Rekeyed(segments=len(blocks.segments(connection)), rewritten=rewritten, left=left)


def _under_another_key(services: Services) -> list[str]:
    with services.database.read() as connection:
        segments = blocks.segments(connection)
    found = []
    for segment in segments:
        with suppress(DamagedSegmentError):  # its key cannot be told
            if services.cold.has_present_key(segment):
                continue
        found.append(segment)
    return found


def find_block(connection: Connection, id: str) -> Block:
    channel, _, number = id.rpartition("#")
    if not (channel and number.isascii() and number.isdigit() and len(number) < 18):
        raise InvalidInputError(f"a block's id reads channel#number, such as slack:C01#7, not {id}")
    found = blocks.by_number(connection, channels.key_of(connection, channel), int(number))
    if found is None or not found.messages:
        raise NotFoundError(f"there is no block {id}")
    return found


def _summary(services: Services, outcome: CompactionRun) -> Compacted:
    with services.database.read() as connection, services.directory(connection):
        ids = block_ids(connection, services.checker, set(list(outcome.failures)[:_FAILURES_SHOWN]))
    return Compacted(
        dry_run=False,
        blocks=outcome.blocks,
        messages=outcome.messages,
        text_bytes=outcome.text_bytes,
        keypoint_bytes=outcome.keypoint_bytes,
        left=len(outcome.failures) + outcome.untried,
        failures={id: outcome.failures[key] for key, id in ids.items()},
    )
