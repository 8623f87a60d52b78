"""A fact's confidence and salience, and whether it is archived."""

import math
import threading
from collections import Counter
from collections.abc import Iterable
from functools import cache

from memroute import clock
from memroute.audience.directory import Directory
from memroute.audience.rule import Audience
from memroute.clock import DAY
from memroute.facts.resolve import ResolvedFact
from memroute.facts.statements import claim_of, trust_of
from memroute.facts.viewer import Viewer
from memroute.models import Trust
from memroute.scope import NOTHING
from memroute.store import Connection, statements

BELIEF: dict[Trust, float] = {"correction": 0.95, "statement": 0.7, "inference": 0.5}
ARCHIVED_AFTER = 180 * DAY
_CONFIDENCE_HALF_LIFE, _SALIENCE_HALF_LIFE = 365 * DAY, 90 * DAY
_CONFIDENCE_FLOOR = 0.4  # the share that age alone cannot take
_USES_TO_HALF_SALIENCE = 4


def is_lasting(fact: ResolvedFact) -> bool:
    return any(claim_of(member).lasting for member in fact.members)


def confidence(viewer: Viewer, fact: ResolvedFact) -> float:
    """Each further person who says it removes part of the doubt. One person saying it again removes none."""
    beliefs: dict[frozenset[str], float] = {}
    for member in fact.members:
        person = viewer.person(member.author)
        beliefs[person] = max(beliefs.get(person, 0), BELIEF[trust_of(member)])
    belief = 1 - math.prod(1 - each for each in beliefs.values())
    if not (fact.pinned or is_lasting(fact)):
        freshness = _faded(viewer.moment - fact.members[-1].at, _CONFIDENCE_HALF_LIFE)
        belief *= _CONFIDENCE_FLOOR + (1 - _CONFIDENCE_FLOOR) * freshness
    return belief / (1 + bool(fact.rivals))


def salience(viewer: Viewer, fact: ResolvedFact) -> float:
    """How much a fact is used, from 0 to 1. Saying it again does not raise this."""
    if fact.pinned:
        return 1
    uses = 1 + max(member.uses for member in fact.members)
    last = max(fact.first.at, *(member.used_at for member in fact.members))
    return uses / (uses + _USES_TO_HALF_SALIENCE) * _faded(viewer.moment - last, _SALIENCE_HALF_LIFE)


def is_archived(viewer: Viewer, fact: ResolvedFact) -> bool:
    if fact.status == "expired":
        return True
    last = max(max(member.at, member.used_at) for member in fact.members)
    return viewer.moment - last > ARCHIVED_AFTER and not (fact.pinned or is_lasting(fact))


def _faded(age: int, half_life: int) -> float:
    return math.pow(0.5, max(0, age) / half_life)


class UseCounter:
    """Counts the messages that were shown in answer to something, until the next write.

    A use shows in salience and in what is archived, so it counts only if the message's readers could see the asking.
    """

    def __init__(self) -> None:
        self._times = Counter[tuple[int, int, str | None]]()
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._times)

    def note(self, shown: Iterable[tuple[int, int]], asked_in: str | None) -> None:
        """Each is the key of a message and of its channel. An operator asks in no channel."""
        with self._lock:
            self._times.update({(message, channel, asked_in) for message, channel in shown})

    def take(self) -> Counter[tuple[int, int, str | None]]:
        """Empty the counter. Return how often each message, with its channel, was shown in each asking channel."""
        with self._lock:
            noted, self._times = self._times, Counter()
        return noted

    def save(self, connection: Connection, directory: Directory) -> None:
        """Add the counts to the statements, and start counting afresh."""
        readers = cache(lambda channel: Audience(directory, directory.rooms_by_key[channel], None))

        @cache
        def is_in_sight(channel: int, asked_in: str | None) -> bool:
            if asked_in is None:
                return True
            room = directory.rooms[asked_in]
            return room in readers(channel).room.with_former_ids or readers(channel).reach(room) != NOTHING

        times = Counter[int]()
        for (message, channel, asked_in), count in self.take().items():
            if is_in_sight(channel, asked_in):
                times[message] += count
        statements.note_uses(connection, times, clock.now())
