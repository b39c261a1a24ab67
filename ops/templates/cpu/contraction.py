"""Matrix products and convolutions."""

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cache

from tunewright.compiler.analysis.accesses import stride
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Definition, Formula
from tunewright.compiler.ir import build
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var
from tunewright.compiler.rewrites.contraction import COLUMNS, ROWS, Contraction, Product
from tunewright.compiler.rewrites.padding import PaddedLoad
from tunewright.compiler.rewrites.winograd.convolution import Convolution
from tunewright.compiler.schedule.stage import Site
from tunewright.ops.templates.cpu import tiles
from tunewright.ops.templates.cpu.sweep import in_blocks, offer_threads, share, sweep
from tunewright.ops.templates.cpu.tiles import SIDES, Shape
from tunewright.ops.templates.cpu.winograd import WinogradTemplate
from tunewright.ops.templates.knobs import Config, Knobs
from tunewright.ops.templates.template import Draft, Loops, Template, ceil_div

_FEWEST_CHANNELS_TURNED = 16
_REUSE_THAT_PAYS_FOR_PACKING = 64


class ContractionTemplate(Template):
    """An operand is read as it is, or from a copy that is made whole or for each block.

    A copy is packed in the order in which the tiles read it; or, for an image, only "padded", or
    padded and "turned" so that its channels come last. Where the vectors do not run along the
    result's last axis, a block of sums goes through a stage of its own, and is transposed on its
    way out.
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
        self._sources = [PaddedLoad.of(operand) for operand in product.operands]
        self._channels = self._find_channels()
        self._vectors = self._ranked_vectors()
        convolution = Convolution.of(contraction) if target.winograd else None
        self._winograd = convolution and WinogradTemplate(convolution, target)
        self._packings = cache(self._find_packings)
        self._variant = cache(self._make_variant)
        self._rewritten = cache(self._rewrite)

    def declare(self, knobs: Knobs) -> None:
        winograd = self._winograd
        if winograd and knobs.choice("algorithm", ["direct", *winograd.algorithms]) != "direct":
            winograd.declare(knobs)
            return
        vector = knobs.choice("vectorize", self._vectors)
        packings = [
            knobs.choice(f"pack_{name}", self._packings(side, vector))
            for side, name in enumerate(SIDES)
        ]
        _, shape = self._variant(packings[ROWS].startswith("turned"))
        is_in_place = packings[COLUMNS if vector == "rows" else ROWS] not in ("block", "whole")
        tiles.offer_tile(knobs, shape, self._target, is_in_place and vector != "depth")
        tiles.offer_blocks(knobs, shape, self._target)
        sizes = (sum(buffer.nbytes for buffer in x.buffers) for x in self._product.operands)
        whole = [size * (packing == "whole") for size, packing in zip(sizes, packings)]
        tiles.offer_prefetch(knobs, whole, self._target)
        offer_threads(knobs, self._contraction.formula)

    def definitions(self, config: Config) -> Sequence[Definition]:
        if self._winograd and config["algorithm"] != "direct":
            return self._winograd.definitions(config)
        copies = (config[f"pack_{name}"].rpartition(" ")[0] for name in SIDES)
        return self._rewritten(config["vectorize"], *copies)

    def apply(self, draft: Draft, config: Config) -> None:
        if self._winograd and config["algorithm"] != "direct":
            self._winograd.apply(draft, config)
            return
        product, shape = self._variant(config["pack_rows"].startswith("turned"))
        target, threads, name = self._target, config["threads"], self._contraction.formula.name
        host = draft[name]
        core = draft[f"{name}.core"] if self._is_staged(config["vectorize"]) else host
        copies = [self._copy(core, product, side, config) for side in (ROWS, COLUMNS)]
        blocks = tiles.block_sizes(product, self._contraction.digits, config)
        first = host.formula.axes[0]
        site, inner = in_blocks(host, blocks or {first: first.extent}, threads)
        placed: list[tuple[Loops, Site]] = []
        if core is not host:
            sweep(host, target, inner=inner)
            inner = {axis: axis.name for axis in core.formula.axes}
            placed.append((core, site))
        streamed = copies[tiles.streamed_side(config)] if "prefetch" in config else None
        sites = tiles.tile(
            core, product, inner, config, shape.lanes, streamed.name if streamed else ""
        )
        for side, copy in enumerate(copies):
            if copy:
                outer, packing = sweep(copy, target), config[f"pack_{SIDES[side]}"]
                if packing.endswith("whole"):
                    share(copy, outer, threads)
                else:
                    placed.append((copy, sites.get(side, site) if packing == "block" else site))
        for stage, at in placed:
            stage.compute_at(at)

    def _find_channels(self) -> int | None:
        """The dimension of an image that is summed over, where it is not yet the last."""
        source, product = self._sources[ROWS], self._product
        if not source or not product.slides(ROWS):
            return None
        long = [k for k in product.depth if k.extent >= _FEWEST_CHANNELS_TURNED]
        return next((n for n, index in enumerate(source.load.args[:-1]) if index in long), None)

    def _make_variant(self, is_turned: bool) -> tuple[Product, Shape]:
        product, source = self._product, self._sources[ROWS]
        if is_turned and source and self._channels is not None:
            channel = source.load.args[self._channels]
            product = replace(
                product, depth=tuple(sorted(product.depth, key=lambda k: k is channel))
            )
        return product, Shape.of(product, self._contraction.digits, self._target)

    def _ranked_vectors(self) -> list[str]:
        """The axes that vectors can run along, by a rough cost per multiplication."""
        product, costs = self._product, {}
        lanes = self._target.lanes(product.total.dtype)
        for side in (COLUMNS, ROWS):
            if axes := product.sides[side]:
                is_free = self._is_known[side] or self._lies_along(side, axes[-1])
                packing = 4 * (not is_free) / _points(product.sides[1 - side])
                transposing = 4 * self._is_staged(SIDES[side]) / product.steps
                straddling = 0.15 * product.slides(side)  # most of its vectors cross a cache line
                costs[SIDES[side]] = _waste(axes[-1], lanes) * (
                    1 + packing + transposing + straddling
                )
        last = product.depth[-1]
        if not product.dot_bits and all(self._lies_along(side, last) for side in (ROWS, COLUMNS)):
            costs["depth"] = _waste(last, lanes) * (1.1 + 4 * lanes / product.steps)
        return sorted(costs, key=costs.__getitem__)

    def _lies_along(self, side: int, axis: Var) -> bool:
        source = self._sources[side]
        return source is not None and stride(source.load, axis) == 1

    def _find_packings(self, side: int, vector: str) -> list[str]:
        """The usual one first."""
        product, source, axes = self._product, self._sources[side], self._product.sides[side]
        is_vector, slides = vector == SIDES[side], product.slides(side)
        options = []
        if side == ROWS and vector == "columns" and self._channels is not None:
            options += ["turned whole", "turned block"]
        if source and (not is_vector or stride(source.load, axes[-1]) in (1, 2)):
            if source.is_padded:
                options += ["padded whole", "padded block"]
            elif all(stride(source.load, k) is not None for k in product.depth):
                options.append("none")
        if vector == "depth" and options:
            return options
        packed = ["block"] if slides else ["whole"] if self._is_known[side] else ["whole", "block"]
        is_reused = is_vector and _points(product.sides[1 - side]) > _REUSE_THAT_PAYS_FOR_PACKING
        is_better = not slides and (is_reused or (self._is_known[side] and bool(axes)))
        return packed + options if is_better else options + packed

    def _is_staged(self, vector: str) -> bool:
        if not self._contraction.is_direct:
            return True
        return vector != "depth" and self._vector_axis(vector) is not self._product.axes[-1]

    def _vector_axis(self, vector: str) -> Var | None:
        return None if vector == "depth" else self._product.sides[SIDES.index(vector)][-1]

    def _rewrite(self, vector: str, *kinds: str) -> list[Formula]:
        contraction, name = self._contraction, self._contraction.formula.name
        copies, swaps = [], dict[Expr, Expr]()
        for side, (source, kind) in enumerate(zip(self._sources, kinds)):
            if source and kind:
                last = self._channels if kind == "turned" else None
                order = sorted(range(len(source.load.args)), key=lambda n: n == last)
                copy, indices = source.copy(f"{name}.{SIDES[side]}", order)
                swaps[source.node] = build.load(copy.buffer, (indices[n] for n in order))
                copies.append(copy)
        product, _ = self._variant(kinds[ROWS] == "turned")
        a, b = map(build.replacer(swaps), product.operands)
        product = replace(product, operands=(a, b))
        if not self._is_staged(vector):
            return [*copies, contraction.with_total(product.total)]
        core = product.formula(f"{name}.core", self._vector_axis(vector))
        return [*copies, core, contraction.reading(core)]

    def _copy(self, core: Loops, product: Product, side: int, config: Config) -> Loops | None:
        packing = config[f"pack_{SIDES[side]}"]
        if packing == "none":
            return None
        if packing not in ("whole", "block"):
            return core.draft[f"{self._contraction.formula.name}.{SIDES[side]}"]
        operand, axes = product.operands[side], product.sides[side]
        used = [x for x in (*product.batch, *axes, *product.depth) if x in operand.variables]
        layout: list[str | tuple[str, int]] = [axis.name for axis in used]
        # Interleaving a tile's rows only pays for an operand that needs no other work.
        is_cheap = operand.op is Op.LOAD or self._is_known[side]
        if axes and (config["vectorize"] == SIDES[side] or is_cheap):
            layout.append((axes[-1].name, config[f"tile_{SIDES[side]}"]))
        return core.cache_read((buffer.name for buffer in operand.buffers), layout)


def _points(axes: Sequence[Var]) -> int:
    return math.prod(axis.extent for axis in axes)


def _waste(axis: Var, lanes: int) -> float:
    return lanes * ceil_div(axis.extent, lanes) / axis.extent
