"""Every config in turn."""

from tunewright.ops.templates.knobs import Config
from tunewright.tuner.search.strategies.strategy import SearchContext, Strategy
from tunewright.tuner.search.strategies.visited import Visited


class GridSearch(Strategy):
    def __init__(self, context: SearchContext, visited: Visited) -> None:
        super().__init__(context, visited)
        self._remaining = context.plan.space.configs(context.fixed)

    def propose(self, count: int, progress: float) -> list[Config]:
        return self.visited.claim(self._remaining, count)
