"""Every config in turn."""

from tunewright.compiler.knobs import Config
from tunewright.tuner.strategies.strategy import Brief, Strategy


class GridSearch(Strategy):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._configs = self.space.configs(brief.fixed)

    def propose(self, count: int, progress: float) -> list[Config]:
        return self.claim(self._configs, count)
