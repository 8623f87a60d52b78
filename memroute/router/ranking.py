"""One linear ranker over words, meaning and structure. `training/ranker.py` fits its constants."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from memroute.extract.entities import is_entity
from memroute.router.gathering import Gathered, Gatherer
from memroute.router.query import Query
from memroute.router.sight import Sight
from memroute.router.signals import Floats, Signals
from memroute.store.messages import Stored

# "words" and "meaning" each map a signal to its weight: the second is used where the question has a vector.
WEIGHTS: dict[str, dict[str, float]] = json.loads(files(__package__).joinpath("weights.json").read_bytes())


@dataclass
class Ranking:
    found: Gathered
    signals: Signals | None  # None where nothing was found
    columns: dict[str, Floats]
    shares: Floats  # the belief that each candidate is the one wanted; they sum to one

    @property
    def messages(self) -> list[Stored]:
        return self.signals.messages if self.signals else []

    def matching(self, least_cosine: float) -> list[bool]:
        """Whether each candidate matches in itself, and not only through its neighbours."""
        own = ("coverage", "by_the_subject", "about_the_subject", "in_the_period")
        if self.signals is None:
            return []
        close = self.columns.get("meaning", np.zeros(len(self.shares))) >= least_cosine
        return list(close | np.any([self.columns[name] > 0 for name in own], axis=0))

    def reasons(self, position: int) -> dict[str, float]:
        weights = _weights_for(self.columns)
        return {name: weights[name] * float(column[position]) for name, column in self.columns.items()}


def rank(sight: Sight, query: Query, budget: int, leave_out: Collection[int] = ()) -> Ranking:
    gatherer = Gatherer(sight, query, budget)
    gatherer.gather()
    found = gatherer.found
    if found.messages.keys() <= set(leave_out):
        return Ranking(found, None, {}, np.zeros(0))
    signals = Signals(sight, query, found, leave_out)
    columns = signals.columns()
    bridges = signals.bridges(_scores(columns))
    if gatherer.follow([term for term in bridges if is_entity(term) or len(found.blocks) < gatherer.limit]):
        signals = Signals(sight, query, found, leave_out)
        columns = signals.columns()
    columns["one_hop"] = signals.one_hop(bridges)
    scores = _scores(columns)
    odds = np.exp(scores - scores.max())
    return Ranking(found, signals, columns, odds / odds.sum())


def _weights_for(columns: dict[str, Floats]) -> dict[str, float]:
    return WEIGHTS["meaning" if "meaning" in columns else "words"]


def _scores(columns: dict[str, Floats]) -> Floats:
    weights = _weights_for(columns)
    scores: Floats = np.array([weights[name] for name in columns]) @ np.array(list(columns.values()))
    return scores
