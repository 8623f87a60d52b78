"""The one transaction that makes a batch of events durable.

Messages and edits go on the stream. Audience events and deletes take effect here, and so can never
be set aside: a lost `leave` would be a leak.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memroute import clock, events
from memroute.audience.directory import subject_of
from memroute.events import EVENT, Event
from memroute.facts import deciding
from memroute.store import Connection, audit, changes, channels, erasures, messages, revisions, stream
from memroute.worker import naming, removal

# The audit log is for what an operator or user chose. Platforms report membership all day.
_AUDITED = (events.Link, events.Unlink, events.Share, events.Trust, events.Regroup)


class Taken(NamedTuple):
    accepted: int
    channels: set[int]  # those that may have entries on the stream
    last: int


class _Dated(NamedTuple):
    event: Event
    at: int


def take(connection: Connection, batch: Sequence[Event], actor: str) -> Taken:
    keys = channels.register(connection, dict.fromkeys(address for event in batch for address in _channels_in(event)))
    chat, accepted = defaultdict(list), 0
    for event in batch:
        at = clock.to_micros(event.at) if event.at else clock.now()
        if isinstance(event, events.ChatEvent):
            chat[event.channel].append(_Dated(event, at))
        elif isinstance(event, events.FactEvent):
            accepted += deciding.record(connection, event, at, digest_of(event, at), actor)
        else:
            accepted += _record(connection, event, at, actor)
    said = [event for event in batch if isinstance(event, events.Message)]
    cutoffs = erasures.cutoffs_of(connection, {*chat, *(message.author for message in said)})
    queued = stream.queued_messages(connection, {message.id for message in said})
    entries: list[stream.Entry] = []
    for address, dated in chat.items():
        accepted += _Channel(connection, keys[address], address, actor).take(dated, cutoffs, queued, entries)
    stream.append(connection, entries)
    return Taken(accepted, {keys[address] for address in chat}, stream.head(connection))


def digest_of(event: Event, at: int) -> bytes:
    """The same for a repeat of the event, and for no other."""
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
        subject = naming.subject_of(event.name) if isinstance(event, events.Entity) else f"topics {event.channel}"
    if not changes.add(connection, subject, at, digest_of(event, at), event):
        return False
    if isinstance(event, events.Entity):
        naming.apply_operators_list(connection, event.name)
    elif isinstance(event, _AUDITED):
        audit.record(
            connection, actor, event.type, **event.model_dump(exclude={"type", "at", "key"}, exclude_none=True)
        )
    return True


class _Channel:
    """One channel's share of a batch."""

    def __init__(self, connection: Connection, key: int, address: str, actor: str) -> None:
        self._connection, self._key, self._address, self._actor = connection, key, address, actor

    def take(
        self, dated: list[_Dated], cutoffs: dict[str, int], queued: set[tuple[int, str]], entries: list[stream.Entry]
    ) -> int:
        """Add what is new to `entries`, and return how many events were accepted."""
        connection, channel = self._connection, self._key
        chat = [(event, at) for event, at in dated if isinstance(event, events.ChatEvent)]
        taken = messages.taken_ids(connection, channel, {event.id for event, _ in chat})
        changed = {event.id for event, _ in chat if not isinstance(event, events.Message)}
        gone = (changed & taken) - messages.by_id(connection, channel, changed & taken).keys()
        deleted = {event.id for event, _ in chat if isinstance(event, events.Delete)} - gone
        refused = {event.id for event, at in chat if event.id not in taken and self._is_cut_off(event, at, cutoffs)}
        seen = {revision.digest for found in revisions.of(connection, channel, changed).values() for revision in found}
        waiting = stream.queued_changes(connection, channel, changed)
        seen.update(digest_of(EVENT.validate_json(event), at) for at, event in waiting)
        accepted = len(deleted)
        for event, at in chat:
            if event.id in gone or event.id in refused or isinstance(event, events.Delete):
                continue
            author = None
            if isinstance(event, events.Message):
                is_new, author = event.id not in taken and (channel, event.id) not in queued, event.author
                queued.add((channel, event.id))
            elif isinstance(event, events.Edit):
                is_new = (digest := digest_of(event, at)) not in seen
                seen.add(digest)
            else:
                is_new = _record(connection, event, at, self._actor)
            accepted += is_new
            if is_new and event.id not in deleted:  # what is deleted in its own batch never reaches the disk
                entries.append(
                    stream.Entry(0, channel, event.id, author, at, EVENT.dump_json(event, exclude_none=True))
                )
        if refused:
            removal.bar(connection, channel, refused)
        if deleted:
            removal.erase_messages(connection, channel, self._address, deleted, self._actor)
        return accepted

    def _is_cut_off(self, event: events.ChatEvent, at: int, cutoffs: dict[str, int]) -> bool:
        subjects = (self._address, event.author) if isinstance(event, events.Message) else (self._address,)
        return bool(cutoffs) and any(at <= cutoffs.get(subject, clock.BEGINNING) for subject in subjects)
