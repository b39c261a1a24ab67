"""Loads whose lanes lie close together become whole-vector loads and a shuffle."""

from collections.abc import Set

from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import Buffer, Expr, Op, lane
from tunewright.compiler.ir.lanes import fixed_lanes, lane_pattern, stride_of
from tunewright.compiler.ir.loops import Stmt
from tunewright.compiler.lowering.memory import SLACK_BYTES

_WIDEST_STRIDE = 4


def shuffle_gathers(statement: Stmt, arguments: Set[Buffer]) -> Stmt:
    """Buffers other than the arguments have slack after them, so a load may run past their end."""

    def change(load: Expr) -> Expr:
        if load.lanes == 1 or load.op not in (Op.LOAD, Op.MASKED_LOAD):
            return load
        if stride_of(load.args[0]) == 1 and load.lanes.bit_count() == 1:
            return load
        if not (found := lane_pattern(load.args[0])) or load.args[0].lanes == 1:
            return load
        base, steps = found
        is_contiguous = steps == tuple(range(load.lanes))
        if load.op is Op.MASKED_LOAD:
            if is_contiguous or not any(active := fixed_lanes(load.args[1]) or ()):
                return load
            steps = tuple(step if on else steps[active.index(1)] for step, on in zip(steps, active))
        low = min(steps)
        span = max(steps) - low + 1
        if (
            span > _WIDEST_STRIDE * load.lanes
            or span == 1
            or (is_contiguous and span.bit_count() == 1)
        ):
            return load

        def run(start: int, count: int) -> Expr:
            return build.load(
                load.buffer, [affine.linear([(base, 1), (lane(count), 1)], low + start)]
            )

        width = 1 << (span - 1).bit_length()
        is_own = load.buffer not in arguments
        if is_contiguous and is_own and not base.variables:
            return load  # a fixed place may well be a register, which a wider load would spoil
        has_slack = is_own and (width - span) * load.dtype.itemsize <= SLACK_BYTES
        if width == span or has_slack or run(0, width).is_safe:
            return build.shuffle([run(0, width)], (step - low for step in steps))
        if is_contiguous:
            return load
        width //= 2
        picks = (
            step - low if step - low < width else step - low + 2 * width - span for step in steps
        )
        return build.shuffle([run(0, width), run(span - width, width)], picks)

    return loops.map_expressions(statement, build.rewriter(change, lambda expr: bool(expr.buffers)))
