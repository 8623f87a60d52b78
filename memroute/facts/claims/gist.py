"""How much a message, as a whole, sounds like a standing fact or like news of a change. The weights are learned."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from memroute.facts.claims.spotting import look_of
from memroute.facts.claims.weights import gist_weights
from memroute.text.tokens import SENTENCE_END, Token

_PASSAGE, _MOST_TOKENS = 30, 400
_NOTHING, _MERE_TALK = -20.0, -3.0  # log odds; most lines of a help channel fall below the second


class Gist(NamedTuple):
    """Log odds, each against mere talk."""

    states: float
    announces: float

    @property
    def tells(self) -> bool:
        return max(self) > _MERE_TALK

    @property
    def least_odds(self) -> float:
        """The less the message tells, the more a value in it must look like one."""
        return _MERE_TALK - max(self) if self.tells else inf


def passage_features(tokens: Sequence[Token]) -> Iterator[tuple[set[str], float]]:
    """The features of each few sentences, and what each counts for, so that length alone decides nothing."""
    start, tokens = 0, tokens[:_MOST_TOKENS]
    for end, token in enumerate(tokens, 1):
        if end == len(tokens) or (token.tag == SENTENCE_END and end - start >= _PASSAGE):
            looks = list(map(look_of, tokens[start:end]))
            words = ["|", *[look.word for look in looks], "|"]
            shapes = ["|", *[look.word if look.is_filler else look.shape for look in looks], "|"]
            found = {*words, *shapes, *map(" ".join, pairwise(words)), *map(" ".join, pairwise(shapes))}
            found.add(f"length {min(len(looks) // 3, 12)}")
            yield found, len(found) ** -0.25
            start = end


def gist_of(tokens: Sequence[Token]) -> Gist:
    weight, states, announces = gist_weights().get, _NOTHING, _NOTHING
    for features, share in passage_features(tokens):
        total = sum(filter(None, map(weight, features))) * share / 100
        states, announces = max(states, total.real), max(announces, total.imag)
    return Gist(round(states, 1), round(announces, 1))
