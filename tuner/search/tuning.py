"""Tuning one task, or many under one budget."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError, unknown_name
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.errors import TuningError
from tunewright.tuner.logs.files import PathLike, default_log
from tunewright.tuner.logs.history import TaskHistory, TuningLog
from tunewright.tuner.logs.record import Record
from tunewright.tuner.measuring.jobs import job_for
from tunewright.tuner.measuring.local import LocalMeasurer
from tunewright.tuner.measuring.measurer import Measurer
from tunewright.tuner.search.search import Budget, Result, Search
from tunewright.tuner.search.strategies import STRATEGIES
from tunewright.tuner.tasks.task import Task, as_task

DEFAULT_SECONDS = 10.0

_FINAL_SHARE = 0.07
_FINAL_SECONDS = (0.1, 1.5)
_FINAL_SETUP_SECONDS = 0.3  # for compiling the finalists
_FIRST_SHARE = 0.3  # of a total budget, spread evenly
_SLICE_SECONDS = 1.0


@dataclass
class Options:
    seconds: float | None = None  # for each task
    trials: int | None = None
    total_seconds: float | None = None
    log: PathLike | None = None
    target: str | Target | None = None
    strategy: str = "xgboost"
    seed: int = 0
    cache: str = "warm"
    timeout: float | None = None
    cluster: Any = None
    device: str | None = None  # which of a cluster's
    fixed: Config = field(default_factory=dict)
    inputs: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        for name in ("seconds", "trials", "total_seconds", "timeout"):
            value, kind = getattr(self, name), int if name == "trials" else int | float
            if value is not None and not (isinstance(value, kind) and 0 < value < math.inf):
                noun = "integer" if kind is int else "number"
                raise InputError(f"{name} must be a positive {noun}, not {value!r}")
        if self.total_seconds and (self.seconds or self.trials):
            raise InputError(
                "give total_seconds, or seconds and trials for each workload, but not both"
            )
        if not isinstance(self.seed, int) or self.seed < 0:
            raise InputError(f"seed must be an integer that is not negative, not {self.seed!r}")
        for name, choices in (("strategy", STRATEGIES), ("cache", ("warm", "cold"))):
            if getattr(self, name) not in choices:
                raise InputError(unknown_name(name, getattr(self, name), choices))


class Tuning:
    """`weights` says how often each task runs. `watcher` gets each trial, and None at a final."""

    def __init__(
        self,
        weights: Mapping[Task, float],
        options: Options,
        watcher: Callable[[Search, Record | None], None] = lambda *_: None,
    ) -> None:
        self._start = time.monotonic()
        self._weights, self._options, self._watcher = weights, options, watcher
        self.searches: dict[Task, Search] = {}
        self.finished: list[Search] = []

    def run(self, on_finish: Callable[[Search], None] = lambda _: None) -> None:
        options = self._options
        with self._measurer() as measurer:
            jobs = {
                task: job_for(task, measurer, options.seed, options.cache, options.inputs)
                for task in self._weights
            }
            target = measurer.target
            fixed = {task: _locks(task, target, options.fixed) for task in jobs}
            self.tuning_log = TuningLog(options.log or default_log(target.device), jobs, target)

            def begin(task: Task) -> Search:
                history = TaskHistory(self.tuning_log, task, target, options.cache)
                search = Search(
                    history,
                    measurer,
                    jobs[task],
                    options.strategy,
                    options.seed,
                    fixed[task],
                    self._watcher,
                )
                return self.searches.setdefault(task, search)

            def finish(search: Search, seconds: float) -> None:
                search.finish(seconds)
                self.finished.append(search)
                on_finish(search)

            if options.total_seconds:
                final = _final_seconds(options.total_seconds / len(jobs))
                self._share(
                    begin, options.total_seconds - len(jobs) * (final + _FINAL_SETUP_SECONDS)
                )
                for search in self.searches.values():
                    finish(search, final)
                return
            seconds = options.seconds or (math.inf if options.trials else DEFAULT_SECONDS)
            for task in jobs:
                late = 0 if self.searches else time.monotonic() - self._start
                final = _final_seconds(min(seconds, (options.trials or math.inf) / 20))
                budget = max(seconds - late - final - _FINAL_SETUP_SECONDS, seconds / 2)
                (search := begin(task)).run(Budget(budget, options.trials or math.inf))
                finish(search, final)

    def _measurer(self) -> Measurer:
        options = self._options
        if options.cluster is not None:
            from tunewright.tuner.measuring.cluster import ClusterMeasurer

            return ClusterMeasurer(
                options.cluster, options.target or "cpu", options.device, options.timeout
            )
        if options.device is not None:
            raise InputError("device chooses among a cluster's devices, and there is no cluster")
        return LocalMeasurer(as_target(options.target or "cpu"), options.timeout)

    def _share(self, begin: Callable[[Task], Search], seconds: float) -> None:
        """After a first look at each, every slice goes to the task with the most time to win."""
        deadline = self._start + seconds
        for task in self._weights:
            search = begin(task)
            search.run(Budget(), until=_FIRST_SHARE * seconds / len(self._weights))
        while (left := deadline - time.monotonic()) > 0:
            hopeful = [s for s in self.searches.values() if not s.stopped and s.best < math.inf]
            if not hopeful:
                return
            search = max(hopeful, key=lambda s: self._weights[s.task] * _expected_gain(s))
            search.run(Budget(), until=search.elapsed + min(left, _SLICE_SECONDS))


def tune(
    task: Task | str,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    log: PathLike | None = None,
    target: str | Target | None = None,
    strategy: str = "xgboost",
    seed: int = 0,
    cache: str = "warm",
    inputs: Sequence[Any] | None = None,
    fixed: Config | None = None,
    timeout: float | None = None,
    cluster: Any = None,
    device: str | None = None,
) -> Result:
    """Search for the fastest config, logging every trial. A second run goes on from the log.

    The budget is `seconds`, `trials`, or whichever of the two ends first; with neither, 10 s.
    `inputs` replaces the random data, and `fixed` locks some knobs.
    """
    task = as_task(task)
    options = Options(
        seconds,
        trials,
        None,
        log,
        target,
        strategy,
        seed,
        cache,
        timeout,
        cluster,
        device,
        fixed or {},
        inputs,
    )
    (tuning := Tuning({task: 1}, options)).run()
    if result := tuning.searches[task].result():
        return result
    raise TuningError(why_nothing_succeeded(tuning.searches[task]))


def why_nothing_succeeded(search: Search) -> str:
    failure = next((r for r in search.history.records if r.status != "ok"), None)
    cause = f"; the first was {failure.status} ({failure.detail})" if failure else ""
    return f"no trial of {search.task} succeeded{cause}"


def _locks(task: Task, target: Target, fixed: Config) -> Config:
    """The knobs' own values for those given: a list for a tuple, 1 for 1.0."""
    config = task.space(target).checked(fixed)
    return {name: config[name] for name in fixed}


def _final_seconds(budget: float) -> float:
    return min(max(_FINAL_SHARE * budget, _FINAL_SECONDS[0]), _FINAL_SECONDS[1])


def _expected_gain(search: Search) -> float:
    """Seconds per call for each second of search: what the latest half won, and a fading hope."""
    earlier = min(
        (seconds for when, seconds in search.timeline if when <= search.elapsed / 2),
        default=search.best,
    )
    hope = 0.3 * search.best / math.sqrt(len(search.history.records) + 1)
    return (min(earlier, 2 * search.best) - search.best + hope) / (search.elapsed + _SLICE_SECONDS)
