"""Collects the candidate messages: searches the index by words and by meaning, and reads the blocks found."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from memroute.audience.visibility import EVERYTHING
from memroute.clock import DAY
from memroute.index import Hit
from memroute.index.engine import Search
from memroute.router.query import Query
from memroute.router.read_context import ReadContext
from memroute.scope import Scope
from memroute.store import messages, vectors
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage
from memroute.store.vectors import Vectors

# People often talk about a day during the week after it.
TOLD_WITHIN = 7 * DAY

_TOKENS_PER_BLOCK = 50
_FEWEST_BLOCKS, _MOST_BLOCKS = 20, 300
_USUAL_BLOCK = 5  # messages
# Times the limit: blocks found by words, and single messages found by meaning. The latter find more for each row read.
_BY_WORDS, _BY_MEANING, _BY_MEANING_AT_HOME = 0.6, 2, 3
_RARE_ENOUGH_TO_SORT = 5000  # blocks
_WITHHELD_SHARE = 0.25  # of the best score: weaker matches are not worth an operator's attention

_OWN_BLOCKS, _COLLEAGUES_BLOCKS = 40, 80
_MOST_COLLEAGUES = 12
_HALF_LIFE = 45 * DAY


class SpeakerActivity(NamedTuple):
    """Where the speaker has written lately, and with whom. In a large history, most answers are found there."""

    own: dict[int, float]  # by channel, the speaker's latest blocks; each counts for less the older it is
    colleagues: list[str]  # the others who wrote in those blocks
    of_colleagues: dict[int, float]

    @property
    def channels(self) -> frozenset[int]:
        """The channels in which the speaker or their colleagues have written lately."""
        return frozenset(self.own.keys() | self.of_colleagues.keys())


def read_activity(reader: ReadContext) -> SpeakerActivity:
    """Read the speaker's activity from their latest visible blocks."""
    own = _latest_blocks(reader, reader.speaker, _OWN_BLOCKS)
    if not own:
        return SpeakerActivity({}, [], {})
    authors = messages.authors_in_blocks(reader.connection, [hit.block for hit in own if reader.is_whole(hit)])
    others = sorted(authors.keys() - reader.speaker, key=lambda author: (-authors[author], author))
    theirs = _latest_blocks(reader, others[:_MOST_COLLEAGUES], _COLLEAGUES_BLOCKS)
    return SpeakerActivity(_by_channel(own, reader.at), others, _by_channel(theirs, reader.at))


def _latest_blocks(reader: ReadContext, authors: Iterable[str], limit: int) -> list[Hit]:
    terms = dict.fromkeys(map(author_term, authors), 1.0)
    return reader.search(Search(terms, reader.scope, limit, newest=True)) if terms else []


def _by_channel(hits: Iterable[Hit], now: int) -> dict[int, float]:
    totals = defaultdict[int, float](float)
    for hit in hits:
        totals[hit.channel] += 0.5 ** (max(now - hit.last_at, 0) / _HALF_LIFE)
    return totals


@dataclass
class Candidates:
    """The visible messages found so far, and the blocks that matched but may not be shown."""

    messages: dict[int, StoredMessage] = field(default_factory=dict)
    vectors: dict[int, Vectors] = field(default_factory=dict)
    closeness: dict[int, float] = field(default_factory=dict)  # to the question, in standard deviations above chance
    withheld: dict[int, int] = field(default_factory=dict)  # block to channel
    blocks: set[int] = field(default_factory=set)


class CandidateSearch:
    """Fills `found` for one query. A larger budget reads more blocks."""

    def __init__(self, reader: ReadContext, query: Query, budget: int) -> None:
        self._reader, self._query = reader, query
        self.limit = min(max(_FEWEST_BLOCKS, budget // _TOKENS_PER_BLOCK), _MOST_BLOCKS)
        self.found = Candidates()
        self._vectors_read: set[int] = set()

    def gather(self) -> None:
        """Search the whole scope by words, by the question's dates and by meaning."""
        reader, query, meaning, limit = self._reader, self._query, self._query.meaning, self.limit
        nearest = meaning.nearest(reader.view, reader.scope, limit) if meaning else None
        weights = query.search_weights(reader)
        best = self._best(weights)
        hits = best[: int(_BY_WORDS * limit)]
        for period in query.question.periods[:3]:
            within = Search(weights, reader.scope, limit // 3, period.start, period.end + TOLD_WITHIN)
            found = reader.search(within) if weights else []
            hits += found + reader.search(
                within._replace(weights={}, end=period.end, limit=limit // 3 - len(found) + 1)
            )
        if len(best) >= limit and (rare := self._subject(weights)):
            # The best matches of a much-discussed subject need not be its latest news.
            hits += reader.search(Search({rare: 1}, reader.scope, limit // 6, newest=True))
        self._read(hit.block for hit in hits)
        if nearest:
            self._read_vectors()  # while the other thread searches
            for keys in nearest.result():
                self._add_nearest(keys, _BY_MEANING * limit)
        if self.has_room:  # in a quiet chat, blocks are small, so read more of them
            self._read(hit.block for hit in best)
        if self.has_room and nearest and reader.blocks <= _USUAL_BLOCK * limit:  # or all, if meaning can rank them
            self._read(hit.block for hit in reader.search(Search({}, reader.scope, reader.blocks)))
        if self.has_room and (characters := query.characters()):
            self._read(hit.block for hit in reader.search(Search(characters, reader.scope, limit)))

    @property
    def has_room(self) -> bool:
        """Whether so few messages were found that it is cheap to read more."""
        return len(self.found.messages) < _USUAL_BLOCK * self.limit

    def gather_in(self, channels: frozenset[int]) -> None:
        """Search these channels by themselves, so that the rest of a large history cannot crowd them out."""
        reader, query = self._reader, self._query
        scope = reader.scope.only(channels)
        nearest = query.meaning.nearest(reader.view, scope, self.limit) if query.meaning else None
        if weights := query.search_weights(reader):
            self._read(hit.block for hit in reader.search(Search(weights, scope, int(_BY_WORDS * self.limit))))
        for keys in nearest.result() if nearest else ():
            self._add_nearest(keys, _BY_MEANING_AT_HOME * self.limit)

    def gather_like(self, message: StoredMessage, scope: Scope) -> None:
        """Add the later messages that are nearest in meaning to this one, since one of them may replace it."""
        stored, meaning, reader = self.found.vectors.get(message.key), self._query.meaning, self._reader
        if stored is None or meaning is None:
            return
        vector = np.frombuffer(stored.data, np.int8)[: meaning.embedders[0].dimensions].astype(np.float32)
        keys = set(reader.view.nearest(vector, scope, self.limit, stored.model)) - self.found.messages.keys()
        self.add(each for each in reader.visible(messages.by_key(reader.connection, keys)) if each.at > message.at)

    def add(self, visible: Iterable[StoredMessage], blocks: Iterable[int] = ()) -> None:
        """Add these messages, which must be visible, and the visible messages of these blocks."""
        self.found.messages.update((message.key, message) for message in visible)
        self._read(blocks)

    def compare_meaning(self) -> None:
        """Work out how close in meaning each message is that was found since the last call."""
        if meaning := self._query.meaning:
            self._read_vectors()
            new = {key: data for key, data in self.found.vectors.items() if key not in self.found.closeness}
            self.found.closeness |= meaning.closeness(new)

    def _best(self, weights: dict[str, float]) -> list[Hit]:
        """Return the best blocks by words.

        The whole store is searched first. That is faster where most of it is readable, and finds what was withheld.
        """
        reader, limit = self._reader, self.limit
        wanted = self._query.weights | weights
        if not wanted:
            return []
        everywhere = reader.view.search(Search(wanted, EVERYTHING, 2 * limit))
        readable = []
        for hit in everywhere:
            if reader.scope.touches(hit.channel, hit.first_at, hit.last_at):
                readable.append(hit)
            elif hit.score >= _WITHHELD_SHARE * everywhere[0].score and hit.first_at <= reader.scope.until:
                self.found.withheld[hit.block] = hit.channel
        checked = reader.checked(readable, wanted)
        self._read_visible({hit.block for hit in readable} - {hit.block for hit in checked})
        if len(readable) == len(everywhere) or len(everywhere) < 2 * limit:
            return checked
        return reader.search(Search(wanted, reader.scope, 2 * limit))  # hidden blocks took some of the places

    def _subject(self, weights: dict[str, float]) -> str | None:
        named = {term for _, keywords in self._query.names.values() for term in keywords}
        named.update(author_term(identity) for person in self._query.people for identity in person.identities)
        counts = {term: self._reader.blocks_holding(term) for term in weights if term in named}
        return min((t for t in counts if 1 < counts[t] < _RARE_ENOUGH_TO_SORT), key=counts.__getitem__, default=None)

    def _add_nearest(self, shortlist: list[int], count: int) -> None:
        """Add the `count` messages that are nearest by their full vectors, and the blocks of the very nearest."""
        reader, meaning, found = self._reader, self._query.meaning, self.found
        stored = {key: found.vectors[key] for key in shortlist if key in found.vectors}
        stored |= vectors.of(reader.connection, set(shortlist) - stored.keys())
        closeness = meaning.closeness(stored) if meaning else {}
        nearest = heapq.nlargest(count, closeness, key=closeness.__getitem__)
        self.add(reader.visible(messages.by_key(reader.connection, set(nearest) - found.messages.keys())))
        nearest = [key for key in nearest if key in found.messages]
        found.vectors |= {key: stored[key] for key in nearest}
        found.closeness |= {key: closeness[key] for key in nearest}
        self._vectors_read.update(nearest)
        self._read(found.messages[key].block for key in nearest[: self.limit // 4])

    def _read(self, blocks: Iterable[int]) -> None:
        new = set(blocks) - self.found.blocks
        self.found.blocks |= new
        self.found.messages.update((message.key, message) for message in self._read_visible(new))

    def _read_visible(self, blocks: set[int]) -> list[StoredMessage]:
        """Return the blocks' visible messages. Note for the explanation each block where a hidden one matches."""
        stored = messages.in_blocks(self._reader.connection, blocks)
        readable = self._reader.visible(stored)
        for message in set(stored).difference(readable) if len(readable) < len(stored) else ():
            if message.at <= self._reader.scope.until and any(f" {t} " in message.terms for t in self._query.weights):
                self.found.withheld[message.block] = message.channel
        return readable

    def _read_vectors(self) -> None:
        unread = self.found.messages.keys() - self._vectors_read
        self._vectors_read |= unread
        self.found.vectors |= vectors.of(self._reader.connection, unread)
