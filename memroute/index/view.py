"""What one call searches: the index's last commit, and on top the blocks that have changed since."""

import heapq
from typing import NamedTuple

from memroute.extract.embedding import Vector
from memroute.index.engine import Hit, Search, Snapshot
from memroute.index.overlay import Overlay
from memroute.index.signs import Signs
from memroute.scope import Scope


class View(NamedTuple):
    snapshot: Snapshot
    fresh: Overlay
    usual_length: float
    signs: Signs | None
    model: str

    def size(self, scope: Scope | None = None) -> int:
        """How many blocks there are."""
        if scope is not None and not scope:
            return 0
        return self.snapshot.size(scope, self.fresh.keys) + self.fresh.size(scope)

    def count(self, term: str, scope: Scope | None = None) -> int:
        """How many blocks hold the term. Older versions are left out, so that an answer does not depend on commits."""
        if scope is not None and not scope:
            return 0
        return self.snapshot.count(term, scope, self.fresh.keys) + self.fresh.count(term, scope)

    def search(self, search: Search) -> list[Hit]:
        if search.scope is not None and not search.scope:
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
