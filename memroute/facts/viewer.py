"""Whose eyes the facts are seen through, and when."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from memroute.audience.directory import Room
from memroute.audience.visibility import visible
from memroute.clock import END
from memroute.masking import Masker
from memroute.prompting import ASSISTANT
from memroute.scope import Scope
from memroute.store import Connection, messages
from memroute.store.rulings import Ruling
from memroute.store.statements import Origin, Statement


@dataclass(frozen=True)
class Viewer:
    connection: Connection
    masker: Masker
    scope: Scope | None  # None for an operator. Its `until` is not read: the two times below stand in for it
    person: Callable[[str], frozenset[str]]
    now: int
    as_of: int | None = None  # what held then, by all that is known
    known_at: int = END  # what had been said by then
    _sees_source: dict[int, bool] = field(default_factory=dict)  # by the message of a given fact

    def sees(self, statement: Statement) -> bool:
        """A statement draws only on messages of one channel, so the earliest of them decides."""
        if statement.origin == Origin.NOTED and self.scope is not None:
            # Nobody knows what the model drew on, so no grant carries its note.
            return self.scope.reach(statement.channel).replies_since <= statement.at <= self.known_at
        is_read = statement.at <= self.known_at and self.reads(statement.channel, statement.first_at)
        if not (is_read and statement.given) or self.scope is None:
            return is_read
        if statement.message not in self._sees_source:  # it may correct a fact of another channel
            found = messages.by_key(self.connection, [statement.message])
            self._sees_source[statement.message] = bool(visible(self.connection, replace(self.scope, until=END), found))
        return self._sees_source[statement.message]

    def heeds(self, ruling: Ruling) -> bool:
        if ruling.author == ASSISTANT and ruling.within is not None and self.scope is not None:
            return self.scope.reach(ruling.within).replies_since <= ruling.at <= self.known_at  # like its notes
        return ruling.at <= self.known_at and (ruling.within is None or self.reads(ruling.within, ruling.at))

    def reads(self, channel: int, at: int) -> bool:
        return self.scope is None or self.scope.reach(channel).since <= at

    def among(self, statements: Iterable[Statement]) -> Iterator[Statement]:
        return filter(self.sees, statements)

    def has_begun(self, held_from: int, said_at: int) -> bool:
        if self.as_of is not None:
            return held_from <= self.as_of
        return held_from <= max(said_at, self.moment)  # a platform's clock may be ahead of ours

    @property
    def channels(self) -> list[int] | None:
        """Where to look for what they may see; None for everywhere."""
        return None if self.scope is None else [*self.scope.whole, *self.scope.partial]

    @property
    def moment(self) -> int:
        return min(self.now, self.known_at) if self.as_of is None else self.as_of


def is_alone_in(room: Room, person: frozenset[str]) -> bool:
    """Only there may a card join a person's identities, since nobody else learns of the link."""
    room = room.successor or room
    return room.readers == "members" and person.issuperset(room.joined)
