"""What one call searches: the index's last commit, and on top of it the blocks that have changed since."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from memroute.index.engine import Hit, Search, Snapshot, searchable
from memroute.index.vector_index import VectorIndex
from memroute.scope import Scope
from memroute.store.blocks import IndexedBlock
from memroute.text.embedding import Vector

_K1, _B = 1.2, 0.75  # as in both engines


class _Block(NamedTuple):
    key: int
    channel: int
    first_at: int
    last_at: int
    length: int

    def is_in(self, scope: Scope) -> bool:
        return scope.touches(self.channel, self.first_at, self.last_at)


class Overlay:
    """One moment of them. Later moments add to the same lists of terms, and each passes over what is not its own."""

    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}
        self._holders: defaultdict[str, list[tuple[_Block, int]]] = defaultdict(list)
        self.keys = frozenset[int]()

    def with_changes(self, contents: Iterable[IndexedBlock]) -> "Overlay":
        later = Overlay()
        later._blocks, later._holders = dict(self._blocks), self._holders
        for content in contents:
            terms = searchable(content).terms.split()
            block = later._blocks[content.key] = _Block(*content[:4], len(terms))
            for term, times in Counter(terms).items():
                later._holders[term].append((block, times))
        later.keys = frozenset(later._blocks)
        return later

    def size(self, scope: Scope) -> int:
        return sum(block.is_in(scope) for block in self._blocks.values() if block.length)

    def count(self, term: str, scope: Scope) -> int:
        return sum(block.is_in(scope) for block, _ in self._holding(term)) if term in self._holders else 0

    def search(self, search: Search, usual_length: float) -> list[Hit]:
        scores = {} if search.weights else {block: 0.0 for block in self._blocks.values() if block.length}
        for term, weight in search.weights.items():
            for block, times in self._holding(term):
                norm = _K1 * (1 - _B + _B * block.length / usual_length)
                scores[block] = scores.get(block, 0) + weight * (_K1 + 1) * times / (times + norm)
        return [
            Hit(*block[:4], score)
            for block, score in scores.items()
            if block.last_at >= search.start and block.first_at <= search.end and block.is_in(search.scope)
        ]

    def _holding(self, term: str) -> Iterator[tuple[_Block, int]]:
        return (each for each in self._holders.get(term, ()) if self._blocks.get(each[0].key) is each[0])


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    fresh: Overlay
    usual_length: float
    signs: VectorIndex | None
    model: str

    def size(self, scope: Scope) -> int:
        """How many blocks there are."""
        if not scope:
            return 0
        return self.snapshot.size(scope, self.fresh.keys) + self.fresh.size(scope)

    def count(self, term: str, scope: Scope) -> int:
        """How many blocks hold the term. Older versions are left out, so that an answer does not depend on commits."""
        if not scope:
            return 0
        return self.snapshot.count(term, scope, self.fresh.keys) + self.fresh.count(term, scope)

    def search(self, search: Search) -> list[Hit]:
        if not search.scope:
            return []
        # Ask for a few more, since some of the engine's may have been replaced.
        more = search._replace(limit=search.limit + min(len(self.fresh.keys), search.limit))
        hits = [hit for hit in self.snapshot.search(more) if hit.block not in self.fresh.keys]
        hits += self.fresh.search(search, self.usual_length)
        return heapq.nlargest(search.limit, hits, key=lambda hit: (0 if search.newest else hit.score, hit.last_at))

    def nearest(self, vector: Vector, scope: Scope, limit: int, model: int) -> list[int]:
        return self.signs.nearest(vector, scope, limit, model) if self.signs and scope else []

    def models_in(self, scope: Scope) -> list[int]:
        """The models that made the vectors in the scope's channels."""
        return self.signs.models_in(scope) if self.signs else []
