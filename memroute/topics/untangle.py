"""Which earlier turn a new turn continues, by small networks that `training/topics.py` trains."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from memroute.topics.cues import Floats
from memroute.topics.features import Features, History, history_of
from memroute.topics.turn import WINDOW, Turn

__all__ = ["WINDOW", "Turn", "Untangler"]

Weights = Mapping[str, Floats]


class Untangler:
    """Decides for `turns[first_new:]`, which come after up to `WINDOW` placed turns, all in order of arrival."""

    def __init__(self, turns: Sequence[Turn], first_new: int, weights: Weights | None = None) -> None:
        self._turns = turns
        self._first_new = first_new
        self._weights = weights or _shipped_weights()
        self._features = Features(turns, first_new)
        self._positions = {turn.key: position for position, turn in enumerate(turns)} | {0: -1}
        self._topics = np.zeros(len(turns), np.intp)
        self._parents = np.zeros(len(turns), np.intp)
        self._placed = 0

    def follows(self, position: int) -> Turn | None:
        """The turn that `turns[position]` continues, or None if it starts a topic.

        Ask in increasing position, having set `topic` and `previous` on every earlier turn.
        """
        if position == 0:
            return None
        placed = self._turns[self._placed : position]
        self._topics[self._placed : position] = [turn.topic for turn in placed]
        self._parents[self._placed : position] = [self._positions.get(turn.previous, -2) for turn in placed]
        self._placed = position

        features, row = self._features, position - self._first_new
        candidates = features.candidates[row, :position]
        history = history_of(position, candidates, features.authors, self._topics, self._parents)
        scores, fresh = score(self._weights, features.own[row], features.pairs[row, :position], history)
        choice = choose(scores, -np.inf if self._turns[position].assistant else fresh, history)
        return None if choice is None else self._turns[candidates[choice]]


def score(weights: Weights, own: Floats, pairs: Floats, history: History) -> tuple[Floats, float]:
    """The log-odds of following each candidate, and of starting a topic.

    The first axis of every weight is over networks that were trained apart. One alone is erratic on close calls.
    """

    def linear(name: str, inputs: Floats) -> Floats:
        return inputs @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    turn = np.maximum(linear("own", own[None]), 0)
    links = np.maximum(linear("link", np.maximum(linear("pair", pairs) + linear("own_pair", turn), 0)), 0)
    room = np.concatenate([turn, links.max(1, keepdims=True)], 2)
    topic = np.concatenate([links, np.log(1 + history.together @ links), links[:, history.latest]], 2)
    judged = np.maximum(linear("topic", topic) + linear("history", history.features) + linear("room", room), 0)
    fresh = linear("fresh_score", np.maximum(linear("fresh", room), 0))
    return linear("score", judged).mean(0)[:, 0], float(fresh.mean())


def choose(scores: Floats, fresh: float, history: History) -> int | None:
    """The best candidate of the likeliest topic, unless a new topic is likelier."""
    top = max(float(scores.max()), fresh)
    odds = np.exp(scores - top)
    topic_odds = history.together @ odds
    best = topic_odds.argmax()
    if topic_odds[best] < np.exp(fresh - top):
        return None
    return int((odds * history.together[best]).argmax())


@cache
def _shipped_weights() -> Weights:
    with files("memroute.topics").joinpath("weights.npz").open("rb") as file, np.load(file) as arrays:
        return {name: arrays[name].astype(np.float32) for name in arrays.files}
