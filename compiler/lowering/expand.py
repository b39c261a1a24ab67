"""Unrolled loops are written out, and vector loops become values with lanes."""

from collections.abc import Mapping

from tunewright.compiler.caching import memoized
from tunewright.compiler.errors import ScheduleError
from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import FALSE, LAZY, TRUE, Expr, Op, Var, const, lane, node, walk
from tunewright.compiler.ir.loops import NOTHING, Assign, For, If, LoopKind, Stmt, Store

MAX_LANES = 256
MAX_UNROLL = 4096


def expand_loops(statement: Stmt) -> Stmt:
    return _expand(statement, {}, TRUE, 1)


def _expand(statement: Stmt, values: Mapping[Var, Expr], mask: Expr, copies: int) -> Stmt:
    fill = build.substituter(values)
    match statement:
        case For(kind=LoopKind.UNROLLED):
            steps = range(fill(statement.start).integer, fill(statement.stop).integer)
            if (copies := copies * len(steps)) > MAX_UNROLL:
                raise ScheduleError(
                    f"unrolling {statement.var.name} writes its body out {copies} times; the "
                    f"limit is {MAX_UNROLL}. Split the loop, and unroll the inner part."
                )
            return loops.block(
                _expand(statement.body, {**values, statement.var: const(step)}, mask, copies)
                for step in steps
            )
        case For(kind=LoopKind.VECTOR):
            return _vector(statement, values, copies)
        case If():
            condition = _masked(fill(statement.condition), mask)
            if condition in (TRUE, FALSE):
                taken = statement.then if condition is TRUE else statement.otherwise
                return _expand(taken, values, mask, copies)
            if condition.lanes == 1:
                sides = (_expand(side, values, mask, copies) for side in loops.children(statement))
                return loops.branch(condition, *sides)
            masks = (build.all_of([mask, side]) for side in (condition, build.negate(condition)))
            return loops.block(
                _expand(side, values, side_mask, copies)
                for side, side_mask in zip(loops.children(statement), masks)
            )
        case Assign():

            def filled_in(expr: Expr) -> Expr:
                return (
                    fill(expr)
                    if mask is TRUE and not _has_lazy(expr)
                    else _masked(fill(expr), mask)
                )

            return Assign(
                tuple(
                    Store(
                        s.buffer,
                        (filled_in(s.indices[0]),),
                        filled_in(s.value),
                        build.all_of([mask, fill(s.mask)]),
                    )
                    for s in statement.stores
                )
            )
    filled = loops.map_own_expressions(statement, fill)
    return loops.map_children(filled, lambda child: _expand(child, values, mask, copies))


def _vector(loop: For, values: Mapping[Var, Expr], copies: int) -> Stmt:
    """A guard that is known to keep a run of lanes makes the vector that much narrower."""
    start, stop, body = loop.start.integer, loop.stop.integer, loop.body
    if stop - start > MAX_LANES:
        raise ScheduleError(
            f"the vector loop {loop.var.name} has {stop - start} lanes; the limit is {MAX_LANES}. "
            "Split the loop, and vectorize the inner part."
        )
    if isinstance(body, If) and body.otherwise is NOTHING:
        left = []
        for condition in build.conjuncts(build.substitute(body.condition, values)):
            side, limit = affine.as_limit(condition) or (None, 0)
            if side is loop.var:
                stop = min(stop, limit)
            elif side is affine.linear([(loop.var, -1)]):
                start = max(start, 1 - limit)
            else:
                left.append(condition)
        body = loops.branch(build.all_of(left), body.then)
    if start >= stop:
        return NOTHING
    return _expand(body, {**values, loop.var: affine.plus(lane(stop - start), start)}, TRUE, copies)


@memoized(maxsize=256)
def _has_lazy(expr: Expr) -> bool:
    return any(inner.mode is LAZY for inner in walk(expr, into=lambda inner: not inner.is_safe))


def _masked(expr: Expr, mask: Expr, done: dict[tuple[Expr, Expr], Expr] | None = None) -> Expr:
    """The expression, with the reads that may be out of bounds kept to the lanes that need them."""
    if expr.is_safe or (mask is TRUE and expr.lanes == 1):
        return expr
    done = {} if done is None else done
    if (expr, mask) not in done:
        masks = [mask] * len(expr.args)
        if expr.mode is LAZY and expr.args[0].lanes > 1:
            condition = _masked(expr.args[0], mask, done)
            masks[1:] = (
                build.all_of([mask, side]) for side in (condition, build.negate(condition))
            )
        args = tuple([_masked(arg, arg_mask, done) for arg, arg_mask in zip(expr.args, masks)])
        if expr.op is Op.LOAD and mask is not TRUE and not expr.buffer.holds(args):
            done[expr, mask] = node(Op.MASKED_LOAD, expr.dtype, (*args, mask), expr.buffer)
        else:
            done[expr, mask] = build.rebuild(expr, args)
    return done[expr, mask]
