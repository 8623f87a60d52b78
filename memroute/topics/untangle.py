"""Which earlier turn a new turn continues."""

from collections.abc import Sequence

import numpy as np

from memroute.topics.features import Features, history_of
from memroute.topics.network import Scorer, Weights, choose, shipped_weights
from memroute.topics.turn import Turn


class Untangler:
    """Decides for `turns[first_new:]`, which come after up to `WINDOW` placed turns, all in order of arrival."""

    def __init__(self, turns: Sequence[Turn], first_new: int, weights: Weights | None = None) -> None:
        self._turns = turns
        self._first_new = first_new
        self._features = Features(turns, first_new)
        self._scorer = Scorer(weights or shipped_weights(), self._features)
        self._positions = {turn.key: position for position, turn in enumerate(turns)} | {0: -1}
        self._numbers: dict[int, int] = {}  # of topics
        self._topics = np.zeros(len(turns), np.intp)
        self._parents = np.zeros(len(turns), np.intp)
        self._placed = 0

    def follows(self, position: int) -> Turn | None:
        """The turn that `turns[position]` continues, or None if it starts a topic.

        Ask in increasing position, having set `topic` and `previous` on every earlier turn.
        """
        if position == 0:
            return None
        for place, turn in enumerate(self._turns[self._placed : position], self._placed):
            self._topics[place] = self._numbers.setdefault(turn.topic, place)
            self._parents[place] = self._positions.get(turn.previous, -2)
        self._placed = position

        features, row = self._features, position - self._first_new
        candidates = features.candidates[row, :position]
        history = history_of(position, candidates, features.authors, self._topics, self._parents)
        scores, fresh = self._scorer.score(row, history)
        choice = choose(scores, -np.inf if self._turns[position].assistant else fresh, history)
        return None if choice is None else self._turns[candidates[choice]]
