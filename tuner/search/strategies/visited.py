"""The configs that a search has tried, or that are on their way."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tunewright.ops.templates.knobs import Config, agrees
from tunewright.tuner.logs.record import config_key


class Trial(NamedTuple):
    config: Config
    seconds: float  # infinite for a failure


class Visited:
    """Every proposal goes through `claim`, so that none repeats and none breaks a lock."""

    def __init__(self, fixed: Config) -> None:
        self.keys: set[str] = set()
        self.trials: list[Trial] = []
        self._fixed = fixed

    def observe(self, config: Config, seconds: float) -> None:
        self.keys.add(config_key(config))
        self.trials.append(Trial(config, seconds))

    def claim(self, configs: Iterable[Config], count: int) -> list[Config]:
        """The first of these that are new and keep to the locked knobs. No later one is read."""
        return list(islice(self._claim_each(configs), count))

    def _claim_each(self, configs: Iterable[Config]) -> Iterator[Config]:
        for config in configs:
            key = config_key(config)
            if key not in self.keys and agrees(config, self._fixed):
                self.keys.add(key)
                yield config
