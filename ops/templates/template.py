"""What a template is, and the tool that it writes its schedule with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from tunewright.compiler.graph import Definition, Formula
from tunewright.compiler.knobs import Config, Knobs
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.schedule.stage import Site


class Draft:
    """A schedule that is being written."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def __getitem__(self, stage: str) -> "Loops":
        return Loops(self, stage)


class Loops:
    """The loops of one stage. Steps return the names of the loops that they make."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft = draft
        self.name = name

    @property
    def formula(self) -> Formula:
        return self.draft.schedule.stages[self.name].formula("a template")

    @property
    def names(self) -> list[str]:
        return self.draft.schedule.loops(self.name)

    def count(self, *loops: str) -> int:
        extents = self.draft.schedule.stages[self.name].extents()
        return math.prod(extents[loop] for loop in loops)

    def split(self, loop: str, *sizes: int) -> Sequence[str]:
        self.draft.schedule = self.draft.schedule.split(self.name, loop, *sizes)
        return self.draft.schedule.stages[self.name].relations[-1].parts

    def fuse(self, loops: Sequence[str]) -> str:
        if len(loops) == 1:
            return loops[0]
        self.draft.schedule = self.draft.schedule.fuse(self.name, *loops)
        return self.draft.schedule.stages[self.name].relations[-1].whole

    def innermost(self, *loops: str) -> None:
        """Move these inside all the others, in this order."""
        names = self.names
        if (order := [*(name for name in names if name not in loops), *loops]) != names:
            self.draft.schedule = self.draft.schedule.reorder(self.name, *order)

    def outermost(self, *loops: str) -> None:
        self.innermost(*loops, *(name for name in self.names if name not in loops))

    def unroll(self, *loops: str) -> None:
        for loop in loops:
            self.draft.schedule = self.draft.schedule.unroll(self.name, loop)

    def vectorize(self, loop: str) -> None:
        self.draft.schedule = self.draft.schedule.vectorize(self.name, loop)

    def parallel(self, loop: str, threads: int) -> None:
        if threads > 1:
            self.draft.schedule = self.draft.schedule.parallel(self.name, loop, threads)

    def cache_write(self, loop: str) -> None:
        self.draft.schedule = self.draft.schedule.cache_write(self.name, loop)

    def cache_read(
        self, tensors: Iterable[str], layout: Sequence[str | tuple[str, int]]
    ) -> "Loops":
        names = sorted(tensors)
        step = self.draft.schedule.cache_read(
            self.name, names if names[1:] else names[0], tuple(layout)
        )
        return self._added(step)[0]

    def rfactor(self, loop: str) -> list["Loops"]:
        return self._added(self.draft.schedule.rfactor(self.name, loop))

    def compute_at(self, site: Site) -> None:
        self.draft.schedule = self.draft.schedule.compute_at(self.name, *site)

    def site(self, loop: str) -> Site:
        return Site(self.name, loop)

    def _added(self, following: Schedule) -> list["Loops"]:
        before, self.draft.schedule = self.draft.schedule, following
        return [self.draft[name] for name in following.stages if name not in before.stages]


class Template(ABC):
    """The ways to compute one group of definitions."""

    def __init__(self, *members: Definition) -> None:
        self.members = members

    @abstractmethod
    def declare(self, knobs: Knobs) -> None: ...

    def definitions(self, config: Config) -> Sequence[Definition]:
        """Equivalent ones. New stages are named after the last member, with a dot and a role."""
        return self.members

    @abstractmethod
    def apply(self, draft: Draft, config: Config) -> None: ...


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def powers_of_two(most: int, least: int = 1) -> list[int]:
    return [least << n for n in range(max(most // least, 1).bit_length())]


def even_blocks(extent: int, unit: int = 1, smallest: int = 1) -> list[int]:
    """Sizes, in whole units, that cut an extent into nearly equal blocks."""
    units = ceil_div(extent, unit)
    counts = {count * step for count in powers_of_two(2 * units) for step in (1, 3)} | {5, 7}
    sizes = {ceil_div(units, count) * unit for count in counts}
    return sorted(size for size in sizes if size >= min(smallest, max(sizes)))
