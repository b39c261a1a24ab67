"""Ways to choose the next configs to try."""

from tunewright.compiler.errors import InputError, unknown_name
from tunewright.tuner.search.strategies.strategy import Strategy

STRATEGIES = ("xgboost", "random", "grid")


def strategy_named(name: str) -> type[Strategy]:
    """Each is imported only when it is used, since XGBoost takes long to load."""
    match name:
        case "xgboost":
            from tunewright.tuner.search.strategies.guided import GuidedSearch

            return GuidedSearch
        case "random":
            from tunewright.tuner.search.strategies.random import RandomSearch

            return RandomSearch
        case "grid":
            from tunewright.tuner.search.strategies.grid import GridSearch

            return GridSearch
    raise InputError(unknown_name("strategy", name, STRATEGIES))
