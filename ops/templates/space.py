"""The space of a task's configs.

Its knobs are found by running the templates, so every config of a space is legal, and none has to
be tried to find that out.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tunewright.compiler.caching import cached_property
from tunewright.compiler.errors import ArgumentTypeError, InputError, unknown_name
from tunewright.ops.templates.knobs import Config, Kind, Knob, Knobs, Picker, agrees, as_logged

Declare: TypeAlias = Callable[[Knobs], object]  # declares the knobs of one part of a task


class Variants(NamedTuple):
    """A first knob, whose value decides which parts there are. With one option it is left out."""

    name: str
    options: Sequence[str]
    parts: Callable[[str], Sequence[Declare]]


class Space:
    """All the configs of a task on a target.

    A task of several independent parts has knobs for each, named `1.threads`, `2.threads`, ...
    """

    def __init__(self, parts: Sequence[Declare] | Variants, most_threads: int) -> None:
        if isinstance(parts, Variants):
            self._variants = parts
        else:
            self._variants = Variants("", [""], lambda _: parts)
        self._most_threads = most_threads

    @property
    def default(self) -> dict[str, Any]:
        return self._run(lambda knob: knob.default)

    @cached_property
    def size(self) -> int:
        return sum(
            math.prod(self._count(declare, {}) for declare in self._variants.parts(variant))
            for variant in self._variants.options
        )

    def sample(self, generator: np.random.Generator, fixed: Config | None = None) -> dict[str, Any]:
        """Each knob in turn takes any of its options, with equal chance."""

        def pick(knob: Knob) -> Any:
            if fixed and knob.name in fixed:
                return knob.nearest(fixed[knob.name])
            return knob.options[int(generator.random() * len(knob.options))]

        return self._run(pick)

    def nearest(self, config: Config) -> dict[str, Any]:
        """The config that is most like one from another space."""
        return self._run(lambda knob: knob.nearest(config.get(knob.name, knob.default)))

    def checked(self, config: Config) -> dict[str, Any]:
        """The config with defaults for the knobs that it leaves out."""
        if not isinstance(config, Mapping):
            raise ArgumentTypeError(f"config must map knob names to values, not {config!r}")

        def pick(knob: Knob) -> Any:
            value = as_logged(config.get(knob.name, knob.default))
            if value not in knob.options:
                reason = f": {knob.limit}" if knob.limit else ""
                listed = ", ".join(map(repr, knob.options))
                raise InputError(f"{knob.name} cannot be {value!r}{reason}. Choose from: {listed}")
            return knob.nearest(value)

        complete = self._run(pick)
        unknown = [name for name in config if name not in complete]
        if unknown:
            raise InputError(unknown_name("knob", unknown[0], complete))
        return complete

    def completed(self, config: Config) -> dict[str, Any] | None:
        """A logged config with defaults for the knobs that are newer; None if it is not legal."""
        complete = self.nearest(config)
        return complete if agrees(complete, config) else None

    def knobs(self, config: Config | None = None) -> list[Knob]:
        """The knobs, with the options that this config leaves each."""
        found = []
        values = config or {}

        def pick(knob: Knob) -> Any:
            found.append(knob)
            return knob.nearest(values.get(knob.name, knob.default))

        self._run(pick)
        return found

    def prefixes(self, config: Config) -> list[str]:
        """What the names of each part's knobs begin with."""
        variants = self._variants
        count = len(variants.parts(config.get(variants.name, variants.options[0])))
        return [""] if count == 1 else [f"{number}." for number in range(1, count + 1)]

    def parts(self, config: Config) -> list[Config]:
        """The config of each part, without the prefix."""
        return [
            {
                name.removeprefix(prefix): value
                for name, value in config.items()
                if name.startswith(prefix) and name != self._variants.name
            }
            for prefix in self.prefixes(config)
        ]

    def __contains__(self, config: Config) -> bool:
        return self.nearest(config) == config

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.configs({})

    def configs(self, fixed: Config) -> Iterator[dict[str, Any]]:
        """Every config, with the last knob turning fastest and the fixed ones not at all."""
        settings: Config | None = fixed
        while settings is not None:
            config = self._first_with(settings)
            yield dict(config)
            settings = self._turned(config, fixed)

    def _first_with(self, settings: Config) -> dict[str, Any]:
        return self._run(lambda knob: knob.nearest(settings.get(knob.name, knob.options[0])))

    def _turned(self, config: Config, fixed: Config) -> Config | None:
        """The config up to the last knob that has a next option, which that takes."""
        earlier = dict(config)
        for knob in reversed(self.knobs(config)):
            following = knob.options.index(earlier.pop(knob.name)) + 1
            if following < len(knob.options) and knob.name not in fixed:
                return {**fixed, **earlier, knob.name: knob.options[following]}
        return None

    def _run(self, pick: Picker) -> dict[str, Any]:
        name, options, parts = self._variants
        config = {}
        variant = options[0]
        if len(options) > 1:
            variant = config[name] = pick(Knob(name, Kind.CHOICE, options, options[0], ""))
        for prefix, declare in zip(self.prefixes(config), parts(variant)):
            knobs = Knobs(_prefixed(pick, prefix), self._most_threads)
            declare(knobs)
            config.update({prefix + own: value for own, value in knobs.values.items()})
        return config

    def _count(self, declare: Declare, fixed: Config) -> int:
        """Only the knobs that a template looks at can change what else it offers."""
        knobs = Knobs(lambda knob: fixed.get(knob.name, knob.default), self._most_threads)
        declare(knobs)
        deciding = next((name for name in knobs.consulted if name not in fixed), None)
        if deciding is None:
            free = (knob for knob in knobs.declared.values() if knob.name not in fixed)
            return math.prod(len(knob.options) for knob in free)
        options = knobs.declared[deciding].options
        return sum(self._count(declare, {**fixed, deciding: option}) for option in options)


def _prefixed(pick: Picker, prefix: str) -> Picker:
    if not prefix:
        return pick
    return lambda knob: pick(knob._replace(name=prefix + knob.name))
