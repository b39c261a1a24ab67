"""The cost model of a search: the prior, corrected by XGBoost as trials come in."""

from collections.abc import Sequence

import numpy as np
import xgboost

from tunewright.compiler.backends.target import Target
from tunewright.compiler.ir.dtypes import Array
from tunewright.tuner.costs.prior import prior_scores

# One thread: OpenMP's would go on spinning while the next candidate is timed.
_SETTINGS = {
    "max_depth": 4, "eta": 0.25, "min_child_weight": 0.3, "lambda": 1.0, "colsample_bytree": 0.6,
    "max_bin": 32, "nthread": 1, "base_score": 0.0, "verbosity": 0,
}  # fmt: skip
_TREES = 24
_FEWEST_TRIALS = 4
_WORST_COUNTED = 1.5  # in logarithms: how slow a slow config is does not matter
_WEIGHT_OF_OTHER_TASKS = 0.15


class CostModel:
    def __init__(self, target: Target, experience: Sequence[tuple[Array, Array]] = ()) -> None:
        """`experience` has the features and the seconds of other tasks' trials."""
        self._target = target
        self._experience = [
            self._lesson(rows, seconds, _WEIGHT_OF_OTHER_TASKS)[:3] for rows, seconds in experience
        ]
        self._booster: xgboost.Booster | None = None
        self._offset = 0.0
        if self._experience:
            self._train(self._experience)

    def fit(self, rows: Array, seconds: Array) -> None:
        """A failed trial has infinite seconds."""
        if np.isfinite(seconds).any():
            *lesson, self._offset = self._lesson(rows, seconds, 1.0)
            if len(rows) >= _FEWEST_TRIALS:
                self._train([*self._experience, lesson])

    def correction(self, rows: Array) -> Array:
        """To the prior's scores."""
        learned = self._booster.inplace_predict(rows) if self._booster else np.zeros(len(rows))
        return np.asarray(learned + self._offset)

    def _lesson(
        self, rows: Array, seconds: Array, weight: float
    ) -> tuple[Array, Array, Array, float]:
        """How far the prior is off, apart from what it is off by for all of the task."""
        logs, prior = np.log(seconds), prior_scores(rows, self._target)
        behind = np.minimum(logs - logs.min(), _WORST_COUNTED)
        weights = np.exp(-1.5 * behind)
        errors = (
            np.minimum(
                logs, np.maximum(logs.min() + _WORST_COUNTED, prior - prior.min() + logs.min())
            )
            - prior
        )
        offset = float(np.average(errors, weights=weights))
        return rows, errors - offset, weights * weight, offset

    def _train(self, lessons: Sequence[Sequence[Array]]) -> None:
        rows, errors, weights = map(np.concatenate, zip(*lessons))
        data = xgboost.DMatrix(rows, errors, weight=weights, nthread=1)
        with xgboost.config_context():  # or its verbosity would stay, for the whole program
            self._booster = xgboost.train(_SETTINGS, data, _TREES)
