"""Finds the messages of an export that a channel already holds under other ids."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memroute import clock, events
from memroute.events import Event
from memroute.originals import read_texts
from memroute.services import Services
from memroute.store import Connection, export_queries, messages
from memroute.store.messages import StoredMessage
from memroute.text.tokens import normalise

# WhatsApp's times are cut to the minute, and a bot stamps a message when it arrives.
_TOLERANCE = 90 * clock.SECOND
_PLATFORM_ID = re.compile(r"[0-9.]+")
_TELEGRAM_EXPORT_ID = re.compile(r"(?:[0-9a-f]{8}/)?[0-9]+_-?[0-9]+")
_WHATSAPP_ID = re.compile(r"((?:[0-9a-f]{8}/)?)[0-9]{8}T[0-9]{4}-[0-9a-f]{3}[-.][0-9]+")
_LABEL = re.compile(r"\[[a-z ]+(?::[^\]\n]{0,300})?\]|\[forwarded from [^\]\n]{0,500}\]")


def message_ids_in(entry: object) -> dict[str, str]:
    """By field."""
    return {field: id for field in ("id", "reply_to", "thread", "into") if (id := getattr(entry, field, None))}


def _gist(text: str) -> str:
    """Attachments are labelled differently by each source."""
    return " ".join(normalise(_LABEL.sub(" ", text)).split())


def _may_be_one(exported: str, stored: str) -> bool:
    """Identities can be compared only within a platform, and not where they were made from a name."""
    return exported == stored or "/" in exported + stored or exported.partition(":")[0] != stored.partition(":")[0]


def _is_near(exported: events.Message, at: int, stored: StoredMessage) -> bool:
    """Two exports of one chat have the same clock, so they need no tolerance."""
    one, other = _WHATSAPP_ID.fullmatch(exported.id), _WHATSAPP_ID.fullmatch(stored.id)
    if one and other and one[1] == other[1]:
        return stored.at // clock.MINUTE == at // clock.MINUTE and stored.author == exported.author
    if all(map(_TELEGRAM_EXPORT_ID.fullmatch, (exported.id, stored.id))):
        return stored.at == at
    return abs(stored.at - at) <= _TOLERANCE


class _Earlier(NamedTuple):
    """What a channel held before the import."""

    keys: list[int]  # of the channel under each of its ids
    first: int
    last: int


class Overlap:
    """Two messages are one if they have the same words at about the same time. Each is matched at most once."""

    def __init__(self, services: Services, first_new: int) -> None:
        """Messages with keys from `first_new` on came with this import, or during it."""
        self._services, self._first_new = services, first_new
        self._earlier: dict[str, _Earlier | None] = {}
        self._matched = set[int]()
        self._ids: dict[tuple[str, str], str] = {}  # the stored id, by the export's channel and id
        self._window, self._by_gist = (0, 0), dict[str, list[StoredMessage]]()

    @property
    def count(self) -> int:
        return len(self._ids)

    def without(self, batch: Sequence[Event]) -> list[Event]:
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
            self._window, self._by_gist = window, self._read_around(connection, earlier, window[1] * _TOLERANCE)
        for stored in self._by_gist.get(_gist(message.text), ()):
            # Where both bear the platform's own ids, different ids are different messages.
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

    def _survey(self, connection: Connection, address: str) -> _Earlier | None:
        with self._services.directory(connection) as directory:
            room = directory.rooms.get(address)
            keys = list(dict.fromkeys(each.key for each in [room, *room.with_former_ids])) if room else []
        spans = [span for key in keys if (span := export_queries.span(connection, key))]
        return _Earlier(keys, min(first for first, _ in spans), max(last for _, last in spans)) if spans else None

    def _read_around(self, connection: Connection, earlier: _Earlier, start: int) -> dict[str, list[StoredMessage]]:
        keys = export_queries.around(
            connection, earlier.keys, start - _TOLERANCE, start + 2 * _TOLERANCE, self._first_new
        )
        near = sorted(messages.by_key(connection, keys), key=messages.chronological)
        texts, by_gist = read_texts(connection, self._services.cold, near), defaultdict(list)
        edits = {key: messages.revisions_of(connection, key, [m.id for m in near]) for key in earlier.keys}
        for message in near:
            former = (version.text.decode() for version in edits[message.channel].get(message.id, ()))
            for gist in set(map(_gist, [texts[message.key], *former])):
                by_gist[gist].append(message)
        return by_gist
