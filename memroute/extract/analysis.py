"""One text in; the terms that index it and the traits that rank it out."""

from typing import NamedTuple

from memroute.extract.entities import find_entities
from memroute.extract.message_parts import own_prose, spans_of
from memroute.extract.secrets import find_secrets, replace
from memroute.extract.tokens import Token, Trait, tokenize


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
    if entities := find_entities(text, tokens):
        terms += entities
        traits |= Trait.SUBSTANCE.value  # "Will" is grammar until it is known to be a name
    return Analysis(tokens, terms, traits)


def warm_up() -> None:
    """Load the tokenizers and word lists now, so that the first caller does not wait for them."""
    analyse("Project Warm-up 预热项目")


class MessageAnalysis(NamedTuple):
    """All of a message but its credentials is searchable. Only its author's own prose states facts or teaches names."""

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
