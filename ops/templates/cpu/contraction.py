"""Matrix products and convolutions."""

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cache

from tunewright.compiler.cpu.target import CpuTarget
from tunewright.compiler.graph import Definition, Formula
from tunewright.compiler.ir import build
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var
from tunewright.compiler.knobs import Config, Kind, Knobs
from tunewright.compiler.schedule.stage import Site
from tunewright.ops.templates.accesses import is_plain, stride
from tunewright.ops.templates.contraction import COLUMNS, ROWS, Contraction
from tunewright.ops.templates.cpu import tiles
from tunewright.ops.templates.cpu.sweep import in_blocks, offer_threads, share, sweep
from tunewright.ops.templates.cpu.tiles import SIDES, Shape
from tunewright.ops.templates.cpu.winograd import WinogradTemplate
from tunewright.ops.templates.padding import Source
from tunewright.ops.templates.template import Draft, Loops, Template, ceil_div
from tunewright.ops.templates.winograd import Winograd


class ContractionTemplate(Template):
    """Each operand is read as it is, padded, or packed in the order in which the tiles read it.

    Where the vectors do not run along the result's last axis, a block of sums goes through a
    stage of its own, and is transposed on its way out.
    """

    def __init__(self, contraction: Contraction, known: Set[Buffer], target: CpuTarget) -> None:
        super().__init__(contraction.formula)
        self._contraction = contraction
        self._target = target
        plain = contraction.product
        self._product = product = (
            contraction.is_direct and plain.in_words(target.dot_bits)
        ) or plain
        self._is_known = [operand.buffers <= known for operand in product.operands]
        self._sources = [Source.of(operand) for operand in product.operands]
        self._shape = Shape.of(product, contraction.digits, target)
        self._vectors = self._ranked_vectors()
        winograd = Winograd.of(contraction) if target.winograd else None
        self._winograd = winograd and WinogradTemplate(winograd, target)
        self._rewrite = cache(self._rewritten)

    def declare(self, knobs: Knobs) -> None:
        if (
            self._winograd
            and knobs.choice("algorithm", ["direct", *self._winograd.algorithms]) != "direct"
        ):
            self._winograd.declare(knobs)
            return
        vector = knobs.choice("vectorize", self._vectors)
        for side, name in enumerate(SIDES):
            knobs.offer(Kind.CHOICE, f"pack_{name}", self._packings(side, vector))
        narrow = COLUMNS if vector == "rows" else ROWS
        is_in_place = knobs[f"pack_{SIDES[narrow]}"] not in ("block", "whole")
        tiles.offer_tile(knobs, self._shape, self._target, is_in_place and vector != "depth")
        tiles.offer_blocks(knobs, self._shape, self._target)
        offer_threads(knobs, self._contraction.formula)

    def definitions(self, config: Config) -> Sequence[Definition]:
        if self._winograd and config["algorithm"] != "direct":
            return self._winograd.definitions(config)
        padded = (config[f"pack_{name}"].startswith("padded") for name in SIDES)
        return self._rewrite(config["vectorize"], *padded)

    def apply(self, draft: Draft, config: Config) -> None:
        if self._winograd and config.get("algorithm") != "direct":
            self._winograd.apply(draft, config)
            return
        product, target, name = self._product, self._target, self._contraction.formula.name
        host = core = draft[name]
        if self._is_staged(config["vectorize"]):
            core = draft[f"{name}.core"]
        copies = [self._copy(core, side, config) for side in (ROWS, COLUMNS)]
        blocks = tiles.block_sizes(product, self._contraction.digits, config)
        site, inner = in_blocks(
            host, blocks or {host.formula.axes[0]: host.formula.axes[0].extent}, config["threads"]
        )
        if core is not host:
            sweep(host, target, inner=inner)
            inner = {axis: axis.name for axis in core.formula.axes}
        sites = tiles.tile(core, product, inner, config, self._shape.lanes)
        placed: list[tuple[Loops, Site]] = [(core, site)] * (core is not host)
        for side, copy in enumerate(copies):
            if copy:
                outer, packing = sweep(copy, target), config[f"pack_{SIDES[side]}"]
                if packing.endswith("whole"):
                    share(copy, outer, config["threads"])
                else:
                    placed.append((copy, sites.get(side, site) if packing == "block" else site))
        for stage, at in placed:
            stage.compute_at(at)

    def _ranked_vectors(self) -> list[str]:
        """The axes that vectors can run along, by a rough cost per multiplication."""
        product, lanes = self._product, self._shape.lanes
        reuse = [max(1, _points(product.sides[1 - side])) for side in (ROWS, COLUMNS)]
        costs = {}
        for side in (COLUMNS, ROWS):
            if axes := product.sides[side]:
                is_free = self._is_known[side] or self._lies_along(side, axes[-1])
                overhead = (
                    4 * (not is_free) / reuse[side]
                    + 4 * self._is_staged(SIDES[side]) / product.steps
                )
                costs[SIDES[side]] = _waste(axes[-1], lanes) * (1 + overhead)
        last = product.depth[-1]
        if not product.dot_bits and all(self._lies_along(side, last) for side in (ROWS, COLUMNS)):
            costs["depth"] = _waste(last, lanes) * (1.1 + 4 * lanes / product.steps)
        return sorted(costs, key=costs.__getitem__)

    def _lies_along(self, side: int, axis: Var) -> bool:
        source = self._sources[side]
        return source is not None and stride(source.load, axis) == 1

    def _packings(self, side: int, vector: str) -> list[str]:
        """The usual one first."""
        product, source, axes = self._product, self._sources[side], self._product.sides[side]
        is_vector = vector == SIDES[side]
        options = []
        if source and (not is_vector or stride(source.load, axes[-1]) in (1, 2)):
            if source.is_padded:
                options += ["padded whole", "padded block"]
            elif is_plain(source.load) or not any(
                stride(source.load, k) is None for k in product.depth
            ):
                options.append("none")
        if vector != "depth" or not options:
            packed = (
                ["block"]
                if product.slides(side)
                else ["whole"]
                if self._is_known[side]
                else ["whole", "block"]
            )
            is_better = (self._is_known[side] and bool(axes)) or (
                is_vector and _points(product.sides[1 - side]) > 64
            )
            options = (
                packed + options if is_better and not product.slides(side) else options + packed
            )
        return options

    def _is_staged(self, vector: str) -> bool:
        if not self._contraction.is_direct:
            return True
        return (
            vector != "depth"
            and self._product.sides[SIDES.index(vector)][-1] is not self._product.axes[-1]
        )

    def _rewritten(self, vector: str, *padded: bool) -> list[Formula]:
        contraction, name = self._contraction, self._contraction.formula.name
        copies, swaps = [], dict[Expr, Expr]()
        for side, source in enumerate(self._sources):
            if source and padded[side]:
                copy, indices = source.copy(f"{name}.{SIDES[side]}")
                swaps[source.node] = build.load(copy.buffer, indices)
                copies.append(copy)
        a, b = map(build.replacer(swaps), self._product.operands)
        product = replace(self._product, operands=(a, b))
        if not self._is_staged(vector):
            return [*copies, contraction.with_total(product.total)]
        core = product.formula(
            f"{name}.core", None if vector == "depth" else product.sides[SIDES.index(vector)][-1]
        )
        return [*copies, core, contraction.reading(core)]

    def _copy(self, core: Loops, side: int, config: Config) -> Loops | None:
        product, packing = self._product, config[f"pack_{SIDES[side]}"]
        if packing == "none":
            return None
        if packing.startswith("padded"):
            return core.draft[f"{self._contraction.formula.name}.{SIDES[side]}"]
        operand, axes = product.operands[side], product.sides[side]
        used = [
            axis for axis in (*product.batch, *axes, *product.depth) if axis in operand.variables
        ]
        layout: list[str | tuple[str, int]] = [axis.name for axis in used]
        # Interleaving the rows of a tile is only worth it for an operand that needs no other work.
        if axes and (
            config["vectorize"] == SIDES[side] or operand.op is Op.LOAD or self._is_known[side]
        ):
            layout.append((axes[-1].name, config[f"tile_{SIDES[side]}"]))
        return core.cache_read((buffer.name for buffer in operand.buffers), layout)


def _points(axes: Sequence[Var]) -> int:
    return math.prod(axis.extent for axis in axes)


def _waste(axis: Var, lanes: int) -> float:
    return lanes * ceil_div(axis.extent, lanes) / axis.extent
