"""What a template is, and the tool that it writes its schedule with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Definition, Formula, Routine
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.schedule import Schedule, Step, loop_steps
from tunewright.compiler.schedule.stage import Site, Stage
from tunewright.ops.templates.knobs import Config, Knobs

# Neighbouring configs take mostly the same steps.
_remembered = memoized(maxsize=8192)
_split, _fuse = _remembered(loop_steps.split), _remembered(loop_steps.fuse)
_reorder, _mark = _remembered(loop_steps.reorder), _remembered(loop_steps.mark)


class Draft:
    """A schedule that is being written. A search writes thousands, so it is checked only once."""

    def __init__(self, schedule: Schedule) -> None:
        self._graph = schedule.graph
        self.stages, self.steps = dict(schedule.stages), list(schedule.steps)

    def __getitem__(self, stage: str) -> "Loops":
        return Loops(self, stage)

    def schedule(self) -> Schedule:
        return Schedule.assembled(self._graph, dict(self.stages), tuple(self.steps))

    def add_stages(self, step: Callable[[Schedule], Schedule]) -> list["Loops"]:
        before, following = self.stages, step(self.schedule())
        self.stages, self.steps = dict(following.stages), list(following.steps)
        return [self[name] for name in self.stages if name not in before]


class Loops:
    """The loops of one stage. Steps return the names of the loops that they make."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft = draft
        self.name = name

    @property
    def stage(self) -> Stage:
        return self.draft.stages[self.name]

    @property
    def formula(self) -> Formula:
        return self.stage.formula("a template")

    @property
    def names(self) -> list[str]:
        return [loop.name for loop in self.stage.loops]

    def split(self, loop: str, *sizes: int) -> Sequence[str]:
        return (
            self._take(_split(self.stage, loop, sizes), "split", loop, *sizes).relations[-1].parts
        )

    def fuse(self, loops: Sequence[str]) -> str:
        if len(loops) == 1:
            return loops[0]
        return self._take(_fuse(self.stage, tuple(loops)), "fuse", *loops).relations[-1].whole

    def innermost(self, *loops: str) -> None:
        """Move these inside all the others, in this order."""
        names = self.names
        if (order := [*[name for name in names if name not in loops], *loops]) != names:
            self._take(_reorder(self.stage, tuple(order)), "reorder", *order)

    def outermost(self, *loops: str) -> None:
        self.innermost(*loops, *[name for name in self.names if name not in loops])

    def unroll(self, *loops: str) -> None:
        for loop in loops:
            self._take(_mark(self.stage, loop, LoopKind.UNROLLED), "unroll", loop)

    def vectorize(self, loop: str) -> None:
        self._take(_mark(self.stage, loop, LoopKind.VECTOR), "vectorize", loop)

    def parallel(self, loop: str, threads: int) -> None:
        if threads > 1:
            self._take(
                _mark(self.stage, loop, LoopKind.PARALLEL, threads), "parallel", loop, threads
            )

    def bind(self, loop: str, kind: LoopKind) -> None:
        self._take(_mark(self.stage, loop, kind), "bind", loop, kind.value)

    def cache_write(self, loop: str) -> None:
        self._take(loop_steps.cache_write(self.stage, loop), "cache_write", loop)

    def prefetch(self, tensor: str, loop: str) -> None:
        self._take(loop_steps.prefetch(self.stage, tensor, loop), "prefetch", tensor, loop)

    def compute_at(self, site: Site) -> None:
        self._take(self.stage._replace(site=site), "compute_at", *site)

    def cache_read(
        self, tensors: Iterable[str], layout: Sequence[str | tuple[str, int]]
    ) -> "Loops":
        first, *others = names = sorted(tensors)
        sources = names if others else first
        return self.draft.add_stages(lambda s: s.cache_read(self.name, sources, tuple(layout)))[0]

    def rfactor(self, loop: str) -> list["Loops"]:
        return self.draft.add_stages(lambda schedule: schedule.rfactor(self.name, loop))

    def site(self, loop: str) -> Site:
        return Site(self.name, loop)

    def _take(self, changed: Stage, step: str, *arguments: object) -> Stage:
        self.draft.stages[self.name] = changed
        self.draft.steps.append(Step(step, (self.name, *arguments)))
        return changed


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


class RoutineTemplate(Template):
    """Every knob but "threads" chooses how the routine is written."""

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        assert routine.pattern
        self.routine = routine
        self.pattern = routine.pattern
        self._built = cache(self.build)

    @abstractmethod
    def build(self, **settings: Any) -> Sequence[Routine]: ...

    @abstractmethod
    def share(self, loops: Loops, threads: int) -> None: ...

    def definitions(self, config: Config) -> Sequence[Definition]:
        return self._built(**{name: value for name, value in config.items() if name != "threads"})

    def apply(self, draft: Draft, config: Config) -> None:
        for definition in self.definitions(config):
            self.share(draft[definition.name], config["threads"])


class EmptyTemplate(Template):
    """For a stage that has no elements."""

    def declare(self, knobs: Knobs) -> None:
        """There is nothing to choose."""

    def apply(self, draft: Draft, config: Config) -> None:
        """Lowering leaves it out."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def powers_of_two(most: int, least: int = 1) -> list[int]:
    return [least << n for n in range(max(most // least, 1).bit_length())]


@lru_cache(maxsize=4096)
def even_blocks(extent: int, unit: int = 1, smallest: int = 1) -> list[int]:
    """Sizes, in whole units, that cut an extent into nearly equal blocks."""
    units = ceil_div(extent, unit)
    counts = {count * step for count in powers_of_two(2 * units) for step in (1, 3)} | {5, 7}
    sizes = {ceil_div(units, count) * unit for count in counts}
    return sorted(size for size in sizes if size >= min(smallest, max(sizes)))
