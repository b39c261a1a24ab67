"""Formulas evaluated with NumPy, with float sums in float64.

It shares nothing with lowering or code generation, so it is what kernels are checked against.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.graph.intervals import FUNCTION_EPSILONS
from tunewright.compiler.ir import affine, build, meaning, reducers
from tunewright.compiler.ir.dtypes import F64, Array
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var, const, walk
from tunewright.compiler.ir.recursion import recursive

_MOST_POINTS_AT_ONCE = 2**22
_EXACT_IN_FLOAT64 = 2**53
_EINSUM_LABELS = 52
_MOST_PHASES = 4
_SUM_EPSILONS = 1e-5 / float(np.finfo(np.float32).eps)  # of the size of the terms
_FOLDS: dict[reducers.Reducer, np.ufunc] = {
    reducers.SUM: np.add,
    reducers.PROD: np.multiply,
    reducers.MAX: np.maximum,
    reducers.MIN: np.minimum,
    reducers.ARGMAX: np.maximum,
    reducers.ARGMIN: np.minimum,
}


@recursive
def evaluate(formula: Formula, arrays: Mapping[Buffer, Array], nudges: bool = False) -> Array:
    """The formula's tensor.

    `nudges` moves each float sum, product and elementary function by as much as a kernel may be
    off, up or down at random. That shows how far honest rounding can move the result.
    """
    result = np.empty(formula.buffer.shape, formula.buffer.dtype)
    for piece in pieces(formula, arrays):
        with np.errstate(all="ignore"):
            piece.store(Grid(piece.ranges, arrays, nudges).value(piece.formula.body), result)
    return result


class Piece(NamedTuple):
    """A box of a formula's points that is small enough to work out at once."""

    formula: Formula
    ranges: dict[Var, range]
    phases: tuple[tuple[slice, ...], ...] = ()  # where the formula's own tensor lies in the result

    def store(self, values: Array, result: Array) -> None:
        for phase in self.phases:
            result = result[phase]
        spans = (self.ranges[axis] for axis in self.formula.axes)
        box = tuple(slice(span.start, span.stop) for span in spans)
        result[box] = values.reshape(values.shape[: len(box)])


def pieces(formula: Formula, arrays: Mapping[Buffer, Array]) -> Iterator[Piece]:
    if phases := _phases(formula):
        for place, phase in phases:
            for piece in pieces(phase, arrays):
                yield piece._replace(phases=(place, *piece.phases))
        return
    formula = _with_guard_on_factors(formula, arrays)
    spans = {e.variables for e in walk(formula.body) if e is not summed_product(formula.reduction)}
    pending = [{var: range(var.extent) for var in (*formula.axes, *formula.reduce_axes)}]
    while pending and formula.buffer.size:
        ranges = pending.pop()
        widest = max(spans, key=lambda span: math.prod(len(ranges[var]) for var in span))
        divisible = [var for var in formula.axes if var in widest and len(ranges[var]) > 1]
        if divisible and math.prod(len(ranges[var]) for var in widest) > _MOST_POINTS_AT_ONCE:
            var = max(divisible, key=lambda var: len(ranges[var]))
            half = len(ranges[var]) // 2
            pending += [ranges | {var: ranges[var][:half]}, ranges | {var: ranges[var][half:]}]
        else:
            yield Piece(formula, ranges)


@recursive
def index_values(variables: Sequence[Var], *expressions: Expr) -> list[Array]:
    """Expressions that read no memory, at every point, with an array axis for each variable."""
    grid = Grid({var: range(var.extent) for var in variables}, {}, False)
    return [grid.value(expr) for expr in expressions]


def _phases(formula: Formula) -> list[tuple[tuple[slice, ...], Formula]]:
    """A sum whose factors both follow `i % n` is a plain product for each value of that."""
    periods = {
        expr.variables: expr.divisor
        for expr in walk(*formula.reduction.args if formula.reduction else ())
        if expr.op is Op.MOD and expr.divisor <= _MOST_PHASES
    }
    for position, axis in enumerate(formula.axes):
        if (period := periods.get(frozenset([axis]), axis.extent)) < axis.extent:
            phases = []
            for first in range(period):
                step = Var(axis.name, len(range(first, axis.extent, period)))
                axes = tuple(step if other is axis else other for other in formula.axes)
                body = build.substitute(
                    formula.body, {axis: affine.linear([(step, period)], first)}
                )
                buffer = Buffer("phase", tuple(other.extent for other in axes), body.dtype)
                phases.append(
                    (
                        (slice(None),) * position + (slice(first, None, period),),
                        Formula(buffer, axes, body),
                    )
                )
            return phases
    return []


def _with_guard_on_factors(formula: Formula, arrays: Mapping[Buffer, Array]) -> Formula:
    """`where(c, a * b, 0)` is a product of guarded factors, as long as none is infinite."""
    reduce = formula.reduction
    if (
        not reduce
        or reduce.reducer is not reducers.SUM
        or (term := reduce.args[0]).op is not Op.SELECT
    ):
        return formula
    condition, product, otherwise = term.args
    if (
        product.op is not Op.MUL
        or otherwise is not const(0, term.dtype)
        or any(x.op is not Op.LOAD for x in product.args)
    ):
        return formula
    if not all(np.isfinite(arrays[buffer]).all() for buffer in product.buffers):
        return formula
    tests = build.conjuncts(condition)
    second = [test for test in tests if not test.variables <= product.args[0].variables]
    guards = build.all_of(test for test in tests if test not in second), build.all_of(second)
    factors = (
        build.select(guard, factor, otherwise) for guard, factor in zip(guards, product.args)
    )
    return formula.rewritten(build.replacer({term: build.apply(Op.MUL, *factors)}))


def summed_product(reduce: Expr | None) -> Expr | None:
    """The term of a sum of products, which can be summed without being written out."""
    if reduce and reduce.reducer is reducers.SUM and reduce.args[0].op is Op.MUL:
        term = reduce.args[0]
        if term.variables >= set(reduce.axes) and len(term.variables) < _EINSUM_LABELS:
            return term
    return None


class Grid:
    """Values over a box of points. Each variable has an array axis, of length 1 where unused."""

    def __init__(
        self, ranges: dict[Var, range], arrays: Mapping[Buffer, Array], nudges: bool = False
    ) -> None:
        self._ranges = ranges
        self._arrays = arrays
        self._nudges = nudges
        self._axes = {var: axis for axis, var in enumerate(ranges)}
        self._unit = (1,) * len(ranges)
        self._known: dict[Expr, Array] = {}

    def value(self, expr: Expr) -> Array:
        if expr not in self._known:
            self._known[expr] = np.asarray(self._evaluate(expr), expr.dtype)
        return self._known[expr]

    def _evaluate(self, expr: Expr) -> Any:
        if isinstance(expr, Var):
            span = self._ranges[expr]
            return np.arange(span.start, span.stop).reshape(self.shape({expr}))
        if expr.op is Op.REDUCE:
            return self._reduce(expr)
        if expr.op is Op.LOAD:
            return self.load(expr, self._arrays[expr.buffer])
        operands = [self.value(arg) for arg in expr.args]
        if expr.op is Op.CONST:
            return np.full(self._unit, expr.value, expr.dtype)
        value = meaning.compute(expr.op, expr.dtype, expr.attribute, *operands)
        is_approximate = expr.op is Op.CALL and expr.dtype.kind == "f"
        return self._nudged(expr, value, lambda: 0, FUNCTION_EPSILONS) if is_approximate else value

    def shape(self, variables: frozenset[Var] | set[Var]) -> tuple[int, ...]:
        return tuple(len(span) if var in variables else 1 for var, span in self._ranges.items())

    def load(self, expr: Expr, array: Array) -> Array:
        """What a load reads, from this array in place of its buffer."""
        if not array.size or not expr.args:
            return np.full(self._unit, array if array.size else 0, array.dtype)
        terms, offset = affine.terms_of(affine.flatten(expr.args, array.shape))
        if expr.is_safe and all(isinstance(atom, Var) for atom in terms):
            start = offset + sum(terms.get(var, 0) * r.start for var, r in self._ranges.items())
            strides = [terms.get(var, 0) * array.itemsize for var in self._ranges]
            first = np.ravel(array)[start:]
            return as_strided(first, self.shape(expr.variables), strides, writeable=False)
        # A read outside the array belongs to a branch that is not taken, so any value will do.
        indices = (np.clip(self.value(i), 0, n - 1) for i, n in zip(expr.args, array.shape))
        gathered: Array = array[tuple(indices)]
        return gathered

    def axes_of(self, reduce: Expr) -> tuple[int, ...]:
        """The array axes that a reduction runs along."""
        return tuple(self._axes[var] for var in reduce.axes)

    def spread(self, expr: Expr, variables: frozenset[Var]) -> Array:
        return np.broadcast_to(self.value(expr), self.shape(variables))

    def _reduce(self, expr: Expr) -> Any:
        reducer, term = expr.reducer, expr.args[0]
        axes = self.axes_of(expr)
        is_float = term.dtype.kind == "f"
        if product := summed_product(expr):
            factors = [self.spread(factor, factor.variables) for factor in product.args]
            steps = math.prod(var.extent for var in expr.axes)
            largest = math.prod(max(map(abs, factor.range)) for factor in product.args)
            if is_float or steps * largest < _EXACT_IN_FLOAT64:  # BLAS is far faster on floats
                factors = [factor.astype(F64) for factor in factors]
            total = self.contract(expr, product, factors)
            if not is_float:
                return total.astype(np.int64) if total.dtype == F64 else total
            return self._nudged(
                expr, total, lambda: self.contract(expr, product, [f * f for f in factors])
            )
        terms = self.spread(term, expr.variables.union(expr.axes))
        wide = F64 if is_float else term.dtype
        total = _FOLDS[reducer].reduce(terms, axes, wide, keepdims=True)
        if expr.member:
            best = (terms == total) | (terms != terms)
            (_, nowhere) = reducer.identity(expr.args)
            return np.where(best, self.value(expr.args[1]), nowhere.value).min(axes, keepdims=True)
        if is_float and reducer is reducers.SUM:
            return self._nudged(
                expr, total, lambda: np.square(terms, dtype=F64).sum(axes, keepdims=True)
            )
        if is_float and reducer is reducers.PROD:
            return self._nudged(expr, total, lambda: 0, 2 * math.sqrt(terms.size / total.size))
        return total

    def contract(self, expr: Expr, product: Expr, factors: list[Array]) -> Array:
        labels = {var: n for n, var in enumerate(v for v in self._ranges if v in product.variables)}
        arguments: list[Any] = []
        for factor, values in zip(product.args, factors):
            own = [var for var in labels if var in factor.variables]
            arguments += [
                values.reshape([len(self._ranges[v]) for v in own]),
                [labels[v] for v in own],
            ]
        kept = [label for var, label in labels.items() if var in expr.variables]
        return np.reshape(np.einsum(*arguments, kept, optimize=True), self.shape(expr.variables))

    def _nudged(
        self, expr: Expr, total: Any, squares: Callable[[], Any], epsilons: float = _SUM_EPSILONS
    ) -> Any:
        if not self._nudges:
            return total
        signs = np.random.default_rng(0).integers(0, 2, total.shape, np.int8) * 2 - 1
        size = np.maximum(np.sqrt(squares()), np.abs(total))
        return total + signs * np.where(np.isfinite(size), size, 0) * (
            epsilons * float(np.finfo(expr.dtype).eps)
        )
