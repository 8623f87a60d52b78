"""One text in; the terms that index it and the traits that rank it out."""

from typing import NamedTuple

from memroute.extract.entities import find_entities
from memroute.extract.tokens import Token, tokenize


class Analysis(NamedTuple):
    tokens: list[Token]
    terms: list[str]  # keywords and entities, with repeats; none holds a space
    traits: int


def analyse(text: str) -> Analysis:
    tokens = tokenize(text)
    terms: list[str] = []
    traits = 0
    for token in tokens:
        terms += token.terms
        traits |= token.traits
    terms += find_entities(text, tokens)
    return Analysis(tokens, terms, traits)


def warm_up() -> None:
    """Load the tokenizers and word lists now, so that the first caller does not wait for them."""
    analyse("Project Warm-up 预热项目")
