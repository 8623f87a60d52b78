"""One linear ranker over words, meaning and structure. `training/ranker.py` fits its constants."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, reduce
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from memroute.router import hops
from memroute.router.gathering import Gathered, Gatherer
from memroute.router.query import Query
from memroute.router.sight import Sight
from memroute.router.signals import Floats, Signals
from memroute.store.messages import StoredMessage

# "words" and "meaning" each map a signal to its weight: the second is used where the question has a vector.
WEIGHTS: dict[str, dict[str, float]] = json.loads(files(__package__).joinpath("weights.json").read_bytes())
_WELL_MATCHED, _ANSWERED = 0.1, 0.7  # shares of the question's words


class Part(NamedTuple):
    """The ranking for one of the things asked."""

    trust: float  # a part that matches nothing well is probably small talk around the question
    columns: dict[str, Floats]
    shares: Floats


@dataclass
class Ranking:
    found: Gathered
    signals: Signals | None  # None where nothing was found
    parts: list[Part]

    @property
    def messages(self) -> list[StoredMessage]:
        return self.signals.messages if self.signals else []

    @cached_property
    def shares(self) -> Floats:
        """The belief that each candidate is the one wanted. They sum to one."""
        trusts = np.array([part.trust for part in self.parts])
        return np.asarray(trusts / trusts.sum() @ [part.shares for part in self.parts]) if self.parts else np.zeros(0)

    def strongest(self, signal: str) -> Floats:
        """A signal for each candidate, in whichever part it is highest; zeros if it is not available."""
        columns = [part.columns[signal] for part in self.parts if signal in part.columns]
        return reduce(np.maximum, columns) if columns else np.zeros(len(self.messages))

    def matching(self, least_cosine: float) -> list[bool]:
        """Whether each candidate matches in itself, and not only through its neighbours."""
        own = [
            self.strongest(name) > 0 for name in ("coverage", "by_the_subject", "about_the_subject", "in_the_period")
        ]
        return list(np.any([*own, self.strongest("meaning") >= least_cosine], axis=0))

    def reasons(self, positions: list[int]) -> list[dict[str, float]]:
        """What each signal added to these candidates' scores, in the part where each ranks best."""
        added = [_weighed(part.columns)[:, positions].T.tolist() for part in self.parts]
        best = np.argmax([part.trust * part.shares[positions] for part in self.parts], axis=0).tolist()
        return [dict(zip(self.parts[part].columns, added[part][n], strict=True)) for n, part in enumerate(best)]


def rank(sight: Sight, query: Query, budget: int, leave_out: Collection[int] = ()) -> Ranking:
    gatherer = Gatherer(sight, query, budget)
    gatherer.gather()
    found = gatherer.found
    if found.messages.keys() <= set(leave_out):
        return Ranking(found, None, [])
    signals = Signals(query, found, leave_out)
    parts = _first_look(signals)
    best = [(part, leader) for part in parts for leader in hops.leaders(part.shares)]
    if not gatherer.has_room:  # then a hop is worth its time only from a message that leaves something open
        best = [(part, leader) for part, leader in best if part.columns["coverage"][leader] < _ANSWERED]
    starts = {signals.messages[leader] for _, leader in best}
    if gatherer.follow(starts, {term for message in starts for term in hops.bridges(query, message)}):
        signals = Signals(query, found, leave_out)
        parts = _first_look(signals)
    for position, (weights, part) in enumerate(zip(signals.parts(), parts, strict=True)):
        columns = part.columns | hops.columns(query, signals, weights, part.shares)
        parts[position] = Part(part.trust, columns, _shares(columns))
    return Ranking(found, signals, parts)


def _first_look(signals: Signals) -> list[Part]:
    parts = []
    for weights in signals.parts():
        columns = signals.columns(weights)
        matched = float((signals.holds_loosely @ weights).max() / (weights.sum() + 1e-9))
        parts.append(Part(min(matched + 0.01, _WELL_MATCHED) ** 2, columns, _shares(columns)))
    return parts


def _weighed(columns: dict[str, Floats]) -> Floats:
    weights = WEIGHTS["meaning" if "meaning" in columns else "words"]
    weighed: Floats = np.array([[weights[name]] for name in columns]) * np.array(list(columns.values()))
    return weighed


def _shares(columns: dict[str, Floats]) -> Floats:
    scores = _weighed(columns).sum(axis=0)
    odds = np.exp(scores - scores.max())
    return np.asarray(odds / odds.sum())
