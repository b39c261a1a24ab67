"""The search for one task's best config."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.dispatch.building import known_winners
from tunewright.tuner.dispatch.nearest import adaptations
from tunewright.tuner.logs.history import TaskHistory
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Outcome, Recipe
from tunewright.tuner.search.final_round import contenders, final_round
from tunewright.tuner.search.strategies import strategy_named
from tunewright.tuner.search.strategies.strategy import SearchContext

_BUSY = 0.15  # of the CPUs


class Result(NamedTuple):
    config: dict[str, Any]
    seconds: float  # per call
    trials: int  # new ones, without the final round
    default_seconds: float | None
    stopped: str  # why the search ended
    failures: dict[str, int]
    is_noisy: bool  # whether other programs were busy during the final round


@dataclass
class Budget:
    seconds: float = math.inf
    trials: float = math.inf


class Search:
    def __init__(
        self,
        history: TaskHistory,
        measurer: Measurer,
        job: Job,
        strategy: str = "xgboost",
        seed: int = 0,
        fixed: Config | None = None,
        watcher: Callable[["Search", Record | None], None] = lambda *_: None,
    ) -> None:
        self.history, self.task = history, history.task
        self.fixed = fixed = fixed or {}
        self.best = min((record.time for record in history.fastest(fixed)), default=math.inf)
        self.timeline: list[tuple[float, float]] = []  # when each new trial ended, and its seconds
        self.failures: Counter[str] = Counter()
        self.by_worker: dict[str, Counter[str]] = {}
        self.stopped = ""
        self.is_noisy = False
        self._measurer, self._job, self._watcher = measurer, job, watcher
        self._plan = self.task.plan(history.target)
        self._spent, self._since = 0.0, time.monotonic()
        tuning_log = history.tuning_log
        winners = [*tuning_log.leaderboards.winners(), *known_winners()]
        hints = [
            adapted.config
            for prefix in history.space.prefixes(history.default)
            for adapted in adaptations(self.task, history.target, winners, history.default, prefix)
        ]
        hints = [history.space.nearest({**hint, **fixed}) for hint in hints] if fixed else hints
        others = [
            r for task, trials in tuning_log.trials.items() if task != self.task for r in trials
        ]
        generator = np.random.default_rng([seed, len(history.records)])
        context = SearchContext(
            self._plan, history.target, generator, fixed, hints, [*tuning_log.others, *others]
        )
        self._strategy = strategy_named(strategy)(context)
        for record in {
            config_key(r.config): r for r in history.records if r.phase != "final"
        }.values():
            self._strategy.observe(record.config, record.steady_time)

    @property
    def trials(self) -> int:
        return len(self.timeline)

    @property
    def elapsed(self) -> float:
        """The seconds that this search has had."""
        return self._spent + max(time.monotonic() - self._since, 0)

    @property
    def default_seconds(self) -> float | None:
        times = [record.time for record in self.history.records if record.is_default]
        return times[-1] if times and times[-1] < math.inf else None

    def run(
        self,
        budget: Budget,
        until: float = math.inf,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        """Search until the budget is spent, or for a slice of it that ends at `until` seconds."""
        measurer, strategy = self._measurer, self._strategy
        self._since, self.stopped = min(self._since, time.monotonic()), ""
        try:
            while (
                not self.stopped
                and not is_cancelled()
                and (self.elapsed < until or not self.history.records)
            ):
                wanted = int(
                    min(measurer.free_slots, budget.trials - self.trials - measurer.pending)
                )
                configs = self._first() if not self.trials else []
                if not configs and wanted > 0:
                    progress = max(self.elapsed / budget.seconds, self.trials / budget.trials)
                    configs = strategy.propose(wanted, progress)
                for config in configs:
                    self._submit(config)
                if not configs and not measurer.pending and wanted > 0:
                    self.stopped = "every config was tried"
                for candidate, outcome in measurer.collect(strategy.idle_work):
                    self._note(candidate.config, outcome)
                    if is_cancelled() or (self.elapsed >= budget.seconds and self.best < math.inf):
                        break
                if self.trials >= budget.trials or self.elapsed >= budget.seconds:
                    self.stopped = "the budget was spent"
                elif budget.trials == math.inf and strategy.has_converged:
                    self.stopped = "nothing was improving"
            while measurer.pending and self.elapsed < budget.seconds and not is_cancelled():
                for candidate, outcome in measurer.collect():
                    self._note(candidate.config, outcome)
        finally:
            measurer.abandon()
            self._spent, self._since = self.elapsed, math.inf

    def finish(self, seconds: float) -> None:
        """The final round, whose times decide."""
        if newcomers := contenders(self.history, self.fixed):
            self._watcher(self, None)
            busy = final_round(
                self.history, self._measurer, self._job, newcomers, seconds, self.fixed
            )
            self.is_noisy = busy > _BUSY

    def result(self, is_interrupted: bool = False) -> Result | None:
        """None if no trial succeeded."""
        if is_interrupted:
            best = next(iter(self.history.fastest(self.fixed)), None)
        else:
            best = self.history.winner_within(self.fixed)
        if best is None:
            return None
        config, stopped = (
            self.history.space.nearest(best.config),
            "interrupted" if is_interrupted else self.stopped,
        )
        return Result(
            config,
            best.time,
            self.trials,
            self.default_seconds,
            stopped or "the budget was spent",
            dict(self.failures),
            self.is_noisy,
        )

    def _first(self) -> list[Config]:
        """The default under the locks, alone, so that the first result comes soon."""
        return self._strategy.claim([self.history.space.nearest(self.fixed)], 1)

    def _submit(self, config: Config) -> None:
        try:
            self._measurer.submit(
                self._job,
                Candidate(config, Recipe.of(self._plan.schedule(config)), may_skip=True),
                self.best,
            )
        except InputError as error:
            self._note(config, Outcome("invalid", detail=str(error)))

    def _note(self, config: Config, outcome: Outcome) -> None:
        if outcome.status == "duplicate":
            return
        record = self.history.log_trial(config, outcome, "search")
        self._strategy.observe(config, record.steady_time)
        self.timeline.append((self.elapsed, record.time))
        self.best = min(self.best, record.time)
        if outcome.status != "ok":
            self.failures[outcome.status] += 1
        if outcome.worker:
            self.by_worker.setdefault(outcome.worker, Counter())[outcome.status] += 1
        self._watcher(self, record)
