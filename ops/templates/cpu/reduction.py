"""Reductions over long axes."""

import math

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.expr import Var
from tunewright.ops.templates.cpu.sweep import direction, offer_threads, share, vector_counts
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import (
    Draft,
    Loops,
    Template,
    ceil_div,
    even_blocks,
    powers_of_two,
)

_FEWEST_TERMS_PER_PART = 64
_LARGEST_BLOCK = 4096


class ReductionTemplate(Template):
    """The lanes of a vector are either different outputs, or different terms of one output."""

    def __init__(self, formula: Formula, target: CpuTarget) -> None:
        super().__init__(formula)
        self._formula = formula
        self._target = target
        self._best = direction(formula, target)
        self._axes: dict[str, Var] = {
            role: axis
            for role, axes in (("terms", formula.reduce_axes), ("outputs", formula.axes))
            if axes and (axis := direction(formula, target, axes).axis)
        }

    def declare(self, knobs: Knobs) -> None:
        formula, lanes = self._formula, self._best.lanes
        usual = "terms" if self._best.axis in formula.reduce_axes else "outputs"
        axis = self._axes[role := knobs.choice("vectorize", self._axes, usual)]
        # Conditions on vectors wider than a register are packed and unpacked at every step.
        compares = bool(formula.reduction and formula.reduction.member)
        most = min(8, ceil_div(axis.extent, lanes))
        vectors = vector_counts(lanes, most) if role == "terms" else powers_of_two(most)
        knobs.offer(Kind.SPLIT, "vectors", vectors, 1 if compares else 4)
        pieces = formula.buffer.size
        if role == "outputs":
            sizes = even_blocks(axis.extent, lanes * knobs["vectors"])
            blocks = [size for size in sizes if size <= _LARGEST_BLOCK]
            knobs.offer(
                Kind.SPLIT, "block", blocks, 1024, "a block's accumulators should stay in cache"
            )
            knobs.offer(
                Kind.SPLIT, "unroll", powers_of_two(min(8, formula.reduce_axes[-1].extent)), 4
            )
            pieces = ceil_div(pieces, 1024)
        elif formula.axes:
            rows = powers_of_two(min(formula.axes[-1].extent, 8 // knobs["vectors"]))
            knobs.offer(
                Kind.SPLIT,
                "tile_rows",
                rows,
                4 if compares else 1,
                "the accumulators must fit the registers",
            )
        terms = math.prod(k.extent for k in formula.reduce_axes)
        most = min(
            4 * self._target.threads, formula.reduce_axes[0].extent, terms // _FEWEST_TERMS_PER_PART
        )
        is_short_of_work = pieces < self._target.threads and formula.operations > 100_000
        knobs.offer(Kind.SPLIT, "parts", powers_of_two(most), most if is_short_of_work else 1)
        offer_threads(knobs, formula)

    def apply(self, draft: Draft, config: Config) -> None:
        loops, axis = draft[self._formula.name], self._axes[config["vectorize"]]
        if config["parts"] == 1:
            self._schedule(loops, axis.name, [], config)
            return
        first = self._formula.reduce_axes[0]
        unit = self._best.lanes * config["vectors"] if first is axis else 1
        parts, rest = loops.split(first.name, unit * ceil_div(first.extent, unit * config["parts"]))
        for partial in loops.rfactor(parts):
            self._schedule(partial, rest if first is axis else axis.name, [parts], config)

    def _schedule(self, loops: Loops, axis: str, leading: list[str], config: Config) -> None:
        formula, width = loops.formula, self._best.lanes
        outer = leading + [x.name for x in formula.axes if x.name not in (axis, *leading)]
        summed = [k.name for k in formula.reduce_axes if k.name != axis]
        if config["vectorize"] == "terms":
            steps, lanes = loops.split(axis, width * config["vectors"])
            rows: list[str] = []
            if "tile_rows" in config:  # several streams hide more of the memory's latency
                outer[-1], *rows = loops.split(outer[-1], config["tile_rows"])
            loops.innermost(*outer, *summed, steps, *rows, lanes)
            loops.unroll(*rows)
        else:
            vectors = config["vectors"]
            blocks, tiles, copies, lanes = loops.split(
                axis, config["block"] // (width * vectors), vectors, width
            )
            steps, unrolled = loops.split(summed.pop(), config["unroll"])
            loops.innermost(
                *(outer := [*outer, blocks]), *summed, steps, tiles, unrolled, copies, lanes
            )
            loops.unroll(unrolled, copies)
        loops.vectorize(lanes)
        share(loops, outer, config["threads"])
