"""Decides whether a message calls for anything from the history at all."""

import math

from memroute.models import Trigger
from memroute.router.query import Query
from memroute.router.ranking import WEIGHTS, Ranking
from memroute.router.signals import Signals
from memroute.text import lexicon
from memroute.text.tokens import Trait

THRESHOLD = 0.0  # in log-odds
_DOUBT = 3.0  # how much surer the words must be when the meaning disagrees
# How a question is put can only tip the scale: it must also meet the history in one of these ways, by at least so much.
_OVERLAPS = {
    "names an entity": 0.3,
    "shares words": 0.1,
    "shares rare words": 0.2,
    "is close in meaning": 0.2,
    "names a time": 1,
}
_LARGE_HISTORY = 100  # blocks
_WHOLLY, _TELLING = 0.85, 0.4


def idle(reason: str) -> Trigger:
    return Trigger(fired=False, reason=reason, score=0, signals={})


def judge(query: Query, ranking: Ranking) -> Trigger:
    if ranking.signals is None:
        return idle("nothing that this audience may read matches")
    evidence = weigh_evidence(query, ranking, ranking.signals)
    score, weighed = _score(evidence, "trigger by words")
    if "is close in meaning" in evidence:  # a vector may miss one rare word in a long message
        score, weighed = max(
            _score(evidence, "trigger by meaning"), (score - _DOUBT, weighed), key=lambda pair: pair[0]
        )
    if reason := certain_reason(query, ranking, ranking.signals):
        return Trigger(fired=True, reason=reason, score=score, signals=weighed)
    overlaps = {
        name: value for name, value in weighed.items() if name in _OVERLAPS and evidence[name] >= _OVERLAPS[name]
    }
    if score < THRESHOLD or not overlaps:
        return Trigger(fired=False, reason="the overlap is too weak", score=score, signals=weighed)
    return Trigger(fired=True, reason=f"it {max(overlaps, key=overlaps.__getitem__)}", score=score, signals=weighed)


def _score(evidence: dict[str, float], model: str) -> tuple[float, dict[str, float]]:
    weighed = {name: round(weight * evidence[name], 2) for name, weight in WEIGHTS[model].items() if evidence.get(name)}
    return round(WEIGHTS[model]["bias"] + sum(weighed.values()), 2), weighed


def certain_reason(query: Query, ranking: Ranking, signals: Signals) -> str | None:
    """What loads context whatever the score."""
    if query.listed or any(person.certain for person in query.people):
        return "it names a known person or thing"
    if query.question.is_generic:
        return None
    named = (keyword for term in signals.entities if term.isascii() for keyword in query.names[term][1])
    if not all(map(lexicon.is_known_word, named)):
        return "it names something that only this history knows"
    # A bare "printer?" has too few words to score.
    rarity = sum(lexicon.rarity(term) * query.question.emphasis.get(term, 1) for term in query.weights)
    if rarity >= _TELLING and ranking.strongest("coverage").max() >= _WHOLLY:
        return "one message holds all its words"
    return None


def weigh_evidence(query: Query, ranking: Ranking, signals: Signals) -> dict[str, float]:
    question = query.question
    rarities = [max(map(lexicon.rarity, query.names[term][1])) for term in signals.entities]
    # Of the best-matching part, since the rest of a long message may be about anything.
    part = max(signals.parts(), key=lambda part: float((signals.holds @ part).max()))
    held = signals.holds_loosely.any(axis=0)
    # In a small history every word is rare, so this goes by the language alone. One Chinese character says little.
    telling = [lexicon.rarity(t) * question.emphasis.get(t, 1) * (1 if len(t) > 1 else 0.3) for t in query.weights]
    evidence = {
        "names an entity": max(rarities, default=0.0),
        "shares words": float(((signals.holds_nearby | signals.holds_loosely) @ part).max() / (part.sum() + 0.2)),
        "shares rare words": math.log1p(float((signals.holds @ telling).max())),
        "has words foreign to the history": float(part @ ~held / (part.sum() + 0.2)),
        "could match by chance": math.log1p(min(query.blocks, _LARGE_HISTORY)) / math.log1p(_LARGE_HISTORY),
        "is about the speaker": float(bool(question.traits & Trait.FIRST_PERSON) or question.cites_bot),
        "refers back": float(question.refers_back),
        "is particular": float(question.is_particular),
        "asks": float(question.asks),
        "is general": float(question.is_general),
        "is generic": float(question.is_generic),
        "is long": math.log1p(min(float(part.sum()), 5)),
        "names a time": float(
            ranking.strongest("in_the_period").max() == 1 and (question.refers_back or question.asks)
        ),
    }
    if signals.cosines is not None:
        evidence["is close in meaning"] = float(ranking.strongest("meaning").max())
    return evidence
