"""Sorting, sparse products and scattering: a choice of algorithm, with threads sharing the rows."""

from collections.abc import Callable, Sequence
from typing import Any

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Routine
from tunewright.compiler.ir.dtypes import F64, I32
from tunewright.ops.routines.csr import csr_product
from tunewright.ops.routines.entries import Sorting
from tunewright.ops.routines.heap_select import heap_select
from tunewright.ops.routines.network_sort import network_sort, suits_network
from tunewright.ops.routines.radix_sort import radix_sort
from tunewright.ops.routines.scatter import scatter
from tunewright.ops.templates.cpu.sweep import offer_threads, share
from tunewright.ops.templates.knobs import Kind, Knobs
from tunewright.ops.templates.template import (
    Loops,
    RoutineTemplate,
    Template,
    powers_of_two,
)

_LONGEST_NETWORK = 4096
_USUAL_NETWORK = 512
_SHORTEST_RADIX = 100


def routine_template(routine: Routine, target: CpuTarget) -> Template:
    assert routine.pattern
    kinds: dict[str, Callable[..., Template]] = {"sort": _Sort, "csr": _Sparse, "scatter": _Scatter}
    return kinds[routine.pattern.kind](routine, target)


class _Shared(RoutineTemplate):
    def __init__(self, routine: Routine, target: CpuTarget) -> None:
        super().__init__(routine)
        self._target = target

    def share(self, loops: Loops, threads: int) -> None:
        share(loops, loops.names, threads)


class _Sort(_Shared):
    def declare(self, knobs: Knobs) -> None:
        sorting = Sorting(self.pattern, self.routine.outputs)
        length = sorting.length
        usable = {
            "heap": sorting.kept < length and not sorting.has_counts,
            "network": suits_network(sorting) and length <= _LONGEST_NETWORK and sorting.rows > 1,
            "radix": True,
            "merge": True,
        }
        suited = {
            "heap": 16 * sorting.kept <= length,
            "network": length <= _USUAL_NETWORK and sorting.key_bits > 8,
            "radix": length >= _SHORTEST_RADIX * sorting.key_bits // 32,
            "merge": True,
        }
        options = [name for name in usable if usable[name]]
        match knobs.choice("algorithm", options, next(name for name in options if suited[name])):
            case "heap":
                most = 64 // self._target.lanes(sorting.data.dtype)
                knobs.offer(
                    Kind.SPLIT,
                    "vectors",
                    powers_of_two(min(most, 8)),
                    4,
                    "a filter has 64 lanes at most",
                )
            case "network":
                knobs.offer(Kind.SPLIT, "vectors", [1, 2, 4], 2)
            case "radix":
                widths = [bits for bits in (8, 11) if bits <= sorting.key_bits]
                knobs.offer(
                    Kind.SPLIT,
                    "digit_bits",
                    widths,
                    11 if length > 4096 and sorting.key_bits > 16 else 8,
                )
        knobs.offer_threads("threads", max(1, sorting.data.size // 2000))

    def build(self, **settings: Any) -> Sequence[Routine]:
        sorting, lanes = Sorting(self.pattern, self.routine.outputs), self._target.lanes
        match settings["algorithm"]:
            case "heap":
                return [heap_select(sorting, settings["vectors"] * lanes(sorting.data.dtype))]
            case "network":
                return [network_sort(sorting, settings["vectors"] * lanes(F64), lanes(I32))]
            case "radix":
                return [radix_sort(sorting, settings["digit_bits"], lanes(I32))]
        return [self.routine]


class _Sparse(_Shared):
    def declare(self, knobs: Knobs) -> None:
        (output,) = self.routine.outputs
        lanes = self._target.lanes(output.dtype)
        knobs.offer(
            Kind.SPLIT,
            "tile_columns",
            powers_of_two(min(output.shape[1], 8 * lanes, 128)),
            4 * lanes,
        )
        knobs.offer_threads(
            "threads", max(1, self.pattern.operands[0].size * output.shape[1] // 20_000)
        )

    def build(self, **settings: Any) -> Sequence[Routine]:
        return [csr_product(self.pattern, self.routine.outputs, settings["tile_columns"])]


class _Scatter(_Shared):
    def declare(self, knobs: Knobs) -> None:
        most = self._target.threads
        knobs.offer(
            Kind.SPLIT,
            "parts",
            powers_of_two(4 * most),
            most if self.routine.outputs[0].size > 10**5 else 1,
        )
        offer_threads(knobs, self.routine)

    def build(self, **settings: Any) -> Sequence[Routine]:
        return [scatter(self.pattern, self.routine.outputs, settings["parts"])]
