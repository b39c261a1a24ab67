"""Sorting, sparse products and scattering, with a thread for each point of a routine."""

from collections.abc import Callable, Sequence
from typing import Any

from tunewright.compiler.graph.definitions import Routine
from tunewright.ops.routines.csr import csr_product
from tunewright.ops.routines.entries import Sorting
from tunewright.ops.routines.rank_merge import rank_merge
from tunewright.ops.routines.scatter import scatter
from tunewright.ops.templates.cuda.grid import offer_threads, spread
from tunewright.ops.templates.knobs import Kind, Knobs
from tunewright.ops.templates.template import (
    Loops,
    RoutineTemplate,
    Template,
    powers_of_two,
)


def routine_template(routine: Routine) -> Template:
    assert routine.pattern
    kinds: dict[str, Callable[[Routine], Template]] = {
        "sort": _Sort,
        "csr": _Sparse,
        "scatter": _Scatter,
    }
    return kinds[routine.pattern.kind](routine)


class _Spread(RoutineTemplate):
    def share(self, loops: Loops, threads: int) -> None:
        spread(loops, loops.names, threads)


class _Sort(_Spread):
    def declare(self, knobs: Knobs) -> None:
        longest = 2 ** Sorting(self.pattern, self.routine.outputs).position_bits
        knobs.offer(Kind.SPLIT, "first_run", powers_of_two(min(longest, 128), 2), 32)
        offer_threads(knobs)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return rank_merge(Sorting(self.pattern, self.routine.outputs), settings["first_run"])


class _Sparse(_Spread):
    def declare(self, knobs: Knobs) -> None:
        knobs.offer(Kind.SPLIT, "vector", powers_of_two(min(self.routine.outputs[0].shape[1], 4)))
        offer_threads(knobs)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return [csr_product(self.pattern, self.routine.outputs, settings["vector"])]


class _Scatter(_Spread):
    def declare(self, knobs: Knobs) -> None:
        size = self.routine.outputs[0].size
        knobs.offer(Kind.SPLIT, "parts", powers_of_two(min(size, 2**16)), max(size // 64, 1))
        offer_threads(knobs)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return [scatter(self.pattern, self.routine.outputs, settings["parts"])]
