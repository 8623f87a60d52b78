"""What one reply may draw on. The audience rule makes a scope; indexes and the router obey it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from memroute.clock import BEGINNING, END


class Reach(NamedTuple):
    """How far back one channel may be read."""

    since: int
    # Earlier messages are open through a grant alone, which carries a reply of the bot's
    # only if all that the reply drew on is visible too.
    replies_since: int


WHOLE = Reach(BEGINNING, BEGINNING)
NOTHING = Reach(END, END)


@dataclass(frozen=True, eq=False)
class Scope:
    whole: frozenset[int] = frozenset()
    partial: Mapping[int, Reach] = field(default_factory=dict)
    until: int = END

    def __len__(self) -> int:
        return len(self.whole) + len(self.partial)

    def reach(self, channel: int) -> Reach:
        return WHOLE if channel in self.whole else self.partial.get(channel, NOTHING)

    def touches(self, channel: int, first_at: int, last_at: int) -> bool:
        """Whether any moment of this span may be read."""
        return first_at <= self.until and (channel in self.whole or last_at >= self.reach(channel).since)
