"""Ways to get from some configs of a space to others."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

from tunewright.ops.templates.knobs import Config, Kind, Knob, agrees
from tunewright.tuner.search.strategies.strategy import SearchContext

_MOST_KNOBS_MUTATED = 2


class Moves:
    def __init__(self, context: SearchContext) -> None:
        self._space = context.plan.space
        self._fixed = context.fixed
        self._generator = context.generator

    def draws(self, count: int) -> Iterator[Config]:
        return (self._space.sample(self._generator, self._fixed) for _ in range(count))

    def mutations(self, parents: Sequence[Config], count: int) -> Iterator[Config]:
        """Of each parent in turn."""
        return map(self._mutated, islice(cycle(parents), count))

    def neighbours(self, config: Config) -> list[Config]:
        """Those that are one step of one knob away, and keep to the locked knobs."""
        found = [
            self._space.nearest({**config, knob.name: value})
            for knob in self._space.knobs(config)
            for value in _steps_from(config[knob.name], knob)
        ]
        return [neighbour for neighbour in found if agrees(neighbour, self._fixed)]

    def _mutated(self, config: Config) -> Config:
        generator = self._generator
        free = [
            knob
            for knob in self._space.knobs(config)
            if len(knob.options) > 1 and knob.name not in self._fixed
        ]
        count = int(generator.integers(1, _MOST_KNOBS_MUTATED, endpoint=True))
        changes = {}
        for index in generator.choice(len(free), min(len(free), count), replace=False):
            knob = free[index]
            changes[knob.name] = knob.options[generator.integers(len(knob.options))]
        return self._space.nearest({**config, **changes})


def _steps_from(value: Any, knob: Knob) -> list[Any]:
    """The next size each way, or any other choice."""
    options = knob.options
    if knob.kind is Kind.SPLIT:
        index = options.index(value)
        options = options[max(index - 1, 0) : index + 2]
    return [option for option in options if option != value]
