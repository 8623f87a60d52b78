"""The three small models that `training/claims.py` fits. All give log odds."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np


class Trees:
    """Boosted trees in flat arrays. A leaf leads to itself, so that all trees can be walked in step."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._columns = {str(name): column for column, name in enumerate(arrays["names"])}
        self._roots, self._column, self._low, self._high = (
            arrays[name].astype(np.intp) for name in ("roots", "column", "low", "high")
        )
        self._threshold, self._value, self._depth = arrays["threshold"], arrays["value"], int(arrays["depth"])

    def odds(self, features: Mapping[str, float]) -> float:
        row, columns = np.zeros(len(self._columns)), self._columns
        for name, value in features.items():
            if value and name in columns:
                row[columns[name]] = value
        step, nodes = np.where(row[self._column] > self._threshold, self._high, self._low), self._roots
        for _ in range(self._depth):
            nodes = step[nodes]
        return float(self._value[nodes].sum())


@cache
def pair_trees() -> Trees:
    with files(__package__).joinpath("pairs.npz").open("rb") as file, np.load(file) as arrays:
        return Trees(arrays)


@cache
def value_weights() -> dict[str, float]:
    """Of a logistic regression, by feature."""
    weights: dict[str, float] = json.loads(files(__package__).joinpath("values.json").read_bytes())
    return weights


@cache
def gist_weights() -> dict[str, complex]:
    """Of a logistic regression with two outcomes, by feature. As complex numbers, one sum gives both.

    They are whole hundredths, so that the sum is the same in any order.
    """
    weights = json.loads(files(__package__).joinpath("gists.json").read_bytes())
    return {name: complex(*pair) for name, pair in weights.items()}
