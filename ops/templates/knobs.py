"""Knobs. A template declares them by running, so what it offers may depend on the values before."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tunewright.compiler.errors import InputError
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
        is_size = type(value) is int and value > 0
        if is_size and self.kind in (Kind.SPLIT, Kind.THREADS):
            return min(self.options, key=lambda option: abs(math.log(option) - math.log(value)))
        return self.default


Picker: TypeAlias = Callable[[Knob], Any]


class Knobs:
    """What a template declares its knobs to. Each method returns the value to use."""

    def __init__(self, pick: Picker, most_threads: int = MAX_THREADS) -> None:
        self.declared: dict[str, Knob] = {}
        self.values: dict[str, Any] = {}
        self.consulted: dict[str, None] = {}  # those whose values the template looked at, in order
        self._pick = pick
        self._most_threads = most_threads

    def offer(
        self, kind: Kind, name: str, options: Sequence[Any], default: Any = None, limit: str = ""
    ) -> None:
        """Declare a knob without looking at its value. The default is the nearest option."""
        if name in self.declared:
            raise InputError(f"the knob {name!r} is declared twice")
        if not options:
            raise InputError(f"the knob {name!r} has no options")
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
        self.offer(Kind.CHOICE, name, [as_logged(option) for option in options], as_logged(default))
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


def as_logged(value: Any) -> Any:
    """JSON has no tuples."""
    return list(value) if isinstance(value, tuple) else value


def agrees(config: Config, settings: Config) -> bool:
    """Whether the config has each of these knobs, at that value."""
    return all(name in config and config[name] == value for name, value in settings.items())
