"""Gives each candidate message its probability of being wanted.

A first pass compares every candidate with the question. A second also looks at its links to the first pass's best.
"""

import heapq
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memroute.clock import DAY, HOUR
from memroute.index.engine import Search
from memroute.router import link_features
from memroute.router.candidates import Candidates, CandidateSearch, SpeakerActivity, read_activity
from memroute.router.conversation import fold_repeats
from memroute.router.features import CandidateFeatures, Flags
from memroute.router.model import Columns, Floats, RouterModel, Stage, as_rows, default_model, sigmoid
from memroute.router.query import Query
from memroute.router.question import ParsedQuestion
from memroute.router.read_context import ReadContext
from memroute.store import messages
from memroute.store.messages import StoredMessage, chronological
from memroute.text import lexicon
from memroute.text.entities import is_entity
from memroute.text.tokens import Trait

_LARGE_HISTORY = 300  # blocks
_READ_AROUND = 3  # best matches
_ROUGH_TERMS, _ROUGH_FORMS = 10, 3
_TOPIC_START, _TOPIC_END = 24, 8  # messages read of a best match's topic: just after the match, and at its end
_NEXT_FEW, _NEXT_MANY = 4, 50  # messages read after a best match in its channel; many within an hour of the very best
_RARE_ENOUGH_TO_FOLLOW = 200  # blocks
_CLOSE_ENOUGH, _ABOVE_CHANCE = 0.3, 0.1  # in tens of standard deviations
_FULL_MATCH, _ENDING, _SAME_NAMES = 0.95, 0.3, 0.1  # of the best match's probability
_LONG_ENDING = 0.95  # likewise; it must come before the many replies of a long conversation
_NEAR_TIE = 0.3  # likewise
_SHORT_TOPIC = 8  # messages
_AT_HOME = 0.3  # log-odds in favour of a channel where the speaker talks
# Log-odds against a conversation without the person whom the question names, in the first pass and the second.
_WITHOUT_PERSON_FIRST, _WITHOUT_PERSON_SECOND = 2, 1
_VERY_SHORT = 20  # bytes
_STAY = 2.5  # log-odds in favour of the conversation that the last answer used


@dataclass
class Ranking:
    """The candidates for one query, in order of time, with their probabilities."""

    found: Candidates
    features: CandidateFeatures | None  # None where nothing was found
    repeated: set[int]  # the keys of the candidates that stand for several copies
    anchor: StoredMessage | None  # for a follow-up, the message that the last answer rested on
    model: RouterModel

    @property
    def messages(self) -> list[StoredMessage]:
        """The candidates. Every array of this class is in the same order."""
        return self.features.messages if self.features else []

    @property
    def sittings(self) -> set[int]:
        """The topics that are all that two people said without a long pause, on however many matters."""
        return set(self.features.topics[self.features.in_sitting].tolist()) if self.features else set()

    @cached_property
    def columns(self) -> list[Columns]:
        """Every feature, for each part of the question."""
        features, found = self.features, []
        for weights in features.parts if features else ():
            assert features is not None
            columns = features.columns(weights)
            matches = self._probabilities(self.model.match, self._rows(self.model.match, columns))
            found.append(columns | link_features.link_columns(features, weights, columns, matches))
        return found

    def _rows(self, stage: Stage, columns: Columns) -> Floats:
        return as_rows(columns, stage.network.features, len(self.messages))

    def _probabilities(self, stage: Stage, rows: Floats) -> Floats:
        assert self.features is not None
        stays = _STAY * (self.features.topics == self.anchor.topic) if self.anchor else 0.0
        at_home = _AT_HOME * self.features.common["where the speaker talks"]
        penalty = _WITHOUT_PERSON_FIRST if stage is self.model.match else _WITHOUT_PERSON_SECOND
        leaning = stays + at_home - penalty * self.features.lacks_the_person
        return sigmoid(stage.scores(rows, self.features.is_personal) + leaning)

    @cached_property
    def _by_part(self) -> tuple[list[Floats], Floats]:
        assert self.features is not None
        rows = [self._rows(self.model.final, columns) for columns in self.columns]
        return rows, np.array(
            [
                with_latest_word(self._probabilities(self.model.final, each), columns, self.features.in_sitting)
                for each, columns in zip(rows, self.columns, strict=True)
            ]
        )

    @cached_property
    def probabilities(self) -> Floats:
        """The probability that each candidate is wanted, if the message calls for the history at all."""
        return _with_home_copy_first(self._by_part[1].max(axis=0), self.features) if self.features else np.zeros(0)

    @cached_property
    def shares(self) -> Floats:
        """The part of the whole answer that each candidate is expected to be. They sum to one."""
        return np.asarray(self.probabilities / self.probabilities.sum())

    @cached_property
    def need_features(self) -> dict[str, float]:
        """The features from which `need` is computed."""
        return _need_features(self.model, self.features, self.columns, self.probabilities) if self.features else {}

    @cached_property
    def need(self) -> float:
        """The probability that the message calls for the history at all."""
        if self.features is None:
            return 0.0
        if self.anchor or self.features.query.listed:
            return 1.0
        # Without vectors, a shared Chinese character is the only sign that two words mean much the same.
        by_characters = (
            self.features.closeness is None
            and self.features.query.question.asks
            and bool(self.features.query.characters())
            and any(np.any(columns["parts of words"]) for columns in self.columns)
        )
        is_matched = by_characters or any(self.matching(_ABOVE_CHANCE))
        return self.model.need.probability(self.need_features) if is_matched else 0.0

    def matching(self, closeness: float = _CLOSE_ENOUGH) -> list[bool]:
        """Flag the candidates that match the question themselves, and not only through their neighbours."""
        if self.features is None:
            return []
        columns = self.features.common
        subjects = sum(
            np.asarray(columns[n]) for n in ("by the person asked about", "about the person", "in the period")
        )
        has_words = self.features.coverage > 0
        return list(has_words | (subjects > 0) | (columns["meaning"] >= closeness))

    def reasons(self, positions: list[int], count: int) -> list[dict[str, float]]:
        """For each of these candidates, return the `count` features that added most to its score, strongest first."""
        (rows, probabilities), network = self._by_part, self.model.final.network
        parts = probabilities[:, positions].argmax(axis=0)
        own = np.array([rows[part][position] for part, position in zip(parts, positions, strict=True)])
        added = network.contributions(own, np.array([each.mean(axis=0) for each in rows])[parts])
        strongest = (-added).argsort(kind="stable")[:, :count].tolist()
        return [
            {network.features[column]: float(amounts[column]) for column in columns}
            for amounts, columns in zip(added, strongest, strict=True)
        ]


def with_latest_word(probabilities: Floats, columns: Columns, in_sitting: Flags) -> Floats:
    """Keep a floor under the end of a matching conversation, and under the newest full match.

    An outdated answer does more harm than a missing one, which the fitted probabilities do not know.
    """
    # A long sitting covers many matters, and ends with a goodbye.
    is_long = np.asarray(columns["topic size"]) > math.log(_SHORT_TOPIC)
    rambles = in_sitting & is_long
    ending = np.where(is_long, _LONG_ENDING, _ENDING) * np.square(columns["ends a matching topic"]) * ~rambles
    floor = np.maximum(ending, _FULL_MATCH * (1 - rambles / 2) * columns["latest full match"])
    floor = np.maximum(floor, _SAME_NAMES * np.square(columns["last word on the same names"]))
    return np.asarray(np.maximum(probabilities, probabilities.max() * floor))


def _with_home_copy_first(probabilities: Floats, features: CandidateFeatures) -> Floats:
    """If the best match has a copy that ranks close to it, put first the one in a channel where the speaker talks."""
    best = int(probabilities.argmax())
    close = np.flatnonzero(probabilities >= _NEAR_TIE * probabilities[best]).tolist()
    copies = [place for place in close if features.messages[place].terms == features.messages[best].terms]
    at_home = np.asarray(features.common["where the speaker talks"])
    first = max(copies, key=lambda place: (at_home[place], probabilities[place]))
    probabilities[[best, first]] = probabilities[[first, best]]
    return probabilities


def rank(
    reader: ReadContext,
    query: Query,
    budget: int,
    leave_out: Collection[int] = (),
    anchor: StoredMessage | None = None,
    model: RouterModel | None = None,
    also: Collection[StoredMessage] = (),
) -> Ranking:
    """Find and rank the candidates, except those with a key in `leave_out`.

    The topic of `anchor` is preferred. `also` holds visible messages to rank beside those that the index finds.
    """
    model, search, activity = model or default_model(), CandidateSearch(reader, query, budget), read_activity(reader)
    found = search.found
    search.gather()
    search.add(also)
    is_large = query.blocks > _LARGE_HISTORY
    if is_large and 0 < len(activity.channels) < len(reader.scope):
        search.gather_in(activity.channels)
    search.compare_meaning()
    best = _rough_best(query, found, activity, leave_out)
    _read_around(reader, query, search, [anchor, *best] if anchor else best, activity)
    # In a large history only the best statement is worth another search. A question has no value to replace.
    for message in [each for each in best[:1] if not each.traits & Trait.QUESTION.value] if is_large else best:
        search.gather_like(message, reader.scope.only([message.channel]) if is_large else reader.scope)
    search.compare_meaning()
    candidates, repeated = fold_repeats(message for key, message in found.messages.items() if key not in leave_out)
    features = CandidateFeatures(reader, query, found, candidates, activity) if candidates else None
    return Ranking(found, features, repeated, anchor, model)


def _rough_best(
    query: Query, found: Candidates, activity: SpeakerActivity, leave_out: Collection[int]
) -> list[StoredMessage]:
    """The best matches by words and meaning alone. That is enough to tell which conversations to read."""
    candidates = sorted((m for m in found.messages.values() if m.key not in leave_out), key=chronological, reverse=True)
    packed, words = [message.terms for message in candidates], np.zeros(len(candidates))
    for term in heapq.nlargest(_ROUGH_TERMS, query.weights, key=query.weights.__getitem__):
        held = np.zeros(len(candidates), dtype=bool)
        for form in (term, *sorted(query.synonyms.get(term, ()))[:_ROUGH_FORMS]):
            spaced = f" {form} "
            held |= [spaced in terms for terms in packed] or False
        words += query.weights[term] * held
    home = activity.channels
    others = [found.closeness.get(m.key, 0) / 6 + 0.3 * (m.channel in home) - 0.5 * m.assistant for m in candidates]
    scores = words / (words.max(initial=0) + 0.3) + others
    distinct = {packed[place]: place for place in np.argsort(-scores, kind="stable")[:20][::-1].tolist()}
    return [candidates[place] for place in sorted(distinct.values(), key=lambda place: -scores[place])[:_READ_AROUND]]


def _read_around(
    reader: ReadContext, query: Query, search: CandidateSearch, best: list[StoredMessage], activity: SpeakerActivity
) -> None:
    """Add how the best matches' conversations went on and ended, and other messages that share their rare words."""
    if not best:
        return
    connection, keys = reader.connection, {key for message in best for key in (message.key, message.topic)}
    for place, message in enumerate(best):
        keys.update(messages.rest_of_topic(connection, message, _TOPIC_START, _TOPIC_END))
        following = messages.next_in_channel(
            connection, message, message.at + 3 * DAY, _NEXT_FEW if place else _NEXT_MANY
        )
        keys.update(key for step, (key, at) in enumerate(following) if step < _NEXT_FEW or at < message.at + HOUR)
    terms, scope = {term for message in best for term in link_features.link_terms(query, message)}, reader.scope
    if not search.has_room:  # in a large history, only a rare name is followed far from the speaker and the matches
        names = {t for t in terms if is_entity(t) and 1 < reader.blocks_holding(t) <= _RARE_ENOUGH_TO_FOLLOW}
        terms, scope = (names, scope) if names else (terms, scope.only(activity.channels))
    weights = {term: lexicon.rarity(term) for term in sorted(terms)}
    hits = reader.search(Search(weights, scope, search.limit // (2 if search.has_room else 5))) if weights else []
    unread = messages.by_key(connection, keys - search.found.messages.keys())
    search.add(reader.visible(unread), [hit.block for hit in hits])


def _need_features(
    model: RouterModel, features: CandidateFeatures, parts: list[Columns], probabilities: Floats
) -> dict[str, float]:
    query, columns, best = features.query, features.common, int(probabilities.argmax())
    memory = min(max(query.question.intent.memory, 0.01), 0.99)
    wording = math.log(memory / (1 - memory))
    models = sorted({each.model for each in features.found.vectors.values()})
    meant = model.asks_of_memory(query.meaning.as_written(models)) if query.meaning else None
    part = features.parts[0]
    rarities = [max(map(lexicon.rarity, query.names[term][1])) for term in features.entities]
    # In a small history every word is rare, so this goes by the language alone. One Chinese character says little.
    telling = [
        lexicon.rarity(t) * query.question.emphasis.get(t, 1) * (1 if len(t) > 1 else 0.3) for t in query.weights
    ]
    has_meaning = features.closeness is not None
    shared = math.log1p(float((features.holds @ telling).max()))
    coverage = float((features.holds @ part).max() / (part.sum() + 0.2))
    size = math.log(min(max(query.blocks, 10), 3000) / 10)
    return {
        "its wording": wording,
        "what it means": meant or 0.0,
        "its wording, with no meaning read": wording * (meant is None),
        "a message fits it": math.log(float(probabilities[best]) + 1e-3),
        "a message repeats it": float(np.max(features.coverage * parts[0]["share of its own words"])),
        "is close in meaning": float(np.max(columns["meaning"])) - 0.35 * has_meaning,
        "is close in meaning, multilingual": float(np.max(columns["meaning, multilingual"])),
        "shares words": coverage,
        "shares rare words": shared,
        "shares rare words, with meaning off": shared * (not has_meaning),
        "meaning is off": float(not has_meaning),
        "names a known person": float(any(person.certain for person in query.people)),
        "names a known thing": max(rarities, default=0.0),
        "names a time": float(np.max(columns["in the period"]) == 1),
        "is about the speaker": float(np.asarray(columns["speaker asks about self"])[best]),
        "has words foreign to the history": float(part @ ~features.holds.any(axis=0) / (part.sum() + 0.2)),
        "is long": math.log1p(min(float(features.weights.sum()), 20)),
        "could match by chance": size,
        **style_features(query.question),
    }


def style_features(question: ParsedQuestion) -> dict[str, float]:
    """Return the features of `need` that come from a message's length and pronouns."""
    size = len(question.text.encode())
    return {
        "is very short": float(size < _VERY_SHORT),
        "has many words": math.log1p(min(size, 400) / 10),
        "says you": float(bool(question.traits & Trait.SECOND_PERSON)),
        "says I or we": float(bool(question.traits & Trait.FIRST_PERSON)),
    }
