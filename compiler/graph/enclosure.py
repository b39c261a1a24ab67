"""For each element of a formula, the interval that holds what any honest kernel gives.

Kernels round as the formula is written, except in sums, products and elementary functions. The
errors of those are carried through everything that follows.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tunewright.compiler.graph import intervals
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.graph.interpreter import Grid, pieces, summed_product
from tunewright.compiler.graph.intervals import Intervals
from tunewright.compiler.ir import reducers
from tunewright.compiler.ir.dtypes import F32, F64, INTEGER_RANGES, Array
from tunewright.compiler.ir.expr import Buffer, Expr, Op
from tunewright.compiler.ir.recursion import recursive

# Of the size of a sum's terms. It is the worst that one of the blocks of a long sum can lose.
SUM_EPSILONS = 256


@recursive
def enclose(
    formula: Formula, values: Mapping[Buffer, Array], bounds: Mapping[Buffer, Intervals]
) -> tuple[Array, Intervals]:
    """The formula's tensor and its intervals, from those of the buffers that it reads."""
    result, low, high = (np.empty(formula.buffer.shape, formula.buffer.dtype) for _ in range(3))
    is_exact = True
    for piece in pieces(formula, values):
        grid = Grid(piece.ranges, values)
        with np.errstate(all="ignore"):
            piece.store(grid.value(piece.formula.body), result)
            found = _Enclosure(grid, bounds).of(piece.formula.body)
        is_exact &= found.is_exact
        piece.store(found.low, low)
        piece.store(found.high, high)
    return result, Intervals.exactly(result) if is_exact else Intervals(low, high)


class _Enclosure:
    def __init__(self, grid: Grid, bounds: Mapping[Buffer, Intervals]) -> None:
        self._grid = grid
        self._bounds = bounds
        self._known: dict[Expr, Intervals] = {}

    def of(self, expr: Expr) -> Intervals:
        if expr not in self._known:
            if expr.op is Op.LOAD:
                self._known[expr] = self._load(expr)
            elif expr.op is Op.REDUCE:
                self._known[expr] = self._reduce(expr)
            else:
                operands = [self.of(arg) for arg in expr.args]
                self._known[expr] = intervals.operate(expr, self._grid.value(expr), operands)
        return self._known[expr]

    def _load(self, expr: Expr) -> Intervals:
        source = self._bounds[expr.buffer]
        doubtful = [self.of(index) for index in expr.args if not self.of(index).is_exact]
        if source.is_exact and not doubtful:
            return Intervals.exactly(self._grid.value(expr))
        found = Intervals(*(self._grid.load(expr, end) for end in source))
        for index in doubtful:
            found = found.unbounded_where(index.uncertain)
        return found

    def _reduce(self, expr: Expr) -> Intervals:
        reducer = expr.reducer
        term = expr.args[0]
        rounds = term.dtype.kind == "f" and reducer in (reducers.SUM, reducers.PROD)
        product = summed_product(expr)
        if not rounds and all(self.of(x).is_exact for x in (product.args if product else [term])):
            return Intervals.exactly(self._grid.value(expr))
        if rounds and product:
            return self._sum_of_products(expr, product)
        shape = self._grid.shape(expr.variables.union(expr.axes))
        ends = self.of(term)
        low = np.broadcast_to(ends.low, shape)
        terms = Intervals(low, low if ends.is_exact else np.broadcast_to(ends.high, shape))
        axes = self._grid.axes_of(expr)
        if rounds:
            found = (self._sum if reducer is reducers.SUM else self._product)(expr, terms)
        elif expr.member:
            found = self._position(expr, terms)
        else:
            found = self._exact_fold(expr, terms)
        if terms.is_exact or term.dtype.kind == "b":
            return found
        return found.unbounded_where(terms.unbounded.any(axes, keepdims=True))

    def _sum(self, expr: Expr, terms: Intervals) -> Intervals:
        axes = self._grid.axes_of(expr)
        limits = np.finfo(expr.dtype)
        size = np.abs(terms.low).sum(axes, F64, keepdims=True)
        width: Any = 0
        if not terms.is_exact:
            width = (terms.high - terms.low).sum(axes, F64, keepdims=True)
        size += width
        # In some order, a partial sum might overflow.
        radius = np.where(size < limits.max, width + SUM_EPSILONS * limits.eps * size, np.inf)
        return Intervals.around(self._grid.value(expr).astype(F64), radius, expr.dtype)

    def _sum_of_products(self, expr: Expr, product: Expr) -> Intervals:
        """Its size is the product of the factors' norms, since Winograd's algorithm mixes terms."""
        limits = np.finfo(expr.dtype)
        values = [self._grid.value(factor) for factor in product.args]
        bounds = [self.of(factor) for factor in product.args]
        norms = [self._norm(expr, value) for value in values]
        errors = [
            0 if bound.is_exact else self._norm(expr, bound.radius_from(value))
            for value, bound in zip(values, bounds)
        ]
        size = (norms[0] + errors[0]) * (norms[1] + errors[1])
        inherited = errors[0] * (norms[1] + errors[1]) + norms[0] * errors[1]
        steps = math.prod(axis.extent for axis in expr.axes)
        underflow = steps * float(limits.smallest_subnormal)
        radius = inherited + SUM_EPSILONS * limits.eps * size + underflow
        total = self._grid.value(expr)
        if not total.all():
            are_nonzero = [
                np.broadcast_to((x.low != 0) | (x.high != 0), self._grid.shape(factor.variables))
                for x, factor in zip(bounds, product.args)
            ]
            terms = self._grid.contract(expr, product, [x.astype(F32) for x in are_nonzero])
            radius = np.where(terms == 0, 0, radius)
        radius = np.where(size < limits.max, radius, np.inf)
        return Intervals.around(total.astype(F64), radius, expr.dtype)

    def _norm(self, reduce: Expr, values: Array) -> Array:
        axes = self._grid.axes_of(reduce)
        steps = math.prod(axis.extent for axis in reduce.axes)
        repeats = steps / math.prod(values.shape[axis] for axis in axes)
        scale: Any = 1.0
        if values.dtype == F64:  # whose squares may underflow
            scale = np.abs(values).max(axes, keepdims=True, initial=np.finfo(F64).smallest_normal)
            values = values / scale
        squares = np.square(values, dtype=F64).sum(axes, keepdims=True)
        norm: Array = scale * np.sqrt(repeats * squares)
        return norm

    def _product(self, expr: Expr, terms: Intervals) -> Intervals:
        axes = self._grid.axes_of(expr)
        limits = np.finfo(expr.dtype)
        sizes = np.abs(terms.low).astype(F64)
        exponents = np.log2(np.where(sizes == 0, 1, sizes))
        # In some order, a partial product might overflow or underflow.
        highest = np.maximum(exponents, 0).sum(axes, keepdims=True)
        lowest = np.minimum(exponents, 0).sum(axes, keepdims=True)
        is_in_range = (highest < limits.maxexp - 1) & (lowest > limits.minexp + 1)
        widths = np.where(terms.uncertain, (terms.high - terms.low) / sizes, 0)
        relative = np.expm1(2 * (widths + limits.eps).sum(axes, F64, keepdims=True))
        total = self._grid.value(expr).astype(F64)
        radius = np.where(is_in_range, np.abs(total) * relative, np.inf)
        return Intervals.around(total, radius, expr.dtype)

    def _exact_fold(self, expr: Expr, terms: Intervals) -> Intervals:
        """A maximum or a minimum, or a sum or a product of integers."""
        axes = self._grid.axes_of(expr)
        reducer = expr.reducer
        if reducer not in (reducers.SUM, reducers.PROD):
            fold = np.max if reducer in (reducers.MAX, reducers.ARGMAX) else np.min
            return Intervals(*(fold(end, axes, keepdims=True) for end in terms))
        total = self._grid.value(expr)
        width = (terms.high.astype(F64) - terms.low).sum(axes, keepdims=True)
        least, greatest = INTEGER_RANGES[expr.dtype]
        may_wrap = (total - width < least) | (total + width > greatest)
        found = Intervals(*(end.sum(axes, expr.dtype, keepdims=True) for end in terms))
        if reducer is reducers.PROD:
            return Intervals(total, total.copy()).unbounded_where(width > 0)
        return found.unbounded_where(may_wrap & (width > 0))

    def _position(self, expr: Expr, terms: Intervals) -> Intervals:
        """From the first to the last of the terms that may be the best."""
        axes = self._grid.axes_of(expr)
        if expr.reducer is reducers.ARGMAX:
            may_win = terms.high >= terms.low.max(axes, keepdims=True)
        else:
            may_win = terms.low <= terms.high.min(axes, keepdims=True)
        positions = np.where(may_win, self._grid.value(expr.args[1]), self._grid.value(expr))
        return Intervals(positions.min(axes, keepdims=True), positions.max(axes, keepdims=True))
