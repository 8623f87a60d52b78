"""What speaks for each candidate message: its words, its meaning and its place in the conversation."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memroute.clock import DAY
from memroute.extract import embedding, lexicon
from memroute.extract.entities import is_entity
from memroute.extract.tokens import UNSPACED, Trait
from memroute.router.gathering import TOLD_WITHIN, Gathered
from memroute.router.query import Query, weigh
from memroute.router.sight import Sight
from memroute.store.messages import Stored

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_LENGTH_PENALTY = 0.3
_PREFIX = 4
_MOST_FRAGMENTS = 30
_MOST_BRIDGES = 8
_TINY = 1e-9


class Signals:
    """Columns over the candidates, which are in order of time."""

    def __init__(self, sight: Sight, query: Query, found: Gathered, leave_out: Collection[int]) -> None:
        self._sight, self._query, self._vectors = sight, query, found.vectors
        self.messages = sorted(
            (m for m in found.messages.values() if m.key not in leave_out), key=lambda m: (m.at, m.key)
        )
        self._terms = [message.terms for message in self.messages]
        count = len(self.messages)
        # Position `count` stands for "no such neighbour"; see `_beside`.
        positions = {message.key: position for position, message in enumerate(self.messages)}
        self._before = np.array([positions.get(m.previous, count) for m in self.messages] + [count])
        self._after = np.full(count + 1, count)
        self._after[self._before[count - 1 :: -1]] = np.arange(count - 1, -1, -1)
        self._after[count] = count
        self._topics = np.unique([message.topic for message in self.messages], return_inverse=True)[1]
        self._traits = np.array([message.traits for message in self.messages], dtype=np.int64)
        self._sizes = np.array([message.size for message in self.messages], dtype=np.float64)
        self._times = np.array([message.at for message in self.messages], dtype=np.int64)
        self.weights = np.array(list(query.weights.values()), dtype=np.float64)
        self.holds = np.zeros((count, len(self.weights)), dtype=bool)
        for column, term in enumerate(query.weights):
            self.holds[:, column] = self._holding([term, *query.synonyms.get(term, ())])
        self._brevity = 1 / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * np.sqrt(self._sizes / 100 + 0.25))
        self.words = _relative(self.holds @ self.weights * self._brevity)

    @cached_property
    def coverage(self) -> Floats:
        """The share of the question's weight that each message holds."""
        return self._share(self.holds)

    @cached_property
    def nearby_coverage(self) -> Floats:
        holds = np.vstack([self.holds, np.zeros(len(self.weights), dtype=bool)])
        before, after = self._before, self._after
        return self._share((holds | holds[before] | holds[before[before]] | holds[after] | holds[after[after]])[:-1])

    @cached_property
    def entities(self) -> dict[str, Flags]:
        """For each entity of the question that a visible message knows as one, the messages that name it."""
        known = [term for term in self._query.names if any(f" {term} " in terms for terms in self._terms)]
        return {term: self._holding([term]) | self._holding_all(self._query.names[term][1]) for term in known}

    @cached_property
    def cosines(self) -> Floats | None:
        """NaN for a message that has no vector yet; None if meaning is not available at all."""
        vector = self._query.vector
        if vector is None:
            return None
        best = embedding.best_similarities({m.key: v for m in self.messages if (v := self._vectors.get(m.key))}, vector)
        return np.array([best.get(message.key, np.nan) for message in self.messages]) if best else None

    def columns(self) -> dict[str, Floats]:
        question, words = self._query.question, self.words
        asked_before = self._beside(self._has(Trait.QUESTION).astype(float), self._before)
        by_bot = np.array([message.assistant for message in self.messages])
        by_subject, about_subject = self._subjects()
        named = sum(self.entities.values(), np.zeros(len(words))) / max(1, len(self.entities))
        columns = {
            "words": words,
            "coverage": self.coverage,
            "best_for_a_part": self._best_for_a_part(),
            "fragments": self._fragments(),
            "names_the_entity": named,
            "words_before": self._beside(words, self._before),
            "answers_a_match": self._beside(words, self._before) * asked_before,
            "words_after": self._beside(words, self._after),
            "words_nearby": _relative(self.nearby_coverage),
            "words_in_topic": _relative(self._share(self._per_topic(self.holds))),
            "by_the_subject": by_subject,
            "about_the_subject": about_subject,
            "in_the_period": self._in_period(),
            "first_person": self._has(Trait.FIRST_PERSON) * 1.0,
            "tells_when": self._has(Trait.TIME) * (1.0 if question.asks_when or question.periods else 0.4),
            "only_asks": (self._has(Trait.QUESTION) & ~self._has(Trait.FIRST_PERSON)) * 1.0,
            "substance": np.log1p(np.minimum(self._sizes, 300) / 30),
            "opens_a_topic": np.array([message.topic == message.key for message in self.messages], dtype=np.float64),
            "by_the_bot": by_bot * float(not question.cites_bot),
            "recency": np.linspace(0, 1, len(words)),
        }
        if (cosines := self.cosines) is not None:
            # Until a message is embedded, its words stand in for its meaning.
            meaning = np.where(np.isnan(cosines), 0.1 + 0.5 * self.coverage, cosines)
            close = np.maximum(meaning - np.median(meaning), 0)
            columns["meaning"] = meaning
            columns["meaning_before"] = self._beside(close, self._before)
            columns["meaning_after"] = self._beside(close, self._after)
            columns["meaning_in_topic"] = self._per_topic(close)
        return columns

    def bridges(self, scores: Floats) -> dict[str, float]:
        """Entities and rare words that the best message for each part of the question adds to it."""
        asked = {*self._query.weights, *self._query.names, *(t for p in self._query.people for t in p.mentions)}
        leaders = {int(np.argmax(scores))}
        leaders.update(int(np.argmax(part + scores / 20)) for part in self._part_scores if part.max() > 0.5)
        bridges = Counter[str]()
        for leader in leaders:
            terms = set(self._terms[leader].split()) - asked
            wanted = [t for t in terms if t.startswith(("name:", "ticket:")) or (not is_entity(t) and len(t) > 1)]
            rarest = sorted(wanted, key=lambda term: (-is_entity(term), -lexicon.rarity(term), term))[:_MOST_BRIDGES]
            for term in rarest:
                if self._sight.blocks_holding(term) > 1:
                    bridges[term] += round(1000 * weigh(self._sight, term) / (len(terms) + 4) ** 0.5)
        return {term: weight / 1000 for term, weight in bridges.most_common(_MOST_BRIDGES)}

    def one_hop(self, bridges: dict[str, float]) -> Floats:
        shared = sum((weight * self._holding([term]) for term, weight in bridges.items()), np.zeros(len(self._terms)))
        return np.minimum(shared, 0.3) / 0.3

    @cached_property
    def _part_scores(self) -> list[Floats]:
        parts, terms = self._query.question.parts, self._query.weights
        masks = [np.array([term in part for term in terms], dtype=bool) for part in parts] if len(parts) > 1 else []
        scores = []
        for mask in masks:
            matched = self.holds @ (self.weights * mask) * self._brevity
            # A part that matches nothing well is probably small talk around the question.
            trust = min(1.0, 3 * matched.max() / (self.weights @ mask + _TINY))
            scores.append(_relative(matched) * trust)
        return scores

    def _best_for_a_part(self) -> Floats:
        return np.max(self._part_scores, axis=0) if self._part_scores else self.words

    def _fragments(self) -> Floats:
        """Parts of words: single Chinese characters, and the first letters of other words."""
        fragments: dict[str, float] = {}
        for term, weight in sorted(self._query.weights.items(), key=lambda pair: pair[1]):
            if UNSPACED.match(term):
                fragments |= {character: weight for character in term if character not in lexicon.FUNCTION_WORDS}
            elif not is_entity(term):
                fragments[f" {term[:_PREFIX]}" if len(term) >= _PREFIX else f" {term} "] = weight
        score = np.zeros(len(self._terms))
        for fragment, weight in list(fragments.items())[-_MOST_FRAGMENTS:]:
            holding = np.array([fragment in terms for terms in self._terms])
            score += holding * (weight**0.5 * np.log((len(score) + 1) / (holding.sum() + 0.5)))
        return _relative(score * self._brevity)

    def _subjects(self) -> tuple[Floats, Floats]:
        """Whether each message is by a person asked about, and whether it speaks of one who is not present."""
        by, about = np.zeros(len(self.messages)), np.zeros(len(self.messages))
        for person in self._query.people:
            theirs, certainty = _written_by(self.messages, person.identities), 1.0 if person.certain else 0.5
            by = np.maximum(by, theirs * certainty)
            is_present = self._per_topic(theirs) & ~theirs
            about = np.maximum(about, (self._holding(person.mentions) & ~theirs) * np.where(is_present, 0.2, certainty))
        return by, about

    def _in_period(self) -> Floats:
        closeness = np.zeros(len(self._times))
        for start, end, _ in self._query.question.periods:
            late, early = np.maximum(self._times - end, 0) / TOLD_WITHIN, np.maximum(start - self._times, 0) / (3 * DAY)
            closeness = np.maximum(
                closeness, np.where(late + early > 0, 0.8 * np.exp(-np.minimum(late + early, 50)), 1)
            )
        return closeness

    def _holding(self, any_of: Collection[str]) -> Flags:
        holding = np.zeros(len(self._terms), dtype=bool)
        for term in any_of:
            if self._sight.blocks_holding(term):
                padded = f" {term} "
                holding |= np.array([padded in terms for terms in self._terms], dtype=bool)
        return holding

    def _holding_all(self, terms: Sequence[str]) -> Flags:
        columns = [column for column, term in enumerate(self._query.weights) if term in terms]
        return np.asarray(self.holds[:, columns].all(axis=1) & bool(columns))

    def _has(self, trait: Trait) -> Flags:
        has: Flags = self._traits & trait.value != 0
        return has

    def _share(self, holds: Flags) -> Floats:
        share: Floats = holds @ self.weights / (self.weights.sum() + _TINY)
        return share

    def _beside(self, values: Floats, neighbour: NDArray[np.int64]) -> Floats:
        return np.append(values, 0)[neighbour[:-1]]

    def _per_topic(self, values: NDArray[np.generic]) -> NDArray[Any]:
        """Each message's topic's highest value."""
        order = np.argsort(self._topics, kind="stable")
        starts = np.flatnonzero(np.diff(self._topics[order], prepend=-1))
        return np.maximum.reduceat(values[order], starts)[self._topics]


def _written_by(candidates: Sequence[Stored], identities: Collection[str]) -> Flags:
    return np.array([message.author in identities for message in candidates], dtype=bool)


def _relative(values: Floats) -> Floats:
    relative: Floats = values / (values.max() + _TINY)
    return relative
