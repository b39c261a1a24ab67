"""Configs drawn at random, none twice."""

from tunewright.ops.templates.knobs import Config
from tunewright.tuner.search.strategies.grid import GridSearch

_DRAWS_PER_CONFIG = 50


class RandomSearch(GridSearch):
    def propose(self, count: int, progress: float) -> list[Config]:
        draws = range(_DRAWS_PER_CONFIG * count)
        drawn = self.claim(
            (self.space.sample(self.context.generator, self.context.fixed) for _ in draws), count
        )
        # Draws seldom hit the last few of a small space.
        return drawn or super().propose(count, progress)
