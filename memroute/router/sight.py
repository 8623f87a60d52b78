"""One call's view of the memory: a moment of the store and the index, and the scope that limits both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from memroute.audience.gate import Gate, visible
from memroute.index import View
from memroute.scope import Scope
from memroute.store import Connection
from memroute.store.messages import Stored

# Counting within a scope costs more with each channel, and a wide scope's counts are near the whole's.
_MOST_CHANNELS_COUNTED = 64


@dataclass
class Sight:
    connection: Connection
    view: View
    gate: Gate
    scope: Scope
    channel: int | None  # where the reply goes; None if nothing is known of that channel
    speaker: frozenset[str]  # with their linked identities
    at: int
    _counts: dict[str, int] = field(default_factory=dict)

    @cached_property
    def here(self) -> list[int]:
        """The channel that the reply goes to, under each id that it has had, oldest first."""
        return [] if self.channel is None else [room.key for room in self.gate.room(self.channel).lineage]

    def visible(self, found: Sequence[Stored]) -> list[Stored]:
        return visible(self.connection, self.scope, found)

    def blocks_holding(self, term: str) -> int:
        if term not in self._counts:
            self._counts[term] = self.view.count(term, self._counted_scope)
        return self._counts[term]

    @cached_property
    def blocks(self) -> int:
        return self.view.size(self._counted_scope)

    @property
    def _counted_scope(self) -> Scope | None:
        return self.scope if len(self.scope) <= _MOST_CHANNELS_COUNTED else None
