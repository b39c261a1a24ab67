"""Ways to choose the next configs to try."""

from tunewright.compiler.errors import InputError, unknown_name
from tunewright.tuner.strategies.strategy import Strategy

STRATEGIES = ("xgboost", "random", "grid")


def strategy_named(name: str) -> type[Strategy]:
    """Each is imported only when it is used, since XGBoost takes long to load."""
    match name:
        case "xgboost":
            from tunewright.tuner.strategies.guided import GuidedSearch

            return GuidedSearch
        case "random":
            from tunewright.tuner.strategies.random import RandomSearch

            return RandomSearch
        case "grid":
            from tunewright.tuner.strategies.grid import GridSearch

            return GridSearch
    raise InputError(unknown_name("strategy", name, STRATEGIES))
