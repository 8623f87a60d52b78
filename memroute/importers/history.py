"""What every format offers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Literal, Protocol

from memroute.events import Event
from memroute.importers.records import Carried

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Skipped:
    """A record that could not be taken as it stands. Neither field holds message text."""

    place: str
    reason: str


Entry = Event | Carried | Skipped


def _none_stored(channel: str, ids: Iterable[str]) -> Mapping[str, bool]:
    return {}


@dataclass(frozen=True)
class Hints:
    """What the operator knows and a file does not say."""

    zone: tzinfo = UTC
    date_order: DateOrder | None = None
    bots: frozenset[str] = frozenset()  # identities, bare ids or display names
    into: str | None = None
    # Which of these ids an earlier import of the chat has used: True for a stored message, False for an erased one.
    stored: Callable[[str, Iterable[str]], Mapping[str, bool]] = _none_stored

    def is_bot(self, identity: str, name: str | None = None) -> bool:
        return not self.bots.isdisjoint(called(identity, name))


def called(identity: str, name: str | None) -> set[str]:
    """The ways in which an operator may name a person or a chat."""
    return {identity, identity.partition(":")[2], name or identity}


@dataclass
class Remarks:
    """What the summary should say of the last reading."""

    left_out: Counter[str] = field(default_factory=Counter)  # on purpose, by kind
    expects_messages: bool = True  # an event file need not hold any
    has_names: bool = True  # without them, its text is no better than what is stored
    notes: set[str] = field(default_factory=set)
    bots: set[str] = field(default_factory=set)  # the operator's own, where met under an id that is not the author's


class History(Protocol):
    format: str
    size: int
    position: int
    remarks: Remarks

    def records(self) -> Iterator[Entry]:
        """Stream the history, the same each time. `position` reaches `size` as the stream ends."""
