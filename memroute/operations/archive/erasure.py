"""Erases a person, a channel or a message from every file, and leaves a receipt with no content."""

from collections.abc import Callable, Collection, Sequence

import regex
from pydantic import ValidationError

from memroute import clock
from memroute.audience.directory import Directory, Room
from memroute.audience.gate import Gate
from memroute.errors import InvalidInputError, StorageError, describe_problems
from memroute.events import Channel, Delete, check_address
from memroute.operations.archive import receipts
from memroute.operations.own_chats import has_had_nobody_else, rooms_of
from memroute.operations.parts import LIBRARY, Parts
from memroute.records import ErasureKind, ErasurePlan, Receipt
from memroute.store import Connection, changes, channels, erasures, messages, names, revisions, state, stream
from memroute.store.erasures import Erasure
from memroute.store.messages import Stored
from memroute.worker import naming, removal


def plan_erasure(
    parts: Parts, *, person: str | None = None, channel: str | None = None, id: str | None = None
) -> ErasurePlan:
    """What `erase` would take, with nothing changed."""
    with parts.database.read() as connection:
        kind, subjects = _subjects(parts, connection, person, channel, id)
        found = messages.by_key(connection, _keys(connection, kind, subjects))
        with parts.directory(connection) as directory:
            own = _own_chats(connection, directory, subjects) if kind == "person" else []
        replies = _bots_words_in(connection, own)
        replies += removal.replies_drawing_on(connection, [*found, *replies])
    rooms = {message.channel for message in [*found, *replies]}
    return ErasurePlan(kind=kind, subjects=subjects, messages=len(found), replies=len(replies), channels=len(rooms))


def erase(
    parts: Parts, *, person: str | None = None, channel: str | None = None, id: str | None = None, actor: str = LIBRARY
) -> Receipt:
    """Erase a person with all their linked identities, a channel under all its ids, or with `id` one message.

    Returns once the data is gone from every file.
    """
    with parts.write() as connection:
        kind, subjects = _subjects(parts, connection, person, channel, id)
        count = hide(connection, kind, subjects, clock.now())
        receipt = removal.open_receipt(connection, kind, subjects, count, actor)
    finish_erasures(parts)
    with parts.database.read() as connection:
        return as_receipt(erasures.by_id(connection, receipt.id))


def list_receipts(parts: Parts) -> list[Receipt]:
    with parts.database.read() as connection:
        return list(map(as_receipt, erasures.list_all(connection)))


def finish_erasures(parts: Parts) -> None:
    """Clear the files of everything that has been hidden. Each step can be repeated, so a crash only delays it."""
    with parts.segments.lock:
        with parts.database.read() as connection:
            unfinished = erasures.unfinished(connection)
        if not unfinished:
            return
        try:
            receipts.file_in_folder(parts.folder, map(as_receipt, unfinished))
            if parts.relay:
                parts.relay.scrub()
            parts.attendance.purge_everywhere()
            parts.database.scrub()
            receipts.file_in_bucket(parts.settings, map(as_receipt, unfinished))
            parts.segments.sweep(erasing=True)  # last, since it alone needs the encryption key
        except StorageError as error:
            raise StorageError(
                f"what was erased is hidden, but is not yet gone from every file: {error}. Mend that and erase "
                "again; a running server tries again by itself"
            ) from None
        with parts.database.write() as connection:
            erasures.finish(connection, [erasure.id for erasure in unfinished], clock.now())


def hide(connection: Connection, kind: ErasureKind, subjects: Sequence[str], at: int) -> int:
    """Empty the rows, refuse from now on whatever was said up to `at`, and return how many messages went."""
    if kind == "message":
        return removal.remove_ids(
            connection, channels.register(connection, subjects[:1])[subjects[0]], subjects[0], subjects[1:]
        )
    found = messages.by_key(connection, _keys(connection, kind, subjects))
    erasures.cut_off(connection, subjects, at)
    if kind == "person":
        return _hide_person(connection, subjects, found)
    for address in subjects:
        _rename(connection, address, lambda _: "")
    for key in channels.keys_of(connection, subjects).values():
        removal.bar_each(connection, stream.ids_from(connection, (), key))
        revisions.remove(connection, key, revisions.ids_in(connection, key))
    return removal.remove(connection, found, {(address, None) for address in subjects})


def _hide_person(connection: Connection, identities: Sequence[str], found: Sequence[Stored]) -> int:
    # A directory of its own, since a restore has no other, and context calls wait for whoever holds the shared one.
    with Gate().directory(connection, state.read(connection).audience) as directory:
        own = _own_chats(connection, directory, identities)
        shared = {room for room in rooms_of(connection, directory, frozenset(identities)) if not room.team} - set(own)
    for room in own:
        _rename(connection, room.address, lambda _: "DM")
    if called := {message.name for message in found if message.name}:
        named = regex.compile(r"(?<![A-Za-z0-9])\L<called>(?![A-Za-z0-9])", called=called)
        for room in shared:
            _rename(connection, room.address, lambda name: named.sub("…", name))
    removal.bar_each(connection, stream.ids_from(connection, identities, None))
    for identity in identities:
        changes.remove(connection, naming.subject_of(identity))
        names.withdraw(connection, identity)
    askers = [*((None, identity) for identity in identities), *((room.address, None) for room in own)]
    return removal.remove(connection, [*found, *_bots_words_in(connection, own)], askers)


def _own_chats(connection: Connection, directory: Directory, identities: Sequence[str]) -> list[Room]:
    person = frozenset(identities)
    return [room for room in rooms_of(connection, directory, person) if has_had_nobody_else(connection, room, person)]


def _bots_words_in(connection: Connection, rooms: Collection[Room]) -> list[Stored]:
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
    parts: Parts, connection: Connection, person: str | None, channel: str | None, id: str | None
) -> tuple[ErasureKind, list[str]]:
    if person is not None and channel is None and id is None:
        with parts.directory(connection) as directory:
            return "person", sorted(directory.person(_checked(person, "person")))
    if channel is None or person is not None:
        raise InvalidInputError("name either a person, or a channel with or without a message's id")
    if id is None:
        with parts.directory(connection) as directory:
            room = directory.rooms.get(_checked(channel, "channel"))
            return "channel", [each.address for each in room.lineage] if room else [channel]
    try:
        delete = Delete(channel=channel, id=id)
    except ValidationError as error:
        raise InvalidInputError(describe_problems(error.errors())) from None
    return "message", [delete.channel, delete.id]


def _checked(address: str, field: str) -> str:
    try:
        return check_address(address)
    except ValueError as error:
        raise InvalidInputError(f"{field}: {error}") from None


def _keys(connection: Connection, kind: ErasureKind, subjects: Sequence[str]) -> list[int]:
    if kind == "person":
        return messages.keys_from(connection, subjects, None)
    if kind == "channel":
        rooms = channels.keys_of(connection, subjects).values()
        return [key for room in rooms for key in messages.keys_from(connection, (), room)]
    channel = channels.keys_of(connection, subjects[:1]).get(subjects[0], 0)
    return [message.key for message in messages.by_id(connection, channel, subjects[1:]).values()]
