"""Configs drawn at random, none twice."""

from tunewright.ops.templates.knobs import Config
from tunewright.tuner.search.strategies.grid import GridSearch
from tunewright.tuner.search.strategies.moves import Moves
from tunewright.tuner.search.strategies.strategy import SearchContext, Strategy
from tunewright.tuner.search.strategies.visited import Visited

_DRAWS_PER_CONFIG = 50


class RandomSearch(Strategy):
    def __init__(self, context: SearchContext, visited: Visited) -> None:
        super().__init__(context, visited)
        self._moves = Moves(context)
        self._fallback = GridSearch(context, visited)  # draws seldom hit a space's last few

    def propose(self, count: int, progress: float) -> list[Config]:
        drawn = self.visited.claim(self._moves.draws(_DRAWS_PER_CONFIG * count), count)
        return drawn or self._fallback.propose(count, progress)
