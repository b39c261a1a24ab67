"""Every config in turn."""

from tunewright.ops.templates.knobs import Config
from tunewright.tuner.search.strategies.strategy import SearchContext, Strategy


class GridSearch(Strategy):
    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self._configs = self.space.configs(context.fixed)

    def propose(self, count: int, progress: float) -> list[Config]:
        return self.claim(self._configs, count)
