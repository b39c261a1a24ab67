"""Steps that all the templates take: vectors along the best axis, and work shared among threads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tunewright.compiler.analysis.accesses import stride, term_loads, widest_dtype
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Definition, Formula
from tunewright.compiler.ir import build
from tunewright.compiler.ir.expr import Expr, Var, certain_loads
from tunewright.compiler.lowering.expand import MAX_LANES
from tunewright.compiler.schedule.stage import Site
from tunewright.ops.templates.knobs import Knobs
from tunewright.ops.templates.template import Loops, ceil_div, powers_of_two

# Caches choose a knob's default and never its options, so that a config is legal on any machine.
SMALLEST_PREFETCHED_BYTES = 2**18

_PIECES_PER_THREAD = 16
_WORK_PER_THREAD = 40_000  # operations that pay for waking one
_TRANSPOSED_BYTES = 16


class Direction(NamedTuple):
    """How best to walk over a formula."""

    axis: Var | None  # the one for the lanes of vectors
    lanes: int
    across: Var | None = None  # along which an operand lies, if it has to be transposed
    rows: int = 1  # how many steps across make a transposition


@memoized(maxsize=1024)
def direction(
    formula: Formula, target: CpuTarget, among: tuple[Var, ...] | None = None
) -> Direction:
    lanes, reads = target.lanes(widest_dtype(formula)), term_loads(formula)
    written = build.load(formula.buffer, formula.axes)

    def cost(axis: Var) -> float:
        total = 1 + sum(_cost_of_lanes(load, axis, lanes) for load in reads)
        if not formula.reduction and stride(written, axis) != 1:
            total += 2 * lanes
        folding = 3 * lanes / axis.extent if axis in formula.reduce_axes else 0
        return (total + folding) * ceil_div(axis.extent, lanes) / axis.extent

    among = (*formula.reduce_axes, *formula.axes) if among is None else among
    axes = [axis for axis in reversed(among) if axis.extent > 1]
    if not axes:
        return Direction(None, lanes)
    best = min(axes, key=cost)
    for load in () if formula.reduction else certain_loads(formula.body) or reads:
        across = next((axis for axis in axes if stride(load, axis) == 1), best)
        if across is not best and stride(load, best) not in (0, -1):
            return Direction(best, lanes, across, max(_TRANSPOSED_BYTES // load.dtype.itemsize, 1))
    return Direction(best, lanes)


def in_blocks(loops: Loops, blocks: Mapping[Var, int], threads: int) -> tuple[Site, dict[Var, str]]:
    """One parallel loop over blocks of these sizes, the last axis turning fastest.

    Also returns the loops that are left inside it, by the axis that they run along.
    """
    inner = {axis: axis.name for axis in loops.formula.axes}
    outer = []
    for axis, size in blocks.items():
        if size == 1:
            outer.append(inner.pop(axis))
        else:
            block, inner[axis] = loops.split(axis.name, size)
            outer.append(block)
    loops.outermost(*outer)
    loops.parallel(fused := loops.fuse(outer), threads)
    return loops.site(fused), inner


def sweep(
    loops: Loops, target: CpuTarget, vectors: int = 1, inner: Mapping[Var, str] | None = None
) -> list[str]:
    """Vectorise a stage, or only the loops that `in_blocks` left inside.

    Returns the loops that threads could share, outermost first.
    """
    formula = loops.formula
    names = {axis: axis.name for axis in formula.axes} if inner is None else dict(inner)
    axes = list(names)
    names |= {axis: axis.name for axis in formula.reduce_axes}
    way = direction(formula, target, (*formula.reduce_axes, *axes))
    spatial = [names[axis] for axis in axes if axis is not way.axis]
    summed = [names[axis] for axis in formula.reduce_axes if axis is not way.axis]
    if way.axis is None:
        return spatial
    if way.axis in formula.reduce_axes:
        steps, lanes = loops.split(names[way.axis], way.lanes * vectors)
        loops.innermost(*summed, steps, lanes)
    elif formula.reduction:
        steps, copies, lanes = loops.split(names[way.axis], vectors, way.lanes)
        loops.innermost(*(spatial := [*spatial, steps]), *summed, copies, lanes)
        loops.unroll(copies)
    elif way.across:
        steps, lanes = loops.split(names[way.axis], way.lanes)
        bands, rows = loops.split(names[way.across], way.rows)
        spatial = [*(name for name in spatial if name != names[way.across]), bands, steps]
        loops.innermost(*spatial, rows, lanes)
        loops.unroll(rows)
    else:
        steps, lanes = loops.split(names[way.axis], way.lanes * vectors)
        loops.innermost(*(spatial := [*spatial, steps]), lanes)
    loops.vectorize(lanes)
    return spatial


def share(loops: Loops, outer: Sequence[str], threads: int) -> None:
    """Run the first of these loops in parallel: enough of them for an even share, and no more."""
    if threads == 1 or not outer:
        return
    missing, chosen, extents = _PIECES_PER_THREAD * threads, [], loops.stage.extents()
    for loop in outer:
        extent = max(extents[loop], 1)
        chosen.append(
            loops.split(loop, ceil_div(extent, missing))[0] if extent >= 4 * missing else loop
        )
        if (missing := ceil_div(missing, extent)) == 1:
            break
    loops.parallel(loops.fuse(chosen), threads)


def vector_counts(lanes: int, most: int = 8) -> list[int]:
    """How many vectors of that many lanes can be joined into one."""
    return powers_of_two(min(most, MAX_LANES // lanes))


def offer_threads(knobs: Knobs, *members: Definition) -> None:
    work = sum(member.operations + sum(b.size for b in member.outputs) for member in members)
    knobs.offer_threads("threads", max(1, work // _WORK_PER_THREAD))


def _cost_of_lanes(load: Expr, axis: Var, lanes: int) -> float:
    step = stride(load, axis)
    if step is None:
        return lanes
    return abs(step) if abs(step) <= 1 else min(2 * abs(step), lanes)
