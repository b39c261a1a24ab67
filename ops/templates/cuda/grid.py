"""Steps and knobs that all the templates share."""

from collections.abc import Sequence

from tunewright.compiler.analysis.accesses import stride, term_loads, widest_dtype
from tunewright.compiler.backends.cuda.emitter import MAX_THREADS, VECTOR_BYTES
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.expr import LAZY, Var, walk
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.lowering.threads import WARP
from tunewright.ops.templates.knobs import Kind, Knobs
from tunewright.ops.templates.template import Loops, powers_of_two

THREAD_LIMIT = f"a block has {MAX_THREADS} threads at most"


def offer_threads(
    knobs: Knobs,
    default: int = 256,
    name: str = "threads",
    least: int = WARP,
    most: int = MAX_THREADS,
) -> None:
    knobs.offer(Kind.THREADS, name, powers_of_two(most, min(least, most)), default, THREAD_LIMIT)


def vector_widths(formula: Formula, axis: Var) -> list[int]:
    """Those that make whole loads of up to 128 bits."""
    is_contiguous = all(stride(load, axis) in (0, 1) for load in term_loads(formula))
    is_even = not any(e.mode is LAZY and axis in e.args[0].variables for e in walk(formula.body))
    most = (
        min(VECTOR_BYTES // widest_dtype(formula).itemsize, 8) if is_contiguous and is_even else 1
    )
    return [width for width in powers_of_two(most) if axis.extent % width == 0]


def spread(loops: Loops, outer: Sequence[str], threads: int, items: int = 1) -> list[str]:
    """Give each thread that many points of these loops, a block's width apart.

    Returns the loop over a thread's points, which is left just inside the bound ones.
    """
    if not outer:
        return []
    loops.outermost(*outer)
    blocks, own, thread = loops.split(loops.fuse(outer), items, threads)
    loops.outermost(blocks, thread, own)
    loops.bind(blocks, LoopKind.BLOCK_X)
    loops.bind(thread, LoopKind.THREAD_X)
    loops.unroll(own)
    return [own]


def cooperate(
    loops: Loops, order: Sequence[str], width: int, height: int, lanes: Sequence[str] = ()
) -> None:
    """All the threads of a block fill a tile, with neighbours along the last of these loops."""
    loops.innermost(*order, *lanes)
    steps, y, x = loops.split(loops.fuse(order), height, width)
    loops.unroll(steps)
    loops.bind(y, LoopKind.THREAD_Y)
    loops.bind(x, LoopKind.THREAD_X)
    for lane in lanes:
        loops.vectorize(lane)
