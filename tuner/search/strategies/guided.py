"""Search led by the cost model, ending in coordinate descent from the best that was measured."""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import Array
from tunewright.ops.templates.knobs import Config, Kind
from tunewright.tuner.costs.model import CostModel
from tunewright.tuner.costs.prior import as_rows, features, prior_scores
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.search.strategies.random import RandomSearch
from tunewright.tuner.search.strategies.strategy import SearchContext

_FIRST_DRAWS = 96
_DRAWS = 8
_CLIMBS = 2
_STEPS_PER_CLIMB = 20
_PARENTS = 6
_MOST_RANKED = 400
_LARGEST_POOL = 3000
_CROWDING = 0.06  # the score's penalty for each pick from the same family
_DESCENT_FROM = 0.7  # of the budget
_PATIENCE = 80
_GAIN = 1.01
_MOST_TASKS_LEARNED, _MOST_TRIALS_LEARNED = 4, 32


class GuidedSearch(RandomSearch):
    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self._model = CostModel(context.target, list(self._experience(context.experience)))
        self._rows: dict[str, Sequence[float] | None] = {}
        self._pool: dict[str, Config] = {}  # scored, and not yet tried
        self._priors: dict[str, float] = {}
        self._hints = list(context.hints)
        self.idle_work = self._explore(_FIRST_DRAWS)

    def propose(self, count: int, progress: float) -> list[Config]:
        deque(self.idle_work, maxlen=0)
        self.idle_work = self._explore(_DRAWS)
        self._learn()
        picks = self.claim(self._varied(self._hints), count // 2)
        self._hints = self._hints[: len(self._hints) * (len(self.results) < 2 * count)]
        leaders = self._leaders()
        self._consider(self._mutations(leaders[: _PARENTS // 2], _STEPS_PER_CLIMB // 2))
        if len(self.results) > count:
            share = (
                count if progress > _DESCENT_FROM or self._stalled > _PATIENCE // 2 else count // 3
            )
            for leader in leaders[:3]:
                if len(picks) < share:
                    picks += self.claim(
                        (c for _, c in self._scored(self._neighbours(leader))), share - len(picks)
                    )
        # One at random now and then keeps the model honest about what it never picks.
        picks += self.claim(
            self._draws(1), int(len(picks) < count - 1 and progress < _DESCENT_FROM)
        )
        picks += self.claim(self._varied(), count - len(picks))
        return picks or super().propose(count, progress)

    @property
    def has_converged(self) -> bool:
        if self._stalled < max(_PATIENCE, len(self.results) // 2):
            return False
        return all(
            config_key(c) in self.taken
            for best in self._leaders()[:1]
            for c in self._neighbours(best)
        )

    @property
    def _stalled(self) -> int:
        """How many trials ago the best last improved by enough to matter."""
        best, since = math.inf, 0
        for _, seconds in self.results:
            best, since = (seconds, 0) if seconds * _GAIN < best else (best, since + 1)
        return since

    def _leaders(self) -> list[Config]:
        ranked = sorted(self.results, key=lambda result: result[1])
        return [config for config, seconds in ranked if seconds < math.inf and self.allows(config)][
            :_PARENTS
        ]

    def _explore(self, draws: int) -> Iterator[object]:
        """Fill the pool: draw at random, and then climb on the model's scores."""
        yield from self._consider_slowly([*self._hints, *self._draws(draws)])
        for _ in range(_CLIMBS):
            hopes = itertools.islice(self._varied(), _PARENTS)
            parents = [*self._leaders()[: _PARENTS // 2], *hopes]
            yield from self._consider_slowly(self._mutations(parents, _STEPS_PER_CLIMB))

    def _consider_slowly(self, configs: Iterable[Config]) -> Iterator[object]:
        seen = []
        for config in configs:
            seen.append(config)
            yield self._features(config)
        self._consider(seen)

    def _mutations(self, parents: Sequence[Config], count: int) -> Iterator[Config]:
        return map(self._mutated, itertools.islice(itertools.cycle(parents), count))

    def _learn(self) -> None:
        known = [
            (row, seconds) for config, seconds in self.results if (row := self._features(config))
        ]
        if known:
            self._model.fit(
                as_rows([row for row, _ in known]), np.array([seconds for _, seconds in known])
            )

    def _features(self, config: Config) -> Sequence[float] | None:
        if (key := config_key(config)) not in self._rows:
            try:
                self._rows[key] = features(self.context.plan.schedule(config), self.context.target)
            except InputError:  # a user's template may refuse some of its configs
                self._rows[key] = None
        return self._rows[key]

    def _consider(self, configs: Iterable[Config]) -> None:
        fresh = {
            key: c for c in configs if (key := config_key(c)) not in self._priors and self.allows(c)
        }
        scored = {key: row for key, config in fresh.items() if (row := self._features(config))}
        if scored:
            self._priors.update(
                zip(
                    scored,
                    prior_scores(as_rows(list(scored.values())), self.context.target).tolist(),
                )
            )
            self._pool.update((key, fresh[key]) for key in scored)

    def _varied(self, configs: Sequence[Config] | None = None) -> Iterator[Config]:
        """By score, but the model may be wrong about a family, so none takes every place."""
        families: Counter[str] = Counter()
        crowded = []
        for score, config in self._scored(configs)[:_MOST_RANKED]:
            family = str([value for value in config.values() if isinstance(value, str)])
            crowded.append((score + _CROWDING * families[family], config))
            families[family] += 1
        return (config for _, config in sorted(crowded, key=lambda pair: pair[0]))

    def _scored(self, configs: Sequence[Config] | None) -> list[tuple[float, Config]]:
        self._consider(configs or ())
        wanted = self._pool if configs is None else map(config_key, configs)
        keys = [key for key in wanted if key in self._pool and key not in self.taken]
        if not keys:
            return []
        scores = np.array([self._priors[key] for key in keys])
        scores += self._model.correction(as_rows([self._rows[key] or () for key in keys]))
        order = np.argsort(scores, kind="stable")
        found = [(scores[n], self._pool[keys[n]]) for n in order]
        if configs is None and len(keys) > _LARGEST_POOL:
            self._pool = {keys[n]: self._pool[keys[n]] for n in order[: _LARGEST_POOL // 2]}
        return found

    def _draws(self, count: int) -> Iterator[Config]:
        return (self.space.sample(self.context.generator, self.context.fixed) for _ in range(count))

    def _mutated(self, config: Config) -> Config:
        generator = self.context.generator
        free = [
            k
            for k in self.space.knobs(config)
            if len(k.options) > 1 and k.name not in self.context.fixed
        ]
        turned = generator.choice(
            len(free), min(len(free), int(generator.integers(1, 3))), replace=False
        )
        changes = {
            free[n].name: free[n].options[generator.integers(len(free[n].options))] for n in turned
        }
        return self.space.nearest({**config, **changes})

    def _neighbours(self, config: Config) -> list[Config]:
        """One knob away: the next size each way, or any other choice."""
        found = []
        for knob in self.space.knobs(config):
            at = knob.options.index(config[knob.name])
            near = (
                knob.options[max(at - 1, 0) : at + 2] if knob.kind is Kind.SPLIT else knob.options
            )
            found += [
                self.space.nearest({**config, knob.name: value})
                for value in near
                if value != config[knob.name]
            ]
        return [other for other in found if self.allows(other) and self._features(other)]

    def _experience(self, records: Sequence[Record]) -> Iterator[tuple[Array, Array]]:
        """From the tasks whose knobs are most like these."""
        by_task: dict[str, list[Record]] = defaultdict(list)
        names = self.space.default.keys()
        for record in records:
            if record.time < math.inf and len(names & record.config.keys()) > len(names) / 2:
                by_task[record.key].append(record)
        for trials in list(by_task.values())[-_MOST_TASKS_LEARNED:]:
            try:
                plan = trials[0].unchanged_task().plan(self.context.target)
            except InputError:
                continue
            usable = [trial for trial in trials if trial.config in plan.space]
            if len(usable := usable[:: len(usable) // _MOST_TRIALS_LEARNED + 1]) > 1:
                rows = as_rows(
                    [features(plan.schedule(trial.config), self.context.target) for trial in usable]
                )
                yield rows, np.array([trial.steady_time for trial in usable])
