"""Turns a parsed question into a query: weighted terms, the people and things named, and vectors."""

import heapq
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cache

from memroute.audience.visibility import EVERYTHING
from memroute.index import View
from memroute.index.engine import idf
from memroute.router.expansion import corrected, expand, in_english
from memroute.router.name_resolution import NamedPerson, resolve_names
from memroute.router.question import ParsedQuestion
from memroute.router.read_context import ReadContext
from memroute.scope import Scope
from memroute.store.blocks import author_term
from memroute.store.vectors import MAIN, Vectors
from memroute.text import embedding, lexicon
from memroute.text.embedding import Embedder, Vector
from memroute.text.entities import is_entity
from memroute.text.tokens import UNSPACED, tokenize

_MOST_TERMS = 40
_MOST_AUTHORS = 12  # under one name, to be searched for beside the words
_PERSON_IN_SEARCH = 0.25

# The index compares one bit for each dimension, which often misplaces a close message by a few dozen ranks.
_SHORTLIST = 4
# A cold message keeps only its vector's signs, which shrinks its cosines by about the square root of 2/pi.
_COSINE_KEPT_BY_SIGNS = 0.8


@dataclass
class QueryVectors:
    """The question's vector for each embedding model. Each is computed only if a visible message needs it."""

    embedders: Sequence[Embedder]  # by the number that the store gives each model
    pool: Executor
    text: str
    english: Callable[[], str]  # for a model that reads only English: the text, or a Chinese one word by word
    _vectors: dict[int, Vector | None] = field(default_factory=dict)

    def nearest(self, view: View, scope: Scope, limit: int) -> Future[list[list[int]]]:
        """For each model, a shortlist of keys that should hold the `limit` closest messages in the scope.

        ONNX Runtime and NumPy release the interpreter, so this runs in another thread while words are searched.
        """
        models = view.models_in(scope)
        if MAIN in models:
            self.english()  # it may read the store, which only this thread can do; it keeps its result

        def search() -> list[list[int]]:
            vectors = ((model, self._vector(model)) for model in models)
            return [
                view.nearest(vector, scope, _SHORTLIST * limit, model)
                for model, vector in vectors
                if vector is not None
            ]

        return self.pool.submit(search)

    def closeness(self, stored: Mapping[int, Vectors]) -> dict[int, float]:
        """For each message, by how many standard deviations its best passage is closer than unrelated text."""
        found: dict[int, float] = {}
        for model in {each.model for each in stored.values()}:
            if (vector := self._vector(model)) is not None:
                own = {key: each.data for key, each in stored.items() if each.model == model}
                cosines = embedding.best_similarities(own.values(), vector)
                cosines[[stored[key].are_signs for key in own]] /= _COSINE_KEPT_BY_SIGNS
                scores = self.embedders[model].standardise(cosines, vector)
                found.update(zip(own, scores.tolist(), strict=True))
        return found

    def passage_cosines(self, stored: Vectors) -> list[float]:
        """Return the question's cosine with each passage of one message."""
        vector = self._vector(stored.model)
        return [] if vector is None else list(embedding.similarities(stored.data, vector).tolist())

    def as_written(self, models: Iterable[int]) -> list[tuple[Embedder, Vector]]:
        """The vectors from those of these models that read the question itself, and not its translation."""
        return [
            (self.embedders[model], vector)
            for model in models
            if (vector := self._vector(model)) is not None
            and (self.embedders[model].reads_chinese or self.english() == self.text)
        ]

    def _vector(self, model: int) -> Vector | None:
        if model >= len(self.embedders):  # this process has not loaded it yet
            return None
        if model not in self._vectors:
            embedder = self.embedders[model]
            self._vectors[model] = embedder.embed(self.text if embedder.reads_chinese else self.english())
        return self._vectors[model]


@dataclass
class Query:
    """What to search the history for."""

    question: ParsedQuestion
    weights: dict[str, float]  # of keywords, including those that no block holds
    synonyms: dict[str, set[str]]  # each counts as its term: aliases, translations, corrections of typos
    people: list[NamedPerson]
    listed: dict[str, str]  # the operator's entities that it names, with their kinds
    names: dict[str, tuple[str, tuple[str, ...]]]  # entity terms that some block holds: as written, and their keywords
    blocks: int  # in scope
    corrections: dict[str, str]  # of typos
    meaning: QueryVectors | None = None  # where the index has vectors of this process's models

    def embed_with(self, reader: ReadContext, embedders: Sequence[Embedder], pool: Executor) -> None:
        """Set `meaning`, from the question with its typos corrected."""
        text = corrected(self.question.text, self.corrections)
        # People say "I" of themselves, so the name of a person asked about only draws in those who address them.
        for person in self.people:
            if person.certain and UNSPACED.match(person.called):
                text = text.replace(person.called, "我")
            elif person.certain:
                name = rf"(?<![A-Za-z]){re.escape(person.called)}('s)?(?![A-Za-z])"
                text = re.sub(name, lambda found: "my" if found[1] else "I", text)
        self.meaning = QueryVectors(embedders, pool, text, cache(lambda: in_english(reader, text)))

    def characters(self) -> dict[str, float]:
        """Weigh the question's Chinese characters, since words of similar meaning often share one."""
        letters = {letter for term in self.weights if UNSPACED.match(term) for letter in term} - lexicon.FUNCTION_WORDS
        return {letter: 0.1 + lexicon.rarity(letter) for letter in letters}

    def search_weights(self, reader: ReadContext) -> dict[str, float]:
        """Return the terms to give the index: keywords, their synonyms, entities and authors."""
        weights = {term: weight for term, weight in self.weights.items() if reader.blocks_holding(term)}
        for term, others in self.synonyms.items():
            weights = {other: min(self.weights[term], weigh(reader, other)) for other in sorted(others)} | weights
        weights |= {term: weigh(reader, term) / 2 for term in self.names}
        for person in self.people:
            authors = person.identities if len(person.identities) <= _MOST_AUTHORS or not weights else ()
            for term in (*person.mentions, *map(author_term, authors)):
                if reader.blocks_holding(term):
                    weights.setdefault(term, _PERSON_IN_SEARCH * (weigh(reader, term) if weights else 1))
        return weights


def weigh(reader: ReadContext, term: str, synonyms: Collection[str] = ()) -> float:
    """Weigh a term by its rarity both in the language and in the history. In a small history, every word is rare."""
    total = reader.blocks + 1
    holding = min(sum(map(reader.blocks_holding, {term, *synonyms})), reader.blocks)
    return math.sqrt(0.15 + lexicon.rarity(term)) * (0.1 + idf(max(1, holding), total) / idf(1, total))


def make_query(reader: ReadContext, question: ParsedQuestion) -> Query:
    """Resolve a question's names, add translations and corrections, and weigh its terms."""
    tokens = tokenize(question.text)
    people, synonyms, listed, emphasis = resolve_names(reader, question, tokens)
    expansion = expand(reader, question.text, tokens, emphasis)
    emphasis |= expansion.emphasis
    for term, others in expansion.same.items():
        synonyms[term] = others | synonyms.get(term, set())
    entities: dict[str, tuple[str, tuple[str, ...]]] = {
        term: (term.partition(":")[2], (term,)) for term in emphasis if is_entity(term) and term[:5] != "name:"
    }
    entities |= {
        phrase.name: (phrase.text, phrase.terms) for phrase in question.phrases if phrase.terms[-1] in emphasis
    }
    entities = {
        term: value
        for term, value in entities.items()
        if reader.view.count(term, EVERYTHING) and reader.blocks_holding(term)
    }
    keywords = [term for term in emphasis if not is_entity(term) or term.startswith(("ticket:", "url:", "version:"))]
    keywords = heapq.nlargest(4 * _MOST_TERMS, keywords, key=lambda term: emphasis[term] * lexicon.rarity(term))
    # Keep an important word even if no block has it, so that every match is seen to be incomplete.
    weights = {
        t: emphasis[t] * weigh(reader, t, expansion.same.get(t, ()))
        for t in keywords
        if emphasis[t] == 1 or reader.blocks_holding(t) or t in synonyms
    }
    if len(weights) > _MOST_TERMS:
        kept = heapq.nlargest(
            _MOST_TERMS, weights, key=lambda t: (reader.blocks_holding(t) > 0, t in synonyms, weights[t])
        )
        weights = {term: weights[term] for term in kept}
    return Query(
        question,
        weights,
        {t: s for t, s in synonyms.items() if t in weights},
        people,
        listed,
        entities,
        reader.blocks,
        expansion.corrections,
    )
