"""How much each word of a clause looks like a value, whether or not a pattern knows it. The weights are learned."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from memroute.facts.claims.terms import ATTRIBUTES, is_light
from memroute.facts.claims.values import Value
from memroute.facts.claims.weights import value_weights
from memroute.text import lexicon
from memroute.text.tokens import Token, Trait, tokenize

_EVERYDAY = 0.55  # a rarer word counts by its shape alone, so that no trade's vocabulary is learned
_LONGEST_PHRASE = 3
_FALL = 1.5  # in log odds, from the likeliest word of a phrase to the least


class Spot(NamedTuple):
    start: int
    end: int
    odds: float  # logarithmic


class Look(NamedTuple):
    word: str
    shape: str
    is_filler: bool


_EDGE = Look("|", "|", True)


@lru_cache(maxsize=20_000)
def look_of(token: Token) -> Look:
    if not token.terms or token.lower in lexicon.FUNCTION_WORDS:
        return Look(token.lower, "grammar", True)
    term = token.terms[0]
    rarity, light = lexicon.rarity(term), is_light(token)
    if token.traits & Trait.NUMBER.value:
        return Look("0", "number" if token.text.isascii() else "数", False)
    if term in ATTRIBUTES:
        return Look(ATTRIBUTES[term], "attribute", False)
    if token.text.isascii():
        ending = next((ending for ending in ("ed", "ing", "s") if token.lower.endswith(ending)), "")
        form = "AA" if token.text.isupper() else token.tag or ending if token.text.isalpha() else "a.a"
    else:
        form = f"{token.tag[:2]}{min(len(token.text), 3)}"
    shape = "light" if light else f"{form}/{int(rarity * 4)}"
    is_filler = light and (not token.tag or (len(token.text) > 1 and not token.text.isascii()))
    return Look(term if light or rarity < _EVERYDAY else shape, shape, is_filler)


def word_features(clause: str, values: list[Value], setting: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    """The start, end and features of each word that could be part of a value."""
    tokens = tokenize(clause)
    looks = [_EDGE, _EDGE, *map(look_of, tokens), _EDGE, _EDGE]
    language = "en" if clause.isascii() else "zh"
    shared = [language, f"{language} words {min(len(tokens) // 3, 6)}", *setting]
    end, link = 0, "|"
    for place, token in enumerate(tokens):
        earlier, before, look, after, later = looks[place : place + 5]
        if before.shape in ("grammar", "light") and before.word not in ("the", "a", "了"):
            link = before.word
        if (start := clause.find(token.text, end)) < 0:
            continue
        end = start + len(token.text)
        found = next((value for value in values if value.start < end and start < value.end), None) if values else None
        if look.is_filler and not found:
            continue
        yield (
            start,
            end,
            [
                *shared,
                f"is {look.word}",
                f"shape {look.shape}",
                f"link {link}",
                f"{language} form {look.shape.partition('/')[0]}",
                f"{language} rarity {look.shape.partition('/')[2]}",
                f"after {before.word}",
                f"after shape {before.shape}",
                f"two after {earlier.word}",
                f"before {after.word}",
                f"before shape {after.shape}",
                f"two before {later.word}",
                f"{look.shape} after {before.shape}",
                f"{look.shape} before {after.shape}",
                f"found {found.kind} {found.family}" if found else f"{language} beside {min(len(values), 2)}",
                f"{language} ends {look.shape if token.text.isascii() else token.text[-1]}",
            ],
        )


def spot_words(clause: str, values: list[Value], setting: list[str]) -> list[Spot]:
    weight = value_weights().get
    return [
        Spot(start, end, sum(filter(None, map(weight, features))))
        for start, end, features in word_features(clause, values, setting)
    ]


def phrase_around(peak: Spot, free: list[Spot]) -> Spot:
    """The word, with those of its neighbours that are nearly as likely."""
    start, end = peak.start, peak.end
    likely = [spot for spot in free if spot.odds > peak.odds - _FALL]
    for _ in range(_LONGEST_PHRASE - 1):
        touching = [spot for spot in likely if 0 <= spot.start - end <= 1 or 0 <= start - spot.end <= 1]
        if not touching:
            break
        best = max(touching, key=lambda spot: spot.odds)
        start, end = min(start, best.start), max(end, best.end)
    return Spot(start, end, peak.odds)
