"""Asks the index for the few blocks worth reading, and reads what the audience may see of them."""

import heapq
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from memroute.audience.visibility import EVERYTHING
from memroute.clock import DAY
from memroute.index import Hit
from memroute.index.engine import Search
from memroute.router.query import Query
from memroute.router.sight import Sight
from memroute.store import messages, vectors
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage
from memroute.store.vectors import Vectors
from memroute.text import lexicon
from memroute.text.entities import is_entity

# People tell of a day in the days after it.
TOLD_WITHIN = 7 * DAY
SEQUELS, SEQUEL_WITHIN = 3, DAY // 2

_TOKENS_PER_BLOCK = 50
_FEWEST_BLOCKS, _MOST_BLOCKS = 20, 300
_USUAL_BLOCK = 5  # messages
_RARE_ENOUGH_TO_SORT, _RARE_ENOUGH_TO_FOLLOW = 5000, 200  # blocks
_WITHHELD_SHARE = 0.25  # of the best score: weaker matches are not worth an operator's attention


@dataclass
class Gathered:
    messages: dict[int, StoredMessage] = field(default_factory=dict)
    vectors: dict[int, Vectors] = field(default_factory=dict)
    closeness: dict[int, float] = field(default_factory=dict)  # to the question, in standard deviations above chance
    withheld: dict[int, int] = field(default_factory=dict)  # block to channel
    blocks: set[int] = field(default_factory=set)

    @property
    def cosines(self) -> dict[int, float]:
        """The closeness as the cosine that the default model would give."""
        return {key: 0.08 + 0.09 * score for key, score in self.closeness.items()}


class Gatherer:
    def __init__(self, sight: Sight, query: Query, budget: int) -> None:
        self._sight, self._query = sight, query
        self.limit = min(max(_FEWEST_BLOCKS, budget // _TOKENS_PER_BLOCK), _MOST_BLOCKS)
        self.found = Gathered()
        self._vectors_read: set[int] = set()

    def gather(self) -> None:
        sight, query, meaning, limit = self._sight, self._query, self._query.meaning, self.limit
        nearest = meaning.nearest(sight.view, sight.scope, limit) if meaning else None
        weights = query.search_weights(sight)
        best = self._best(weights)
        hits = best[:limit]
        for period in query.question.periods[:3]:
            within = Search(weights, sight.scope, limit // 3, period.start, period.end + TOLD_WITHIN)
            found = sight.search(within) if weights else []
            hits += found + sight.search(within._replace(weights={}, end=period.end, limit=limit // 3 - len(found) + 1))
        if len(hits) >= limit and (rare := self._subject(weights)):
            # The best matches of a much-discussed subject need not be its latest news.
            hits += sight.search(Search({rare: 1}, sight.scope, limit // 6, newest=True))
        self._read(hit.block for hit in hits)
        if nearest:
            self._read_vectors()  # rather than wait
            for keys in nearest.result():
                self._read(self._close_in_meaning(keys))
        if self.has_room:  # blocks are small where chat is slow
            self._read(hit.block for hit in best)
        if self.has_room and (characters := query.characters()):
            self._read(hit.block for hit in sight.search(Search(characters, sight.scope, limit)))
        self._compare_meaning()

    @property
    def has_room(self) -> bool:
        return len(self.found.messages) < _USUAL_BLOCK * self.limit

    def follow(self, best: Iterable[StoredMessage], bridges: Collection[str]) -> bool:
        """One hop: blocks that share an entity with the best messages so far, or come next. False if none is new."""
        sight, before, blocks = self._sight, len(self.found.blocks), list[int]()
        if not self.has_room:  # a name that is everywhere leads nowhere
            bridges = [t for t in bridges if is_entity(t) and 1 < sight.blocks_holding(t) <= _RARE_ENOUGH_TO_FOLLOW]
        if wanted := {term: lexicon.rarity(term) for term in bridges}:
            limit = self.limit // (2 if self.has_room else 6)
            blocks += [hit.block for hit in sight.search(Search(wanted, sight.scope, limit))]
        for message in best if self.has_room else ():  # where blocks are large, what comes next is in them
            blocks += messages.blocks_after(sight.connection, message, message.at + SEQUEL_WITHIN, SEQUELS)
        self._read(blocks)
        self._compare_meaning()
        return len(self.found.blocks) > before

    def _best(self, weights: dict[str, float]) -> list[Hit]:
        """Searching everything first is faster where most is readable, and shows operators what was not."""
        sight, limit = self._sight, self.limit
        wanted = self._query.weights | weights
        if not wanted:
            return []
        everywhere = sight.view.search(Search(wanted, EVERYTHING, 2 * limit))
        readable = []
        for hit in everywhere:
            if sight.scope.touches(hit.channel, hit.first_at, hit.last_at):
                readable.append(hit)
            elif hit.score >= _WITHHELD_SHARE * everywhere[0].score and hit.first_at <= sight.scope.until:
                self.found.withheld[hit.block] = hit.channel
        if len(readable) == len(everywhere) or len(everywhere) < 2 * limit:
            return sight.checked(readable, wanted)
        return sight.search(Search(wanted, sight.scope, 2 * limit))  # hidden blocks took some of the places

    def _subject(self, weights: dict[str, float]) -> str | None:
        named = {term for _, keywords in self._query.names.values() for term in keywords}
        named.update(author_term(identity) for person in self._query.people for identity in person.identities)
        counts = {term: self._sight.blocks_holding(term) for term in weights if term in named}
        return min((t for t in counts if 1 < counts[t] < _RARE_ENOUGH_TO_SORT), key=counts.__getitem__, default=None)

    def _close_in_meaning(self, shortlist: list[int]) -> list[int]:
        """Keep the messages that are nearest by their full vectors, and return the blocks of the very nearest."""
        sight, meaning = self._sight, self._query.meaning
        stored = vectors.of(sight.connection, shortlist)
        closeness = meaning.closeness(stored) if meaning else {}
        nearest = heapq.nlargest(self.limit, closeness, key=closeness.__getitem__)
        found = {message.key: message for message in sight.visible(messages.by_key(sight.connection, nearest))}
        self.found.messages |= found
        self.found.vectors |= {key: stored[key] for key in found}
        self._vectors_read |= found.keys()
        return [found[key].block for key in nearest if key in found][: self.limit // 4]

    def _read(self, blocks: Iterable[int]) -> None:
        sight, found = self._sight, self.found
        new = set(blocks) - found.blocks
        found.blocks |= new
        stored = messages.in_blocks(sight.connection, new)
        readable = sight.visible(stored)
        found.messages.update((message.key, message) for message in readable)
        if len(readable) < len(stored):
            for message in stored:
                is_hidden = message.key not in found.messages and message.at <= sight.scope.until
                if is_hidden and any(f" {term} " in message.terms for term in self._query.weights):
                    found.withheld[message.block] = message.channel

    def _read_vectors(self) -> None:
        unread = self.found.messages.keys() - self._vectors_read
        self._vectors_read |= unread
        self.found.vectors |= vectors.of(self._sight.connection, unread)

    def _compare_meaning(self) -> None:
        if meaning := self._query.meaning:
            self._read_vectors()
            new = {key: data for key, data in self.found.vectors.items() if key not in self.found.closeness}
            self.found.closeness |= meaning.closeness(new)
