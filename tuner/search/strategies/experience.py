"""Other tasks' trials, for the cost model to start from."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import Array
from tunewright.tuner.costs.prior import as_rows, features
from tunewright.tuner.logs.record import Record
from tunewright.tuner.search.strategies.strategy import SearchContext

_MOST_TASKS = 4
_MOST_TRIALS_OF_A_TASK = 32


def training_sets(context: SearchContext) -> Iterator[tuple[Array, Array]]:
    """Features and seconds, for each of the latest tasks that have most of this one's knobs."""
    target = context.target
    for records in _by_similar_task(context)[-_MOST_TASKS:]:
        try:
            plan = records[0].unchanged_task().plan(target)
        except InputError:
            continue
        trials = [(plan.space.completed(record.config), record.steady_time) for record in records]
        legal = [(config, seconds) for config, seconds in trials if config is not None]
        stride = len(legal) // _MOST_TRIALS_OF_A_TASK + 1
        chosen = legal[::stride]
        if len(chosen) > 1:
            rows = as_rows([features(plan.schedule(config), target) for config, _ in chosen])
            yield rows, np.array([seconds for _, seconds in chosen])


def _by_similar_task(context: SearchContext) -> list[list[Record]]:
    knob_names = context.plan.space.default.keys()
    by_task: dict[str, list[Record]] = defaultdict(list)
    for record in context.experience:
        shared = knob_names & record.config.keys()
        if record.time < math.inf and len(shared) > len(knob_names) / 2:
            by_task[record.key].append(record)
    return list(by_task.values())
