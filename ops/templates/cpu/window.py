"""Small windows that slide over each channel alone: pooling and depthwise convolution."""

import math
from collections.abc import Sequence

from tunewright.compiler.analysis.accesses import has_windows
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.caching import cached_property
from tunewright.compiler.graph.definitions import Definition, Formula
from tunewright.compiler.ir import build
from tunewright.compiler.ir.expr import walk
from tunewright.compiler.rewrites.padding import PaddedLoad
from tunewright.ops.templates.cpu.sweep import direction, in_blocks, offer_threads, sweep
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Template, ceil_div, even_blocks, powers_of_two

_MOST_TAPS = 256
_MOST_UNROLLED = 160  # taps times vectors


def suits_window(formula: Formula) -> bool:
    taps = math.prod(axis.extent for axis in formula.reduce_axes)
    return has_windows(formula) and taps <= _MOST_TAPS and any(x.extent > 1 for x in formula.axes)


class WindowTemplate(Template):
    def __init__(self, formula: Formula, target: CpuTarget) -> None:
        super().__init__(formula)
        self._formula = formula
        self._target = target
        axis, self._lanes, *_ = direction(formula, target, formula.axes)
        assert axis and formula.reduction
        self._axis = axis
        others = [other for other in formula.axes if other is not axis]
        self._outer, self._rows = others[:-1], others[-1] if others else None
        sources = (PaddedLoad.of(expr) for expr in walk(formula.reduction))
        self._padded = next((source for source in sources if source and source.is_padded), None)
        self._taps = list(formula.reduce_axes)
        while math.prod(tap.extent for tap in self._taps) > _MOST_UNROLLED // 4:
            self._taps.pop(0)

    def declare(self, knobs: Knobs) -> None:
        room = _MOST_UNROLLED // math.prod(tap.extent for tap in self._taps)
        knobs.offer(
            Kind.SPLIT, "vectors", powers_of_two(min(4, ceil_div(self._axis.extent, self._lanes)))
        )
        if rows := self._rows:
            most = min(rows.extent, 8, room // knobs["vectors"])
            knobs.offer(
                Kind.SPLIT, "tile_rows", range(1, most + 1), 4, "more would make too much code"
            )
            knobs.offer(
                Kind.SPLIT, "block_rows", even_blocks(rows.extent, knobs["tile_rows"], 4), 256
            )
            knobs.offer(Kind.REORDER, "tile_order", [["taps", "rows"], ["rows", "taps"]])
        if self._padded:
            is_small = len(self._taps) == len(self._formula.reduce_axes) and all(
                k.extent <= 3 for k in self._taps
            )
            knobs.offer(
                Kind.CHOICE, "padding", ["inline", "copy"], "inline" if is_small else "copy"
            )
        offer_threads(knobs, self._formula)

    def definitions(self, config: Config) -> Sequence[Definition]:
        return self._with_copy if config.get("padding") == "copy" else self.members

    def apply(self, draft: Draft, config: Config) -> None:
        loops, rows = draft[self._formula.name], self._rows
        blocks = dict.fromkeys(self._outer, 1)
        blocks |= {rows: config["block_rows"]} if rows else {self._axis: 64 * self._lanes}
        site, inner = in_blocks(loops, blocks, config["threads"])
        steps, copies, lanes = loops.split(inner[self._axis], config["vectors"], self._lanes)
        bands, tile = (
            ([loop] for loop in loops.split(inner[rows], config["tile_rows"]))
            if rows in inner
            else ([], [])
        )
        taps = [axis.name for axis in self._formula.reduce_axes]
        order = [*tile, *taps] if config.get("tile_order") == ["rows", "taps"] else [*taps, *tile]
        loops.innermost(*bands, steps, *order, copies, lanes)
        loops.unroll(*(tap.name for tap in self._taps), *tile, copies)
        loops.vectorize(lanes)
        if config.get("padding") == "copy":
            sweep(copy := draft[self._with_copy[0].name], self._target)
            copy.compute_at(site)

    @cached_property
    def _with_copy(self) -> list[Formula]:
        assert self._padded
        copy, indices = self._padded.copy(f"{self._formula.name}.padded")
        swap = build.replacer({self._padded.node: build.load(copy.buffer, indices)})
        return [copy, self._formula.rewritten(swap)]
