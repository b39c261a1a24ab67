"""Knobs, and the space of their settings.

A template declares its knobs by running: what it offers may depend on the values before. So
every config of a space is legal, and none has to be tried to find that out.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tunewright.compiler.caching import cached_property
from tunewright.compiler.errors import ArgumentTypeError, InputError, unknown_name
from tunewright.compiler.schedule.loop_steps import MAX_THREADS

Config: TypeAlias = Mapping[str, Any]
T = TypeVar("T")

_MOST_LOOPS_REORDERED = 6


class Kind(StrEnum):
    SPLIT = auto()
    REORDER = auto()
    THREADS = auto()
    CHOICE = auto()


class Knob(NamedTuple):
    name: str
    kind: Kind
    options: Sequence[Any]
    default: Any
    limit: str  # what cuts the options down

    def nearest(self, value: Any) -> Any:
        if value in self.options:
            return self.options[self.options.index(value)]
        if type(value) is int and value > 0 and self.kind in (Kind.SPLIT, Kind.THREADS):
            return min(self.options, key=lambda option: abs(math.log(option) - math.log(value)))
        return self.default


Picker: TypeAlias = Callable[[Knob], Any]


class Knobs:
    """What a template declares its knobs to. Each method returns the value to use."""

    def __init__(self, pick: Picker, most_threads: int = MAX_THREADS) -> None:
        self.declared: dict[str, Knob] = {}
        self.values: dict[str, Any] = {}
        self.consulted: dict[str, None] = {}
        self._pick = pick
        self._most_threads = most_threads

    def offer(
        self, kind: Kind, name: str, options: Sequence[Any], default: Any = None, limit: str = ""
    ) -> None:
        """Declare a knob without looking at its value. The default is the nearest option."""
        if name in self.declared or not options:
            raise InputError(
                f"the knob {name!r} {'is declared twice' if options else 'has no options'}"
            )
        knob = Knob(name, kind, options, options[0], limit)
        if default is not None:
            knob = Knob(name, kind, options, knob.nearest(default), limit)
        self.declared[name] = knob
        self.values[name] = self._pick(knob)

    def __getitem__(self, name: str) -> Any:
        self.consulted[name] = None
        return self.values[name]

    def choice(self, name: str, options: Iterable[T], default: T | None = None) -> T:
        """One of some JSON values."""
        listed: list[Any] = [list(x) if isinstance(x, tuple) else x for x in options]
        self.offer(
            Kind.CHOICE, name, listed, list(default) if isinstance(default, tuple) else default
        )
        value: T = self[name]
        return value

    def split(self, name: str, extent: int, default: int = 8, most: int = 1024) -> int:
        """The size of the inner part of a loop: a divisor of its extent, or a power of two."""
        top = max(min(extent, most), 1)
        sizes = [n for n in range(1, top + 1) if extent % n == 0 or n.bit_count() == 1]
        self.offer(Kind.SPLIT, name, sizes, default, f"the loop has {extent} steps")
        return int(self[name])

    def reorder(self, name: str, loops: Sequence[str]) -> list[str]:
        """An order of these loops, outermost first. The default is the order given."""
        if len(loops) > _MOST_LOOPS_REORDERED:
            raise InputError(f"the knob {name!r} can order {_MOST_LOOPS_REORDERED} loops at most")
        self.offer(Kind.REORDER, name, [list(order) for order in itertools.permutations(loops)])
        return list(self[name])

    def threads(self, name: str = "threads", default: int = MAX_THREADS) -> int:
        """A thread count that the target has."""
        self.offer_threads(name, default)
        return int(self[name])

    def offer_threads(self, name: str, default: int) -> None:
        most = self._most_threads
        counts = sorted({most, *(2**n for n in range(most.bit_length()))})
        self.offer(Kind.THREADS, name, counts, default, f"the target has {most}")


def agrees(config: Config, settings: Config) -> bool:
    """Whether the config has each of these knobs, at that value."""
    return all(name in config and config[name] == value for name, value in settings.items())


Declare: TypeAlias = Callable[[Knobs], object]


class Space:
    """All the configs of a task on a target.

    A task of several independent parts has knobs for each, named `1.threads`, `2.threads`, ...
    """

    def __init__(self, parts: Sequence[Declare], most_threads: int) -> None:
        self._parts = [(f"{n}." * (len(parts) > 1), part) for n, part in enumerate(parts, 1)]
        self._most_threads = most_threads

    @property
    def default(self) -> dict[str, Any]:
        return self._run(lambda knob: knob.default)

    @cached_property
    def size(self) -> int:
        return math.prod(self._count(declare, {}) for _, declare in self._parts)

    def sample(self, generator: np.random.Generator, fixed: Config | None = None) -> dict[str, Any]:
        """Each knob in turn takes any of its options, with equal chance."""
        given = fixed or {}
        return self._run(
            lambda knob: (
                knob.nearest(given[knob.name])
                if knob.name in given
                else knob.options[int(generator.random() * len(knob.options))]
            )
        )

    def nearest(self, config: Config) -> dict[str, Any]:
        """The config that is most like one from another space."""
        return self._run(lambda knob: knob.nearest(config.get(knob.name, knob.default)))

    def checked(self, config: Config) -> dict[str, Any]:
        """The config with defaults for the knobs that it leaves out."""
        if not isinstance(config, Mapping):
            raise ArgumentTypeError(f"config must map knob names to values, not {config!r}")

        def pick(knob: Knob) -> Any:
            value = config.get(knob.name, knob.default)
            value = list(value) if isinstance(value, tuple) else value
            if value not in knob.options:
                raise InputError(
                    f"{knob.name} cannot be {value!r}{f': {knob.limit}' if knob.limit else ''}. "
                    f"Choose from: {', '.join(map(repr, knob.options))}"
                )
            return knob.nearest(value)

        complete = self._run(pick)
        for name in config.keys() - complete.keys():
            raise InputError(unknown_name("knob", name, complete))
        return complete

    def completed(self, config: Config) -> dict[str, Any] | None:
        """A logged config with defaults for the knobs that are newer; None if it is not legal."""
        complete = self.nearest(config)
        return complete if agrees(complete, config) else None

    def knobs(self, config: Config | None = None) -> list[Knob]:
        """The knobs, with the options that this config leaves each."""
        found, values = [], config or {}

        def pick(knob: Knob) -> Any:
            found.append(knob)
            return knob.nearest(values.get(knob.name, knob.default))

        self._run(pick)
        return found

    @property
    def prefixes(self) -> list[str]:
        return [prefix for prefix, _ in self._parts]

    def parts(self, config: Config) -> list[Config]:
        """The config of each part, without the prefix."""
        if len(self._parts) == 1:
            return [config]
        return [
            {name.removeprefix(prefix): v for name, v in config.items() if name.startswith(prefix)}
            for prefix, _ in self._parts
        ]

    def __contains__(self, config: Config) -> bool:
        return self.nearest(config) == config

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.configs({})

    def configs(self, fixed: Config) -> Iterator[dict[str, Any]]:
        """Every config, with the last knob turning fastest and the fixed ones not at all."""
        turned = dict(fixed)
        while True:
            config = self._run(
                lambda k: k.nearest(turned[k.name]) if k.name in turned else k.options[0]
            )
            yield dict(config)
            for knob in reversed(self.knobs(config)):
                later = knob.options[knob.options.index(config.pop(knob.name)) + 1 :]
                if later and knob.name not in fixed:
                    turned.clear()
                    turned.update({**fixed, **config, knob.name: later[0]})
                    break
            else:
                return

    def _run(self, pick: Picker) -> dict[str, Any]:
        config = {}
        for prefix, declare in self._parts:

            def named(knob: Knob, prefix: str = prefix) -> Any:
                return pick(knob._replace(name=prefix + knob.name))

            declare(knobs := Knobs(named if prefix else pick, self._most_threads))
            config.update({prefix + name: value for name, value in knobs.values.items()})
        return config

    def _count(self, declare: Declare, fixed: Config) -> int:
        """Only the knobs that a template looks at can change what else it offers."""
        declare(knobs := Knobs(lambda k: fixed.get(k.name, k.default), self._most_threads))
        for name in (name for name in knobs.consulted if name not in fixed):
            options = knobs.declared[name].options
            return sum(self._count(declare, {**fixed, name: option}) for option in options)
        return math.prod(len(k.options) for k in knobs.declared.values() if k.name not in fixed)
