"""The small networks that decide which earlier turn a new turn continues. `training/topics.py` trains them."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from memroute.topics.features import Features, Placements, history_of
from memroute.topics.turn import Floats, Turn

Weights = Mapping[str, Floats]

_ROWS_AT_ONCE = 16  # few enough for their activations to stay in the processor's cache


class Scorer:
    """Scores a turn against its candidates. Call `score` with increasing rows, since it works several rows ahead."""

    def __init__(self, weights: Weights, features: Features) -> None:
        self._weights, self._features = weights, features
        width = weights["link.bias"].shape[-1]
        self._of_candidate, self._of_topic = np.split(weights["topic.weight"], [width], axis=1)
        self._rows = range(0)

    def score(self, row: int, history: Placements) -> tuple[Floats, float]:
        """The log-odds of following each candidate, and of starting a topic."""
        if row not in self._rows:
            self._look_ahead(row)
        row, count = row - self._rows.start, len(history.topic)
        links = self._links[:, row, :count]
        topics = np.concatenate([np.log(1 + history.members @ links), links.take(history.heads, 1)], 2)
        judged = (topics @ self._of_topic).take(history.topic, 1)
        judged += self._judged[:, row, :count]
        judged += history.features @ self._weights["history.weight"]
        scores = self._linear("score", np.maximum(judged, 0, out=judged))
        return scores.sum(0)[:, 0] / len(scores), self._fresh[row]

    def _look_ahead(self, first: int) -> None:
        features, weights = self._features, self._weights
        self._rows = range(first, first + _ROWS_AT_ONCE)
        rows = slice(first, self._rows.stop)
        own, pairs, real = features.own[rows], features.pairs[rows], features.real[rows]

        turn = np.maximum(self._linear("own", own), 0)
        # One product for each turn. A single large one would wake BLAS's threads, which then spin on other cores.
        paired = pairs @ weights["pair.weight"][:, None]
        paired += (self._linear("own_pair", turn) + weights["pair.bias"])[:, :, None]
        links = np.maximum(paired, 0, out=paired) @ weights["link.weight"][:, None]
        links += weights["link.bias"][:, None]
        self._links = np.maximum(links, 0, out=links)
        self._links[:, ~real] = 0
        room = np.concatenate([turn, self._links.max(2)], 2)
        self._judged = links @ self._of_candidate[:, None]
        self._judged += (self._linear("room", room) + weights["topic.bias"] + weights["history.bias"])[:, :, None]
        fresh = self._linear("fresh_score", np.maximum(self._linear("fresh", room), 0))
        self._fresh: list[float] = fresh.mean(0)[:, 0].tolist()

    def _linear(self, name: str, inputs: Floats) -> Floats:
        outputs = inputs @ self._weights[f"{name}.weight"]
        outputs += self._weights[f"{name}.bias"]
        return outputs


def choose(scores: Floats, fresh: float, history: Placements) -> int | None:
    """The best candidate of the likeliest topic, unless a new topic is likelier."""
    top = max(float(scores.max()), fresh)
    odds = np.exp(scores - top)
    topic_odds = history.members @ odds
    best = topic_odds.argmax()
    if topic_odds[best] < np.exp(fresh - top):
        return None
    return int((odds * history.members[best]).argmax())


@cache
def shipped_weights() -> Weights:
    with files("memroute.topics").joinpath("weights.npz").open("rb") as file, np.load(file) as arrays:
        return {name: arrays[name].astype(np.float32) for name in arrays.files}


class Disentangler:
    """Decides which earlier turn each of `turns[first_new:]` continues.

    `turns` is in order of arrival, and starts with up to `WINDOW` turns that already have a topic.
    """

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
