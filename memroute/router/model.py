"""The router's fitted weights, and the arithmetic that applies them. `training/router.py` fits them."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from memroute.text.embedding import Embedder, Vector

Floats = NDArray[np.floating[Any]]
Columns = dict[str, Floats | NDArray[np.bool_] | float]  # by feature: a value for each candidate, or one for all

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_SAME_MODEL = 0.3  # of its length: how far rounding may move a model's centre; another model's is far beyond
_ROWS_AT_ONCE = 32  # for a larger product BLAS would wake its threads, which then spin


class Intent(NamedTuple):
    """What a message's wording alone suggests that it wants. Each is a probability."""

    memory: float  # anything from the history
    time: float
    number: float
    latest: float  # how something stands now, or how it ended
    bot: float  # what the bot itself said


class Linear(NamedTuple):
    """A logistic regression over named features."""

    bias: float
    weights: dict[str, float]

    def contributions(self, features: Mapping[str, float]) -> dict[str, float]:
        """Return what each feature adds to the log-odds."""
        return {name: self.weights[name] * value for name, value in features.items() if name in self.weights}

    def probability(self, features: Mapping[str, float]) -> float:
        """Return the model's probability for these features."""
        return float(sigmoid(np.array(self.bias + math.fsum(self.contributions(features).values()))))


@dataclass(frozen=True)
class Probe:
    """A logistic regression over one embedding model's vector of a message: whether it asks about a history."""

    centre: Floats  # identifies the model, under whatever name or from whatever folder it is loaded
    weights: Floats
    bias: float

    def suits(self, embedder: Embedder) -> bool:
        """Whether this is the model that the probe was fitted to."""
        centre = embedder.centre
        is_same_size = len(centre) == len(self.centre)
        return is_same_size and bool(np.linalg.norm(centre - self.centre) < _SAME_MODEL * np.linalg.norm(centre))


@dataclass(frozen=True)
class Network:
    """A linear model plus one hidden layer. It gives the log-odds that a candidate is wanted."""

    features: list[str]
    linear: Floats
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    bias: float

    def scores(self, rows: Floats) -> Floats:
        """Return the log-odds for each row of features."""
        hidden = np.maximum(self._hidden(rows), 0)
        return np.asarray(np.einsum("ij,j", hidden, self.output) + np.einsum("ij,j", rows, self.linear) + self.bias)

    def contributions(self, rows: Floats, averages: Floats) -> Floats:
        """For each row, about how much each feature lifts its score above an average candidate's."""
        slopes = self.linear + (self.output * (self._hidden(rows) > 0)) @ self.hidden.T
        return np.asarray(slopes * (rows - averages))

    def _hidden(self, rows: Floats) -> Floats:
        products = [rows[start : start + _ROWS_AT_ONCE] @ self.hidden for start in range(0, len(rows), _ROWS_AT_ONCE)]
        return np.asarray(np.concatenate(products) + self.hidden_bias)


@dataclass(frozen=True)
class Stage:
    """One pass of the ranker: a network fitted mostly to group chats, and a linear correction for personal ones."""

    network: Network
    personal: Linear  # over a few of the network's features, and its score as "score"

    def scores(self, rows: Floats, is_personal: float) -> Floats:
        """Return the log-odds for each row. `is_personal` is from 0 for a group to 1 for one or two people."""
        scores = self.network.scores(rows)
        if not is_personal:
            return scores
        change = np.full(len(rows), self.personal.bias)
        for name, weight in self.personal.weights.items():
            change += weight * (scores if name == "score" else rows[:, self.network.features.index(name)])
        return np.asarray(scores + is_personal * change)


@dataclass
class RouterModel:
    """Everything in weights.json."""

    emphasis: dict[str, float]  # below 1 for the terms of questions that their answers seldom hold, such as "mention"
    intents: dict[str, Linear]  # over a message's words, for each field of `Intent`
    probes: list[Probe]  # one for each default embedding model
    match: Stage  # each candidate against the question
    final: Stage  # the same, and against the best matches
    need: Linear  # whether the message calls for the history at all

    def intent(self, words: Collection[str]) -> Intent:
        """Guess what a message wants from its words alone."""
        features = word_features(words)
        return Intent(**{name: linear.probability(features) for name, linear in self.intents.items()})

    def asks_of_memory(self, vectors: Iterable[tuple[Embedder, Vector]]) -> float | None:
        """The log-odds that a message with these vectors asks about a history. None if no probe suits their models."""
        odds = [
            float(np.einsum("i,i->", probe.weights, vector)) + probe.bias
            for embedder, vector in vectors
            for probe in self.probes
            if probe.suits(embedder)
        ]
        return fmean(odds) if odds else None


@cache
def default_model() -> RouterModel:
    """Load the weights that come with the package."""
    data = orjson.loads(WEIGHTS_FILE.read_bytes())

    def network(features: list[str], bias: float, **arrays: list[Any]) -> Network:
        return Network(features, bias=bias, **{name: np.array(each, np.float32) for name, each in arrays.items()})

    def probe(centre: list[float], weights: list[float], bias: float) -> Probe:
        return Probe(np.array(centre, np.float32), np.array(weights, np.float32), bias)

    def stage(name: str) -> Stage:
        return Stage(network(**data[name]["network"]), Linear(*data[name]["personal"]))

    intents = {name: Linear(*linear) for name, linear in data["intents"].items()}
    probes = [probe(**each) for each in data["probes"]]
    return RouterModel(data["emphasis"], intents, probes, stage("match"), stage("final"), Linear(*data["need"]))


def word_features(words: Collection[str]) -> dict[str, float]:
    """Give each word the same value, scaled so that a long message is not judged more surely for its length alone."""
    return dict.fromkeys(words, max(len(words), 4) ** -0.5)


def as_rows(columns: Columns, names: Collection[str], count: int) -> Floats:
    """Return a matrix with a row for each of `count` candidates and a column for each name."""
    matrix = np.empty((len(names), count), np.float32)
    for place, name in enumerate(names):
        matrix[place] = columns[name]
    return np.ascontiguousarray(matrix.T)


def sigmoid(scores: Floats) -> Floats:
    """Turn log-odds into probabilities."""
    return np.asarray(1 / (1 + np.exp(-scores.clip(-30, 30))))
