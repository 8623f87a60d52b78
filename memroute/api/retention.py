"""Retention periods, and the legal holds that keep messages from them and from every other kind of deletion."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import islice

from memroute import clock
from memroute.api.erasure import as_receipt, finish_erasures
from memroute.api.lookup import Lookup
from memroute.api.messages import numbers_in
from memroute.audience.directory import Directory
from memroute.coldstore import ColdStore, DamagedSegmentError
from memroute.errors import InvalidInputError, NotFoundError
from memroute.ingest import erase
from memroute.ingest.holds import Coverage, release
from memroute.models import HeldMessage, HeldPage, Hold, Progress, Receipt, RetentionPeriod, RetentionRun, Version
from memroute.originals import read_held
from memroute.services import LIBRARY, Services, no_progress
from memroute.store import Connection, audit, channels, decisions, erasures, holds, messages, stream
from memroute.store.batches import in_batches
from memroute.store.erasures import Erasure
from memroute.store.holds import WHOLE_MEMORY, HeldRow, HoldRow

_ERASED_AT_ONCE = 2000  # in one transaction, for which other writers wait


def list_periods(services: Services) -> list[RetentionPeriod]:
    with services.database.read() as connection:
        return _periods(connection)


def set_period(
    services: Services, days: float | None, *, channel: str | None = None, actor: str = LIBRARY
) -> list[RetentionPeriod]:
    with services.write() as connection:
        with services.directory(connection) as directory:
            addresses = _addresses_for_period(connection, directory, channel)
        for address in addresses:
            holds.set_period(connection, address, days if address == addresses[-1] else None)
        audit.record(connection, actor, "set-retention", channel=addresses[-1] or None, days=days)
        return _periods(connection)


def plan_retention(services: Services, days: float | None = None, *, channel: str | None = None) -> RetentionRun:
    if channel and days is None:
        raise InvalidInputError("days: give the period to try for this channel")
    with services.database.read() as connection:
        periods = holds.periods(connection)
        with services.directory(connection) as directory:
            if days is not None:
                periods |= dict.fromkeys(_addresses_for_period(connection, directory, channel), days)
            cutoffs = _cutoffs(directory, periods)
        (due, held), (unstored, held_unstored) = _due(connection, cutoffs), _due_unstored(connection, cutoffs)
        counts, replies = Counter(channel for channel, _ in unstored), set[tuple[int, int]]()
        for keys in in_batches(sorted(due)):
            selection = erase.select(connection, messages.by_key(connection, keys))
            counts.update(message.channel for message in selection.named)
            replies.update((reply.key, reply.channel) for reply in selection.replies if reply.key not in due)
        counts.update(its_channel for _, its_channel in replies)
        return _summary(connection, counts, len(replies), held + held_unstored, receipts=None)


def apply_retention(services: Services, *, progress: Progress = no_progress, actor: str = LIBRARY) -> RetentionRun:
    with services.database.read() as connection:
        periods = holds.periods(connection)
        with services.directory(connection) as directory:
            cutoffs = _cutoffs(directory, periods)
        due, held = _due(connection, cutoffs)
    by_cutoff, counts, replies, receipts = defaultdict(list), Counter[int](), 0, list[str]()
    for key, channel in due.items():
        by_cutoff[cutoffs[channel]].append(key)
    for before, keys in ((at, batch) for at in by_cutoff for batch in in_batches(by_cutoff[at], _ERASED_AT_ONCE)):
        with services.write() as connection:
            if services.stopping.is_set() or holds.periods(connection) != periods:  # such as a slip being corrected
                break
            # A hold that was placed since they were chosen keeps its copies.
            selection = erase.select(connection, messages.by_key(connection, keys))
            if selection.named:
                receipts.append(_erase(connection, selection, before, actor).id)
        counts.update(message.channel for message in selection.all)
        replies += sum(reply.key not in due for reply in selection.replies)
        progress(counts.total() - replies, len(due))
    if cutoffs:
        with services.write() as connection:
            unstored, held_unstored = _due_unstored(connection, cutoffs if holds.periods(connection) == periods else {})
            receipts += _erase_unstored(connection, unstored, cutoffs, actor)
        counts.update(channel for channel, _ in unstored)
        held += held_unstored
    if receipts:
        finish_erasures(services)
    with services.database.read() as connection:
        return _summary(connection, counts, replies, held, receipts)


def repeat(connection: Connection, receipt: Receipt) -> int:
    """Do again in a restored store what a retention run or the release of a hold did. Return the messages erased."""
    if receipt.kind == "release":
        return sum(release(connection, hold) for hold in holds.list_all(connection) if hold.id in receipt.subjects)
    before, *addresses = receipt.subjects
    cutoffs = dict.fromkeys(
        channels.keys_of(connection, addresses).values(), clock.to_micros(datetime.fromisoformat(before))
    )
    selection = erase.select(connection, messages.by_key(connection, _due(connection, cutoffs)[0]))
    unstored, _ = _due_unstored(connection, cutoffs)
    erase.tombstone_each(connection, unstored)
    return erase.remove(connection, selection, ()) + len(unstored)


def _erase(connection: Connection, selection: erase.Selection, before: int, actor: str) -> Erasure:
    count = erase.remove(connection, selection, ())
    return _open_receipt(connection, {message.channel for message in selection.named}, before, count, actor)


def _erase_unstored(
    connection: Connection, unstored: Collection[tuple[int, str]], cutoffs: Mapping[int, int], actor: str
) -> list[str]:
    """Return the ids of the receipts, one for each channel."""
    erase.tombstone_each(connection, unstored)
    counts = Counter(channel for channel, _ in unstored)
    return [_open_receipt(connection, [key], cutoffs[key], count, actor).id for key, count in counts.items()]


def _open_receipt(connection: Connection, keys: Collection[int], before: int, count: int, actor: str) -> Erasure:
    addresses = channels.addresses_of(connection, keys)
    decisions.expire_in(connection, addresses.values(), before)  # their explanations hold the questions
    subjects = [clock.to_datetime(before).isoformat(), *sorted(addresses.values())]
    # The receipt names every hold, so that a restore from before they were placed spares the same messages.
    placed = [hold.id for hold in holds.list_all(connection)]
    return erase.open_receipt(connection, "retention", subjects, count, actor, other_holds=placed)


def _periods(connection: Connection) -> list[RetentionPeriod]:
    return [RetentionPeriod(channel=channel or None, days=days) for channel, days in holds.periods(connection).items()]


def _addresses_for_period(connection: Connection, directory: Directory, channel: str | None) -> list[str]:
    """Each id that the channel has had, the present one last."""
    if channel is None:
        return [WHOLE_MEMORY]
    return [room.address for room in Lookup(connection, directory).room(channel).with_former_ids]


def _cutoffs(directory: Directory, periods: Mapping[str, float]) -> dict[int, int]:
    """For each channel that has a period, the time before which its messages are due."""
    now, found = clock.now(), {}
    for room in directory.rooms.values() if periods else ():
        choices = [*(each.address for each in reversed(room.with_former_ids)), WHOLE_MEMORY]
        if days := next((periods[address] for address in choices if address in periods), None):
            found[room.key] = now - round(days * clock.DAY)
    return found


def _due(connection: Connection, cutoffs: Mapping[int, int]) -> tuple[dict[int, int], int]:
    """The channel of each message that is due, by key; and how many more would be due without the holds."""
    coverage, due, held = Coverage(connection, cutoffs), dict[int, int](), 0
    for channel, before in cutoffs.items():
        for key, author in messages.said_before(connection, channel, before):
            if coverage.of(channel, author):
                held += 1
            else:
                due[key] = channel
    return due, held


def _due_unstored(connection: Connection, cutoffs: Mapping[int, int]) -> tuple[list[tuple[int, str]], int]:
    """As `_due`, the channel and id of each message whose text waits in a set-aside event or in an early edit."""
    coverage = Coverage(connection, cutoffs)
    old = [
        (channel, id, author)
        for channel, id, author, at in stream.never_stored(connection)
        if at < cutoffs.get(channel, clock.BEGINNING)
    ]
    due = [(channel, id) for channel, id, author in old if not coverage.may_cover(channel, author)]
    return due, len(old) - len(due)


def _summary(
    connection: Connection, counts: Counter[int], replies: int, held: int, receipts: list[str] | None
) -> RetentionRun:
    addresses = channels.addresses_of(connection, counts)
    return RetentionRun(
        dry_run=receipts is None,
        messages=counts.total() - replies,
        replies=replies,
        held=held,
        by_channel={addresses[key]: count for key, count in counts.most_common()},
        receipts=receipts or [],
    )


def list_holds(services: Services) -> list[Hold]:
    with services.database.read() as connection:
        return _as_holds(connection, holds.list_all(connection))


def place_hold(
    services: Services, *, person: str | None = None, channel: str | None = None, reason: str = "", actor: str = LIBRARY
) -> Hold:
    with services.write() as connection:
        kind, subject, aliases = _subject(services, connection, person, channel)
        if (hold := _placed_on(connection, kind, aliases)) is None:
            hold = HoldRow(kind, subject, aliases if kind == "person" else [], clock.now(), reason)
            holds.add(connection, hold)
            audit.record(connection, actor, "hold", kind=kind, subject=subject)
        return _as_holds(connection, [hold])[0]


def release_hold(
    services: Services, *, person: str | None = None, channel: str | None = None, actor: str = LIBRARY
) -> Receipt:
    with services.write() as connection:
        kind, subject, aliases = _subject(services, connection, person, channel, may_be_unknown=True)
        if (hold := _placed_on(connection, kind, [subject]) or _placed_on(connection, kind, aliases)) is None:
            raise NotFoundError(f"there is no legal hold on the {kind} {subject}")
        audit.record(connection, actor, "release", kind=kind, subject=hold.subject)
        receipt = erase.open_receipt(connection, "release", [hold.id], release(connection, hold), actor)
    finish_erasures(services)
    with services.database.read() as connection:
        return as_receipt(erasures.by_id(connection, receipt.id))


def list_held(
    services: Services,
    *,
    person: str | None = None,
    channel: str | None = None,
    cursor: str | None = None,
    limit: int = 100,
    actor: str = LIBRARY,
) -> HeldPage:
    [after] = numbers_in(cursor, 1) if cursor else [0]
    with services.database.read() as connection:
        wanted = None
        if person or channel:
            kind, _, aliases = _subject(services, connection, person, channel, may_be_unknown=True)
            wanted = erase.held_under(connection, kind, aliases)
        rows = list(islice(holds.kept(connection, wanted, after), limit + 1))
        page = held_records(connection, services.cold, rows[:limit])
    if page:
        with services.write() as connection:
            audit.record(connection, actor, "read", held=[f"{each.channel} {each.id}" for each in page])
    return HeldPage(messages=page, next=str(rows[limit - 1].key) if len(rows) > limit else None)


def held_records(connection: Connection, cold: ColdStore, rows: Collection[HeldRow]) -> list[HeldMessage]:
    addresses, records = channels.addresses_of(connection, {row.channel for row in rows}), []
    for row in (_readable(cold, each) for each in rows):
        details, text = json.loads(row.details), None if row.text is None else row.text.decode()
        versions = [Version(at=clock.to_datetime(each["at"]), text=each["text"]) for each in details.pop("versions")]
        details |= {"at": clock.to_datetime(row.at), "deleted_at": clock.to_datetime(row.deleted_at)}
        details |= {"channel": addresses[row.channel], "id": row.id, "author": row.author, "holds": row.holds}
        records.append(HeldMessage(**details, text=text, versions=versions))
    return records


def _readable(cold: ColdStore, row: HeldRow) -> HeldRow:
    """A damaged segment must not keep the other held messages from being shown or exported."""
    try:
        return read_held(cold, row)
    except DamagedSegmentError:
        return row


def _subject(
    services: Services, connection: Connection, person: str | None, channel: str | None, *, may_be_unknown: bool = False
) -> tuple[str, str, list[str]]:
    """The kind, the id, and all the ids of the person or channel. A mistyped id must not pass for a hold."""
    with services.directory(connection) as directory:
        lookup = Lookup(connection, directory, allow_unknown=may_be_unknown)
        if person and not channel:
            identity = lookup.person(person)
            return "person", identity, sorted(directory.person(identity))
        if channel and not person:
            room = lookup.room(channel)
            return "channel", room.address, [each.address for each in room.with_former_ids]
    raise InvalidInputError("name either a person or a channel")


def _placed_on(connection: Connection, kind: str, subjects: Collection[str]) -> HoldRow | None:
    return next((hold for hold in holds.list_all(connection) if hold.kind == kind and hold.subject in subjects), None)


def _as_holds(connection: Connection, rows: Collection[HoldRow]) -> list[Hold]:
    counts = holds.count_by_hold(connection)
    return [
        Hold.model_validate(
            row._asdict() | {"at": clock.to_datetime(row.at), "kept": sum(n for ids, n in counts if row.id in ids)}
        )
        for row in rows
    ]
