"""Handles the messages of an export that the store already holds.

`Overlap` finds those that are stored under other ids, so that they are not stored twice. `Repairer` corrects those
that an older reader misread. A repair is not an edit: it adds no version, notifies no subscriber, and leaves a later
edit in force.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memroute import clock, events
from memroute.events import Event
from memroute.ingest import edits
from memroute.ingest.names import learn
from memroute.originals import Texts, prose_in, read_texts
from memroute.services import Services
from memroute.store import (
    Connection,
    blocks,
    channels,
    erasures,
    export_queries,
    extractions,
    keypoints,
    messages,
    names,
)
from memroute.store.messages import Revision, StoredMessage, chronological
from memroute.text.analysis import analyse
from memroute.text.parts import Content, pack, unpack
from memroute.text.tokens import Trait, normalise
from memroute.topics.turn import Turn

# WhatsApp's times are cut to the minute, and a bot stamps a message when it arrives.
_TOLERANCE = 90 * clock.SECOND
_PLATFORM_ID = re.compile(r"[0-9.]+")
_TELEGRAM_EXPORT_ID = re.compile(r"(?:[0-9a-f]{8}/)?[0-9]+_-?[0-9]+")
_WHATSAPP_ID = re.compile(r"((?:[0-9a-f]{8}/)?)[0-9]{8}T[0-9]{4}-[0-9a-f]{3}[-.][0-9]+")
_LABEL = re.compile(r"\[[a-z ]+(?::[^\]\n]{0,300})?\]|\[forwarded from [^\]\n]{0,500}\]")
_PAGE = 500


def message_ids_in(entry: object) -> dict[str, str]:
    """The message ids that an entry refers to, by field name."""
    return {field: id for field in ("id", "reply_to", "thread", "into") if (id := getattr(entry, field, None))}


def _comparable_text(text: str) -> str:
    """The text, normalised and without attachment labels, which each source words differently."""
    return " ".join(normalise(_LABEL.sub(" ", text)).split())


def _may_be_one(exported: str, stored: str) -> bool:
    """Whether two identities could be one author.

    They can be told apart only on one platform, and only if neither was made from a name.
    """
    return exported == stored or "/" in exported + stored or exported.partition(":")[0] != stored.partition(":")[0]


def _is_near(exported: events.Message, at: int, stored: StoredMessage) -> bool:
    """Whether they were sent at about the same time. Two exports of one chat must agree exactly."""
    one, other = _WHATSAPP_ID.fullmatch(exported.id), _WHATSAPP_ID.fullmatch(stored.id)
    if one and other and one[1] == other[1]:
        return stored.at // clock.MINUTE == at // clock.MINUTE and stored.author == exported.author
    if all(map(_TELEGRAM_EXPORT_ID.fullmatch, (exported.id, stored.id))):
        return stored.at == at
    return abs(stored.at - at) <= _TOLERANCE


class _StoredSpan(NamedTuple):
    """The times of a channel's first and last messages before the import."""

    keys: list[int]  # of the channel under each of its ids
    first: int
    last: int


class Overlap:
    """Drops exported messages that are already stored under other ids.

    Two messages match if they have the same words at about the same time, and each is matched at most once.
    """

    def __init__(self, services: Services, first_new: int) -> None:
        """Messages with keys from `first_new` on came with this import, or during it."""
        self._services, self._first_new = services, first_new
        self._earlier: dict[str, _StoredSpan | None] = {}
        self._matched = set[int]()
        self._ids: dict[tuple[str, str], str] = {}  # the stored id, by the export's channel and id
        self._window, self._by_text = (0, 0), dict[str, list[StoredMessage]]()

    @property
    def count(self) -> int:
        return len(self._ids)

    def without(self, batch: Sequence[Event]) -> list[Event]:
        """The batch without such messages. Events that refer to them get the stored ids."""
        with self._services.database.read() as connection:
            return list(self._sift(connection, batch))

    def _sift(self, connection: Connection, batch: Sequence[Event]) -> Iterator[Event]:
        for event in batch:
            if not isinstance(event, events.ChatEvent | events.Reaction):
                yield event
            elif isinstance(event, events.Message) and (same := self._match(connection, event)):
                self._ids[event.channel, event.id] = same.id
            elif isinstance(event, events.Edit) and (event.channel, event.id) in self._ids:
                continue  # its text is one that the stored message has had
            else:
                named = message_ids_in(event).items()
                renamed = {field: new for field, id in named if (new := self._ids.get((event.channel, id)))}
                yield event.model_copy(update=renamed) if renamed else event

    def _match(self, connection: Connection, message: events.Message) -> StoredMessage | None:
        if message.channel not in self._earlier:
            self._earlier[message.channel] = self._survey(connection, message.channel)
        if (earlier := self._earlier[message.channel]) is None or message.at is None:
            return None
        at = clock.to_micros(message.at)
        if not earlier.first - _TOLERANCE <= at <= earlier.last + _TOLERANCE:
            return None
        if itself := messages.by_id(connection, earlier.keys[0], [message.id]).get(message.id):
            self._matched.add(itself.key)
            return None
        if self._window != (window := (earlier.keys[0], at // _TOLERANCE)):
            self._window, self._by_text = window, self._read_around(connection, earlier, window[1] * _TOLERANCE)
        for stored in self._by_text.get(_comparable_text(message.text), ()):
            # Where both have the platform's own ids, different ids are different messages.
            is_apart = stored.channel == earlier.keys[0] and all(map(_PLATFORM_ID.fullmatch, (message.id, stored.id)))
            if (
                _is_near(message, at, stored)
                and not is_apart
                and stored.key not in self._matched
                and _may_be_one(message.author, stored.author)
            ):
                self._matched.add(stored.key)
                return stored
        return None

    def _survey(self, connection: Connection, address: str) -> _StoredSpan | None:
        with self._services.directory(connection) as directory:
            room = directory.rooms.get(address)
            keys = list(dict.fromkeys(each.key for each in [room, *room.with_former_ids])) if room else []
        spans = [span for key in keys if (span := export_queries.span(connection, key))]
        return _StoredSpan(keys, min(first for first, _ in spans), max(last for _, last in spans)) if spans else None

    def _read_around(self, connection: Connection, earlier: _StoredSpan, start: int) -> dict[str, list[StoredMessage]]:
        keys = export_queries.around(
            connection, earlier.keys, start - _TOLERANCE, start + 2 * _TOLERANCE, self._first_new
        )
        near = sorted(messages.by_key(connection, keys), key=messages.chronological)
        texts, by_text = read_texts(connection, self._services.cold, near), defaultdict(list)
        edits = {key: messages.revisions_of(connection, key, [m.id for m in near]) for key in earlier.keys}
        for message in near:
            former = (version.text.decode() for version in edits[message.channel].get(message.id, ()))
            for comparable in set(map(_comparable_text, [texts[message.key], *former])):
                by_text[comparable].append(message)
        return by_text


class _Known(NamedTuple):
    """A stored message, and what the export says of it."""

    message: StoredMessage
    versions: list[Revision]  # none unless it was edited
    exported: list[events.Message | events.Edit]


class _Fix(NamedTuple):
    """The corrections to make to one stored message."""

    message: StoredMessage  # with the right name, link and traits
    versions: list[Revision] | None  # None where they are right
    content: Content | None


class Repairer:
    """Corrects stored messages that differ from the export that is being imported again."""

    def __init__(self, services: Services, first_new: int, *, is_personal: bool) -> None:
        """Messages with keys from `first_new` on came with this import.

        A personal export, such as Telegram's, knows less than the live adapter and uses its owner's names for people.
        So it replaces no name, and no message that already has its parts or its link.
        """
        self._services, self._first_new, self._is_personal = services, first_new, is_personal
        self.repaired = set[int]()

    def without_known_edits(self, batch: Sequence[Event]) -> list[Event]:
        """The batch without the edits that are already stored.

        They are matched by time, since the wording may differ.
        """
        with self._services.database.read() as connection:
            known = self._known(connection, [event for event in batch if isinstance(event, events.Edit)])
        stored = {id(event) for each in known for event in each.exported if _position_of(event, each.versions)}
        return [event for event in batch if id(event) not in stored]

    def repair(self, batch: Sequence[Event]) -> None:
        """Correct the batch's stored messages. Call it after ingesting the batch, so that its new edits are stored."""
        with self._services.database.read() as connection:
            if not self._fixes(connection, batch):
                return
        with self._services.write() as connection:
            fixes = self._fixes(connection, batch)  # again, since an edit or an erasure may have come meanwhile
            self._apply(connection, fixes)
        self.repaired.update(fix.message.key for fix in fixes)

    def _known(self, connection: Connection, batch: Sequence[Event]) -> list[_Known]:
        exported = defaultdict[str, defaultdict[str, list[events.Message | events.Edit]]](lambda: defaultdict(list))
        for event in batch:
            if isinstance(event, events.Message | events.Edit):
                exported[event.channel][event.id].append(event)
        known = list[_Known]()
        for address, channel in channels.keys_of(connection, exported).items():
            found = messages.by_id(connection, channel, exported[address])
            earlier = {id: message for id, message in found.items() if message.key < self._first_new}
            versions = messages.revisions_of(connection, channel, earlier)
            known += [_Known(message, versions.get(id, []), exported[address][id]) for id, message in earlier.items()]
        return known

    def _fixes(self, connection: Connection, batch: Sequence[Event]) -> list[_Fix]:
        known = self._known(connection, batch)
        texts = read_texts(connection, self._services.cold, [each.message for each in known])
        return [fix for each in known if (fix := self._fix(each, texts[each.message.key]))]

    def _fix(self, known: _Known, text: str) -> _Fix | None:
        stored, message = known.message, known.message
        if self._is_personal and (stored.markup or stored.url):
            return None
        content = present = unpack(text, stored.markup)
        versions = _reworded(known.versions, known.exported)
        if said := next((event for event in known.exported if isinstance(event, events.Message)), None):
            if said.author != stored.author:
                return None
            name = stored.name if self._is_personal else said.name or stored.name
            message = stored._replace(name=name, url=stored.url or said.url)
            if not versions:
                content = Content(said.text, said.parts, present.files or said.files)
            if not versions or versions[-1] != known.versions[-1]:
                others = stored.traits & ~Trait.FORWARDED.value
                message = message._replace(traits=others | Trait.FORWARDED.value * said.forwarded)
        if versions != known.versions:
            content = edits.latest_content(versions)
        is_misread = pack(content) != pack(present) or message.traits != stored.traits
        fix = _Fix(message, versions if versions != known.versions else None, content if is_misread else None)
        return None if fix == (stored, None, None) else fix

    def _apply(self, connection: Connection, fixes: Sequence[_Fix]) -> None:
        services, fixed = self._services, [fix.message for fix in fixes]
        reworded = [fix.message for fix in fixes if fix.content]
        homes, keys = {message.block for message in reworded}, {message.key for message in reworded}
        corrections = [
            p for p in keypoints.in_blocks(connection, homes) if p.corrected and keys.intersection(p.sources)
        ]
        old_names = {m.key: m.name for m in messages.by_key(connection, [message.key for message in fixed])}
        to_read = [message for message in fixed if message.key in keys or message.name != old_names[message.key]]
        messages.change(connection, ({"message": m.key, "name": m.name, "url": m.url} for m in fixed))
        for message, versions, content in fixes:
            if versions:
                messages.remove_revisions(connection, message.channel, [message.id])
                for version in versions:
                    messages.add_revision(connection, message.channel, version)
            if content:
                edits.replace_content(connection, message, content)
        keypoints.add(connection, corrections)  # unlike an edit, a repair does not outdate what an operator wrote
        # A misread text may hold another person's words, which erasing that person must reach in the cold store too.
        erasures.mark_stale(connection, {b.segment for b in blocks.by_key(connection, homes).values() if b.segment})
        names.forget_unused(connection, {(message.author, message.channel) for message in to_read})
        for channel in {message.channel for message in to_read}:
            self._read_again(connection, [message for message in to_read if message.channel == channel])
        repaired = messages.by_key(connection, keys)
        edits.after_upgrade(connection, services.recorder, repaired, Texts(connection, services.cold))
        blocks.refresh(connection, {message.block for message in fixed})
        if services.fact_reader:
            extractions.accept(connection, homes, clock.now())

    def _read_again(self, connection: Connection, fixed: Sequence[StoredMessage]) -> None:
        """Extract names and facts again, from the first of these messages of one channel to the last."""
        channel, cold = fixed[0].channel, self._services.cold
        (at, key), last = min(map(chronological, fixed)), max(map(chronological, fixed))
        after = at, key - 1
        while after < last:
            found = messages.by_key(connection, messages.sizes_after(connection, channel, after, _PAGE))
            page = sorted((message for message in found if chronological(message) <= last), key=chronological)
            texts = read_texts(connection, cold, page)
            turns = [_turn(message, texts[message.key]) for message in page]
            speakers = {message.key: (message.author, message.name) for message in page if not message.assistant}
            names.add(connection, learn(channel, turns, [analyse(t.prose).tokens for t in turns], speakers))
            edits.read_again(connection, self._services.recorder, cold, page, None)
            after = chronological(page[-1])


def _turn(m: StoredMessage, text: str) -> Turn:
    return Turn(
        m.key, m.author, m.name, text, [], m.traits, m.at, m.assistant, previous=m.previous, prose=prose_in(m, text)
    )


def _position_of(event: events.Message | events.Edit, versions: Sequence[Revision]) -> int | None:
    """The index of the stored edit that has this edit's time, or None. The original is at 0."""
    at = clock.to_micros(event.at) if isinstance(event, events.Edit) and event.at else None
    return max(
        (place for place, version in enumerate(versions) if not version.original and version.at == at), default=None
    )


def _reworded(versions: Sequence[Revision], exported: Sequence[events.Message | events.Edit]) -> list[Revision]:
    """The stored versions, with the export's wording for each edit that it holds."""
    result = list(versions)
    for event in exported:
        if place := _position_of(event, versions):
            files = unpack(versions[place].text.decode(), versions[place].markup).files or event.files
            text, markup = pack(Content(event.text, event.parts, files))
            # An export holds only the edited text, so an import stores that as the original too.
            for each in {place, 0 if versions[0].text == versions[place].text else place}:
                result[each] = versions[each]._replace(text=text.encode(), markup=markup)
    return result
