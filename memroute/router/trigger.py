"""Decides whether a message calls for anything from the history at all."""

import numpy as np

from memroute.extract import lexicon
from memroute.extract.tokens import Trait
from memroute.results import Trigger
from memroute.router.query import Query
from memroute.router.ranking import Ranking

THRESHOLD = 1.0


def idle(reason: str) -> Trigger:
    return Trigger(fired=False, reason=reason, score=0, signals={})


def judge(query: Query, ranking: Ranking) -> Trigger:
    signals = ranking.signals
    if signals is None:
        return idle("nothing that this audience may read matches")
    question = query.question
    rarest_entity = max((max(map(lexicon.rarity, query.names[term][1])) for term in signals.entities), default=0.0)
    overlap = signals.holds @ signals.weights
    best = int(np.argmax(overlap))
    cosine = 0.0 if signals.cosines is None else float(np.nanmax(signals.cosines))
    evidence = {
        "names a person": 1.0 * any(person.certain for person in query.people),
        "names an entity": 1.0 if query.listed else 0.8 * rarest_entity,
        "shares words": 1.0 * float(signals.nearby_coverage[best]) + 0.2 * float(overlap[best]),
        "is close in meaning": 4.0 * max(0.0, cosine - 0.25),
        "is about the speaker": 0.3 * bool(question.traits & Trait.FIRST_PERSON or question.cites_bot),
        "names a time": 0.5 * bool(question.periods and ranking.columns["in_the_period"].max() == 1),
    }
    score = sum(evidence.values())
    reason = f"it {max(evidence, key=evidence.__getitem__)}" if score >= THRESHOLD else "the overlap is too weak"
    return Trigger(fired=score >= THRESHOLD, reason=reason, score=score, signals=evidence)
