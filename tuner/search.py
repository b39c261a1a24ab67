"""The search for one task's best config."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.compiler.knobs import Config
from tunewright.tuner.dispatch import known_winners
from tunewright.tuner.journal import Journal
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Outcome, Recipe
from tunewright.tuner.nearest import adaptations
from tunewright.tuner.strategies import strategy_named
from tunewright.tuner.strategies.strategy import Brief

_NEWCOMERS = 6
_CONTENDING = 1.3  # times the fastest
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
        journal: Journal,
        measurer: Measurer,
        job: Job,
        strategy: str = "xgboost",
        seed: int = 0,
        fixed: Config | None = None,
        watcher: Callable[["Search", Record | None], None] = lambda *_: None,
    ) -> None:
        self.journal, self.task = journal, journal.task
        self.best = min((record.time for record in journal.fastest()), default=math.inf)
        self.history: list[tuple[float, float]] = []  # when each new trial ended, and its seconds
        self.failures: Counter[str] = Counter()
        self.by_worker: dict[str, Counter[str]] = {}
        self.stopped = ""
        self.is_noisy = False
        self._measurer, self._job, self._watcher = measurer, job, watcher
        self._plan = self.task.plan(journal.target)
        self._spent, self._since = 0.0, time.monotonic()
        archive = journal.archive
        winners = [*archive.standings.winners(), *known_winners()]
        hints = [
            adapted.config
            for prefix in journal.space.prefixes
            for adapted in adaptations(self.task, journal.target, winners, journal.default, prefix)
        ]
        others = [
            r for key, trials in archive.trials.items() if key != self.task.hash for r in trials
        ]
        generator = np.random.default_rng([seed, len(journal.records)])
        brief = Brief(
            self._plan, journal.target, generator, fixed or {}, hints, [*archive.others, *others]
        )
        self._strategy = strategy_named(strategy)(brief)
        for record in {
            config_key(r.config): r for r in journal.records if r.phase != "final"
        }.values():
            self._strategy.observe(record.config, record.steady_time)

    @property
    def trials(self) -> int:
        return len(self.history)

    @property
    def elapsed(self) -> float:
        """The seconds that this search has had."""
        return self._spent + max(time.monotonic() - self._since, 0)

    @property
    def default_seconds(self) -> float | None:
        times = [record.time for record in self.journal.records if record.is_default]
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
                and (self.elapsed < until or not self.journal.records)
            ):
                wanted = int(min(measurer.appetite, budget.trials - self.trials - measurer.pending))
                configs = self._first() if not self.trials else []
                if not configs and wanted > 0:
                    progress = max(self.elapsed / budget.seconds, self.trials / budget.trials)
                    configs = strategy.propose(wanted, progress)
                for config in configs:
                    self._submit(config)
                if not configs and not measurer.pending and wanted > 0:
                    self.stopped = "every config was tried"
                for candidate, outcome in measurer.collect(strategy.chores):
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
        trials = sorted(self.journal.fastest(), key=lambda record: record.steady_time)
        fastest = [r.config for r in trials if r.steady_time <= _CONTENDING * trials[0].steady_time]
        if fastest:
            self._watcher(self, None)
            busy = final_round(
                self.journal, self._measurer, self._job, fastest[:_NEWCOMERS], seconds
            )
            self.is_noisy = busy > _BUSY

    def result(self, is_interrupted: bool = False) -> Result | None:
        """None if no trial succeeded."""
        best = next(iter(self.journal.fastest()), None) if is_interrupted else self.journal.winner
        if best is None:
            return None
        config, stopped = (
            self.journal.space.nearest(best.config),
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
        """The default, alone, so that the first result comes soon."""
        if (key := config_key(self.journal.default)) in self._strategy.taken:
            return []
        self._strategy.taken.add(key)
        return [self.journal.default]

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
        record = self.journal.log_trial(config, outcome, "search")
        self._strategy.observe(config, record.steady_time)
        self.history.append((self.elapsed, record.time))
        self.best = min(self.best, record.time)
        if outcome.status != "ok":
            self.failures[outcome.status] += 1
        if outcome.worker:
            self.by_worker.setdefault(outcome.worker, Counter())[outcome.status] += 1
        self._watcher(self, record)


def final_round(
    journal: Journal, measurer: Measurer, job: Job, newcomers: Sequence[Config], seconds: float
) -> float:
    """Time them in turns with the default and the last winner. Returns how busy the machine was."""
    plan, sound = (
        journal.task.plan(journal.target),
        {config_key(r.config): r.time for r in journal.fastest()},
    )
    failed = {config_key(record.config) for record in journal.records} - sound.keys()
    entrants = [journal.default, *([journal.winner.config] if journal.winner else []), *newcomers]
    configs = [
        config for key, config in {config_key(c): c for c in entrants}.items() if key not in failed
    ]
    slowest = max(sound.get(config_key(config), math.inf) for config in configs)
    result = measurer.compare(
        job, [Candidate(c, Recipe.of(plan.schedule(c))) for c in configs], seconds, slowest
    )
    journal.log_round(configs, result)
    return result.busy
