"""Checks every checksum and citation, and reads the audit log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from memroute import clock
from memroute.api.messages import numbers_in
from memroute.coldstore import ColdStore
from memroute.errors import StorageError
from memroute.models import AuditPage, AuditRecord, Progress, Verified
from memroute.originals import frame_of
from memroute.services import COLD_FOLDER, STORE_FILE, Services, no_progress
from memroute.store import audit, blocks, channels, erasures, keypoints, messages
from memroute.store.blocks import Block
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage
from memroute.text.secrets import PLACEHOLDER

_BLOCKS_AT_ONCE = 500
_FAULTS_KEPT = 200


def verify(services: Services, progress: Progress = no_progress) -> Verified:
    faults = [f"the store: {fault}" for fault in services.database.check()]
    with services.database.read() as connection:
        total, after, checked, cited = blocks.count_compacted(connection), 0, 0, 0
    if services.database.is_shared and (services.folder / STORE_FILE).exists():
        faults.append(f"erasure does not reach {services.folder / STORE_FILE}, from before the move; remove it")
    if services.settings.cold and any((services.folder / COLD_FOLDER).glob("*.zst*")):
        faults.append(f"erasure does not reach {services.folder / COLD_FOLDER}, from before the move; remove it")
    services.cold.check()
    faults += _strays(services) + services.index.verify()
    while True:
        with services.database.read() as connection:
            batch = {block.key: block for block in blocks.compacted(connection, after, _BLOCKS_AT_ONCE)}
            if not batch:
                return Verified(blocks=checked, keypoints=cited, fault_count=len(faults), faults=faults[:_FAULTS_KEPT])
            said, points = defaultdict(list), defaultdict(list)
            for message in messages.in_blocks(connection, batch):
                said[message.block].append(message)
            for point in keypoints.in_blocks(connection, batch):
                points[point.block].append(point)
            addresses = channels.addresses_of(connection, {block.channel for block in batch.values()})
            for key, block in batch.items():
                found = _faults_in(services.cold, block, said[key], points[key])
                faults += [f"{addresses[block.channel]}#{block.number}: {fault}" for fault in found]
        after, checked, cited = max(batch), checked + len(batch), cited + sum(map(len, points.values()))
        progress(checked, total)


def audit_log(
    services: Services,
    cursor: str | None = None,
    limit: int = 50,
    action: str | None = None,
    *,
    by: str | None = None,
    about: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> AuditPage:
    [before] = numbers_in(cursor, 1) if cursor else [clock.END]
    times = clock.to_micros(since) if since else clock.BEGINNING, clock.to_micros(until) if until else clock.END
    with services.database.read() as connection:
        with services.directory(connection) as directory:
            actors, ids = (directory.person(each) if each else frozenset() for each in (by, about))
            if room := directory.rooms.get(about or ""):
                ids |= {each.address for each in room.with_former_ids}
        found = audit.page(connection, before, limit + 1, action, actors=actors, ids=ids, times=times)
    records = [
        AuditRecord(at=clock.to_datetime(r.at), actor=r.actor, action=r.action, details=r.details) for r in found
    ]
    return AuditPage(records=records[:limit], next=str(found[limit - 1].key) if len(found) > limit else None)


def _strays(services: Services) -> list[str]:
    """Segments that no erasure would reach, such as one put back from an old copy."""
    before = services.cold.segments()
    with services.database.read() as connection:
        known = {*blocks.segments(connection), *erasures.stale(connection)}
    return [
        f"cold segment {file} belongs to no block, so erasure does not reach it; move it out of the cold store"
        for file in services.cold.segments()  # listed twice, since a sweep may have removed one meanwhile
        if file in before and file.partition("#")[0] not in known
    ]


def _faults_in(cold: ColdStore, block: Block, said: Sequence[StoredMessage], points: Sequence[Point]) -> Iterator[str]:
    try:
        frame = frame_of(block)
        texts = {original.key: original.text for original in cold.read(frame)} if frame else {}
    except StorageError as error:
        yield str(error)
        return
    texts |= {message.key: message.text.decode() for message in said if message.text is not None}
    for message in said:
        if message.key not in texts or len(texts[message.key].encode()) != message.size:
            yield f"the original of message {message.id} is missing or is not the one stored"
    quotes = str(block.generator).startswith("extractive")
    corrected = {point.message for point in points if point.corrected}  # all their points outlive a recompaction
    for point in points:
        if point.message not in point.sources or not {message.key for message in said}.issuperset(point.sources):
            yield f"key point {point.key} cites a message that is not in the block"
        elif quotes and point.message not in corrected and not _is_quotation(point.text, texts.get(point.message, "")):
            yield f"key point {point.key} is not a quotation of its source"


def _is_quotation(point: str, source: str) -> bool:
    return all(stretch in source for stretch in PLACEHOLDER.split(point))
