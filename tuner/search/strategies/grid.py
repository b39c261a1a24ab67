"""Every config in turn."""

from tunewright.ops.templates.knobs import Config
from tunewright.tuner.search.strategies.strategy import Brief, Strategy


class GridSearch(Strategy):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._configs = self.space.configs(brief.fixed)

    def propose(self, count: int, progress: float) -> list[Config]:
        return self.claim(self._configs, count)
