"""A question set against the history: who and what it names, and how much each of its terms counts."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from memroute.extract import lexicon
from memroute.extract.embedding import Embedder, Vector
from memroute.extract.entities import is_entity
from memroute.extract.people import aliases_of
from memroute.extract.tokens import UNSPACED, tokenize
from memroute.index.engine import idf
from memroute.router.question import Phrase, Question
from memroute.router.sight import Sight
from memroute.scope import NOTHING
from memroute.store import messages, names
from memroute.store.blocks import author_term
from memroute.store.messages import Stored
from memroute.store.names import EVERYWHERE, Name

_MOST_TERMS = 40
_MOST_PEOPLE = 6
_UNMISTAKABLE = 0.6  # a word this rare, matching a person's name, means that person even in lower case
_BORROWED = 0.8
_MOST_BORROWED = 4
_RELATED_IN_SEARCH = 0.4
_PERSON_IN_SEARCH = 0.25


@dataclass(slots=True)
class Person:
    called: str
    identities: set[str]
    certain: bool  # "mark" may be a verb
    mentions: set[str]  # terms that stand for them in a text


class Meaning(NamedTuple):
    embedder: Embedder
    pool: Executor


@dataclass
class Query:
    question: Question
    weights: dict[str, float]  # of keywords, including those that no block holds
    synonyms: dict[str, set[str]]  # from the operator's aliases
    people: list[Person]
    listed: dict[str, str]  # the operator's entities that it names, with their kinds
    names: dict[str, tuple[str, tuple[str, ...]]]  # entity terms that some block holds: as written, and their keywords
    blocks: int  # about how many it is set against
    model: str  # that made the vectors
    borrowed: list[str] = field(default_factory=list)
    meaning: Meaning | None = None  # where the index has vectors of this process's model
    vector: Vector | None = None  # once the candidates are gathered

    def text_to_embed(self) -> str:
        """People say "I" of themselves, so the name of a person asked about only draws in those who address them."""
        text = self.question.text
        for person in self.people:
            if person.certain and person.called.isascii():
                text = text.replace(f"{person.called}'s", "my").replace(person.called, "I")
        return " ".join([*self.borrowed, text])

    @cached_property
    def related(self) -> dict[str, frozenset[str]]:
        return {term: others for term in self.weights if (others := lexicon.related(term))}

    def characters(self) -> dict[str, float]:
        """Chinese words that mean much the same often share a character."""
        letters = {letter for term in self.weights if UNSPACED.match(term) for letter in term} - lexicon.FUNCTION_WORDS
        return {letter: 0.1 + lexicon.rarity(letter) for letter in letters}

    def search_weights(self, sight: Sight) -> dict[str, float]:
        weights = {term: weight for term, weight in self.weights.items() if sight.blocks_holding(term)}
        for term, others in self.synonyms.items():
            weights |= dict.fromkeys(others, self.weights[term])
        for term, related in self.related.items():
            weights = dict.fromkeys(related, _RELATED_IN_SEARCH * self.weights[term]) | weights
        weights |= {term: weigh(sight, term) / 2 for term in self.names}
        for person in self.people:
            for term in (*person.mentions, *map(author_term, person.identities)):
                if sight.blocks_holding(term):
                    weights.setdefault(term, _PERSON_IN_SEARCH * (weigh(sight, term) if weights else 1))
        return weights


def weigh(sight: Sight, term: str) -> float:
    """Rare in the language and rare in this history both count: a small history makes every word look rare."""
    total = sight.blocks + 1
    return math.sqrt(0.15 + lexicon.rarity(term)) * (
        0.1 + idf(max(1, sight.blocks_holding(term)), total) / idf(1, total)
    )


def make_query(sight: Sight, question: Question, topic: Sequence[Stored]) -> Query:
    """`topic` holds the latest messages of the conversation, newest first, for a follow-up to borrow from."""
    emphasis = dict(question.emphasis)
    known = _visible(sight, names.called(sight.connection, {phrase.alias for phrase in question.phrases}))
    people, synonyms, listed = _recognise(sight, question.phrases, known, emphasis)
    synonyms = _nicknames_of_strangers(sight, question, emphasis) | synonyms
    entities: dict[str, tuple[str, tuple[str, ...]]] = {
        term: (term.partition(":")[2], (term,)) for term in emphasis if is_entity(term) and term[:5] != "name:"
    }
    entities |= {
        phrase.name: (phrase.text, phrase.terms) for phrase in question.phrases if phrase.terms[-1] in emphasis
    }
    entities = {
        term: value for term, value in entities.items() if sight.view.count(term) and sight.blocks_holding(term)
    }
    keywords = [term for term in emphasis if not is_entity(term) or term.startswith(("ticket:", "url:", "version:"))]
    keywords = heapq.nlargest(4 * _MOST_TERMS, keywords, key=lambda term: emphasis[term] * lexicon.rarity(term))
    # A word that no block holds counts against every match, unless it hardly counted anyway.
    weights = {
        t: emphasis[t] * weigh(sight, t)
        for t in keywords
        if emphasis[t] == 1 or sight.blocks_holding(t) or t in synonyms or lexicon.related(t)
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
        sight.view.model,
    )
    if question.leans_back and not entities and not listed:
        _borrow(sight, query, topic)
    return query


def _visible(sight: Sight, found: Iterable[Name]) -> list[Name]:
    """A name learned where this audience cannot read means nothing to it."""
    near = [name for name in found if name.channel == EVERYWHERE or sight.scope.reach(name.channel) != NOTHING]
    sources = messages.by_key(sight.connection, {name.source for name in near if name.source})
    readable = {0, *(message.key for message in sight.visible(sources))}
    return [name for name in near if name.source in readable]


def _recognise(
    sight: Sight, phrases: Sequence[Phrase], known: Sequence[Name], emphasis: dict[str, float]
) -> tuple[list[Person], dict[str, set[str]], dict[str, str]]:
    """People, synonyms and the operator's entities. A person's name is taken out of `emphasis`."""
    by_alias = defaultdict(list)
    for name in known:
        by_alias[name.alias].append(name)
    matched = [phrase for phrase in phrases if phrase.alias in by_alias]
    matched = [p for p in matched if not any(p.alias != other.alias and p.alias in other.alias for other in matched)]
    people, synonyms, listed = list[Person](), dict[str, set[str]](), dict[str, str]()
    for phrase in matched[:_MOST_PEOPLE]:
        found = by_alias[phrase.alias]
        identities = {i for name in found if name.kind == "person" for i in sight.gate.person(name.target)}
        things = {name.target: name.kind for name in found if name.kind != "person"}
        aliases = {name.alias for name in _visible(sight, names.of(sight.connection, identities | things.keys()))}
        terms = {term for alias in aliases if (term := telling_term(alias))}
        if things:
            listed |= things
            synonyms[max(phrase.terms, key=lambda term: (term in emphasis, lexicon.rarity(term)))] = terms
            continue
        is_rare = max(map(lexicon.rarity, phrase.terms)) >= _UNMISTAKABLE
        certain = phrase.marked or is_rare or " " in phrase.alias or not phrase.alias.isascii()
        mentions = {term for term in terms if term in phrase.terms or lexicon.rarity(term) >= _UNMISTAKABLE}
        people.append(Person(phrase.text, identities, certain, mentions))
        if certain:
            for term in [*phrase.terms, *(phrase.text if not phrase.text.isascii() else ())]:
                emphasis.pop(term, None)
    return people, synonyms, listed


def _nicknames_of_strangers(sight: Sight, question: Question, emphasis: dict[str, float]) -> dict[str, set[str]]:
    """A customer who never writes here is still 鲁大勇 in one message and 老鲁 in the next."""
    strangers = [name for name in question.chinese_names if name in emphasis][:_MOST_PEOPLE]
    return {
        name: set(filter(sight.blocks_holding, filter(None, map(telling_term, aliases_of(name))))) for name in strangers
    }


def telling_term(alias: str) -> str | None:
    """The one term by which a name is best known in a text."""
    if not alias.isascii() and len(alias) == 2:
        return alias
    terms = [term for token in tokenize(alias) for term in token.terms if len(term) > 1]
    return max(terms, key=lambda term: (lexicon.rarity(term), len(term)), default=None)


def _borrow(sight: Sight, query: Query, topic: Sequence[Stored]) -> None:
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
