"""What speaks for each candidate message: its words, its meaning and its place in the conversation."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memroute.clock import DAY
from memroute.router.gathering import TOLD_WITHIN, Gathered
from memroute.router.holdings import Flags, Holdings
from memroute.router.query import Query
from memroute.store.messages import StoredMessage, chronological
from memroute.text import lexicon
from memroute.text.entities import is_entity
from memroute.text.tokens import UNSPACED, Trait

Floats = NDArray[np.float64]

_PREFIX = 4
_MOST_FRAGMENTS = 30
_TINY = 1e-9


class Signals:
    """Columns over the candidates, which are in order of time."""

    def __init__(self, query: Query, found: Gathered, leave_out: Collection[int]) -> None:
        self._query, self._cosines = query, found.cosines
        self.messages = sorted((m for m in found.messages.values() if m.key not in leave_out), key=chronological)
        count, fields = len(self.messages), StoredMessage._make(zip(*self.messages, strict=True))._asdict()
        self.holdings = Holdings(fields["terms"])
        self._keys, self._topic_keys = np.array(fields["key"]), np.array(fields["topic"])
        self._traits, self._sizes = np.array(fields["traits"]), np.array(fields["size"], dtype=np.float64)
        self.times, self._by_bot = np.array(fields["at"]), np.array(fields["assistant"], dtype=bool)
        # Position `count` stands for "no such neighbour"; see `_beside`.
        positions = dict(zip(fields["key"], range(count), strict=True))
        self._before = np.array([*(positions.get(key, count) for key in fields["previous"]), count])
        self._after = np.full(count + 1, count)
        self._after[self._before[count - 1 :: -1]] = np.arange(count - 1, -1, -1)
        self._after[count] = count
        self._by_topic = self._topic_keys.argsort(kind="stable")
        in_order = self._topic_keys[self._by_topic]
        self._topic_starts = np.append(0, np.flatnonzero(in_order[1:] != in_order[:-1]) + 1)
        self._topics = in_order[self._topic_starts].searchsorted(self._topic_keys)
        self.weights = np.array(list(query.weights.values()), dtype=np.float64)
        self.holds = self.holdings.of_each(list(query.weights))
        self._holds_related = np.zeros_like(self.holds)
        for column, term in enumerate(query.weights):
            if synonyms := query.synonyms.get(term):
                self.holds[:, column] |= self.holdings.of_any(synonyms)
            if related := query.related.get(term):
                self._holds_related[:, column] = self.holdings.of_any(related) & ~self.holds[:, column]
        self.holds_loosely = self.holds | self._holds_related

    def parts(self) -> list[Floats]:
        """The terms' weights for each thing asked. A term that is in no part, as a borrowed one, is in all."""
        services = self._query.question.parts
        shared = {term: float(all(term not in part for part in services)) for term in self._query.weights}
        return [self.weights * [part.get(term, everywhere) for term, everywhere in shared.items()] for part in services]

    @cached_property
    def holds_nearby(self) -> Flags:
        holds = np.vstack([self.holds, np.zeros(len(self.weights), dtype=bool)])
        before, after = self._before, self._after
        return np.asarray(holds | holds[before] | holds[before[before]] | holds[after] | holds[after[after]])[:-1]

    @cached_property
    def entities(self) -> dict[str, Flags]:
        """For each entity of the question that a visible message knows as one, the messages that name it."""
        named = {term: self.holdings.of_any([term]) for term in self._query.names}
        return {t: held | self._holding_all(self._query.names[t][1]) for t, held in named.items() if held.any()}

    @cached_property
    def cosines(self) -> Floats | None:
        """NaN for a message that has no vector yet; None if meaning is not available at all."""
        keys = self._keys.tolist()
        return np.array([self._cosines.get(key, np.nan) for key in keys]) if self._cosines.keys() & keys else None

    def columns(self, weights: Floats) -> dict[str, Floats]:
        """Every signal, for the part of the question that has these weights."""
        coverage = self.holds @ weights / (weights.sum() + _TINY)
        words = relative(coverage)
        return {
            "words": np.sqrt(relative(self.holds_loosely @ weights)),
            "coverage": coverage,
            "related_words": np.sqrt(self._holds_related @ weights / (weights.sum() + _TINY)),
            "fragments": self._fragments(weights),
            "answers_a_match": self._beside(words * self._has(Trait.QUESTION), self._before),
            "words_nearby": np.maximum(relative(self.holds_nearby @ weights) - words, 0),
            "words_in_topic": np.maximum(relative(self._per_topic(self.holds) @ weights) - words, 0),
            **self._standing,
            **self._meaning(coverage),
        }

    @cached_property
    def _standing(self) -> dict[str, Floats]:
        """The signals that are the same for every part of the question."""
        question = self._query.question
        by_subject, about_subject = self._subjects()
        named = sum(self.entities.values(), np.zeros(len(self.messages))) / max(1, len(self.entities))
        return {
            "names_the_entity": named,
            "by_the_subject": by_subject,
            "about_the_subject": about_subject,
            "in_the_period": self._in_period(),
            "tells_when": self._has(Trait.TIME) * (1.0 if question.asks_when or question.periods else 0.2),
            "tells_how_many": self._has(Trait.NUMBER) * float(question.asks_when or question.asks_amount),
            "only_asks": (self._has(Trait.QUESTION) & ~self._has(Trait.FIRST_PERSON)).astype(float),
            "substance": np.log1p(np.minimum(self._sizes, 200) / 30),
            "length": np.log(np.maximum(self._sizes, 200) / 200),
            "recency": relative(np.arange(len(self.messages), dtype=float)) ** 2
            * (1.0 if question.wants_news else 0.15),
            "opens_a_topic": (self._topic_keys == self._keys).astype(float),
            "by_the_bot": self._by_bot * float(not question.cites_bot),
        }

    def _meaning(self, coverage: Floats) -> dict[str, Floats]:
        if (cosines := self.cosines) is None:
            return {}
        # Until a message is embedded, its words stand in for its meaning.
        meaning = np.where(np.isnan(cosines), 0.1 + 0.5 * coverage, cosines)
        close = np.maximum(meaning - np.sort(meaning)[len(meaning) // 2], 0)
        return {
            "meaning": meaning,
            "meaning_before": self._beside(close, self._before),
            "meaning_in_topic": self._per_topic(close),
        }

    def _fragments(self, weights: Floats) -> Floats:
        """Parts of words: single Chinese characters, and the first letters of other words."""
        fragments: dict[str, float] = {}
        for weight, term in sorted(zip(weights.tolist(), self._query.weights, strict=True)):
            if weight and UNSPACED.match(term):
                fragments |= {character: weight for character in term if character not in lexicon.FUNCTION_WORDS}
            elif weight and not is_entity(term):
                fragments[f" {term[:_PREFIX]}" if len(term) >= _PREFIX else f" {term} "] = weight
        score = np.zeros(len(self.messages))
        for fragment, weight in list(fragments.items())[-_MOST_FRAGMENTS:]:
            holding = self.holdings.of_piece(fragment)
            score += holding * (weight**0.5 * math.log((len(score) + 1) / (np.count_nonzero(holding) + 0.5)))
        return relative(score)

    def _subjects(self) -> tuple[Floats, Floats]:
        """Whether each message is by a person asked about, and whether it speaks of one who is not present."""
        by, about = np.zeros(len(self.messages)), np.zeros(len(self.messages))
        for person in self._query.people:
            theirs, certainty = _written_by(self.messages, person.identities), 1.0 if person.certain else 0.5
            by = np.maximum(by, theirs * certainty)
            is_present = self._per_topic(theirs) & ~theirs
            about = np.maximum(
                about, (self.holdings.of_any(person.mentions) & ~theirs) * np.where(is_present, 0.2, certainty)
            )
        return by, about

    def _in_period(self) -> Floats:
        closeness = np.zeros(len(self.times))
        for start, end, _ in self._query.question.periods:
            late, early = np.maximum(self.times - end, 0) / TOLD_WITHIN, np.maximum(start - self.times, 0) / (3 * DAY)
            closeness = np.maximum(
                closeness, np.where(late + early > 0, 0.8 * np.exp(-np.minimum(late + early, 50)), 1)
            )
        return closeness

    def _holding_all(self, terms: Sequence[str]) -> Flags:
        columns = [column for column, term in enumerate(self._query.weights) if term in terms]
        return np.asarray(self.holds[:, columns].all(axis=1) & bool(columns))

    def _has(self, trait: Trait) -> Flags:
        has: Flags = self._traits & trait.value != 0
        return has

    def _beside(self, values: Floats, neighbour: NDArray[np.int64]) -> Floats:
        return np.append(values, 0)[neighbour[:-1]]

    def _per_topic(self, values: NDArray[np.generic]) -> NDArray[Any]:
        """Each message's topic's highest value."""
        return np.asarray(np.maximum.reduceat(values[self._by_topic], self._topic_starts)[self._topics])


def _written_by(candidates: Sequence[StoredMessage], identities: Collection[str]) -> Flags:
    return np.array([message.author in identities for message in candidates], dtype=bool)


def relative(values: Floats) -> Floats:
    scaled: Floats = values / (values.max() + _TINY)
    return scaled
