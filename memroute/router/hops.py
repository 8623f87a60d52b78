"""What speaks for a candidate through its tie to one of the best: "my cousin is 32", "my cousin lives in Leeds"."""

import heapq
import math
from itertools import islice

import numpy as np

from memroute.clock import DAY
from memroute.router.gathering import SEQUEL_WITHIN, SEQUELS
from memroute.router.query import Query
from memroute.router.signals import Floats, Signals, relative
from memroute.store.messages import StoredMessage
from memroute.text import lexicon
from memroute.text.entities import is_entity

_LEADERS, _MOST_BRIDGES = 2, 8
_MOST_COMPARED = 200  # terms of a long message
_ACCIDENT = 0.4  # two Chinese characters that are no known word are most often one
_LEAST_TIE = 0.3  # words that nearly every candidate holds tie nothing, though they be all that is shared
_FADING = 0.7  # with each message in between
_NEAR = 3 * DAY


def leaders(shares: Floats) -> list[int]:
    return list(np.argsort(-shares)[:_LEADERS].tolist())


def bridges(query: Query, message: StoredMessage) -> list[str]:
    """The entities and rare words that a message adds to the question."""
    asked = {*query.weights, *query.names, *(term for person in query.people for term in person.mentions)}
    added = filter(_may_bridge, set(message.terms.split()) - asked)
    return heapq.nsmallest(_MOST_BRIDGES, added, key=lambda term: (-is_entity(term), -lexicon.rarity(term), term))


def columns(query: Query, signals: Signals, weights: Floats, shares: Floats) -> dict[str, Floats]:
    """For the part of the question that has these weights, given the shares that the other signals lead to."""
    found = np.zeros((4, len(shares)))
    for leader in leaders(shares):
        asked, added, most_added = _shared_words(query, signals, leader)
        missing = relative(signals.holds_loosely @ (weights * ~signals.holds[leader]))
        is_near = np.abs(signals.times - signals.times[leader]) < _NEAR
        ties = np.array(
            [
                added / most_added,
                (1 - np.exp(-2 * (asked + added))) * np.sqrt(missing),
                is_near * _FADING ** np.abs(np.arange(len(shares)) - leader),
                _follows(signals.messages, leader),
            ]
        )
        ties[:, leader] = 0
        found = np.maximum(found, ties * math.sqrt(shares[leader] / shares.max()))
    return dict(zip(("one_hop", "completes_a_match", "near_a_best", "follows_a_best"), found, strict=True))


def _shared_words(query: Query, signals: Signals, leader: int) -> tuple[Floats, Floats, float]:
    """How much each candidate shares with the leader: of the question's words, of others, and the most of others."""
    own = sorted({term for term in signals.messages[leader].terms.split() if len(term) > 1})
    own = heapq.nlargest(_MOST_COMPARED, own, key=lexicon.rarity) if len(own) > _MOST_COMPARED else own
    held = signals.holdings.of_each(own)
    holders = held.sum(axis=0)
    strengths = np.array([lexicon.rarity(term) * (_ACCIDENT if _is_accident(term) else 1) for term in own])
    strengths *= (holders > 1) * (1 - np.log(holders) / math.log(len(held) + 1))
    is_asked = np.array([term in query.weights for term in own], dtype=bool)
    added = held @ (strengths * ~is_asked)
    return held @ (strengths * is_asked), added, max(float(added[leader]), _LEAST_TIE)


def _follows(messages: list[StoredMessage], leader: int) -> Floats:
    """In a slow channel, the cause of an outage comes hours after its report, and shares no word with it."""
    follows, first = np.zeros(len(messages)), messages[leader]
    later = (place for place in range(leader + 1, len(messages)) if messages[place].channel == first.channel)
    for distance, place in enumerate(islice(later, SEQUELS)):
        follows[place] = _FADING**distance * (messages[place].at - first.at <= SEQUEL_WITHIN)
    return follows


def _may_bridge(term: str) -> bool:
    if is_entity(term):
        return term.startswith(("name:", "ticket:"))
    return len(term) > (2 if term.isascii() else 1) and not _is_accident(term)


def _is_accident(term: str) -> bool:
    return len(term) == 2 and not term.isascii() and not lexicon.is_known_word(term)
