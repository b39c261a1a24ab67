"""What all strategies share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tunewright.compiler.backends.target import Target
from tunewright.ops.templates.knobs import Config, agrees
from tunewright.ops.templates.plan import Plan
from tunewright.tuner.logs.record import Record, config_key


@dataclass
class SearchContext:
    """What a strategy starts from."""

    plan: Plan
    target: Target
    generator: np.random.Generator
    fixed: Config = field(default_factory=dict)  # knobs that are locked
    hints: Sequence[Config] = ()  # the best configs of similar tasks
    experience: Sequence[Record] = ()  # other tasks' trials on this device


class Strategy(ABC):
    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self.space = context.plan.space
        self.taken: set[str] = set()  # tried, or on their way
        self.results: list[tuple[Config, float]] = []
        # Work for the next proposal, in small steps that can be taken while candidates compile.
        self.idle_work: Iterator[object] = iter(())

    @abstractmethod
    def propose(self, count: int, progress: float) -> list[Config]:
        """New configs; none once all are tried. `progress` is the share of the budget spent."""

    @property
    def has_converged(self) -> bool:
        return False

    def observe(self, config: Config, seconds: float) -> None:
        """A failure has infinite seconds."""
        self.taken.add(config_key(config))
        self.results.append((config, seconds))

    def claim(self, configs: Iterable[Config], count: int) -> list[Config]:
        """The first of these that are new, and keep to the locked knobs."""
        return list(itertools.islice(self._claimed(configs), count))

    def allows(self, config: Config) -> bool:
        return agrees(config, self.context.fixed)

    def _claimed(self, configs: Iterable[Config]) -> Iterator[Config]:
        for config in configs:
            if self.allows(config) and (key := config_key(config)) not in self.taken:
                self.taken.add(key)
                yield config
