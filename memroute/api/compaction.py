"""Compaction on demand, and the operator's means to check and correct it."""

from datetime import datetime
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from memroute import clock
from memroute.api.messages import block_records, message_records, note_reading, versions_of
from memroute.coldstore import Frame
from memroute.compaction.compactor import CompactionRun, due
from memroute.compaction.details import dropped_details
from memroute.errors import InvalidInputError, NotFoundError, StorageError, describe_problems
from memroute.models import AuditedMessage, BlockAudit, BlockRecord, Compacted, Progress
from memroute.originals import read_texts
from memroute.router.explain import block_ids
from memroute.services import LIBRARY, Services, no_progress
from memroute.store import Connection, audit, blocks, channels, erasures, keypoints, messages, vectors
from memroute.store.blocks import Block
from memroute.text.tokens import Trait

_KEYPOINT_TEXT: TypeAdapter[str] = TypeAdapter(
    Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
)
_FAILURES_SHOWN = 20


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
            keypoints.remove(connection, [point.key for point in keypoints.in_blocks(connection, [found.key])])
            erasures.mark_stale(connection, [found.segment] if found.segment else [])
            held_until = clock.now() + round(services.settings.compaction.after_days * clock.DAY)
            blocks.change(
                connection,
                [{"block": found.key, "held_until": held_until, "generator": None, **dict.fromkeys(Frame._fields)}],
            )
            blocks.refresh(connection, [found.key])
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
        if keypoint not in {point.key for point in keypoints.in_blocks(connection, [found.key])}:
            raise NotFoundError(f"{block} has no key point {keypoint}; `memroute audit` shows their numbers")
        keypoints.correct(connection, keypoint, text)
        audit.record(connection, actor, "correct", block=block, keypoint=keypoint)
        return block_records(services, connection, block.rpartition("#")[0], [found])[0]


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
    note_reading(services, actor, originals)
    audited = []
    for original in originals:
        kept = [point.text for point in record.keypoints if original.id in point.messages]
        dropped = dropped_details(original.text, "\n".join(kept)) if found.generator else []
        audited.append(
            AuditedMessage(**dict(original), cited=bool(kept), dropped=dropped, versions=versions.get(original.id, []))
        )
    return BlockAudit(block=record, segment=found.segment, fault=fault, originals=audited)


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
