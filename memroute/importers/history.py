"""What every format offers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from memroute.events import Event


@dataclass(frozen=True)
class Skipped:
    """A record that could not be taken as it stands. Neither field holds message text."""

    place: str
    reason: str


class History(Protocol):
    format: str
    size: int
    position: int

    def records(self) -> Iterator[Event | Skipped]:
        """Stream the history, the same each time. `position` reaches `size` as the stream ends."""
