"""Keeps a copy of each message under a legal hold as it is deleted.

The message itself is then erased like any other, so that no context, search or fact can show it.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from memroute import clock, events
from memroute.audience.directory import LINKS, Directory
from memroute.events import EVENT
from memroute.originals import frame_of
from memroute.store import Connection, blocks, changes, channels, holds, messages, stream
from memroute.store.holds import HeldRow, HoldRow
from memroute.text.parts import Content, pack

_ABOUT_READERS_OR_IDS = (events.Channel, events.Membership, events.Migrate)


class Coverage:
    """Which legal holds cover a message in one of the given channels."""

    def __init__(self, connection: Connection, channel_keys: Collection[int]) -> None:
        self._people, self._channels = defaultdict[str, set[str]](set), defaultdict[int, set[str]](set)
        if not (placed := holds.list_all(connection)):
            return
        addresses = channels.addresses_of(connection, channel_keys)
        held_channels = [hold.subject for hold in placed if hold.kind == "channel"]
        directory = _directory_of(connection, [*addresses.values(), *held_channels])
        for hold in placed:
            person = frozenset[str]().union(*map(directory.person, hold.identities))
            for identity in person:
                self._people[identity].add(hold.id)
            for key, address in addresses.items():
                room = directory.rooms[address]
                is_named = hold.kind == "channel" and hold.subject in {each.address for each in room.with_former_ids}
                # The bot's half of a person's own chat is part of their record.
                is_theirs = room.readers == "members" and room.joined and person.issuperset(room.joined)
                if is_named or is_theirs:
                    self._channels[key].add(hold.id)

    def __bool__(self) -> bool:
        return bool(self._people or self._channels)

    def of(self, channel: int, author: str) -> set[str]:
        """The ids of the holds on this author's messages in the channel."""
        return self._channels.get(channel, set()) | self._people.get(author, set())

    def may_cover(self, channel: int, author: str | None) -> bool:
        """A message whose author is unknown could be any held person's."""
        return bool(self.of(channel, author) if author else self._people or self._channels.get(channel))


def _directory_of(connection: Connection, addresses: Iterable[str]) -> Directory:
    """A directory of the links and of these channels alone, since reading the whole log would slow every delete."""
    log, waiting, seen = changes.about(connection, LINKS), set(addresses), set[str]()
    while waiting:
        seen.add(address := waiting.pop())
        own = [c for c in changes.about(connection, f"room {address}") if isinstance(c.event, _ABOUT_READERS_OR_IDS)]
        waiting |= {change.event.to for change in own if isinstance(change.event, events.Migrate)} - seen
        log += own
    directory = Directory()
    for key, address in enumerate(seen):
        directory.add_room(key, address)
    for change in log:
        if isinstance(change.event, events.AudienceEvent):
            directory.apply(change.event, change.at)
    return directory


def keep_held(
    connection: Connection, channel: int, ids: Collection[str], arriving: Sequence[tuple[events.Event, int]] = ()
) -> None:
    """Copy those of these messages that are under a hold, whether stored, on the stream or `arriving` with a time."""
    if not (ids and (coverage := Coverage(connection, [channel]))):
        return
    unapplied = [(EVENT.validate_json(event), at) for at, event in stream.events_about(connection, channel, ids)]
    versions, said = defaultdict[str, list[dict[str, Any]]](list), dict[str, tuple[events.Message, int]]()
    for id, revisions in messages.revisions_of(connection, channel, ids).items():
        versions[id] = [{"at": revision.at, "text": revision.text.decode()} for revision in revisions]
    for event, at in [*unapplied, *arriving]:
        if isinstance(event, events.Edit):
            versions[event.id].append({"at": at, "text": _text_of(event)})
        elif isinstance(event, events.Message) and event.id in ids:
            said.setdefault(event.id, (event, at))

    def row(id: str, author: str, at: int, text: bytes | None, **details: object) -> HeldRow:
        packed = json.dumps(details | {"versions": versions[id]}, ensure_ascii=False).encode()
        return HeldRow(channel, id, author, at, clock.now(), sorted(coverage.of(channel, author)), packed, text)

    stored = messages.by_id(connection, channel, ids)
    homes, rows = blocks.by_key(connection, {m.block for m in stored.values() if m.text is None}), []
    for m in sorted(stored.values(), key=messages.chronological):
        role = "assistant" if m.assistant else "user"
        rows.append(row(m.id, m.author, m.at, m.text, name=m.name or None, role=role, url=m.url))
        # The cold store may be out of reach now. The sweep that removes the segment fetches the text first.
        if m.text is None and (frame := frame_of(homes[m.block])):
            rows[-1] = rows[-1]._replace(segment=frame.segment, frame=json.dumps([*frame[1:], m.key]))
    rows += (
        row(id, event.author, at, _text_of(event).encode(), name=event.name, role=event.role, url=event.url)
        for id, (event, at) in said.items()
        if id not in stored
    )
    holds.keep(connection, (each for each in rows if each.holds))


def release(connection: Connection, hold: HoldRow) -> int:
    """Lift the hold, and discard the messages that no other hold covers. Return how many those were."""
    holds.remove(connection, hold)
    its_own = [row._replace(text=None, details=b"") for row in holds.kept(connection) if hold.id in row.holds]
    coverage, free = Coverage(connection, {row.channel for row in its_own}), []
    for row in its_own:
        if others := (set(row.holds) - {hold.id}) | coverage.of(row.channel, row.author):
            holds.change(connection, row.key, holds=sorted(others))
        else:
            free.append(row.key)
    holds.discard(connection, free)
    return len(free)


def _text_of(event: events.Message | events.Edit) -> str:
    return pack(Content(event.text, event.parts, event.files))[0]
