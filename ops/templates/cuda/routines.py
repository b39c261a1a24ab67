"""Sorting, sparse products and scattering, with a thread for each point of a routine."""

from collections.abc import Callable, Sequence
from typing import Any

from tunewright.compiler.graph.definitions import Routine
from tunewright.compiler.schedule.draft import StageDraft
from tunewright.ops.routines.csr import csr_product
from tunewright.ops.routines.entries import Sorting
from tunewright.ops.routines.rank_merge import rank_merge
from tunewright.ops.routines.scatter import scatter
from tunewright.ops.templates.cuda.grid import offer_threads, spread
from tunewright.ops.templates.knobs import Kind, Knobs
from tunewright.ops.templates.sizes import powers_of_two
from tunewright.ops.templates.template import RoutineTemplate, Template

_LONGEST_FIRST_RUN = 128
_MOST_SPARSE_COLUMNS = 4
_MOST_SCATTER_PARTS = 2**16
_USUAL_ELEMENTS_PER_PART = 64


def routine_template(routine: Routine) -> Template:
    assert routine.pattern
    kinds: dict[str, Callable[[Routine], Template]] = {
        "sort": _Sort,
        "csr": _Sparse,
        "scatter": _Scatter,
    }
    return kinds[routine.pattern.kind](routine)


class _Spread(RoutineTemplate):
    def share(self, stage: StageDraft, threads: int) -> None:
        spread(stage, stage.loops, threads)


class _Sort(_Spread):
    def declare(self, knobs: Knobs) -> None:
        longest = 2 ** Sorting(self.pattern, self.routine.outputs).position_bits
        lengths = powers_of_two(min(longest, _LONGEST_FIRST_RUN), least=2)
        knobs.offer(Kind.SPLIT, "first_run", lengths, default=32)
        offer_threads(knobs)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return rank_merge(Sorting(self.pattern, self.routine.outputs), settings["first_run"])


class _Sparse(_Spread):
    def declare(self, knobs: Knobs) -> None:
        (output,) = self.routine.outputs
        _, columns = output.shape
        knobs.offer(Kind.SPLIT, "vector", powers_of_two(min(columns, _MOST_SPARSE_COLUMNS)))
        offer_threads(knobs)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return [csr_product(self.pattern, self.routine.outputs, settings["vector"])]


class _Scatter(_Spread):
    def declare(self, knobs: Knobs) -> None:
        (output,) = self.routine.outputs
        counts = powers_of_two(min(output.size, _MOST_SCATTER_PARTS))
        knobs.offer(Kind.SPLIT, "parts", counts, max(output.size // _USUAL_ELEMENTS_PER_PART, 1))
        offer_threads(knobs)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return [scatter(self.pattern, self.routine.outputs, settings["parts"])]
