"""Matrix products and convolutions, all as one tiled product.

The operands are staged through shared memory, a slab of the depth at a time. A convolution's
windows are gathered on the way in, so its matrix never exists in full.
"""

import math
from collections.abc import Sequence
from functools import cache

from tunewright.compiler.analysis.accesses import is_plain, stride
from tunewright.compiler.backends.cuda.emitter import MAX_SHARED_BYTES, MAX_THREADS, VECTOR_BYTES
from tunewright.compiler.graph.definitions import Definition, Formula, unused_name
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Buffer, Expr, Var, const
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.rewrites.contraction import COLUMNS, ROWS, Contraction, Product
from tunewright.compiler.rewrites.padding import PaddedLoad, without_casts
from tunewright.ops.templates.cuda.grid import THREAD_LIMIT, cooperate, spread
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Loops, Template, ceil_div, powers_of_two

_SIDES = ["rows", "columns"]
_REGISTERS_PER_BLOCK, _REGISTERS_PER_THREAD = 65536, 255
_SPARE_REGISTERS = 56  # for operands and addresses
_MOST_LOADS_PER_THREAD = 32
_POINTS_TO_FILL = 2**20


class ContractionTemplate(Template):
    def __init__(self, contraction: Contraction) -> None:
        super().__init__(contraction.formula)
        self._contraction = contraction
        self._product = product = contraction.product
        self._extents = [math.prod(axis.extent for axis in side) for side in product.sides]
        self._itemsize = product.total.dtype.itemsize
        # Neighbouring threads go along the result's last axis, so that its stores are coalesced.
        self._wide = ROWS if product.axes[-1] in product.sides[ROWS] else COLUMNS
        self._rewritten = cache(self._rewrite)

    def declare(self, knobs: Knobs) -> None:
        is_large = self._contraction.formula.buffer.size >= _POINTS_TO_FILL and self._itemsize <= 4
        threads, sums, blocks = 1, 1, []
        for name, extent in zip(_SIDES, self._extents):
            counts = powers_of_two(min(2 * extent - 1, MAX_THREADS // threads, 64))
            knobs.offer(
                Kind.THREADS, f"threads_{name}", counts, min(16, ceil_div(extent, 2)), THREAD_LIMIT
            )
            threads *= knobs[f"threads_{name}"]
        registers = min(_REGISTERS_PER_BLOCK // threads, _REGISTERS_PER_THREAD) - _SPARE_REGISTERS
        for name, extent in zip(_SIDES, self._extents):
            count = knobs[f"threads_{name}"]
            most = min(
                8,
                ceil_div(extent, count),
                registers * 4 // max(self._itemsize, 4) // sums,
                256 // count,
            )
            knobs.offer(
                Kind.SPLIT,
                f"tile_{name}",
                powers_of_two(most),
                8 if is_large else 4,
                "a thread's sums must fit its registers",
            )
            sums *= knobs[f"tile_{name}"]
            blocks.append(count * knobs[f"tile_{name}"])
        fitting = MAX_SHARED_BYTES // ((sum(blocks) + 8) * self._itemsize)
        most = min(
            2 * self._product.steps - 1,
            fitting,
            _MOST_LOADS_PER_THREAD * threads // sum(blocks),
            32,
        )
        knobs.offer(
            Kind.SPLIT, "block_depth", powers_of_two(most), 8, "both slabs must fit shared memory"
        )
        knobs.offer(Kind.SPLIT, "unroll", powers_of_two(min(knobs["block_depth"], 8)), 4)
        knobs.offer(Kind.SPLIT, "vector", powers_of_two(min(VECTOR_BYTES // self._itemsize, 4)), 4)
        knobs.offer(Kind.REORDER, "block_order", [_SIDES, _SIDES[::-1]])

    def definitions(self, config: Config) -> Sequence[Definition]:
        blocks = (config[f"threads_{name}"] * config[f"tile_{name}"] for name in _SIDES)
        return self._rewritten(config["block_depth"], *blocks)

    def apply(self, draft: Draft, config: Config) -> None:
        first, second, core, *host = (
            draft[definition.name] for definition in self.definitions(config)
        )
        product, wide = self._product, self._wide
        cut = {}
        for side, name in enumerate(_SIDES):
            core.innermost(*(axes := [axis.name for axis in product.sides[side]]))
            tile = config[f"tile_{name}"]
            run = (
                math.gcd(config["vector"], tile, product.sides[side][-1].extent)
                if side == wide
                else min(tile, 4)
            )
            cut[side] = core.split(core.fuse(axes), tile // run, config[f"threads_{name}"], run)
        slabs, steps, unrolled = core.split(
            core.formula.reduce_axes[0].name,
            config["block_depth"] // config["unroll"],
            config["unroll"],
        )
        outer = [
            *(axis.name for axis in product.batch),
            *(cut[_SIDES.index(name)][0] for name in config["block_order"]),
        ]
        (_, y_runs, y, y_run), (_, x_runs, x, lanes) = cut[1 - wide], cut[wide]
        core.innermost(*outer, y, x, slabs, steps, unrolled, y_runs, y_run, x_runs, lanes)
        core.bind(core.fuse(outer), LoopKind.BLOCK_X)
        core.bind(y, LoopKind.THREAD_Y)
        core.bind(x, LoopKind.THREAD_X)
        core.unroll(unrolled, y_runs, y_run, x_runs)
        core.vectorize(lanes)
        extents = core.stage.extents()
        for side, copy in enumerate((first, second)):
            self._fill(copy, side, extents[x], extents[y], config)
            copy.compute_at(core.site(slabs))
        for loops in host:
            spread(loops, loops.names, 256)

    def _fill(self, copy: Loops, side: int, width: int, height: int, config: Config) -> None:
        """Neighbouring threads read neighbouring elements, 128 bits at a time where they can."""
        product, (_, depth, across), name = self._product, copy.names, _SIDES[side]
        source, last = PaddedLoad.of(product.operands[side]), product.sides[side][-1]
        is_deep = (
            source is not None
            and stride(source.load, last) != 1
            and stride(source.load, product.depth[-1]) == 1
        )
        order, axis, block = (
            [depth, across],
            last,
            config[f"threads_{name}"] * config[f"tile_{name}"],
        )
        if is_deep:
            order, axis, block = [across, depth], product.depth[-1], config["block_depth"]
        load = without_casts(product.operands[side])
        lanes: list[str] = []
        if (
            is_plain(load)
            and stride(load, axis) == 1
            and (run := math.gcd(config["vector"], axis.extent, block)) > 1
        ):
            order[1], *lanes = copy.split(order[1], run)
        cooperate(copy, order, width, height, lanes)

    def _rewrite(self, slab: int, *blocks: int) -> list[Formula]:
        """Each operand as a batch of matrices, padded with zeros to whole tiles."""
        contraction, product, name = (
            self._contraction,
            self._product,
            self._contraction.formula.name,
        )
        depth = Var(
            unused_name("k", {axis.name for axis in product.axes}),
            slab * ceil_div(product.steps, slab),
        )
        copies, reads = [], []
        for side, (operand, block) in enumerate(zip(product.operands, blocks)):
            groups = (product.batch, product.depth, product.sides[side])
            shapes = [tuple(axis.extent for axis in group) for group in groups]
            padded = (
                math.prod(shapes[0]),
                depth.extent,
                block * ceil_div(self._extents[side], block),
            )
            axes = tuple(map(Var, ("batch", "k", "across"), padded))
            values: dict[Var, Expr] = {}
            for group, shape, axis in zip(groups, shapes, axes):
                values.update(zip(group, affine.unflatten(axis, shape)))
            is_real = build.all_of(
                affine.below(axis, math.prod(shape)) for axis, shape in zip(axes, shapes)
            )
            body = build.select(is_real, build.substitute(operand, values), const(0, operand.dtype))
            copies.append(
                Formula(Buffer(f"{name}.{_SIDES[side]}", padded, operand.dtype), axes, body)
            )
            at = (affine.flatten(groups[0], shapes[0]), depth, affine.flatten(groups[2], shapes[2]))
            reads.append(build.load(copies[-1].buffer, at))
        staged = Product(product.axes, (depth,), (reads[ROWS], reads[COLUMNS]))
        if contraction.is_direct:
            return [*copies, contraction.with_total(staged.total)]
        core = staged.formula(f"{name}.core", None)
        return [*copies, core, contraction.reading(core)]
