"""Sums of products, seen as batches of matrix products. Convolutions are among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tunewright.compiler.analysis.accesses import has_windows, offset_of
from tunewright.compiler.caching import cached_property
from tunewright.compiler.graph.definitions import Formula, fresh_axes, unused_name
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.dtypes import F64, I32
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var, const, node, walk
from tunewright.compiler.ir.reducers import SUM, Reduction, reduce_over
from tunewright.compiler.rewrites.padding import inside, without_casts

ROWS, COLUMNS = 0, 1


class Digit(NamedTuple):
    """An axis of a product that stands for `axis // divisor` or `axis % divisor` of the result."""

    axis: Var
    divisor: int = 1
    is_low: bool = False

    @property
    def value(self) -> Expr:
        return (affine.mod if self.is_low else affine.floordiv)(self.axis, self.divisor)


@dataclass(frozen=True, eq=False)
class Product:
    """`sum(operands[0] * operands[1])` over `depth`, at each point of `axes`."""

    axes: tuple[Var, ...]
    depth: tuple[Var, ...]
    operands: tuple[Expr, Expr]
    dot_bits: int = 0  # where each operand is a word of several narrow integers

    @cached_property
    def sides(self) -> tuple[list[Var], list[Var]]:
        """The rows and the columns: the axes that only one operand depends on."""
        a, b = (operand.variables for operand in self.operands)
        return [x for x in self.axes if x in a - b], [x for x in self.axes if x in b - a]

    @cached_property
    def batch(self) -> list[Var]:
        return [axis for axis in self.axes if axis not in self.sides[ROWS] + self.sides[COLUMNS]]

    @cached_property
    def steps(self) -> int:
        return math.prod(axis.extent for axis in self.depth)

    @cached_property
    def total(self) -> Expr:
        if self.dot_bits:
            return reduce_over(SUM, (node(Op.DOT, I32, self.operands, self.dot_bits),), self.depth)
        return reduce_over(SUM, (build.apply(Op.MUL, *self.operands),), self.depth)

    def slides(self, side: int) -> bool:
        """Whether the operand's points share elements, so that packing it would multiply it."""
        operand = self.operands[side]
        return math.prod(x.extent for x in operand.variables) > 1.5 * sum(
            b.size for b in operand.buffers
        )

    def formula(self, name: str, last: Var | None) -> Formula:
        axes = tuple(sorted(self.axes, key=lambda axis: axis is last))
        return Formula(
            Buffer(name, tuple(x.extent for x in axes), self.total.dtype), axes, self.total
        )

    def in_words(self, bits: int) -> "Product | None":
        """Narrow integers along the depth, packed into words for a dot-product instruction."""
        limit = 2 ** (bits - 1)
        fits = all(
            x.dtype == I32 and -limit <= x.range[0] and x.range[1] < limit for x in self.operands
        )
        if not fits or len(self.depth) > 1 or self.slides(ROWS) or self.slides(COLUMNS):
            return None
        (axis,), count = self.depth, 32 // bits
        words = Var(axis.name, -(-axis.extent // count))

        def word(operand: Expr) -> Expr:
            result = const(0, I32)
            for n in range(count):
                at = affine.linear([(words, count)], n)
                part = build.select(
                    affine.below(at, axis.extent),
                    build.substitute(operand, {axis: at}),
                    const(0, I32),
                )
                part = build.apply(Op.AND, part, const(2 * limit - 1, I32))
                result = (
                    build.apply(Op.OR, result, build.apply(Op.SHL, part, const(n * bits, I32)))
                    if n
                    else part
                )
            return result

        return Product(self.axes, (words,), (word(self.operands[0]), word(self.operands[1])), bits)


@dataclass(frozen=True, eq=False)
class Contraction:
    """A formula whose reduction is a product, once some of its axes are cut into two digits.

    That makes a product of each group of a convolution, and of each phase of a transposed one.
    """

    formula: Formula
    reduce: Expr
    product: Product
    digits: dict[Var, Digit]  # for each axis of the product
    is_exact: bool  # otherwise it multiplies by zeros where the formula has no term at all

    @classmethod
    def of(cls, formula: Formula) -> Self | None:
        reduce = formula.reduction
        if not reduce or reduce.reducer is not SUM:
            return None
        term = _unguarded(reduce.args[0])
        if (
            term.op is not Op.MUL
            or not all(x.buffers for x in term.args)
            or term.args[0].buffers & term.args[1].buffers
        ):
            return None
        is_guarded = term is not reduce.args[0]
        digits, values = _digits(formula, term, may_overshoot=is_guarded)
        a, b = (build.substitute(operand, values) for operand in term.args)
        if is_guarded:
            a, b = _zero_outside(a), _zero_outside(b)
        product = Product(tuple(digits), formula.reduce_axes, (a, b))
        sides = sum(map(bool, product.sides))
        if sides < (2 if has_windows(formula) else 1) or not all(
            x.variables >= set(product.depth) for x in (a, b)
        ):
            return None
        return cls(formula, reduce, product, digits, not is_guarded or term.dtype.kind != "f")

    @property
    def is_direct(self) -> bool:
        """Whether the formula itself can be tiled as the product."""
        return self.product.total is self.reduce or (
            self.is_exact and self.product.axes == self.formula.axes
        )

    def with_total(self, total: Expr) -> Formula:
        return self.formula.rewritten(lambda body: build.replace(body, {self.reduce: total}))

    def reading(self, core: Formula) -> Formula:
        """The formula with its sums taken from a stage that has the product's axes."""
        total = build.load(core.buffer, (self.digits[axis].value for axis in core.axes))
        return self.with_total(total if self.is_exact else self.repaired(total))

    def repaired(self, total: Expr) -> Expr:
        """A product with zeros may spread an infinity or a NaN; such sums are redone as written."""
        axes = fresh_axes(self.product.depth)
        term = build.substitute(self.reduce.args[0], dict(zip(self.product.depth, axes)))
        direct = node(Op.FOLD, F64, (build.cast(term, F64),), Reduction(SUM, axes))
        is_finite = build.apply(Op.LT, build.apply(Op.ABS, total), const(math.inf, total.dtype))
        return build.rarely(build.negate(is_finite), build.cast(direct, total.dtype), total)


def cut(axis: Var, divisor: int, taken: Sequence[Var]) -> dict[Var, Digit]:
    names = {other.name for other in taken}
    high = Var(unused_name(f"{axis.name}_high", names), -(-axis.extent // divisor))
    low = Var(unused_name(f"{axis.name}_low", names), divisor)
    return {high: Digit(axis, divisor), low: Digit(axis, divisor, is_low=True)}


def _digits(
    formula: Formula, term: Expr, may_overshoot: bool
) -> tuple[dict[Var, Digit], dict[Var, Expr]]:
    offsets = [offset_of(load) for load in walk(term) if load.op is Op.LOAD]
    divisors = {
        next(iter(expr.variables)): expr.divisor
        for expr in walk(*offsets)
        if expr.op in (Op.FLOORDIV, Op.MOD)
        and list(affine.terms_of(expr.args[0])[0].values()) == [1]
        if len(expr.variables) == 1 and not expr.buffers
    }
    digits: dict[Var, Digit] = {}
    values: dict[Var, Expr] = {}
    for axis in formula.axes:
        if axis in divisors and (may_overshoot or axis.extent % divisors[axis] == 0):
            high, low = parts = cut(axis, divisors[axis], [*formula.axes, *formula.reduce_axes])
            values[axis] = affine.linear([(high, divisors[axis]), (low, 1)])
            digits |= parts
        else:
            digits[axis] = Digit(axis)
    return digits, values


def _unguarded(term: Expr) -> Expr:
    """`a[i] * b[j]` from `where(both are in bounds, a[i] * b[j], 0)`."""
    if term.op is Op.SELECT and term.args[1].op is Op.MUL and term.args[2] is const(0, term.dtype):
        condition, product, _ = term.args
        factors = [without_casts(factor) for factor in product.args]
        if all(factor.op is Op.LOAD for factor in factors):
            bounds = build.all_of(map(inside, factors))
            if set(build.conjuncts(condition)) == set(build.conjuncts(bounds)):
                return product
    return term


def _zero_outside(operand: Expr) -> Expr:
    load = without_casts(operand)
    return build.replace(operand, {load: build.select(inside(load), load, const(0, load.dtype))})
