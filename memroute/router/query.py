"""A question set against the history: who and what it names, and how much each of its terms counts."""

import heapq
import math
import re
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cache

from memroute.audience.visibility import EVERYTHING
from memroute.index.engine import idf
from memroute.router.expansion import corrected, expand, in_english
from memroute.router.meaning import Meaning
from memroute.router.naming import Person, recognise
from memroute.router.question import Question
from memroute.router.sight import Sight
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage
from memroute.text import lexicon
from memroute.text.embedding import Embedder
from memroute.text.entities import is_entity
from memroute.text.tokens import UNSPACED, tokenize

_MOST_TERMS = 40
_MOST_AUTHORS = 12  # under one name, to be searched for beside the words
_BORROWED = 0.8
_MOST_BORROWED = 4
_PERSON_IN_SEARCH = 0.25


@dataclass
class Query:
    question: Question
    weights: dict[str, float]  # of keywords, including those that no block holds
    synonyms: dict[str, set[str]]  # each counts as its term: aliases, translations, corrections of typos
    people: list[Person]
    listed: dict[str, str]  # the operator's entities that it names, with their kinds
    names: dict[str, tuple[str, tuple[str, ...]]]  # entity terms that some block holds: as written, and their keywords
    blocks: int  # about how many it is set against
    corrections: dict[str, str]  # of typos
    borrowed: list[str] = field(default_factory=list)
    related: dict[str, frozenset[str]] = field(default_factory=dict)
    meaning: Meaning | None = None  # where the index has vectors of this process's models

    def embed_with(self, sight: Sight, embedders: Sequence[Embedder], pool: Executor) -> None:
        text = corrected(self.question.text, self.corrections)
        # People say "I" of themselves, so the name of a person asked about only draws in those who address them.
        for person in self.people:
            if person.certain and UNSPACED.match(person.called):
                text = text.replace(person.called, "我")
            elif person.certain:
                name = rf"(?<![A-Za-z]){re.escape(person.called)}('s)?(?![A-Za-z])"
                text = re.sub(name, lambda found: "my" if found[1] else "I", text)
        text = " ".join([*self.borrowed, text])
        self.meaning = Meaning(embedders, pool, text, cache(lambda: in_english(sight, text)))

    def characters(self) -> dict[str, float]:
        """Chinese words that mean much the same often share a character."""
        letters = {letter for term in self.weights if UNSPACED.match(term) for letter in term} - lexicon.FUNCTION_WORDS
        return {letter: 0.1 + lexicon.rarity(letter) for letter in letters}

    def search_weights(self, sight: Sight) -> dict[str, float]:
        weights = {term: weight for term, weight in self.weights.items() if sight.blocks_holding(term)}
        for term, others in self.synonyms.items():
            weights = {other: min(self.weights[term], weigh(sight, other)) for other in sorted(others)} | weights
        weights |= {term: weigh(sight, term) / 2 for term in self.names}
        for person in self.people:
            authors = person.identities if len(person.identities) <= _MOST_AUTHORS or not weights else ()
            for term in (*person.mentions, *map(author_term, authors)):
                if sight.blocks_holding(term):
                    weights.setdefault(term, _PERSON_IN_SEARCH * (weigh(sight, term) if weights else 1))
        return weights


def weigh(sight: Sight, term: str, synonyms: Collection[str] = ()) -> float:
    """Rare in the language and rare in this history both count: a small history makes every word look rare."""
    total = sight.blocks + 1
    holding = min(sum(map(sight.blocks_holding, {term, *synonyms})), sight.blocks)
    return math.sqrt(0.15 + lexicon.rarity(term)) * (0.1 + idf(max(1, holding), total) / idf(1, total))


def make_query(sight: Sight, question: Question, topic: Sequence[StoredMessage]) -> Query:
    """`topic` holds the latest messages of the conversation, newest first, for a follow-up to borrow from."""
    tokens = tokenize(question.text)
    people, synonyms, listed, emphasis = recognise(sight, question, tokens)
    expansion = expand(sight, question.text, tokens, emphasis)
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
        if sight.view.count(term, EVERYTHING) and sight.blocks_holding(term)
    }
    keywords = [term for term in emphasis if not is_entity(term) or term.startswith(("ticket:", "url:", "version:"))]
    keywords = heapq.nlargest(4 * _MOST_TERMS, keywords, key=lambda term: emphasis[term] * lexicon.rarity(term))
    # A word that no block holds counts against every match, unless it hardly counted anyway.
    weights = {
        t: emphasis[t] * weigh(sight, t, expansion.same.get(t, ()))
        for t in keywords
        if emphasis[t] == 1 or sight.blocks_holding(t) or t in synonyms
    }
    if len(weights) > _MOST_TERMS:
        kept = heapq.nlargest(
            _MOST_TERMS, weights, key=lambda t: (sight.blocks_holding(t) > 0, t in synonyms, weights[t])
        )
        weights = {term: weights[term] for term in kept}
    query = Query(
        question,
        weights,
        {t: s for t, s in synonyms.items() if t in weights},
        people,
        listed,
        entities,
        sight.blocks,
        expansion.corrections,
    )
    if question.leans_back and not entities and not listed:
        _borrow(sight, query, topic)
    return query


def _borrow(sight: Sight, query: Query, topic: Sequence[StoredMessage]) -> None:
    """Take the subject from the latest message that names one, or failing that the last one's rarest words."""
    spoken = [message.terms.split() for message in sorted(topic[:8], key=lambda message: message.assistant)]
    subjects = ([term for term in terms if term.startswith(("name:", "ticket:"))] for terms in spoken)
    subject = next(filter(None, subjects), [])[:_MOST_BORROWED]
    for name in subject:
        written = name.partition(":")[2]
        keywords = (name,) if name.startswith("ticket:") else tuple(written.split("_"))
        query.names[name] = (written.replace("_", " "), keywords)
        query.borrowed += keywords
    if not subject and spoken:
        query.borrowed = heapq.nlargest(_MOST_BORROWED, {t for t in spoken[0] if not is_entity(t)}, key=lexicon.rarity)
    for term in query.borrowed:
        query.weights.setdefault(term, _BORROWED * weigh(sight, term))
