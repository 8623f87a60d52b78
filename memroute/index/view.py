"""What one call searches: the index's last commit, and on top the blocks that have changed since."""

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memroute.index.engine import Hit, Search, Snapshot, searchable
from memroute.index.signs import Signs
from memroute.scope import Scope
from memroute.store.blocks import Content

_K1, _B = 1.2, 0.75  # as in both engines


class Fresh(NamedTuple):
    """A block that the engine does not have yet, or has in an older state."""

    channel: int
    first_at: int
    last_at: int
    length: int
    counts: Counter[str]

    @classmethod
    def of(cls, content: Content) -> "Fresh":
        terms = searchable(content).terms.split()
        return cls(content.channel, content.first_at, content.last_at, len(terms), Counter(terms))


class View(NamedTuple):
    snapshot: Snapshot
    fresh: Mapping[int, Fresh]
    usual_length: float
    signs: Signs | None
    model: str

    def size(self, scope: Scope | None = None) -> int:
        """How many blocks there are."""
        if scope is not None and not scope:
            return 0
        fresh = sum(bool(b.length) and (scope is None or scope.touches(*b[:3])) for b in self.fresh.values())
        return self.snapshot.size(scope, frozenset(self.fresh)) + fresh

    def count(self, term: str, scope: Scope | None = None) -> int:
        """How many blocks hold the term. Older versions are left out, so that an answer does not depend on commits."""
        if scope is not None and not scope:
            return 0
        fresh = sum(term in b.counts and (scope is None or scope.touches(*b[:3])) for b in self.fresh.values())
        return self.snapshot.count(term, scope, frozenset(self.fresh)) + fresh

    def search(self, search: Search) -> list[Hit]:
        if search.scope is not None and not search.scope:
            return []
        # Ask for a few more, since some of the engine's may have been replaced.
        more = search._replace(limit=search.limit + min(len(self.fresh), search.limit))
        hits = [hit for hit in self.snapshot.search(more) if hit.block not in self.fresh]
        hits += self._search_fresh(search)
        return heapq.nlargest(search.limit, hits, key=lambda hit: (0 if search.newest else hit.score, hit.last_at))

    def nearest(self, vector: NDArray[np.float32], scope: Scope, limit: int) -> list[int]:
        return self.signs.nearest(vector, scope, limit) if self.signs and scope else []

    def _search_fresh(self, search: Search) -> list[Hit]:
        hits, terms = [], set(search.weights)
        for key, (channel, first_at, last_at, length, counts) in self.fresh.items():
            matched = [term for term in terms if term in counts]
            if not length or (terms and not matched) or last_at < search.start or first_at > search.end:
                continue
            if search.scope is None or search.scope.touches(channel, first_at, last_at):
                norm = _K1 * (1 - _B + _B * length / self.usual_length)
                score = sum(search.weights[t] * (_K1 + 1) * counts[t] / (counts[t] + norm) for t in matched)
                hits.append(Hit(key, channel, first_at, last_at, score))
        return hits
