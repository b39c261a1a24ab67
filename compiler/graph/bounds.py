"""The proof that a formula reads only inside its tensors."""

import math
from collections.abc import Iterator

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.graph.interpreter import index_values
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.dtypes import I64
from tunewright.compiler.ir.expr import FALSE, Expr, Op, Range, derive_range
from tunewright.compiler.ir.printing import format_access, format_expr
from tunewright.compiler.ir.recursion import recursive

Facts = frozenset[Expr]  # conditions that are known to hold

_MOST_POINTS_TRIED = 2**22


@recursive
def check_reads(formula: Formula) -> None:
    if not formula.buffer.size:
        return
    for load, facts in _doubtful_loads(formula.body, frozenset(), set()):
        for axis, (index, extent) in enumerate(zip(load.args, load.buffer.shape)):
            low, high = _Ranges(facts).of(index)
            if low <= high and (low < 0 or high >= extent):
                low, high = _range_by_trial(index, facts) or (low, high)
            if low <= high and (low < 0 or high >= extent):
                raise InputError(
                    f"{formula.name} can read outside {load.buffer.name}: in "
                    f"{format_access(load.buffer, load.args)}, the index {format_expr(index)} can "
                    f"be {low if low < 0 else high}, and axis {axis} has extent {extent}. "
                    "Guard the read with tw.where, or clip the index."
                )


def _doubtful_loads(
    expr: Expr, facts: Facts, seen: set[tuple[Expr, Facts]]
) -> Iterator[tuple[Expr, Facts]]:
    if (expr, facts) in seen or expr.is_safe or FALSE in facts:
        return
    seen.add((expr, facts))
    if expr.op is Op.LOAD and not expr.buffer.holds(expr.args):
        yield expr, facts
    for position, arg in enumerate(expr.args):
        learned = _implied(expr.args[0], position == 1) if expr.op is Op.SELECT and position else []
        yield from _doubtful_loads(arg, facts.union(learned), seen)


def _implied(condition: Expr, holds: bool) -> list[Expr]:
    """Simple conditions that follow from knowing whether this one holds."""
    if condition.op is (Op.AND if holds else Op.OR):
        return [fact for part in condition.args for fact in _implied(part, holds)]
    if (opposite := build.negate(condition)) in condition.args:
        return _implied(opposite, not holds)
    if condition.op in (Op.LT, Op.LE, Op.EQ, Op.NE) and condition.args[0].dtype.kind != "f":
        a, b = condition.args
        if condition.op is (Op.EQ if holds else Op.NE):
            return [build.apply(Op.LE, a, b), build.apply(Op.LE, b, a)]
        if not holds and condition.op in (Op.LT, Op.LE):
            return [build.apply(Op.LE if condition.op is Op.LT else Op.LT, b, a)]
    return [condition if holds else opposite]


class _Ranges:
    """Interval arithmetic, narrowed by inequalities. An empty range means unreachable code."""

    def __init__(self, facts: Facts) -> None:
        self._orders = [
            (fact.args[0], fact.args[1], int(fact.op is Op.LT))
            for fact in facts
            if fact.op in (Op.LT, Op.LE) and fact.args[0].dtype.kind != "f"
        ]
        self._known: dict[Expr, Range] = {}

    def of(self, expr: Expr) -> Range:
        if expr.dtype.kind == "f" or expr.op is Op.CONST:
            return expr.range
        if expr not in self._known:
            low, high = derive_range(expr, [self.of(arg) for arg in expr.args])
            for lesser, greater, gap in self._orders:
                if expr is lesser:
                    high = min(high, greater.range[1] - gap)
                elif expr is greater:
                    low = max(low, lesser.range[0] + gap)
                else:
                    most = greater.range[1] - gap
                    low, high = _narrowed((low, high), expr, lesser, most)
            self._known[expr] = low, high
        return self._known[expr]


def _narrowed(known: Range, expr: Expr, limited: Expr, most: int) -> Range:
    """Given that `limited <= most`, by writing the expression as a multiple of it and a rest."""
    if not all(side.dtype == I64 and affine.is_bounded(side) for side in (expr, limited)):
        return known
    low, high = known
    ours, theirs = (affine.terms_of(side)[0] for side in (expr, limited))
    ratios = {ours[atom] // theirs[atom] for atom in ours.keys() & theirs.keys()}
    for multiple in (ratios | {1, -1}) - {0}:
        rest = affine.linear([(expr, 1), (limited, -multiple)])
        if not affine.is_bounded(rest):
            continue
        if multiple > 0:
            high = min(high, rest.range[1] + multiple * most)
        else:
            low = max(low, rest.range[0] + multiple * most)
    return low, high


def _range_by_trial(index: Expr, facts: Facts) -> Range | None:
    """The exact range, where intervals lose too much and the points are few enough to try."""
    related = [f for f in facts if not f.buffers and f.variables & index.variables]
    variables = list(index.variables.union(*(fact.variables for fact in related)))
    if index.buffers or math.prod(var.extent for var in variables) > _MOST_POINTS_TRIED:
        return None
    values, reached = np.broadcast_arrays(*index_values(variables, index, build.all_of(related)))
    return (int(values[reached].min()), int(values[reached].max())) if reached.any() else (0, -1)
