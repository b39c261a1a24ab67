"""The heart of a product on a CPU: a tile of sums in registers, in blocks that fit the caches."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.ir.expr import Var
from tunewright.compiler.rewrites.contraction import COLUMNS, ROWS, Digit, Product
from tunewright.compiler.schedule.stage import Site
from tunewright.ops.templates.cpu.sweep import SMALLEST_PREFETCHED_BYTES
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Loops, ceil_div, even_blocks, powers_of_two

SIDES = ["rows", "columns"]
_ORDERS = [SIDES[::-1], SIDES]
_MOST_ROWS = 14
_MOST_VECTORS = 8
_FEW_ROWS = 100
_SHORTEST_DEPTH_BLOCK = 128
_LONGEST_UNROLLED_TAPS = 9


class Shape(NamedTuple):
    """What the knobs need to know of a product."""

    sides: tuple[Sequence[int], Sequence[int]]  # the extents of the rows and of the columns
    depth: Sequence[int]
    batch: int
    lanes: int
    itemsize: int
    blockable: tuple[bool, bool] = (True, True)

    @classmethod
    def of(cls, product: Product, digits: Mapping[Var, Digit], target: CpuTarget) -> "Shape":
        rows, columns = ([axis.extent for axis in side] or [1] for side in product.sides)
        a, b = (bool(side) and not digits[blocked_axis(side)].is_low for side in product.sides)
        batch = math.prod(x.extent for x in product.batch if x in digits and not digits[x].is_low)
        dtype = product.total.dtype
        return cls(
            (rows, columns),
            [k.extent for k in product.depth],
            batch,
            target.lanes(dtype),
            dtype.itemsize,
            (a, b),
        )


def blocked_axis(side: Sequence[Var]) -> Var:
    """The last axis of a side is cut into tiles. The one before, if any, is cut into blocks."""
    return side[-2:][0]


def offer_tile(knobs: Knobs, shape: Shape, target: CpuTarget, spans_lines: bool) -> None:
    """After "vectorize". `spans_lines` lets a tile of rows run on from one line to the next."""
    vector, registers = knobs["vectorize"], target.isa.registers - (not target.isa.has_fma)
    wide = ROWS if vector == "rows" else COLUMNS
    unit = 1 if vector == "depth" else shape.lanes
    length, other = ceil_div(shape.sides[wide][-1], unit), shape.sides[1 - wide]
    if spans_lines and len(other) > 1:
        is_short = other[-1] < 4 * _MOST_ROWS
        knobs.offer(Kind.CHOICE, "tile_span", ["line", "plane"], "plane" if is_short else "line")
    height = (
        math.prod(other[-2:])
        if spans_lines and len(other) > 1 and knobs["tile_span"] == "plane"
        else other[-1]
    )

    widths = range(1, min(length, _MOST_VECTORS) + 1)
    limit = f"the sums of a tile must fit {registers} registers"
    usual = _best_tile(length, height, registers, widths)
    knobs.offer(
        Kind.SPLIT, f"tile_{SIDES[wide]}", [n * unit for n in widths], usual[0] * unit, limit
    )
    vectors = knobs[f"tile_{SIDES[wide]}"] // unit
    usual = _best_tile(length, height, registers, range(vectors, vectors + 1))
    knobs.offer(
        Kind.SPLIT, f"tile_{SIDES[1 - wide]}", _heights(vectors, height, registers), usual[1], limit
    )


@lru_cache(maxsize=1024)
def _heights(vectors: int, height: int, registers: int) -> list[int]:
    tall = range(1, min(height, _MOST_ROWS) + 1)
    return [rows for rows in tall if rows * vectors + min(rows, vectors) < registers]


@lru_cache(maxsize=1024)
def _best_tile(length: int, height: int, registers: int, widths: range) -> tuple[int, int]:
    def cost(tile: tuple[int, int]) -> float:
        """Per step of depth: each tile takes its multiplications, its loads, or their latency."""
        across, down = (
            [(n, total // n), (total % n, total % n > 0)]
            for n, total in zip(tile, (length, height))
        )
        return sum(
            i * j * (max(a * b, a + b, 9) + a / 3 + b / 5) for a, i in across for b, j in down
        )

    return min(((n, rows) for n in widths for rows in _heights(n, height, registers)), key=cost)


def offer_blocks(knobs: Knobs, shape: Shape, target: CpuTarget, footprint: int = 1) -> None:
    """`footprint` is how many such products share a block, as the points of Winograd do."""
    steps, (_, cache, _) = math.prod(shape.depth), target.caches
    inner = steps // shape.depth[0]
    room = cache // (2 * shape.itemsize * footprint)
    usual_rows = max(room // min(steps, 1024) // 2, 24)
    for side, extents in enumerate(shape.sides):
        if shape.blockable[side]:
            unit, line = (
                (knobs[f"tile_{SIDES[side]}"], 1) if len(extents) == 1 else (1, extents[-1])
            )
            usual = ceil_div(usual_rows, line) if side == ROWS else 64
            if side == ROWS and math.prod(extents) < 2 * _FEW_ROWS:
                usual = extents[-2:][0]  # one pass over the other operand
            knobs.offer(
                Kind.SPLIT, f"block_{SIDES[side]}", even_blocks(extents[-2:][0], unit), usual
            )
    if knobs["vectorize"] != "depth":
        sizes = even_blocks(
            shape.depth[0], 4 if inner == 1 else 1, ceil_div(_SHORTEST_DEPTH_BLOCK, inner)
        )
        knobs.offer(
            Kind.SPLIT, "block_depth", sizes, ceil_div(384, inner) if steps > 1200 else sizes[-1]
        )
    last = shape.depth[-1]
    if len(shape.depth) > 1 and last <= _LONGEST_UNROLLED_TAPS and knobs["vectorize"] != "depth":
        whole = {math.prod(shape.depth[-n:]) for n in range(1, len(shape.depth))}
        knobs.offer(
            Kind.SPLIT,
            "unroll",
            [1, *sorted(n for n in whole if n <= _LONGEST_UNROLLED_TAPS)],
            last,
        )
    else:
        knobs.offer(Kind.SPLIT, "unroll", powers_of_two(min(last, 4)), 2)
    if all(extents != [1] for extents in shape.sides):
        knobs.offer(Kind.REORDER, "block_order", _ORDERS)
        knobs.offer(Kind.REORDER, "tile_order", _ORDERS)


def offer_prefetch(knobs: Knobs, sizes: Sequence[int], target: CpuTarget) -> None:
    """`sizes` has, by side, the bytes of an operand that is packed whole."""
    size = sizes[streamed_side(knobs)] if "tile_order" in knobs.declared else 0
    if size > SMALLEST_PREFETCHED_BYTES:
        knobs.offer(Kind.CHOICE, "prefetch", [False, True], size > 4 * target.caches[1])


def streamed_side(config: Config | Knobs) -> int:
    return SIDES.index(config["tile_order"][0])


def block_sizes(product: Product, digits: Mapping[Var, Digit], config: Config) -> dict[Var, int]:
    """Along the axes of the result, in the order of their loops."""
    sizes = dict.fromkeys(product.batch, 1)
    for name in config.get("block_order", SIDES):
        if side := product.sides[SIDES.index(name)]:
            sizes |= dict.fromkeys(side[:-2], 1) | {
                blocked_axis(side): config.get(f"block_{name}", 1)
            }
    return {
        digits[axis].axis: size * digits[axis].divisor
        for axis, size in sizes.items()
        if axis in digits and not digits[axis].is_low
    }


def tile(
    loops: Loops,
    product: Product,
    inner: Mapping[Var, str],
    config: Config,
    lanes: int,
    streamed: str,
) -> dict[int, Site]:
    """Schedule the loops inside a block. Returns, by side, a site inside the block to pack at.

    `streamed` is the packed operand of the outer loop over tiles.
    """
    vector, names = config["vectorize"], dict(inner)
    steps: dict[int, list[str]] = {}
    unrolled: list[tuple[int, str]] = []
    lane = ""
    for side, axes in enumerate(product.sides):
        if not axes or axes[-1] not in names:
            continue
        size, line = config[f"tile_{SIDES[side]}"], names.pop(axes[-1])
        if vector == SIDES[side]:
            *steps[side], copies, lane = loops.split(line, size := size // lanes, lanes)
        else:
            if config.get("tile_span") == "plane" and len(axes) > 1 and axes[-2] in names:
                loops.innermost(*(plane := [names.pop(axes[-2]), line]))
                line = loops.fuse(plane)
            *steps[side], copies = loops.split(line, size)
        unrolled.append((size, copies))

    depth = [axis.name for axis in product.depth]
    blocks = []
    if config.get("block_depth", math.inf) < product.depth[0].extent:
        block, depth[0] = loops.split(depth[0], config["block_depth"])
        blocks.append(block)
    if vector == "depth":
        depth[-1], unrolled_depth, lane = loops.split(depth[-1], config["unroll"], lanes)
        taps = [unrolled_depth]
    elif config["unroll"] in (
        whole := [math.prod(k.extent for k in product.depth[n:]) for n in range(1, len(depth))]
    ):
        cut = whole.index(config["unroll"]) + 1
        depth, taps = depth[:cut], depth[cut:]
    else:
        depth[-1], *taps = loops.split(depth[-1], config["unroll"])

    # A side's lines turn with its tiles. The shorter side of a tile is the one held in registers.
    order = [SIDES.index(name) for name in config.get("tile_order", SIDES)]
    tiles = {
        s: [*(names.pop(x) for x in product.sides[s] if x in names), *steps.get(s, ())]
        for s in order
    }
    walk = [loop for side in order for loop in tiles[side]]
    copies_first = [name for _, name in sorted(unrolled, reverse=True)]
    loops.innermost(
        *names.values(), *blocks, *walk, *depth, *taps, *copies_first, *[lane] * bool(lane)
    )
    loops.unroll(*taps, *copies_first)
    if lane:
        loops.vectorize(lane)
    if blocks and walk:
        loops.cache_write(walk[-1])
    if config.get("prefetch") and (reusing := tiles[order[1]]):
        loops.prefetch(streamed, reusing[0])
    sites = {side: loops.site(blocks[0]) for side in order if blocks}
    return sites | {side: loops.site(tiles[side][-1]) for side in order[:1] if tiles[side]}
