"""A condition on a loop's variable becomes the loop's bounds.

for i in range(8):          for i in range(7): a
  if i < 7: a          ->   for i in range(7, 8): b
  else: b

Needs the branch to be the loop's whole body, as `separate_tails` leaves it. Leaves no loop that
never runs, and no serial or parallel loop of one known iteration.
"""

from dataclasses import replace

from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import Expr, Op, Var
from tunewright.compiler.ir.loops import NOTHING, For, If, LoopKind, Stmt


def peel_loops(statement: Stmt) -> Stmt:
    statement = loops.map_children(statement, peel_loops)
    return _peeled(statement) if isinstance(statement, For) else statement


def _peeled(loop: For) -> Stmt:
    body = loop.body
    if body is NOTHING or loop.start.range[0] >= loop.stop.range[1]:
        return NOTHING
    if loop.kind not in (LoopKind.SERIAL, LoopKind.PARALLEL):
        return loop
    if affine.difference(loop.stop, loop.start).range == (1, 1) and loop.start.op is Op.CONST:
        return peel_loops(loops.map_expressions(body, build.substituter({loop.var: loop.start})))
    if not isinstance(body, If):
        return loop
    conditions = build.conjuncts(body.condition)
    if body.otherwise is not NOTHING and (len(conditions) > 1 or loop.kind is not LoopKind.SERIAL):
        return loop
    for condition in conditions:
        if found := _threshold(condition, loop.var):
            threshold, holds_below = found
            rest = build.all_of(other for other in conditions if other is not condition)
            bodies = [loops.branch(rest, body.then), body.otherwise]
            below, above = bodies if holds_below else reversed(bodies)
            first = replace(loop, stop=build.apply(Op.MIN, loop.stop, threshold), body=below)
            second = replace(loop, start=build.apply(Op.MAX, loop.start, threshold), body=above)
            return loops.block([_peeled(first), _peeled(second)])
    return loop


def _threshold(condition: Expr, var: Var) -> tuple[Expr, bool] | None:
    """The value of the variable at which the condition flips, and whether it holds below that."""
    sides = affine.as_limit(condition)
    if not sides or condition.buffers:
        return None
    left, limit = sides
    terms, _ = affine.terms_of(left)
    factor = terms.get(var, 0)
    rest = affine.linear([(left, 1), (var, -factor)], -limit)  # factor * var + rest < 0
    if not factor or var in rest.variables:
        return None
    if factor > 0:
        return affine.floordiv(affine.linear([(rest, -1)], factor - 1), factor), True
    return affine.plus(affine.floordiv(rest, -factor), 1), False
