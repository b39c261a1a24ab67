"""A loop's body gets a version for full tiles and one for each edge, so that none needs a mask.

for i_0 in range(3):                for i_0 in range(3):
  for i_1 in vector(4):        ->     if i_0 < 2:
    if i_0 * 4 + i_1 < 10: ...          for i_1 in vector(4): ...
                                      else:
                                        for i_1 in vector(4):
                                          if i_1 < 2: ...
"""

import math
from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.interpreter import index_values
from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import FALSE, TRUE, ZERO, Expr, Op, Var, walk
from tunewright.compiler.ir.loops import For, Stmt

_MOST_VERSIONS = 7
_MOST_CUTS = 256
_MOST_POINTS_TRIED = 2**16
# In nodes, once loops are written out. A condition on lanes is far dearer to leave than a branch.
_MOST_CODE_FOR_TILES = 12_000
_MOST_CODE_FOR_BRANCHES = 1_200


class _Test(NamedTuple):
    """`scale * position + inner < limit`, where only `inner` varies within an iteration."""

    condition: Expr
    scale: int
    inner: Expr
    limit: int

    def unsettled(self) -> range:
        """The positions at which the test neither always holds nor always fails."""
        low, high = (self.limit - end for end in reversed(self.inner.range))
        if self.scale > 0:
            return range(-(-low // self.scale), -(-high // self.scale))
        return range(high // self.scale + 1, low // self.scale + 1)

    def at(self, position: int) -> Expr:
        return affine.below(self.inner, self.limit - self.scale * position)


def separate_tails(statement: Stmt, divergent: Set[Var] = frozenset()) -> Stmt:
    """Conditions on the `divergent` variables, which differ among a GPU's threads, are left."""
    statement = loops.map_children(statement, lambda child: separate_tails(child, divergent))
    if not isinstance(statement, For) or statement.kind.is_expanded:
        return statement
    body = statement.body
    for position, tests in _tests(statement).items():
        if not divergent.isdisjoint(position.variables):
            continue
        in_tiles = any(test.inner is not ZERO for test in tests)
        budget = _MOST_CODE_FOR_TILES if in_tiles else _MOST_CODE_FOR_BRANCHES
        versions = _versions(body, position, tests)
        if _size(versions) <= max(budget, _size(body)):
            body = versions
    return replace(statement, body=body)


def _tests(loop: For) -> dict[Expr, list[_Test]]:
    """The conditions that the loop's variable settles, by the position that they depend on."""
    inside = list(loops.descendants(loop.body))
    nested = [inner for inner in inside if isinstance(inner, For)]
    expanded = {inner.var for inner in nested if inner.kind.is_expanded}
    running = {inner.var for inner in nested} - expanded
    conditions: dict[Expr, None] = {}
    for expr in (e for s in inside if not isinstance(s, For) for e in loops.own_expressions(s)):
        if loop.var in expr.variables:
            conditions |= dict.fromkeys(_survey(expr).conditions)
    found: dict[Expr, list[_Test]] = {}
    for condition in conditions:
        if loop.var in condition.variables and running.isdisjoint(condition.variables):
            left, limit = condition.args
            inner, outer = affine.partition(left, lambda atom: atom.variables <= expanded)
            if expanded.isdisjoint(outer.variables):
                outer, offset = affine.without_constant(outer)
                scale, position = affine.primitive(outer)
                test = _Test(condition, scale, inner, limit.integer - offset)
                found.setdefault(position, []).append(test)
    return found


def _versions(body: Stmt, position: Expr, tests: list[_Test]) -> Stmt:
    low, high = position.range
    tests = [test for test in tests if len(test.unsettled()) < _MOST_CUTS]
    cuts = {cut for test in tests for cut in (*test.unsettled(), test.unsettled().stop)}
    starts = [low, *sorted(cut for cut in cuts if low < cut <= high)]
    if (
        len(starts) > 2
        and math.prod(var.extent for var in position.variables) <= _MOST_POINTS_TRIED
    ):
        taken = np.unique(index_values(list(position.variables), position)[0])
        starts = sorted({int(taken[n]) for n in np.searchsorted(taken, starts) if n < len(taken)})
    if not tests or len(starts) > _MOST_VERSIONS:
        return body
    result = None
    for start, stop in reversed(list(zip(starts, [*starts[1:], high + 1]))):
        settle = build.replacer({test.condition: test.at(start) for test in tests})
        version = loops.map_expressions(body, settle)
        result = loops.branch(affine.below(position, stop), version, result or loops.NOTHING)
    return result or body


class _Survey(NamedTuple):
    conditions: list[Expr]  # those that compare indices with a constant
    nodes: int


@memoized(maxsize=2048)
def _survey(expr: Expr) -> _Survey:
    nodes = list(walk(expr))
    folded: set[Var] = {axis for e in nodes if e.op is Op.FOLD for axis in e.axes}
    conditions = [
        e
        for e in nodes
        if affine.as_limit(e) and not e.buffers and e.lanes == 1 and folded.isdisjoint(e.variables)
    ]
    return _Survey(conditions, sum(1 for e in nodes if e.args))


def _size(statement: Stmt) -> int:
    own = sum(_survey(e).nodes for e in loops.own_expressions(statement) if e not in (TRUE, FALSE))
    unrolled = isinstance(statement, For) and statement.kind is loops.LoopKind.UNROLLED
    copies = statement.var.extent if isinstance(statement, For) and unrolled else 1
    return own + copies * sum(map(_size, loops.children(statement)))
