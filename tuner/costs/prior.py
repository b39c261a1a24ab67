"""What is known before the first trial: hardware arithmetic, corrected by trained trees."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.backends.target import Target
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.schedule import Schedule
from tunewright.tuner.costs import cuda
from tunewright.tuner.costs.cpu import features as cpu
from tunewright.tuner.costs.forest import Forest


class _FeatureSet(NamedTuple):
    """The first is the logarithm of the seconds that hardware arithmetic expects."""

    names: Sequence[str]
    extract: Callable[[Schedule, Any], Sequence[float]]  # for a target of its family


_BY_FAMILY = {
    "cpu": _FeatureSet(cpu.FEATURE_NAMES, cpu.features),
    "cuda": _FeatureSet(cuda.FEATURE_NAMES, cuda.features),
}


def feature_names(target: Target) -> Sequence[str]:
    return _BY_FAMILY[target.family].names


def features(schedule: Schedule, target: Target) -> Sequence[float]:
    return _BY_FAMILY[target.family].extract(schedule, target)


def as_rows(rows: Sequence[Sequence[float]]) -> Array:
    return np.array(rows, np.float32)


def arithmetic_scores(rows: Array) -> Array:
    """The logarithm of the seconds that hardware arithmetic alone expects."""
    return rows[:, 0]


def prior_scores(rows: Array, target: Target) -> Array:
    """The logarithm of the expected seconds."""
    forest = _forest(target.family)
    scores: Array = arithmetic_scores(rows) + (forest.predict(rows) if forest else 0)
    return scores


@cache
def _forest(family: str) -> Forest | None:
    file = files(__package__).joinpath(f"prior-{family}.json")
    return Forest.from_json(file.read_text(), _BY_FAMILY[family].names) if file.is_file() else None
