"""Reductions and windows: a thread for each output, or several threads that fold one together."""

import math

from tunewright.compiler.analysis.accesses import stride, term_loads
from tunewright.compiler.backends.cuda.emitter import MAX_THREADS
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.loops import LoopKind
from tunewright.ops.templates.cuda.grid import THREAD_LIMIT, offer_threads, spread, vector_widths
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Loops, Template, ceil_div, powers_of_two

_THREADS_TO_FILL = 2**17
_FEWEST_TERMS_PER_PART = 64
_MOST_UNROLLED_TAPS = 49


class ReductionTemplate(Template):
    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self._formula = formula
        self._terms = math.prod(axis.extent for axis in formula.reduce_axes)
        last = formula.reduce_axes[-1]
        largest = max(term_loads(formula), key=lambda load: load.buffer.size, default=None)
        lies_along = largest is not None and stride(largest, last) == 1 and last.extent >= 16
        self._usual = "terms" if lies_along or not formula.axes else "outputs"

    def declare(self, knobs: Knobs) -> None:
        formula, outputs = self._formula, self._formula.buffer.size
        if knobs.choice("threads_over", ["terms", "outputs"], self._usual) == "terms":
            offer_threads(knobs, min(ceil_div(self._terms, 8), 256), least=2)
            rows = powers_of_two(min(MAX_THREADS // knobs["threads"], outputs))
            knobs.offer(
                Kind.THREADS, "block_rows", rows, ceil_div(256, knobs["threads"]), THREAD_LIMIT
            )
            knobs.offer(Kind.SPLIT, "vector", vector_widths(formula, formula.reduce_axes[-1]), 4)
            together = knobs["threads"]
        else:
            offer_threads(knobs)
            knobs.offer(Kind.SPLIT, "unroll", [1, 2, 4, 8], 4)
            knobs.offer(Kind.SPLIT, "tile_rows", [1, 2, 4])
            together = 1
        most = min(
            formula.reduce_axes[0].extent, self._terms // (_FEWEST_TERMS_PER_PART * together), 1024
        )
        knobs.offer(
            Kind.SPLIT, "parts", powers_of_two(most), ceil_div(_THREADS_TO_FILL, outputs * together)
        )

    def apply(self, draft: Draft, config: Config) -> None:
        loops, first = draft[self._formula.name], self._formula.reduce_axes[0]
        if config["parts"] == 1:
            self._schedule(loops, [], config)
            return
        unit = config.get("vector", 1) if len(self._formula.reduce_axes) == 1 else 1
        parts, _ = loops.split(first.name, unit * ceil_div(first.extent, unit * config["parts"]))
        for partial in loops.rfactor(parts):
            self._schedule(partial, [parts], config)
        outer = [axis.name for axis in self._formula.axes]
        if config["threads_over"] == "terms":
            fold_across_threads(loops, outer, [parts], 32, 1, 1)
        else:
            spread(loops, outer, config["threads"])

    def _schedule(self, loops: Loops, leading: list[str], config: Config) -> None:
        formula = loops.formula
        outer = leading + [axis.name for axis in formula.axes if axis.name not in leading]
        summed = [axis.name for axis in formula.reduce_axes]
        if config["threads_over"] == "terms":
            fold_across_threads(
                loops, outer, summed, config["threads"], config["block_rows"], config["vector"]
            )
            return
        own = spread(loops, outer, config["threads"], config["tile_rows"])
        if self._terms <= _MOST_UNROLLED_TAPS and config["unroll"] > 2:
            loops.unroll(*summed)
        else:
            loops.unroll(loops.split(summed[-1], config["unroll"])[1])
        loops.innermost(*own)


def fold_across_threads(
    loops: Loops, outer: list[str], summed: list[str], threads: int, rows: int, vector: int
) -> None:
    """Each block takes that many outputs, with a row of threads for each."""
    if outer:
        loops.outermost(*outer)
        blocks, row = loops.split(loops.fuse(outer), rows)
        loops.bind(blocks, LoopKind.BLOCK_X)
        loops.bind(row, LoopKind.THREAD_Y)
    along_threads(loops, summed, threads, vector)


def along_threads(loops: Loops, inner: list[str], threads: int, vector: int) -> None:
    """A row of threads steps through these innermost loops together."""
    *before, last = inner
    if vector > 1:
        last, lanes = loops.split(last, vector)
        loops.vectorize(lanes)
    loops.bind(loops.split(loops.fuse([*before, last]), threads)[1], LoopKind.THREAD_X)
