"""Trained trees, evaluated with NumPy so that a build never imports XGBoost."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tunewright.compiler.ir.dtypes import Array


class Forest(NamedTuple):
    """Full binary trees, a row each. Node n has the children 2n + 1 and 2n + 2."""

    columns: Array  # the feature that each inner node tests
    thresholds: Array
    leaves: Array

    @classmethod
    def from_json(cls, text: str, feature_names: Sequence[str]) -> Self:
        """For rows that have these features, among which the trees find theirs by name."""
        document = json.loads(text)
        if missing := [name for name in document["features"] if name not in feature_names]:
            raise RuntimeError(
                f"the prior was trained on features that are gone: {', '.join(missing)}. "
                "Train it again with benchmarks/train_prior.py."
            )
        columns = np.array([feature_names.index(name) for name in document["features"]])
        trees = document["trees"]
        return cls(
            columns[[tree["features"] for tree in trees]],
            np.array([tree["thresholds"] for tree in trees], np.float32),
            np.array([tree["leaves"] for tree in trees], np.float32),
        )

    def predict(self, rows: Array) -> Array:
        trees = np.arange(len(self.leaves))
        inner_nodes = self.columns.shape[1]
        nodes = np.zeros((len(rows), len(trees)), np.intp)
        for _ in range(inner_nodes.bit_length()):
            values = np.take_along_axis(rows, self.columns[trees, nodes], axis=1)
            nodes = 2 * nodes + np.where(values >= self.thresholds[trees, nodes], 2, 1)
        total: Array = self.leaves[trees, nodes - inner_nodes].sum(axis=1)
        return total
