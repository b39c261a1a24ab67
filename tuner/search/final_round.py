"""The round that decides a task's winner."""

import math
from collections.abc import Sequence
from contextlib import suppress

from tunewright.compiler.errors import InputError
from tunewright.ops.templates.knobs import Config, agrees
from tunewright.tuner.logs.history import TaskHistory
from tunewright.tuner.logs.record import config_key
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Recipe

_NEWCOMERS = 6
_CONTENDING = 1.3  # times the fastest


def contenders(history: TaskHistory, fixed: Config) -> list[Config]:
    """The few configs that are near enough to the fastest trial to win."""
    trials = sorted(history.fastest(fixed), key=lambda record: record.steady_time)
    near = [r for r in trials if r.steady_time <= _CONTENDING * trials[0].steady_time]
    return [record.config for record in near[:_NEWCOMERS]]


def final_round(
    history: TaskHistory,
    measurer: Measurer,
    job: Job,
    newcomers: Sequence[Config],
    seconds: float,
    fixed: Config,
) -> float:
    """Time them in turns with the default and the last winner. Returns how busy the machine was.

    Where the harsh inputs show every newcomer wrong, the next fastest get a round of their own.
    """
    while True:
        candidates = _entrants(history, newcomers, fixed)
        times = {config_key(record.config): record.time for record in history.fastest()}
        slowest = max((times.get(config_key(c.config), math.inf) for c in candidates), default=0)
        result = measurer.compare(job, candidates, seconds, slowest)
        records = history.log_round([candidate.config for candidate in candidates], result)
        statuses = {record.status for record in records if record.config in newcomers}
        newcomers = contenders(history, fixed)
        if statuses != {"wrong"} or not newcomers:
            return result.busy


def _entrants(history: TaskHistory, newcomers: Sequence[Config], fixed: Config) -> list[Candidate]:
    configs = [history.default] if agrees(history.default, fixed) else []
    # The winner of an earlier round defends its place in the log, whatever is locked now.
    winner = history.winner
    if winner and (winner.phase == "final" or agrees(winner.config, fixed)):
        configs.append(winner.config)
    tried = {config_key(record.config) for record in history.records}
    failed = tried - {config_key(record.config) for record in history.fastest()}
    plan = history.task.plan(history.target)
    candidates = []
    for key, config in {config_key(c): c for c in (*configs, *newcomers)}.items():
        if key not in failed:
            with suppress(InputError):  # a user's template may refuse some of its configs
                candidates.append(Candidate(config, Recipe.of(plan.schedule(config))))
    return candidates
