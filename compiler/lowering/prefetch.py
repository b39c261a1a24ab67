"""Prefetches that bring in the next stretch of a tensor, evenly over the work on this one."""

import math
from collections.abc import Sequence

from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import ZERO, Expr, Var
from tunewright.compiler.ir.loops import Prefetch, Stmt

_LINE_BYTES = 64
_MOST_PER_STEP = 4


def prefetches(load: Expr, outer: Sequence[Var], steps: Sequence[Var]) -> list[Stmt]:
    """`outer` has the loops that choose the stretch, and `steps` those that work over it."""
    offset = affine.flatten(load.args, load.buffer.shape)
    moving = [var for var in outer if var in offset.variables]
    if not moving or offset.buffers:
        return []
    low, high = build.substitute(offset, dict.fromkeys(moving, ZERO)).range
    shape, counts = (tuple(var.extent for var in group) for group in (moving, steps))
    following = affine.unflatten(affine.plus(affine.flatten(moving, shape), 1), shape)
    start = build.substitute(
        offset, dict.fromkeys(offset.variables, ZERO) | dict(zip(moving, following))
    )
    pace, line = -(-(high - low + 1) // math.prod(counts)), _LINE_BYTES // load.dtype.itemsize
    at = affine.linear([(start, 1), (affine.flatten(steps, counts), pace)])
    return [
        Prefetch(load.buffer, affine.plus(at, ahead))
        for ahead in range(0, pace, line)[:_MOST_PER_STEP]
    ]
