"""What is known before the first trial: hardware arithmetic, corrected by trained trees.

The trees are evaluated with NumPy, so that a build never imports XGBoost.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple, Self

import numpy as np

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.backends.target import Target
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.schedule import Schedule
from tunewright.tuner.costs import cpu, cuda


class Forest(NamedTuple):
    """Full binary trees, a row each. Node n has the children 2n + 1 and 2n + 2."""

    features: Array
    thresholds: Array
    leaves: Array

    @classmethod
    def from_json(cls, text: str) -> Self:
        trees = json.loads(text)["trees"]
        return cls(*(np.array([tree[n] for tree in trees], dtype) for n, dtype in enumerate("iff")))

    def predict(self, rows: Array) -> Array:
        trees, inner = np.arange(len(self.leaves)), self.features.shape[1]
        nodes = np.zeros((len(rows), len(trees)), np.intp)
        for _ in range(inner.bit_length()):
            values = np.take_along_axis(rows, self.features[trees, nodes], axis=1)
            nodes = 2 * nodes + 1 + (values >= self.thresholds[trees, nodes])
        total: Array = self.leaves[trees, nodes - inner].sum(axis=1)
        return total


def features(schedule: Schedule, target: Target) -> Sequence[float]:
    """The first is the logarithm of the seconds that hardware arithmetic expects."""
    return (
        cpu.features(schedule, target) if isinstance(target, CpuTarget) else cuda.features(schedule)
    )


def as_rows(rows: Sequence[Sequence[float]]) -> Array:
    return np.array(rows, np.float32)


def prior_scores(rows: Array, target: Target) -> Array:
    """The logarithm of the expected seconds."""
    forest = _forest(target.family)
    scores: Array = rows[:, 0] + (forest.predict(rows) if forest else 0)
    return scores


@cache
def _forest(family: str) -> Forest | None:
    file = files(__package__).joinpath(f"prior-{family}.json")
    return Forest.from_json(file.read_text()) if file.is_file() else None
