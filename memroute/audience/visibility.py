"""Makes scopes from the directory, and checks each message against a scope before it is shown."""

import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from memroute import clock, events
from memroute.audience.directory import Directory, Room
from memroute.audience.rule import Audience, Obstacle, obstacle, reads_since
from memroute.audience.scope_limits import apply_token_limit, is_withheld, restrict
from memroute.clock import BEGINNING, END
from memroute.prompting import ASSISTANT
from memroute.scope import Reach, Scope
from memroute.store import Connection, changes, channels, messages, provenance
from memroute.store.messages import StoredMessage
from memroute.store.rulings import RulingRow
from memroute.store.statements import Statement, StatementOrigin

_DEEPEST_REPLY_CHAIN = 200

# For operators, and for look-ups in the index whose results are checked afterwards. It is never a default.
EVERYTHING = Scope(is_unrestricted=True)


class AccessChecker:
    """Keeps the directory up to date with the store, and makes and caches the scopes. It is thread-safe."""

    def __init__(self) -> None:
        self._directory = Directory()
        self._lock = threading.RLock()
        self._version = self._last_room = self._last_change = 0
        self._applied_until: dict[str, int] = {}
        self._audience = lru_cache(maxsize=16)(self._work_out_audience)
        self._scope = lru_cache(maxsize=128)(self._work_out_scope)
        self._obstacle = lru_cache(maxsize=1024)(self._work_out_obstacle)

    @contextmanager
    def directory(self, connection: Connection, version: int) -> Iterator[Directory]:
        """Lock and yield the directory, after updating it to at least `version` of the store."""
        with self._lock:
            if version > self._version:
                self._follow(connection)
                self._version = version
            yield self._directory

    def copy(self, connection: Connection, version: int) -> "AccessChecker":
        """A checker with a directory of its own, which can follow a transaction that may yet be rolled back."""
        twin = AccessChecker()
        with self.directory(connection, version) as directory:
            twin._directory, twin._applied_until = directory.copy(), dict(self._applied_until)
            twin._version, twin._last_room, twin._last_change = self._version, self._last_room, self._last_change
        return twin

    def room(self, key: int) -> Room:
        """Look up a channel by its key. Call `directory` first, so that recently added channels are known."""
        return self._directory.rooms_by_key[key]

    def person(self, identity: str) -> frozenset[str]:
        with self._lock:
            return self._directory.person(identity)

    def scope(self, connection: Connection, version: int, channel: str, speaker: str | None) -> Scope:
        """Everything that may be shown when `speaker` is answered in `channel`; without one, to all its readers."""
        with self.directory(connection, version) as directory:
            room = directory.rooms.get(channel)
            if room is None or room.is_closed:
                return Scope()
            room = room.successor or room
            scope = self._scope(room.address, speaker and self._if_unlisted(room, speaker))
            if not speaker and not self._audience(room.address, None).is_listed:
                # Where nobody can list the readers, a channel still reads itself.
                scope = replace(scope, whole=scope.whole | {each.key for each in room.with_former_ids})
            own = {
                each.key: own_reach(connection, directory, each, speaker, scope.reach(each.key))
                for each in room.with_former_ids
                if speaker and each.key not in scope.whole
            }
            scope = apply_token_limit(replace(scope, partial={**scope.partial, **own}) if own else scope, directory)
            return restrict(scope, channel, speaker, version)

    def operator_scope(self, connection: Connection, version: int, keys: Iterable[int] | None) -> Scope:
        """These channels, or with None every channel, whoever reads them. A token's limit still applies."""
        with self.directory(connection, version) as directory:
            return apply_token_limit(Scope(frozenset(directory.rooms_by_key if keys is None else keys)), directory)

    def obstacle(self, channel: str, speaker: str, source: int) -> Obstacle:
        """Why a channel is wholly or partly outside that scope."""
        if is_withheld(source):
            return Obstacle("unconfirmed-readers", "no adapter could confirm who reads there, or who reads here", "")
        with self._lock:
            room = self._directory.rooms.get(channel)
            return self._obstacle(channel, self._if_unlisted(room, speaker) if room else speaker, source)

    def _if_unlisted(self, room: Room, speaker: str) -> str | None:
        """The speaker, or None if they are a listed reader.

        Listed readers all have the same audience, so they share one cache entry.
        """
        room = room.successor or room
        is_listed = speaker in room.joined or (room.team and speaker in self._directory.teams.get(room.team, ()))
        return None if is_listed else speaker

    def _work_out_audience(self, channel: str, unlisted_speaker: str | None) -> Audience:
        return Audience(self._directory, self._directory.rooms.get(channel) or Room(0, channel), unlisted_speaker)

    def _work_out_obstacle(self, channel: str, unlisted_speaker: str | None, source: int) -> Obstacle:
        return obstacle(self._audience(channel, unlisted_speaker), self.room(source))

    def _work_out_scope(self, channel: str, unlisted_speaker: str | None) -> Scope:
        return self._audience(channel, unlisted_speaker).scope()

    def _follow(self, connection: Connection) -> None:
        for key, address in channels.after(connection, self._last_room):
            self._directory.add_room(key, address)
            self._last_room = key
            self._audience.cache_clear()  # it may hold a placeholder for this channel
        new = changes.after(connection, self._last_change)
        if not new:
            return
        for cache in (self._audience, self._scope, self._obstacle):
            cache.cache_clear()
        overtaken = {change.subject for change in new if change.at < self._applied_until.get(change.subject, BEGINNING)}
        replay = [change for change in new if change.subject not in overtaken]
        for subject in overtaken:
            replay += changes.about(connection, subject)
        for subject in overtaken:
            self._directory.reset(subject)
        for change in replay:
            if isinstance(change.event, events.AudienceEvent):
                self._directory.apply(change.event, change.at)
                self._applied_until[change.subject] = change.at
        self._last_change = max(change.key for change in new)


def own_reach(connection: Connection, directory: Directory, source: Room, speaker: str, reach: Reach) -> Reach:
    """How far back a channel shows itself to a speaker, under one of its ids. `reach` is what the rule alone gives."""
    room = source.successor or source
    since = _own_history_since(connection, directory, room, speaker)
    if source is not room and since == BEGINNING and not room.history == source.history == "full":
        since = _former_history_since(connection, directory, source, speaker)
    return Reach(min(since, reach.since), min(since, reach.replies_since))


def _former_history_since(connection: Connection, directory: Directory, former: Room, speaker: str) -> int:
    """From when the speaker may read what was said under a former id that hid its history from newcomers.

    The former id's member list may be incomplete, so only someone known to have joined later is refused outright.
    """
    person, now = directory.person(speaker), former.present
    came_later = any(now.joined.get(identity, BEGINNING) > BEGINNING or identity in now.left for identity in person)
    if came_later and person.isdisjoint(former.joined):
        return END
    return _own_history_since(connection, directory, former, speaker)


def _own_history_since(connection: Connection, directory: Directory, room: Room, speaker: str) -> int:
    person = directory.person(speaker)
    if room.history == "full" or (room.team and room.team in directory.teams_of(person)):
        return BEGINNING
    if (joined := reads_since(room, person)) != END:
        return joined
    absences = [room.left[identity] for identity in person if identity in room.left]
    if room.readers != "open" and room.declared_at is not None:
        absences.append(room.declared_at)
    if not absences:
        return BEGINNING
    # We missed their join. They had joined by the time of their first message after they were last known to be absent.
    spoke = messages.first_spoke(connection, room.key, person, max(absences))
    return END if spoke is None else spoke


def visible(connection: Connection, scope: Scope, found: Sequence[StoredMessage]) -> list[StoredMessage]:
    """The messages that the scope allows. Everything that is shown passes through here."""
    whole, until, now = scope.whole, scope.until, clock.now()
    current = (m for m in found if m.at <= until and (m.expires_at is None or m.expires_at > now))
    return [m for m in current if (m.channel in whole and not _is_correction(m)) or _allowed(connection, scope, m)]


def expired_keys(connection: Connection) -> frozenset[int]:
    """The messages that their platform has deleted by now, and that wait to be erased here."""
    return frozenset(message.key for message in messages.expired(connection, clock.now()))


def is_statement_visible(connection: Connection, scope: Scope, statement: Statement, expired: Container[int]) -> bool:
    """A statement draws only on messages of one channel, so the earliest of them decides. See `expired_keys`."""
    if statement.message in expired:
        return False
    reach = scope.reach(statement.channel)
    if statement.origin == StatementOrigin.NOTED:  # nobody knows what the model drew on, so no grant covers its note
        return reach.replies_since <= statement.at <= scope.until
    if not (reach.since <= statement.first_at and statement.at <= scope.until):
        return False
    if statement.given and not scope.is_unrestricted:  # it may correct a fact of another channel
        return bool(visible(connection, scope, messages.by_key(connection, [statement.message])))
    return True


def is_ruling_visible(scope: Scope, ruling: RulingRow) -> bool:
    """A ruling holds for those who may read where it was made. An operator's is made nowhere, and holds for all."""
    if ruling.within is None:
        return ruling.at <= scope.until
    reach = scope.reach(ruling.within)
    return (reach.replies_since if ruling.author == ASSISTANT else reach.since) <= ruling.at <= scope.until


def with_hindsight(scope: Scope) -> Scope:
    """The same channels with no end time, since what was said later may tell what held at an earlier moment."""
    return replace(scope, until=END)


def _is_correction(message: StoredMessage) -> bool:
    """A person's correction of another channel's fact repeats its subject, so it is shown only where that fact is."""
    return message.traced and not message.assistant


def _allowed(connection: Connection, scope: Scope, message: StoredMessage) -> bool:
    seen, layer = {message.key}, [message]
    for _ in range(_DEEPEST_REPLY_CHAIN):
        need_sources = []
        for each in layer:
            reach = scope.reach(each.channel)
            if each.at < reach.since:
                return False
            if _is_correction(each) or (each.assistant and each.at < reach.replies_since):
                if not each.traced:
                    return False
                need_sources.append(each.key)
        if not need_sources:
            return True
        cited = provenance.sources(connection, provenance.Kind.REPLY, need_sources)
        keys = {key for sources in cited.values() for key in sources} - seen
        seen |= keys
        layer = messages.by_key(connection, keys)
        if len(layer) < len(keys):  # a source was erased, so we no longer know what its own sources were
            return False
    return False
