"""Fits a `memroute.router.model.Network` to questions' candidates, with Adam."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memroute.router.model import Floats, Linear, Network, sigmoid

UNITS = 16
STEPS, BATCH, RATE = 1200, 32, 0.01
LINEAR_PENALTY, HIDDEN_PENALTY = 5e-3, 2e-2
USUAL_SCORE = -5.0
CALIBRATION = 0.5  # the weight of each candidate's own log loss, beside that of the question's ranking


@dataclass
class Example:
    """One question's candidates."""

    rows: Floats
    counts: Floats  # how many candidates each row stands for, since the unlikely ones are sampled
    evidence: Floats  # by thing that the answer needs and by row: 1 where the row gives it
    weight: float


def loss_gradient(scores: Floats, example: Example) -> Floats:
    """The loss asks that each needed thing get a large share of the probability, and that probabilities be true."""
    probabilities, evidence = sigmoid(scores), example.evidence
    masses = probabilities * example.counts
    wanted = masses * (evidence.T @ (1 / (evidence @ masses + 1e-9))) / len(evidence)
    # Where several rows give the same thing, the likeliest is wanted, and the others as far as they are like it.
    given = evidence * probabilities
    labels = (given / (given.max(axis=1, keepdims=True) + 1e-12)).max(axis=0)
    ranking = (masses / masses.sum() - wanted) * (1 - probabilities)
    return ranking + CALIBRATION * (probabilities - labels) * example.counts / 2


class Adam:
    def __init__(self, parameters: Sequence[Floats]) -> None:
        self._moments = [(each, np.zeros_like(each), np.zeros_like(each)) for each in parameters]

    def step(self, gradients: Sequence[Floats], rate: float) -> None:
        for (parameter, mean, square), gradient in zip(self._moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-6)


def _batches(examples: Sequence[Example], seed: int, steps: int):
    weights = np.array([example.weight for example in examples])
    drawn = np.random.default_rng(seed).choice(len(examples), (steps, BATCH), p=weights / weights.sum())
    for step, positions in enumerate(drawn):
        batch = [examples[position] for position in positions]
        yield RATE * (1 - step / steps), batch, np.concatenate([example.rows for example in batch])


def _gradients(scores: Floats, batch: Sequence[Example]) -> Floats:
    each = np.split(scores, np.cumsum([len(example.rows) for example in batch])[:-1])
    return np.concatenate(list(map(loss_gradient, each, batch))).astype(np.float32) / len(batch)


def fit_network(features: list[str], examples: Sequence[Example], networks: int) -> Network:
    """Several are fitted. Averaging their scores makes one network of all their units."""
    sample = np.concatenate([example.rows for example in examples[::5]])
    mean, scale = sample.mean(axis=0), sample.std(axis=0) + 0.1
    fitted = [_fit_one(examples, mean, scale, seed) for seed in range(networks)]
    linears, hiddens, hidden_biases, outputs, biases = zip(*fitted, strict=True)
    linear, hidden = np.mean(linears, axis=0) / scale, np.hstack(hiddens) / scale[:, None]
    hidden_bias, output = np.concatenate(hidden_biases) - mean @ hidden, np.concatenate(outputs) / networks
    return Network(features, linear, hidden, hidden_bias, output, float(np.mean(biases) - mean @ linear))


def _fit_one(examples: Sequence[Example], mean: Floats, scale: Floats, seed: int) -> list[Floats]:
    chance = np.random.default_rng(seed)
    start = [np.zeros(len(mean)), chance.normal(0, 0.1, (len(mean), UNITS)), np.zeros(UNITS)]
    start += [chance.normal(0, 0.1, UNITS), np.array([USUAL_SCORE])]
    linear, hidden, hidden_bias, output, bias = parameters = [each.astype(np.float32) for each in start]
    adam = Adam(parameters)
    for rate, batch, rows in _batches(examples, seed, STEPS):
        rows = (rows - mean) / scale
        units = np.maximum(rows @ hidden + hidden_bias, 0)
        slopes = _gradients(rows @ linear + units @ output + bias, batch)
        back = slopes[:, None] * output * (units > 0)
        gradients = [slopes @ rows + LINEAR_PENALTY * linear, rows.T @ back + HIDDEN_PENALTY * hidden, back.sum(axis=0)]
        adam.step([*gradients, slopes @ units + HIDDEN_PENALTY * output, slopes.sum(keepdims=True)], rate)
    return parameters


def fit_correction(network: Network, names: Sequence[str], examples: Sequence[Example]) -> Linear:
    """What to add to the network's score, as a weighted sum of that score and of these few features."""
    places = [network.features.index(name) for name in names]
    weights = np.zeros(len(places) + 2, np.float32)
    adam = Adam([weights])
    for rate, batch, rows in _batches(examples, 0, STEPS):
        scores = network.scores(rows)
        inputs = np.column_stack([rows[:, places], (scores - USUAL_SCORE) / 4, np.ones(len(rows))])
        adam.step([_gradients(scores + inputs @ weights, batch) @ inputs + LINEAR_PENALTY / 3 * weights], 4 * rate)
    *fitted, of_score, bias = weights.tolist()
    named = {name: round(weight, 2) for name, weight in zip([*names, "score"], [*fitted, of_score / 4], strict=True)}
    return Linear(round(bias - USUAL_SCORE * of_score / 4, 2), named)
