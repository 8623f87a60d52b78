"""The features of each candidate message against the question: its words, its meaning, its place and its author."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memroute.clock import DAY, HOUR
from memroute.router.candidates import TOLD_WITHIN, Candidates, SpeakerActivity
from memroute.router.model import Columns, Floats
from memroute.router.name_resolution import holds_name
from memroute.router.query import Query
from memroute.router.read_context import ReadContext
from memroute.store.messages import StoredMessage, by_key, in_threads
from memroute.store.vectors import MAIN
from memroute.text import lexicon
from memroute.text.entities import is_entity
from memroute.text.tokens import UNSPACED, Trait

Positions = NDArray[np.intp]

_PREFIX = 4
_MOST_FRAGMENTS = 20
_MOST_PARTS = 3
_MATCHES_TOO = 0.5  # of the best match for a part
_FEW_PEOPLE = 4
_ZERO = np.array([0])
TINY = 1e-9

Flags = NDArray[np.bool_]


class TermMatrix:
    """Which candidates contain which terms. Terms are compared by their hashes, which NumPy can sort and search."""

    def __init__(self, packed_terms: Sequence[str]) -> None:
        self._packed = packed_terms
        self._containers: dict[str, Flags] = {}
        hashes = _hashes("".join(packed_terms).split(" ")[:-1])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self.lengths = np.array([terms.count(" ") for terms in packed_terms])
        self._holders = np.repeat(np.arange(len(packed_terms)), self.lengths)[order]

    def of_each(self, terms: Sequence[str]) -> Flags:
        """Return flags with a row for each candidate and a column for each term."""
        wanted, held = _hashes(terms), np.zeros((len(self._packed), len(terms)), dtype=bool)
        ends = self._hashes.searchsorted(wanted, "right")
        counts = ends - self._hashes.searchsorted(wanted)
        columns = np.arange(len(terms)).repeat(counts)
        held[self._holders[(ends - counts.cumsum())[columns] + np.arange(len(columns))], columns] = True
        return held

    def of_any(self, terms: Collection[str]) -> Flags:
        """Flag the candidates that contain any of the terms."""
        held = np.zeros(len(self._packed), dtype=bool)
        for wanted in map(hash, terms):
            held[self._holders[self._hashes.searchsorted(wanted) : self._hashes.searchsorted(wanted, "right")]] = True
        return held

    def of_piece(self, piece: str) -> Flags:
        """Flag the candidates with a term that contains this text. A space matches the start or end of a term."""
        if piece not in self._containers:
            self._containers[piece] = np.array([piece in terms for terms in self._packed], dtype=bool)
        return self._containers[piece]


def _hashes(terms: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, terms), dtype=np.int64, count=len(terms))


class CandidateFeatures:
    """Computes each feature as an array over the candidates, which are in order of time."""

    def __init__(
        self,
        reader: ReadContext,
        query: Query,
        found: Candidates,
        messages: list[StoredMessage],
        activity: SpeakerActivity,
    ) -> None:
        self.query, self.found, self.messages = query, found, messages
        self._reader, self._activity = reader, activity
        self.count, self._fields = len(messages), StoredMessage._make(zip(*messages, strict=True))._asdict()
        fields = self._fields
        self.terms = TermMatrix(fields["terms"])
        self.keys, self.topics, self.channels = (np.array(fields[name]) for name in ("key", "topic", "channel"))
        self.times, self._traits = np.array(fields["at"]), np.array(fields["traits"])
        people: dict[frozenset[str], int] = {}  # linked identities are one author
        self._author_numbers = {
            author: people.setdefault(reader.checker.person(author), len(people))
            for author in dict.fromkeys(fields["author"])
        }
        self.authors = np.array([self._author_numbers[author] for author in fields["author"]])
        self._names = dict(zip(fields["name"], fields["author"], strict=True))
        self.asks = self._has(Trait.QUESTION)
        self._link_neighbours()
        self.weights = np.array(list(query.weights.values()), dtype=np.float64)
        self.holds = self.terms.of_each(list(query.weights))
        self._holds_as_written = self.holds.copy()
        for column, term in enumerate(query.weights):
            if synonyms := query.synonyms.get(term):
                self.holds[:, column] |= self.terms.of_any(synonyms)

    def _link_neighbours(self) -> None:
        """Find each candidate's parent, first reply and neighbours. The position `count` means that there is none."""
        count = self.count
        positions = dict(zip(self._fields["key"], range(count), strict=True))
        self.parents = np.array([positions.get(key, count) for key in self._fields["previous"]])
        self.replies = np.full(count + 1, count)
        self.replies[self.parents[::-1]] = np.arange(count - 1, -1, -1)
        self.replies = self.replies[:-1]
        self.by_topic = self.topics.argsort(kind="stable")
        is_first = np.append(True, np.diff(self.topics[self.by_topic]) != 0)
        self.topic_starts = np.flatnonzero(is_first)
        self.topic_numbers = np.empty(count, np.intp)
        self.topic_numbers[self.by_topic] = is_first.cumsum() - 1
        order = self.channels.argsort(kind="stable")
        self.places = np.empty(count, np.intp)  # within a channel, these count up in order of time
        self.places[order] = np.arange(count)
        is_close = (np.diff(self.channels[order]) == 0) & (np.diff(self.times[order]) < HOUR)
        self.above, self.below = np.full(count, count), np.full(count, count)
        self.above[order[1:][is_close]], self.below[order[:-1][is_close]] = order[:-1][is_close], order[1:][is_close]

    @cached_property
    def common(self) -> Columns:
        """The features that are the same for every part of the question."""
        return self._meaning() | self._subjects() | self._message() | self._speaker() | self._question()

    def columns(self, weights: Floats) -> Columns:
        """Return every feature, for the part of the question that gives its terms these weights."""
        return self.common | self._words(weights)

    @cached_property
    def parts(self) -> list[Floats]:
        """The terms' weights for each thing asked, or for all together where one message matches them all."""
        parts, terms = self.query.question.parts, self.query.weights
        # A term that is in no part, such as a translation, is in all.
        shared = {term: float(all(term not in part for part in parts)) for term in terms}
        shares = [[part.get(term, everywhere) for term, everywhere in shared.items()] for part in parts]
        weights = self.weights * np.reshape(shares, (len(parts), len(terms)))
        matched = self.holds @ weights.T
        best = matched.max(axis=0)
        if np.all(matched[matched.sum(axis=1).argmax()] >= _MATCHES_TOO * best):
            return [weights.max(axis=0)]
        coverages = best / (weights.sum(axis=1) + 0.5)
        return [weights[part] for part in np.argsort(-coverages, kind="stable")[:_MOST_PARTS] if best[part]]

    @cached_property
    def coverage(self) -> Floats:
        """The share of the whole question's words that each message holds."""
        return np.asarray(self.holds @ self.weights / (self.weights.sum() + TINY))

    @cached_property
    def is_personal(self) -> float:
        """From 0 for a room to 1 for the chat of one or two people."""
        counts = np.sort(np.bincount(self.authors))
        two_most = counts[-2:].sum() / (self.count + 1)
        return min(max((float(two_most) - 0.75) / 0.1, 0), 1) * (len(counts) <= _FEW_PEOPLE)

    @cached_property
    def in_sitting(self) -> Flags:
        """Flag the messages whose topic is not one matter, but all that two people said without a long pause."""
        if self.is_personal < 1:
            return np.zeros(self.count, dtype=bool)
        threaded = in_threads(self._reader.connection, self._fields["key"])
        return ~self.topic_max(np.isin(self.keys, list(threaded)))

    @cached_property
    def lacks_the_person(self) -> Flags:
        """Flag the messages of topics in which nobody whom the question surely names writes or is named."""
        involved = np.zeros(self.count, dtype=bool)
        for person in self.query.people:
            if person.certain:
                involved |= self._written_by(person.identities) | self.terms.of_any(person.mentions)
        return np.asarray(~self.topic_max(involved) & involved.any())

    @cached_property
    def entities(self) -> dict[str, Flags]:
        """For each entity of the question that a visible message knows as one, the messages that name it."""
        named = {term: self.terms.of_any([term]) for term in self.query.names}
        return {t: held | self._holding_all(self.query.names[t][1]) for t, held in named.items() if held.any()}

    @cached_property
    def closeness(self) -> Floats | None:
        """In tens of standard deviations above chance, and NaN without a vector. None where no message has one."""
        keys, known = self._fields["key"], self.found.closeness
        return np.array([known.get(key, np.nan) for key in keys]) / 10 if known.keys() & keys else None

    @cached_property
    def directions(self) -> Floats | None:
        """A unit vector for each message's first passage, or zeros where it has none."""
        stored, meaning = self.found.vectors, self.query.meaning
        if meaning is None or not stored:
            return None
        size = meaning.embedders[0].dimensions
        data = b"".join([stored[key].data[:size] if key in stored else bytes(size) for key in self._fields["key"]])
        vectors = np.frombuffer(data, np.int8).reshape(-1, size).astype(np.float32)
        return np.asarray(vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + TINY)[:, None])

    def likeness(self, shares: Floats) -> Floats:
        """Each message's cosine with the others, weighted by these shares, above the average message's."""
        if (vectors := self.directions) is None:
            return np.zeros(self.count)
        cosines = np.einsum("ij,j", vectors, np.einsum("i,ij", shares.astype(np.float32), vectors)) - shares
        return np.asarray(cosines - cosines.mean())

    def by_people_named_in(self, position: int) -> Flags:
        """Flag the messages of those whose names this candidate holds."""
        terms = self.messages[position].terms
        return self._written_by([author for name, author in self._names.items() if holds_name(terms, name)])

    def beside(self, values: NDArray[Any], neighbours: Positions) -> Floats:
        """Return each candidate's neighbour's value, or 0 where it has no such neighbour."""
        return np.concatenate((values, _ZERO))[neighbours]

    def topic_max(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each message, the highest value in its topic."""
        return np.asarray(np.maximum.reduceat(values[self.by_topic], self.topic_starts)[self.topic_numbers])

    @cached_property
    def _holders(self) -> tuple[Flags, Flags, Floats]:
        """Which terms each message's neighbours and its topic hold, and the share of its own that the question has."""
        padded = np.vstack([self.holds, np.zeros(len(self.weights), dtype=bool)])
        nearby = self.holds | padded[self.parents] | padded[self.replies] | padded[self.above] | padded[self.below]
        return nearby, self.topic_max(self.holds), np.minimum(self.holds.sum(axis=1) / self.terms.lengths, 1)

    def _words(self, weights: Floats) -> Columns:
        total, matched = weights.sum() + TINY, self.holds @ weights
        coverage, words = matched / total, relative(matched)
        nearby, in_topic, share_of_own = self._holders
        return {
            "words": np.sqrt(words),
            "most words": words**2,
            "coverage": coverage,
            "matched weight": np.log1p(matched),
            "rarest word": (self.holds * weights).max(axis=1, initial=0),
            "share of its own words": share_of_own,
            "translated or corrected words": (self.holds & ~self._holds_as_written) @ weights / total,
            "parts of words": self._fragments(weights),
            "answers a match": self.beside(words * self.asks, self.parents),
            "words nearby": np.maximum(relative(nearby @ weights) - words, 0),
            "words in topic": in_topic @ weights / total - coverage,
            "best coverage": float(coverage.max()),
            "question weight": math.log1p(total),
        }

    def _meaning(self) -> Columns:
        meaning, vectors = np.zeros(self.count), self.found.vectors
        if self.closeness is not None:
            # A message that is not embedded yet gets an estimate from its words.
            meaning = np.where(np.isnan(self.closeness), 0.5 * self.coverage, np.clip(self.closeness, -0.3, 1.3))
        best = float(meaning.max())
        close = np.exp(8 * (meaning - best)) * (self.closeness is not None)
        is_multilingual = np.array([key in vectors and vectors[key].model != MAIN for key in self._fields["key"]])
        return {
            "multilingual vector": is_multilingual,
            "meaning, multilingual": meaning * is_multilingual,
            "meaning, translated": meaning * ~is_multilingual * bool(UNSPACED.search(self.query.question.text)),
            "has meaning": float(self.closeness is not None),
            "meaning": meaning,
            "closest in meaning": close,
            "best meaning": best,
            "meaning of parent": self.beside(meaning, self.parents),
            "meaning nearby": np.maximum(self.beside(close, self.above), self.beside(close, self.below)),
            "meaning in topic": self.topic_max(meaning),
            "close to everything": 3 * self.likeness(np.full(self.count, 1 / self.count)),
        }

    def _subjects(self) -> Columns:
        by, about = np.zeros(self.count), np.zeros(self.count)
        for person in self.query.people:
            theirs, certainty = self._written_by(person.identities), 1.0 if person.certain else 0.5
            by = np.maximum(by, theirs * certainty)
            # Where the person takes part in the topic, their name is usually just a greeting.
            weight = np.where(self.topic_max(theirs), 0.2, certainty)
            about = np.maximum(about, (self.terms.of_any(person.mentions) & ~theirs) * weight)
        named = sum(self.entities.values(), np.zeros(self.count)) / max(1, len(self.entities))
        return {
            "names the entity": named,
            "by the person asked about": by,
            "about the person": about,
            "in the period": self._in_period(),
        }

    def _message(self) -> Columns:
        intent, sizes = self.query.question.intent, np.array(self._fields["size"])
        by_bot, order = np.array(self._fields["assistant"], dtype=bool), np.arange(self.count) / self.count
        tells_time, tells_number = self._has(Trait.TIME), self._has(Trait.NUMBER)
        return {
            "tells a time": tells_time,
            "tells the time asked for": tells_time * intent.time,
            "tells a number": tells_number,
            "tells the number asked for": tells_number * intent.number,
            "asks": self.asks,
            "only asks": self.asks & ~self._has(Trait.FIRST_PERSON),
            "in the first person": self._has(Trait.FIRST_PERSON),
            "in the second person": self._has(Trait.SECOND_PERSON),
            "has substance": self._has(Trait.SUBSTANCE),
            "size": np.log1p(np.minimum(sizes, 200) / 30),
            "length": np.log(np.clip(sizes, 200, 3000) / 200),
            "recent": order,
            "latest asked for": order**2 * intent.latest,
            "opens a topic": (self.topics == self.keys) | self._follows_hidden(),
            "replies to a question": self.beside(self.asks, self.parents),
            "by the bot": by_bot,
            "bot asked about": by_bot * intent.bot,
        }

    def _follows_hidden(self) -> Flags:
        """For somebody who joined late, a topic opens with the first of its messages that they may read."""
        reader = self._reader
        if not reader.scope.partial:
            return np.zeros(self.count, dtype=bool)
        earlier = {m.previous for m in self.messages if m.previous and m.channel in reader.scope.partial}
        earlier.difference_update(self._fields["key"])
        hidden = earlier - {message.key for message in reader.visible(by_key(reader.connection, earlier))}
        return np.array([key in hidden for key in self._fields["previous"]])

    def _speaker(self) -> Columns:
        activity = self._activity
        channels, places = np.unique(self.channels, return_inverse=True)
        own, theirs = (
            np.array([counts.get(channel, 0.0) for channel in channels.tolist()])[places]
            for counts in (activity.own, activity.of_colleagues)
        )
        by_speaker = self._written_by(self._reader.speaker)
        is_about_speaker = bool(self.query.question.traits & Trait.FIRST_PERSON)
        return {
            "speaker has written": float(bool(activity.own)),
            "where the speaker talks": own / (own + 0.5),
            "where colleagues talk": theirs / (theirs + 0.5),
            "by a colleague": self._written_by(activity.colleagues),
            "by the speaker": by_speaker,
            "speaker asks about self": by_speaker & is_about_speaker,
        }

    def _question(self) -> Columns:
        query = self.query
        return {
            "names a person": float(bool(query.people)),
            "names a period": float(bool(query.question.periods)),
            "follows up": float(bool(query.question.earlier_terms)),
            "history size": math.log(min(max(query.blocks, 30), 10_000)),
        }

    def _fragments(self, weights: Floats) -> Floats:
        """Parts of words: single Chinese characters, and the first letters of other words."""
        fragments: dict[str, float] = {}
        for weight, term in sorted(zip(weights.tolist(), self.query.weights, strict=True)):
            if weight and UNSPACED.match(term):
                fragments |= {character: weight for character in term if character not in lexicon.FUNCTION_WORDS}
            elif weight and not is_entity(term):
                fragments[f" {term[:_PREFIX]}" if len(term) >= _PREFIX else f" {term} "] = weight
        score = np.zeros(self.count)
        for fragment, weight in list(fragments.items())[-_MOST_FRAGMENTS:]:
            holding = self.terms.of_piece(fragment)
            score += holding * (weight**0.5 * math.log((self.count + 1) / (np.count_nonzero(holding) + 0.5)))
        return relative(score)

    def _in_period(self) -> Floats:
        closeness = np.zeros(self.count)
        for start, end, _ in self.query.question.periods:
            late, early = np.maximum(self.times - end, 0) / TOLD_WITHIN, np.maximum(start - self.times, 0) / (3 * DAY)
            closeness = np.maximum(
                closeness, np.where(late + early > 0, 0.8 * np.exp(-np.minimum(late + early, 50)), 1)
            )
        return closeness

    def _holding_all(self, terms: Sequence[str]) -> Flags:
        columns = [column for column, term in enumerate(self.query.weights) if term in terms]
        return np.asarray(self.holds[:, columns].all(axis=1) & bool(columns))

    def _written_by(self, identities: Collection[str]) -> Flags:
        is_theirs = np.zeros(len(self._author_numbers), dtype=bool)
        is_theirs[[self._author_numbers[each] for each in identities if each in self._author_numbers]] = True
        return np.asarray(is_theirs[self.authors])

    def _has(self, trait: Trait) -> Flags:
        has: Flags = self._traits & trait.value != 0
        return has


def relative(values: Floats) -> Floats:
    """Scale the values so that the largest is 1."""
    scaled: Floats = values / (values.max() + TINY)
    return scaled
