"""Arrays of intervals, and each operation on them.

An interval holds every value that an honest kernel may give. Both ends are NaN where only NaN will
do, and a dtype's whole range stands for any value at all, NaN included.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tunewright.compiler.ir import meaning
from tunewright.compiler.ir.dtypes import BOOL, F64, Array, DType, extremes
from tunewright.compiler.ir.expr import Expr, Op

FUNCTION_EPSILONS = 4  # how far an elementary function may be off

# Of floats and booleans: those whose extremes lie at the corners of their operands' intervals.
_MONOTONE = {
    Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.NEG, Op.MIN, Op.MAX, Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC,
    Op.ROUND, Op.LT, Op.LE, Op.AND, Op.OR, Op.XOR, Op.CAST, "erf", "exp", "log", "sigmoid", "tanh",
}  # fmt: skip
# Those that are so as long as these operands keep their sign.
_MONOTONE_BESIDE_ZERO = {Op.DIV: [1], Op.COPYSIGN: [1], "atan2": [0, 1], "pow": [0]}


class Intervals(NamedTuple):
    low: Array
    high: Array

    @classmethod
    def exactly(cls, values: Array) -> Self:
        return cls(values, values)

    @classmethod
    def around(cls, centre: Array, radius: Any, dtype: DType) -> Self:
        """Rounded to the dtype. A radius that is not finite allows anything."""
        ends = (np.asarray(end).astype(dtype) for end in (centre - radius, centre + radius))
        return cls(*ends).unbounded_where(~np.isfinite(radius))

    @property
    def is_exact(self) -> bool:
        """Whether it was made from values that every kernel must give, bit for bit."""
        return self.low is self.high

    @property
    def uncertain(self) -> Any:
        return np.False_ if self.is_exact else self.low < self.high

    @property
    def unbounded(self) -> Any:
        if self.is_exact:
            return np.False_
        least, greatest = extremes(self.low.dtype)
        return (self.low == least) & (self.high == greatest)

    @property
    def holds_zero(self) -> Any:
        return np.False_ if self.is_exact else (self.low <= 0) & (self.high >= 0)

    def radius_from(self, centre: Array) -> Any:
        """In float64."""
        return np.maximum(self.high.astype(F64) - centre, centre - self.low.astype(F64))

    def contain(self, values: Array) -> Array:
        inside: Array = (self.low <= values) & (values <= self.high)
        if inside.all():
            return inside
        both_nan = np.isnan(values) & np.isnan(self.low)
        return np.asarray(inside | both_nan | self.unbounded)

    def unbounded_where(self, condition: Any) -> Self:
        if not np.any(condition):
            return self
        least, greatest = (np.array(end, self.low.dtype) for end in extremes(self.low.dtype))
        low = np.where(condition, least, self.low)
        return type(self)(low, np.where(condition, greatest, self.high))


def operate(expr: Expr, value: Array, operands: Sequence[Intervals]) -> Intervals:
    """For an elementwise node, whose value at the operands' own values is given."""
    is_exact = all(operand.is_exact for operand in operands)
    found = Intervals.exactly(value) if is_exact else _propagated(expr, value, operands)
    return _widened(found) if expr.op is Op.CALL and expr.dtype.kind == "f" else found


def _propagated(expr: Expr, value: Array, operands: Sequence[Intervals]) -> Intervals:
    if expr.op is Op.SELECT:
        return _at_corners(expr, operands)
    function = expr.function if expr.op is Op.CALL else expr.op
    dtype = expr.args[0].dtype
    may_wrap = dtype.kind in "iu" and not _keeps_integers_in_order(expr)
    if function in _MONOTONE and not may_wrap:
        found = _at_corners(expr, operands)
    elif function in _MONOTONE_BESIDE_ZERO and not may_wrap:
        turns = _any(operands[n].holds_zero for n in _MONOTONE_BESIDE_ZERO[function])
        found = _at_corners(expr, operands).unbounded_where(turns)
    elif function is Op.ABS and not may_wrap:
        low, high = _at_corners(expr, operands)
        found = Intervals(np.where(operands[0].holds_zero, 0, low), high)
    elif function is Op.REM and not may_wrap:
        corners = itertools.product(*operands)
        first, *others = (np.trunc(a.astype(F64) / b) for a, b in corners)
        found = _at_corners(expr, operands).unbounded_where(_any(x != first for x in others))
    elif function in ("sin", "cos"):  # their slope is 1 at most
        width = operands[0].high.astype(F64) - operands[0].low
        found = Intervals.around(value.astype(F64), width, dtype)
    else:
        may_change = _any(operand.uncertain for operand in operands)
        if function in (Op.EQ, Op.NE):
            first, second = operands
            may_change = may_change & (first.low <= second.high) & (second.low <= first.high)
        found = Intervals(value, value.copy()).unbounded_where(may_change)
    return found.unbounded_where(dtype != BOOL and _any(x.unbounded for x in operands))


def _keeps_integers_in_order(expr: Expr) -> bool:
    if expr.op is Op.CAST:
        return bool(np.can_cast(expr.args[0].dtype, expr.dtype)) or expr.dtype.kind == "f"
    return expr.op in (Op.MIN, Op.MAX, Op.LT, Op.LE)


def _at_corners(expr: Expr, operands: Sequence[Intervals]) -> Intervals:
    ends = [[operand.low] if operand.is_exact else operand for operand in operands]
    corners = [
        meaning.compute(expr.op, expr.dtype, expr.attribute, *corner)
        for corner in itertools.product(*ends)
    ]
    low = np.asarray(functools.reduce(np.minimum, corners))
    found = Intervals(low, np.asarray(functools.reduce(np.maximum, corners)))
    if expr.dtype.kind != "f" or not np.isnan(low).any():
        return found
    some_are_numbers = _any(~np.isnan(corner) for corner in corners)
    return found.unbounded_where(np.isnan(low) & some_are_numbers)


def _widened(exact: Intervals) -> Intervals:
    """By an elementary function's error. An overflow may just as well be the largest number."""
    limits = np.finfo(exact.low.dtype)
    low = np.minimum(exact.low, limits.max)
    high = np.maximum(exact.high, limits.min)

    def error(end: Array) -> Any:
        return FUNCTION_EPSILONS * (np.abs(end) * limits.eps + limits.smallest_subnormal)

    return Intervals(np.asarray(low - error(low)), np.asarray(high + error(high)))


def _any(conditions: Any) -> Any:
    return functools.reduce(np.logical_or, conditions)
