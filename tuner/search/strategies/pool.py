"""The configs that a guided search chooses among, ranked by the cost model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.ops.templates.knobs import Config, agrees
from tunewright.tuner.costs.model import CostModel
from tunewright.tuner.costs.prior import as_rows, features, prior_scores
from tunewright.tuner.logs.record import config_key
from tunewright.tuner.search.strategies.experience import training_sets
from tunewright.tuner.search.strategies.strategy import SearchContext
from tunewright.tuner.search.strategies.visited import Visited

_LARGEST_POOL = 3000  # past it, only the better half is kept
_MOST_DIVERSIFIED = 400
_CROWDING = 0.06  # the score's penalty for each better config of the same family


class _Member(NamedTuple):
    key: str
    config: Config
    features: Sequence[float]
    prior: float


class Scored(NamedTuple):
    score: float  # the logarithm of the expected seconds
    member: _Member

    @property
    def config(self) -> Config:
        return self.member.config


class ConfigPool:
    """A ranking leaves out the configs that were visited."""

    def __init__(self, context: SearchContext, visited: Visited) -> None:
        self._context = context
        self._visited = visited
        self._model = CostModel(context.target, list(training_sets(context)))
        self._features: dict[str, Sequence[float] | None] = {}
        self._members: dict[str, _Member] = {}
        self._admitted: set[str] = set()  # so that one which was dropped does not come back

    def features(self, config: Config) -> Sequence[float] | None:
        """None if a user's template refuses the config."""
        key = config_key(config)
        if key not in self._features:
            try:
                schedule = self._context.plan.schedule(config)
                self._features[key] = features(schedule, self._context.target)
            except InputError:
                self._features[key] = None
        return self._features[key]

    def add(self, configs: Iterable[Config]) -> None:
        """Apart from those that break a lock or have no schedule."""
        new: dict[str, Config] = {}
        rows = []
        for config in configs:
            key = config_key(config)
            if key in self._admitted or not agrees(config, self._context.fixed):
                continue
            if row := self.features(config):
                self._admitted.add(key)
                new[key] = config
                rows.append(row)
        if new:
            priors = prior_scores(as_rows(rows), self._context.target).tolist()
            for (key, config), row, prior in zip(new.items(), rows, priors):
                self._members[key] = _Member(key, config, row, prior)

    def refit(self) -> None:
        """Fit the model to the trials so far."""
        rows = []
        seconds = []
        for trial in self._visited.trials:
            if row := self.features(trial.config):
                rows.append(row)
                seconds.append(trial.seconds)
        if rows:
            self._model.fit(as_rows(rows), np.array(seconds))

    def rank(self, configs: Sequence[Config]) -> list[Scored]:
        """These, the most promising first. They join the pool."""
        self.add(configs)
        keys = map(config_key, configs)
        return self._ranked(self._members[key] for key in keys if key in self._members)

    def rank_all(self) -> list[Scored]:
        ranked = self._ranked(self._members.values())
        if len(ranked) > _LARGEST_POOL:
            self._members = {member.key: member for _, member in ranked[: _LARGEST_POOL // 2]}
        return ranked

    def _ranked(self, members: Iterable[_Member]) -> list[Scored]:
        unvisited = [member for member in members if member.key not in self._visited.keys]
        if not unvisited:
            return []
        scores = np.array([member.prior for member in unvisited])
        scores += self._model.correction(as_rows([member.features for member in unvisited]))
        return sorted(map(Scored, scores.tolist(), unvisited), key=attrgetter("score"))


def diversified(ranked: Sequence[Scored]) -> list[Config]:
    """Nearly by score. The model may be wrong about a family, so none takes every place."""
    seen: Counter[tuple[str, ...]] = Counter()
    penalised = []
    for score, member in ranked[:_MOST_DIVERSIFIED]:
        family = _family(member.config)
        penalised.append(Scored(score + _CROWDING * seen[family], member))
        seen[family] += 1
    return [scored.config for scored in sorted(penalised, key=attrgetter("score"))]


def _family(config: Config) -> tuple[str, ...]:
    """Its named choices, such as the algorithm, without its sizes."""
    return tuple(value for value in config.values() if isinstance(value, str))
