"""Erases a person, a channel or a message from every file, and leaves a receipt with no content."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import regex
from pydantic import ValidationError

from memroute import clock, events
from memroute.api.lookup import Lookup, UnknownIdError, checked_id
from memroute.audience.directory import Directory, Receiver, Room
from memroute.audience.visibility import AccessChecker
from memroute.coldstore import ColdStore, open_objects
from memroute.errors import InvalidInputError, StaleError, StorageError, as_storage_error
from memroute.events import Channel, Delete
from memroute.files import write_durably
from memroute.ingest import erase as rows
from memroute.ingest.erase import Selection, open_receipt, remove, remove_ids, tombstone_each
from memroute.ingest.holds import Coverage
from memroute.ingest.names import subject_of
from memroute.models import ErasureKind, ErasurePlan, Receipt, checked
from memroute.services import LIBRARY, RECEIPTS_FOLDER, STORE_FILE, Services
from memroute.settings import Settings
from memroute.store import (
    Connection,
    changes,
    channels,
    erasures,
    export_queries,
    holds,
    messages,
    names,
    state,
    stream,
)
from memroute.store.changes import ChangeRow
from memroute.store.erasures import Erasure
from memroute.store.messages import StoredMessage


def plan_erasure(
    services: Services,
    *,
    person: str | None = None,
    channel: str | None = None,
    id: str | None = None,
    allow_unknown: bool = True,
) -> ErasurePlan:
    with services.database.read() as connection:
        return _plan(services, connection, person, channel, id, allow_unknown)[0]


def erase(
    services: Services,
    *,
    person: str | None = None,
    channel: str | None = None,
    id: str | None = None,
    allow_unknown: bool = True,
    expect: str | None = None,
    actor: str = LIBRARY,
) -> Receipt:
    with services.write() as connection:
        # A plan's fingerprint becomes its receipt's id, so a confirmation that is sent twice finds its own receipt.
        receipt = erasures.find(connection, expect) if expect else None
        if receipt is None or not {person, channel, id} - {None} <= set(receipt.subjects):
            plan, selection = _plan(services, connection, person, channel, id, allow_unknown)
            if expect not in (None, plan.fingerprint):
                raise StaleError("nothing was erased, because what would go has changed since the preview")
            count = hide(connection, plan.kind, plan.subjects, clock.now(), selection)
            receipt = open_receipt(connection, plan.kind, plan.subjects, count, actor, expect)
    finish_erasures(services)
    with services.database.read() as connection:
        return as_receipt(erasures.by_id(connection, receipt.id))


def _plan(
    services: Services,
    connection: Connection,
    person: str | None,
    channel: str | None,
    id: str | None,
    allow_unknown: bool,
) -> tuple[ErasurePlan, Selection]:
    with services.directory(connection) as directory:
        kind, subjects, known = _subjects(
            Lookup(connection, directory, allow_unknown=allow_unknown), person, channel, id
        )
    if not (known or allow_unknown):
        raise UnknownIdError(f"{channel} has no message {id}")
    selection = select(connection, kind, subjects)
    counts = Counter(message.channel for message in selection.all)
    addresses = channels.addresses_of(connection, counts)
    # The cut-offs tell one erasure of nothing from the next.
    cutoffs = sorted(erasures.cutoffs_of(connection, [*subjects, *map(erasures.as_channel, subjects)]).items())
    selected = state.read(connection).store, kind, subjects, cutoffs, sorted(message.key for message in selection.all)
    coverage = Coverage(connection, counts)
    held = sum(bool(coverage.of(message.channel, message.author)) for message in selection.all)
    held += sum(count for _, count in holds.count_by_hold(connection, rows.held_under(connection, kind, subjects)))
    plan = ErasurePlan(
        kind=kind,
        subjects=subjects,
        known=known,
        total=len(selection.all),
        messages=len(selection.named),
        notes=len(selection.notes),
        replies=len(selection.replies),
        held=held,
        channels=len(counts),
        by_channel={addresses[key]: count for key, count in counts.most_common()},
        fingerprint=hashlib.sha256(repr(selected).encode()).hexdigest()[:16],
    )
    return plan, selection


def list_receipts(services: Services) -> list[Receipt]:
    with services.database.read() as connection:
        return list(map(as_receipt, erasures.list_all(connection)))


def finish_erasures(services: Services) -> None:
    """Clear the files of everything that has been hidden. Each step can be repeated, so a crash only delays it."""
    with services.segments.lock:
        with services.database.read() as connection:
            unfinished = erasures.unfinished(connection)
        if not unfinished:
            return
        try:
            file_in_folder(services.folder, map(as_receipt, unfinished))
            if services.redis_worker:
                services.redis_worker.scrub()
            services.nodes.purge_everywhere()
            services.database.scrub()
            file_in_bucket(services.settings, map(as_receipt, unfinished))
            services.segments.sweep(erasing=True)  # last, since it alone needs the encryption key
        except StorageError as error:
            raise StorageError(
                f"what was erased is hidden, but is not yet gone from every file: {error}. Mend that and erase "
                "again; a running server tries again by itself"
            ) from None
        with services.database.write() as connection:
            erasures.finish(connection, [erasure.id for erasure in unfinished], clock.now())


def select(connection: Connection, kind: ErasureKind, subjects: Sequence[str]) -> Selection:
    """The messages that an erasure of these subjects takes."""
    named = messages.by_key(connection, _keys(connection, kind, subjects))
    if kind != "person":
        return rows.select(connection, named)
    own = _own_chats(connection, _private_directory(connection), subjects)
    return rows.select(connection, named, subjects, _bots_words_in(connection, own))


def hide(
    connection: Connection, kind: ErasureKind, subjects: Sequence[str], at: int, selection: Selection | None = None
) -> int:
    """Empty the rows, refuse from now on whatever was said up to `at`, and return how many messages went."""
    selection = selection or select(connection, kind, subjects)
    if kind == "message":
        channel = channels.register(connection, subjects[:1])[subjects[0]]
        return remove_ids(connection, channel, subjects[0], subjects[1:], selection)
    erasures.cut_off(connection, subjects if kind == "person" else list(map(erasures.as_channel, subjects)), at)
    if kind == "person":
        return _hide_person(connection, subjects, selection)
    for address in subjects:
        _rename(connection, address, lambda _: "")
    count = remove(connection, selection, {(address, None) for address in subjects})
    for key in channels.keys_of(connection, subjects).values():
        tombstone_each(connection, stream.ids_from(connection, (), key))
        messages.remove_revisions(connection, key, messages.edited_ids(connection, key))
    return count


def _private_directory(connection: Connection) -> Directory:
    """A restore has no shared directory, and context calls would wait for whoever held that one."""
    with AccessChecker().directory(connection, state.read(connection).audience) as directory:
        return directory


def _hide_person(connection: Connection, identities: Sequence[str], selection: Selection) -> int:
    directory = _private_directory(connection)
    own = _own_chats(connection, directory, identities)
    shared = {room for room in rooms_of(connection, directory, frozenset(identities)) if not room.team} - set(own)
    for room in own:
        _rename(connection, room.address, lambda _: "DM")
    if called := {message.name for message in selection.named if message.name}:
        named = regex.compile(r"(?<![A-Za-z0-9])\L<called>(?![A-Za-z0-9])", called=called)
        for room in shared:
            _rename(connection, room.address, lambda name: named.sub("…", name))
    tombstone_each(connection, stream.ids_from(connection, identities, None))
    for identity in identities:
        changes.remove(connection, subject_of(identity))
        names.withdraw(connection, identity)
    askers = [*((None, identity) for identity in identities), *((room.address, None) for room in own)]
    return remove(connection, selection, askers)


def _own_chats(connection: Connection, directory: Directory, identities: Sequence[str]) -> list[Room]:
    person = frozenset(identities)
    return [room for room in rooms_of(connection, directory, person) if has_had_nobody_else(connection, room, person)]


def _bots_words_in(connection: Connection, rooms: Collection[Room]) -> list[StoredMessage]:
    """Whatever the bot said or noted in a person's own chat is about them, though no decision may tie it to them."""
    keys = [key for room in rooms for key in messages.keys_from(connection, (), room.key)]
    return [message for message in messages.by_key(connection, keys) if message.assistant]


def _rename(connection: Connection, address: str, redact: Callable[[str], str]) -> None:
    """A chat may be named after its people or, as in ChatGPT, after what was said in it."""
    renamed = {
        key: event.model_copy(update={"name": redact(event.name)})
        for key, _, _, event in changes.about(connection, f"room {address}")
        if isinstance(event, Channel) and event.name and redact(event.name) != event.name
    }
    if renamed:
        changes.rewrite(connection, f"room {address}", renamed)


def as_receipt(erasure: Erasure) -> Receipt:
    finished_at = clock.to_datetime(erasure.finished_at) if erasure.finished_at else None
    return Receipt.model_validate(erasure._asdict() | {"at": clock.to_datetime(erasure.at), "finished_at": finished_at})


def _subjects(
    lookup: Lookup, person: str | None, channel: str | None, id: str | None
) -> tuple[ErasureKind, list[str], bool]:
    """What is to be erased, and whether it was ever seen."""
    # Erasing a "person" by a channel's id would make that channel refuse its older messages, so it is never allowed.
    if person is not None and channel is None and id is None:
        lookup.check_kind("person", person := lookup.person(checked_id("person", person)))
        return "person", sorted(lookup.directory.person(person)), lookup.knows("person", person)
    if channel is None or person is not None:
        raise InvalidInputError("name either a person, or a channel with or without a message's id")
    room = lookup.directory.rooms.get(channel := lookup.channel(checked_id("channel", channel)))
    if id is None:
        lookup.check_kind("channel", channel)
        return "channel", [each.address for each in room.with_former_ids] if room else [channel], room is not None
    id = checked(Delete, channel=channel, id=id).id
    is_known = room is not None and bool(
        messages.taken_ids(lookup.connection, room.key, [id])
        or (room.key, id) in stream.queued_messages(lookup.connection, [id])
    )
    return "message", [channel, id], is_known


def _keys(connection: Connection, kind: ErasureKind, subjects: Sequence[str]) -> list[int]:
    if kind == "person":
        return messages.keys_from(connection, subjects, None)
    if kind == "channel":
        rooms = channels.keys_of(connection, subjects).values()
        return [key for room in rooms for key in messages.keys_from(connection, (), room)]
    channel = channels.keys_of(connection, subjects[:1]).get(subjects[0], 0)
    return [message.key for message in messages.by_id(connection, channel, subjects[1:]).values()]


def file_in_folder(data: Path, receipts: Iterable[Receipt]) -> None:
    folder = data / RECEIPTS_FOLDER
    with as_storage_error(f"a receipt cannot be written in {folder}"):
        for receipt in receipts:
            folder.mkdir(mode=0o700, exist_ok=True)
            write_durably(folder / f"{receipt.id}.json", _content(receipt))


def file_in_bucket(settings: Settings, receipts: Iterable[Receipt]) -> None:
    """No node's folder has them all, and any node may be thrown away."""
    if settings.cold:
        bucket = open_objects(_beside(settings.cold.url))
        for receipt in receipts:
            bucket.put(f"{receipt.id}.json", _content(receipt))


def gather(data: Path, places: Sequence[Path | str], *, may_be_none: bool) -> list[Receipt]:
    """The data folder's own, and those in each place: a data folder, a folder of receipts, or a cold store's URL.

    Finding none is an error, unless a memory's own folder or bucket shows that nothing was ever erased.
    """
    found = list(_in_folder(data / RECEIPTS_FOLDER))
    for place in places:
        if isinstance(place, str) and place.startswith("s3://"):
            found += _in_bucket(place)
            may_be_none = True
            continue
        folder = Path(place)
        if not folder.is_dir():
            raise InvalidInputError(f"the receipts folder {folder} does not exist")
        found += _in_folder(folder / RECEIPTS_FOLDER if _is_data_folder(folder) else folder)
        may_be_none |= _is_data_folder(folder)
    if not (found or may_be_none):
        raise InvalidInputError(
            "no erasure receipts were found, so a restore would bring back whatever was erased since the backup. "
            "Name the old data folder or a copy of its `erasures` with --receipts, or pass --no-receipts if there "
            "are none"
        )
    return found


def _is_data_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in (RECEIPTS_FOLDER, STORE_FILE))


def _in_folder(folder: Path) -> Iterator[Receipt]:
    for path in sorted(folder.glob("*.json")):
        try:
            yield Receipt.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise _unreadable(path) from None


def _in_bucket(url: str) -> Iterator[Receipt]:
    if ColdStore(url).owner() is None:  # a slip of the pen must not bring erased data back
        raise InvalidInputError(f"{url} is not a memory's cold store, so it has no receipts")
    bucket = open_objects(_beside(url))
    for name in bucket.sizes():
        try:
            yield Receipt.model_validate_json(bucket.get(name))
        except ValidationError:
            raise _unreadable(f"{_beside(url)}/{name}") from None


def _beside(url: str) -> str:
    return f"{url.rstrip('/')}/{RECEIPTS_FOLDER}"


def _content(receipt: Receipt) -> bytes:
    return receipt.model_dump_json(exclude={"finished_at"}).encode()


def _unreadable(place: Path | str) -> InvalidInputError:
    return InvalidInputError(f"{place} cannot be read as an erasure's receipt, so nothing was restored")


def log_of(connection: Connection, rooms: Collection[Room]) -> list[ChangeRow]:
    return [change for room in rooms for change in changes.about(connection, f"room {room.address}")]


def rooms_of(connection: Connection, directory: Directory, person: frozenset[str]) -> set[Room]:
    """Where they have spoken, or have ever been counted as a reader."""
    spoke_in = {directory.rooms_by_key[key] for key in export_queries.channels_of(connection, person)}
    return spoke_in | directory.ever_opened_to(Receiver("person", identity) for identity in person)


def has_had_nobody_else(connection: Connection, room: Room, person: frozenset[str]) -> bool:
    """Whether nobody else was ever declared to read it, or spoke in it."""
    if room.team or not room.joined.keys() <= person:
        return False
    for _, _, _, event in log_of(connection, room.with_former_ids):
        if isinstance(event, events.Channel) and (event.readers != "members" or not person.issuperset(event.members)):
            return False
        if isinstance(event, events.Membership) and event.person not in person:
            return False
    speakers = {speaker for each in room.with_former_ids for speaker in export_queries.speakers(connection, each.key)}
    is_theirs = bool(room.joined) or not person.isdisjoint(speakers)
    return is_theirs and all(speaker.startswith("operator:") for speaker in speakers - person)
