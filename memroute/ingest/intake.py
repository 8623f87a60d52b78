"""The one transaction that makes a batch of events durable.

Messages and edits go on the stream. Audience events and deletes take effect here, and so can never
be set aside: a lost `leave` would be a leak.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memroute import clock, events
from memroute.audience.directory import overrule_future_grants, subject_of
from memroute.events import EVENT, Event
from memroute.facts import rulings
from memroute.ingest import erase, names
from memroute.store import Connection, audit, changes, channels, erasures, messages, reactions, stream

# The audit log is for what an operator or user chose. Platforms report membership all day.
_AUDITED = (events.Link, events.Unlink, events.Share, events.Trust, events.Regroup)


class IntakeResult(NamedTuple):
    """What became of a batch of events. `last` is the stream's newest key afterwards."""

    offered: int
    accepted: int
    ignored: int  # about a message that was erased or, for a move, is unknown
    channels: set[int]  # those that may have entries on the stream
    last: int


class TimedEvent(NamedTuple):
    """A chat event with its channel's key and its time."""

    event: events.ChatEvent
    channel: int
    at: int


class Admitted(NamedTuple):
    """How many chat events were accepted, which were ignored, and which still have to be applied."""

    accepted: int
    ignored: list[int]  # positions in what was offered, as below
    to_apply: list[int]


def take(connection: Connection, batch: Sequence[Event], actor: str) -> IntakeResult:
    keys = channels.register(connection, dict.fromkeys(address for event in batch for address in _channels_in(event)))
    chat, reacted, accepted = [], [], 0
    for event in batch:
        at = time_of(event)
        if isinstance(event, events.ChatEvent):
            chat.append(TimedEvent(event, keys[event.channel], at))
        elif isinstance(event, events.Reaction):
            reacted.append((event, at))
        elif isinstance(event, events.FactEvent):
            accepted += rulings.record(connection, event, at, digest_of(event, at), actor)
        else:
            accepted += _record(connection, event, at, actor)
    admitted = admit(connection, chat, actor)
    new_reactions, ignored_reactions = _react(connection, reacted, keys)
    accepted, ignored = accepted + admitted.accepted + new_reactions, len(admitted.ignored) + ignored_reactions
    new = [chat[position] for position in admitted.to_apply]
    stream.append(connection, (entry_for(*each, EVENT.dump_json(each.event, exclude_none=True)) for each in new))
    return IntakeResult(len(batch), accepted, ignored, {each.channel for each in chat}, stream.head(connection))


def admit(connection: Connection, chat: Sequence[TimedEvent], actor: str) -> Admitted:
    """Carry out the deletes, and find which of the rest are neither repeats nor erased. Channel by channel."""
    by_channel = defaultdict[int, dict[int, TimedEvent]](dict)
    for position, dated in enumerate(chat):
        by_channel[dated.channel][position] = dated
    said = [dated.event for dated in chat if isinstance(dated.event, events.Message)]
    cutoffs = erasures.cutoffs_of(connection, {subject for dated in chat for subject in _subjects_of(dated.event)})
    named = {id for event, _, _ in chat if isinstance(event, events.Regroup) for id in _ids_in(event)}
    queued = stream.queued_messages(connection, {*(message.id for message in said), *named})
    shares = [_admit_to_channel(connection, share, cutoffs, queued, actor) for share in by_channel.values()]
    to_apply = [position for share in shares for position in share.to_apply]
    ignored = [position for share in shares for position in share.ignored]
    return Admitted(sum(share.accepted for share in shares), ignored, to_apply)


class Admission:
    """The `EntryQueue` for messages and edits that are not on the store's stream.

    They are checked for repeats and erasures in the transaction that applies them.
    """

    def __init__(self, arrived: Mapping[int, events.Message | events.Edit]) -> None:
        """`arrived` has each entry's event, by the entry's key."""
        self._arrived = arrived
        self.new, self.ignored = set[int](), set[int]()

    def claim(self, connection: Connection, entries: Sequence[stream.StreamEntry]) -> set[int]:
        """Return the keys of the entries that are new."""
        dated = [TimedEvent(self._arrived[entry.key], entry.channel, entry.at) for entry in entries]
        admitted = admit(connection, dated, "memroute")
        self.ignored.update(entries[position].key for position in admitted.ignored)
        new = {entries[position].key for position in admitted.to_apply}
        self.new |= new
        return new

    def set_aside(self, connection: Connection, entry: stream.StreamEntry, cause: str) -> set[int]:
        """A dead letter moves to the store, where `retry` and erasure find it."""
        if claimed := self.claim(connection, [entry]):
            stream.append(connection, [entry])
            stream.set_aside(connection, stream.head(connection), cause)
        return claimed


def cut_off_among(connection: Connection, batch: Sequence[Event]) -> set[tuple[str, str]]:
    """The channels and ids of the messages and edits that date from before their author or channel was erased."""
    said = [event for event in batch if isinstance(event, events.Message | events.Edit)]
    cutoffs = erasures.cutoffs_of(connection, {subject for event in said for subject in _subjects_of(event)})
    return {(event.channel, event.id) for event in said if _is_cut_off(event, time_of(event), cutoffs)}


def count_erased(connection: Connection, said: Sequence[events.Message | events.Edit]) -> int:
    """How many of these are about a message that was erased, or was refused because its author or channel was."""
    ids = defaultdict(list)
    for event in said:
        ids[event.channel].append(event.id)
    keys = channels.keys_of(connection, ids)
    gone = {address: messages.erased_ids(connection, key, set(ids[address])) for address, key in keys.items()}
    return sum(event.id in gone.get(event.channel, ()) for event in said)


def time_of(event: Event) -> int:
    return clock.to_micros(event.at) if event.at else clock.now()


def entry_for(event: events.ChatEvent, channel: int, at: int, written: bytes) -> stream.StreamEntry:
    return stream.StreamEntry(
        0, channel, event.id, event.author if isinstance(event, events.Message) else None, at, written
    )


def digest_of(event: Event, at: int) -> bytes:
    """A digest that identifies the event, so that a repeat can be recognised."""
    if key := getattr(event, "key", None):
        identity = b"key %s %s" % (key.encode(), EVENT.dump_json(event, exclude={"at"}))
    else:
        identity = b"%d %s" % (at, EVENT.dump_json(event, exclude={"at"}))
    return hashlib.sha256(identity).digest()[:16]


def _channels_in(event: Event) -> Iterator[str]:
    if isinstance(event, events.Share):
        yield from filter(None, (event.source, event.target))
    elif isinstance(event, events.Ruling):
        yield from filter(None, (event.channel, event.within))
    elif isinstance(event, events.Migrate):
        yield from (event.channel, event.to)
    elif not isinstance(event, events.Team | events.Link | events.Unlink | events.Entity):
        yield event.channel


def _record(
    connection: Connection, event: events.AudienceEvent | events.Entity | events.Regroup, at: int, actor: str
) -> bool:
    if isinstance(event, events.AudienceEvent):
        subject = subject_of(event)
    else:
        subject = names.subject_of(event.name) if isinstance(event, events.Entity) else f"topics {event.channel}"
    if not changes.add(connection, subject, at, digest_of(event, at), event):
        return False
    if isinstance(event, events.AudienceEvent):
        overrule_future_grants(connection, event, at)
    if isinstance(event, events.Entity):
        names.apply_operators_list(connection, event.name)
    elif isinstance(event, _AUDITED):
        audit.record(
            connection, actor, event.type, **event.model_dump(exclude={"type", "at", "key"}, exclude_none=True)
        )
    return True


def _react(
    connection: Connection, reacted: Sequence[tuple[events.Reaction, int]], keys: Mapping[str, int]
) -> tuple[int, int]:
    """Returns how many were new, and how many were ignored: those to an erased message or by an erased person."""
    ids, accepted, ignored = defaultdict(set), 0, 0
    for event, _ in reacted:
        ids[keys[event.channel]].add(event.id)
    gone = {channel: messages.erased_ids(connection, channel, its_ids) for channel, its_ids in ids.items()}
    cutoffs = erasures.cutoffs_of(connection, {subject for event, _ in reacted for subject in _subjects_of(event)})
    for event, at in reacted:
        channel, total = keys[event.channel], 0 if event.removed else 1 if event.count is None else event.count
        if event.id not in gone[channel] and not _is_cut_off(event, at, cutoffs):
            # Platforms differ in whether they send the selector that makes ❤ an emoji.
            emoji, author = event.emoji.replace("\ufe0f", "") or event.emoji, event.author or reactions.UNNAMED
            accepted += reactions.put(connection, reactions.ReactionRow(channel, event.id, emoji, author, at, total))
        else:
            ignored += 1
    return accepted, ignored


def _admit_to_channel(
    connection: Connection,
    share: dict[int, TimedEvent],
    cutoffs: dict[str, int],
    queued: set[tuple[int, str]],
    actor: str,
) -> Admitted:
    chat = list(share.values())
    channel, address = chat[0].channel, chat[0].event.channel
    taken = messages.taken_ids(connection, channel, {event.id for event, _, _ in chat})
    changed = {event.id for event, _, _ in chat if not isinstance(event, events.Message)}
    gone = messages.erased_ids(connection, channel, taken)
    deleted = {event.id for event, _, _ in chat if isinstance(event, events.Delete)} - gone
    refused = {event.id for event, _, at in chat if event.id not in taken and _is_cut_off(event, at, cutoffs)}
    expired = {event.id for event, _, _ in chat if event.id not in taken and _has_expired(event)} - refused
    if expired or deleted:
        erase.keep_arriving(connection, channel, expired, deleted - refused, [(event, at) for event, _, at in chat])
    refused |= expired
    seen = {
        revision.digest for found in messages.revisions_of(connection, channel, changed).values() for revision in found
    }
    waiting = stream.queued_changes(connection, channel, changed)
    seen.update(digest_of(EVENT.validate_json(event), at) for at, event in waiting)
    unknown = _unknown_in_moves(connection, chat, queued)
    accepted, ignored, to_apply = len(deleted), [], []
    for position, (event, _, at) in share.items():
        if isinstance(event, events.Delete):
            continue
        names_unknown_message = isinstance(event, events.Regroup) and not unknown.isdisjoint(_ids_in(event))
        if event.id in gone or event.id in refused or names_unknown_message:
            ignored.append(position)
            continue
        if isinstance(event, events.Message):
            is_new = event.id not in taken and (channel, event.id) not in queued
            queued.add((channel, event.id))
        elif isinstance(event, events.Edit):
            is_new = (digest := digest_of(event, at)) not in seen
            seen.add(digest)
        else:
            is_new = _record(connection, event, at, actor)
        accepted += is_new
        if is_new and event.id not in deleted:  # what is deleted in its own batch never reaches the disk
            to_apply.append(position)
    if refused:
        erase.tombstone(connection, channel, refused)
    if deleted:
        erase.erase_messages(connection, channel, address, deleted, actor)
    return Admitted(accepted, ignored, to_apply)


def _unknown_in_moves(connection: Connection, chat: Sequence[TimedEvent], queued: set[tuple[int, str]]) -> set[str]:
    """The ids that moves and merges name, and that are neither stored, nor on the stream, nor in this batch."""
    named = {id for event, _, _ in chat if isinstance(event, events.Regroup) for id in _ids_in(event)}
    named -= {event.id for event, _, _ in chat if isinstance(event, events.Message)}
    channel = chat[0].channel
    return {id for id in named if (channel, id) not in queued} - messages.by_id(connection, channel, named).keys()


def _ids_in(event: events.Regroup) -> set[str]:
    return {event.id, event.into or event.id}


def _subjects_of(event: events.ChatEvent | events.Reaction) -> tuple[str, ...]:
    author = event.author if isinstance(event, events.Message | events.Reaction) else None
    return erasures.subjects_of(event.channel, author)


def _is_cut_off(event: events.ChatEvent | events.Reaction, at: int, cutoffs: dict[str, int]) -> bool:
    return bool(cutoffs) and any(at <= cutoffs.get(subject, clock.BEGINNING) for subject in _subjects_of(event))


def _has_expired(event: events.ChatEvent) -> bool:
    expires_at = event.expires_at if isinstance(event, events.Message) else None
    return expires_at is not None and clock.to_micros(expires_at) <= clock.now()
