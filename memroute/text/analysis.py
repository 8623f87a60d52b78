"""One text in; the terms that index it and the traits that rank it out."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import regex

from memroute.text import dictionary, lexicon
from memroute.text.entities import find_entities
from memroute.text.parts import own_prose, spans_of
from memroute.text.secrets import find_secrets, replace
from memroute.text.tokens import Token, Trait, tokenize

# Every later context in the channel pays for each term of a message, and tokens take a hundred times their text.
_PIECE_CHARACTERS = 20_000
_MOST_TERMS, _MOST_REPEATS = 20_000, 3  # of a text that is longer than one piece
_LAST_BREAK = regex.compile(r"[\s。，！？；]", regex.REVERSE)


class Analysis(NamedTuple):
    """A text's tokens, its index terms and its `Trait` flags."""

    tokens: list[Token]
    terms: list[str]  # keywords and entities, with repeats; none holds a space
    traits: int


def analyse(text: str) -> Analysis:
    return _analyse_piece(text) if len(text) <= _PIECE_CHARACTERS else _analyse_long(text)


def _analyse_long(text: str) -> Analysis:
    """Keeps the tokens of its beginning, and the rarest terms of all of it: words before pairs of characters."""
    tokens, counts, words, traits = list[Token](), Counter[str](), set[str](), 0
    for piece in map(_analyse_piece, _pieces(text)):
        tokens = tokens or piece.tokens
        counts.update(piece.terms)
        words.update(token.terms[0] for token in piece.tokens if token.terms)
        traits |= piece.traits

    def worth(term: str) -> tuple[bool, float, int]:
        is_word = term in words or term.isascii() or ":" in term
        return is_word, lexicon.rarity(term) if is_word else 0, counts[term]

    kept = set(counts if len(counts) <= _MOST_TERMS else heapq.nlargest(_MOST_TERMS, counts, key=worth))
    terms = [term for term, count in counts.items() if term in kept for _ in range(min(count, _MOST_REPEATS))]
    return Analysis(tokens, terms, traits)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PIECE_CHARACTERS
        if end < len(text) and (found := _LAST_BREAK.search(text, end - _PIECE_CHARACTERS // 2, end)):
            end = found.end()
        yield text[start:end]
        start = end


def _analyse_piece(text: str) -> Analysis:
    tokens = tokenize(text)
    terms: list[str] = []
    traits = 0
    for token in tokens:
        terms += token.terms
        traits |= token.traits
    if entities := find_entities(text, tokens):
        terms += entities
        traits |= Trait.SUBSTANCE.value  # "Will" is grammar until it is known to be a name
    return Analysis(tokens, terms, traits)


def warm_up(*, chinese: bool = True) -> None:
    """Load the tokenizers and word lists now, so that the first caller does not wait for them."""
    analyse("Project Warm-up" + " 预热项目" * chinese)
    dictionary.is_ordinary_word("project")


class MessageAnalysis(NamedTuple):
    """The analysis of a whole message, and of its author's own prose.

    Everything except credentials is searchable, but facts and names are read only from the author's own prose.
    """

    terms: list[str]
    traits: int
    prose: str
    of_prose: Analysis


def analyse_message(text: str, markup: bytes | None, *, forwarded: bool) -> MessageAnalysis:
    secrets, spans = find_secrets(text), spans_of(text, markup, forwarded=forwarded)
    whole = analyse(replace(text, secrets, " "))
    traits = whole.traits | Trait.FORWARDED.value * forwarded | Trait.MIXED.value * bool(spans)
    traits |= Trait.SECRET.value * bool(secrets)
    prose = own_prose(text, spans, has_secrets=bool(secrets))
    return MessageAnalysis(whole.terms, traits, prose, analyse(prose) if spans or secrets else whole)
