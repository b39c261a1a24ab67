"""Search led by the cost model, ending in coordinate descent from the best that was measured."""

import math
from collections.abc import Iterable, Iterator

from tunewright.ops.templates.knobs import Config, agrees
from tunewright.tuner.logs.record import config_key
from tunewright.tuner.search.strategies.moves import Moves
from tunewright.tuner.search.strategies.pool import ConfigPool, diversified
from tunewright.tuner.search.strategies.random import RandomSearch
from tunewright.tuner.search.strategies.strategy import SearchContext, Strategy
from tunewright.tuner.search.strategies.visited import Visited

# Filling the pool.
_FIRST_DRAWS = 96
_LATER_DRAWS = 8
_CLIMBS = 2
_MUTATIONS_PER_CLIMB = 20
_MUTATIONS_OF_LEADERS = 10  # for each batch, since the last one may have changed the leaders
_MEASURED_PARENTS = 3
_PREDICTED_PARENTS = 6

# Filling a batch.
_BATCHES_WITH_HINTS = 2
_DESCENT_FROM = 0.7  # of the budget
_PATIENCE = 80  # trials without a gain; after half as many, the descent begins
_SMALLEST_GAIN = 1.01


class GuidedSearch(Strategy):
    def __init__(self, context: SearchContext, visited: Visited) -> None:
        super().__init__(context, visited)
        self._fixed = context.fixed
        self._hints = list(context.hints)
        self._moves = Moves(context)
        self._pool = ConfigPool(context, visited)
        self._fallback = RandomSearch(context, visited)  # for when the pool has nothing new
        self.idle_work = self._fill_pool(_FIRST_DRAWS)

    def propose(self, count: int, progress: float) -> list[Config]:
        """Hints first, then the leaders' neighbours, one draw, and the best of the pool."""
        for _ in self.idle_work:  # what the measurer left undone
            pass
        self.idle_work = self._fill_pool(_LATER_DRAWS)
        self._pool.refit()

        batch = self._claim_hints(count)
        self._pool.add(self._moves.mutations(self._leaders(), _MUTATIONS_OF_LEADERS))
        batch += self._claim_neighbours(self._places_for_descent(count, progress) - len(batch))
        if len(batch) < count - 1 and progress < _DESCENT_FROM:
            # It keeps the model honest about what it would never pick.
            batch += self.visited.claim(self._moves.draws(1), 1)
        batch += self.visited.claim(diversified(self._pool.rank_all()), count - len(batch))
        return batch or self._fallback.propose(count, progress)

    @property
    def has_converged(self) -> bool:
        """Nothing has improved for long, and every neighbour of the best was tried."""
        if self._trials_since_a_gain() < max(_PATIENCE, len(self.visited.trials) // 2):
            return False
        leaders = self._leaders()
        neighbours = self._moves.neighbours(leaders[0]) if leaders else []
        return all(
            config_key(config) in self.visited.keys or self._pool.features(config) is None
            for config in neighbours
        )

    def _claim_hints(self, count: int) -> list[Config]:
        """They get half of each of the first batches."""
        claimed = self.visited.claim(diversified(self._pool.rank(self._hints)), count // 2)
        if len(self.visited.trials) >= _BATCHES_WITH_HINTS * count:
            self._hints = []
        return claimed

    def _places_for_descent(self, count: int, progress: float) -> int:
        """None until a batch is measured, then a third, and all once the model finds no more."""
        if len(self.visited.trials) <= count:
            return 0
        if progress > _DESCENT_FROM or self._trials_since_a_gain() > _PATIENCE // 2:
            return count
        return count // 3

    def _claim_neighbours(self, count: int) -> list[Config]:
        claimed: list[Config] = []
        for leader in self._leaders():
            if len(claimed) >= count:
                break
            ranked = self._pool.rank(self._moves.neighbours(leader))
            claimed += self.visited.claim((each.config for each in ranked), count - len(claimed))
        return claimed

    def _leaders(self) -> list[Config]:
        """The fastest that were measured, among those that keep to the locked knobs."""
        sound = [
            trial
            for trial in self.visited.trials
            if trial.seconds < math.inf and agrees(trial.config, self._fixed)
        ]
        sound.sort(key=lambda trial: trial.seconds)
        return [trial.config for trial in sound[:_MEASURED_PARENTS]]

    def _trials_since_a_gain(self) -> int:
        best = math.inf
        count = 0
        for trial in self.visited.trials:
            count += 1
            if trial.seconds * _SMALLEST_GAIN < best:
                best = trial.seconds
                count = 0
        return count

    def _fill_pool(self, draws: int) -> Iterator[None]:
        """Draw at random, and then climb on the model's scores."""
        yield from self._add_in_steps([*self._hints, *self._moves.draws(draws)])
        for _ in range(_CLIMBS):
            predicted = diversified(self._pool.rank_all())[:_PREDICTED_PARENTS]
            parents = [*self._leaders(), *predicted]
            yield from self._add_in_steps(self._moves.mutations(parents, _MUTATIONS_PER_CLIMB))

    def _add_in_steps(self, configs: Iterable[Config]) -> Iterator[None]:
        """A step for each config's features, which are the slow part and which the pool keeps."""
        prepared = []
        for config in configs:
            self._pool.features(config)
            prepared.append(config)
            yield
        self._pool.add(prepared)
