"""What one reply may read. Only `audience/` makes a scope; indexes and the router obey it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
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
    """Channels, by key, and the times in each that may be read. The default allows nothing."""

    whole: frozenset[int] = frozenset()
    partial: Mapping[int, Reach] = field(default_factory=dict)
    until: int = END
    is_unrestricted: bool = False  # every channel, though it lists none

    def __bool__(self) -> bool:
        return self.is_unrestricted or bool(self.whole or self.partial)

    def __len__(self) -> int:
        return len(self.whole) + len(self.partial)

    def reach(self, channel: int) -> Reach:
        return WHOLE if self.is_unrestricted or channel in self.whole else self.partial.get(channel, NOTHING)

    def only(self, channels: Collection[int]) -> "Scope":
        """The same scope, without any other channel."""
        whole = frozenset(key for key in channels if self.reach(key) == WHOLE)
        return Scope(whole, {key: self.partial[key] for key in channels if key in self.partial}, self.until)

    def up_to(self, moment: int) -> "Scope":
        """The same scope, without what was said after `moment`."""
        return replace(self, until=min(moment, self.until))

    def touches(self, channel: int, first_at: int, last_at: int) -> bool:
        """Whether any moment of this span may be read."""
        return first_at <= self.until and (channel in self.whole or last_at >= self.reach(channel).since)
