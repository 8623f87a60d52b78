"""The scope and the times of a fact query."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from memroute.audience.directory import Room
from memroute.audience.visibility import expired_keys, is_statement_visible
from memroute.facts.channel_groups import ChannelGroups
from memroute.masking import Masker
from memroute.scope import Scope
from memroute.store import Connection
from memroute.store.statements import Statement


@dataclass(frozen=True)
class Viewer:
    """Who asks for facts, and about when. `scope.until` limits what had been said, and `as_of` what held."""

    connection: Connection
    masker: Masker
    scope: Scope  # `EVERYTHING` for an operator
    person: Callable[[str], frozenset[str]]  # the identities that this viewer knows to be linked with one
    now: int
    as_of: int | None = None
    groups: ChannelGroups | None = None  # for an operator
    _visible: dict[int, bool] = field(default_factory=dict)  # by statement

    def sees(self, statement: Statement) -> bool:
        """Whether the statement may be shown."""
        if statement.key not in self._visible:
            self._visible[statement.key] = is_statement_visible(self.connection, self.scope, statement, self._expired)
        return self._visible[statement.key]

    @cached_property
    def _expired(self) -> frozenset[int]:
        return expired_keys(self.connection)

    def among(self, statements: Iterable[Statement]) -> Iterator[Statement]:
        """Those that may be shown."""
        return filter(self.sees, statements)

    def has_begun(self, held_from: int, said_at: int) -> bool:
        """Whether a value has taken effect at the moment that is asked about."""
        if self.as_of is not None:
            return held_from <= self.as_of
        return held_from <= max(said_at, self.moment)  # a platform's clock may be ahead of ours

    @property
    def channels(self) -> list[int] | None:
        """Where to look for statements; None for everywhere."""
        return None if self.scope.is_unrestricted else [*self.scope.whole, *self.scope.partial]

    @property
    def moment(self) -> int:
        """The moment that is asked about."""
        return min(self.now, self.scope.until) if self.as_of is None else self.as_of


def is_alone_in(room: Room, person: frozenset[str]) -> bool:
    """Only there may a card join a person's identities, since nobody else learns of the link."""
    room = room.successor or room
    return room.readers == "members" and person.issuperset(room.joined)
