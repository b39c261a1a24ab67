"""The small matrices of Winograd's algorithm, and products with them as expressions."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, Self, TypeAlias

from tunewright.compiler.ir import build
from tunewright.compiler.ir.expr import Expr, Op, const

Matrix: TypeAlias = list[list[Fraction]]

# By their number, which counts infinity. Pairs that are nearly reciprocal lose least, and more
# points would lose too much.
POINTS: dict[int, list[float]] = {
    3: [0, 1],
    4: [0, 1, -1],
    5: [0, 1, -1, 1 / 2],
    6: [0, 5 / 8, -5 / 8, 3 / 2, -3 / 2],
}


class _Term(NamedTuple):
    coefficient: Fraction
    value: Expr


class Matrices(NamedTuple):
    """Those of one axis: outputs @ ((filters @ w) * (inputs @ x)) is the correlation of x and w."""

    inputs: Matrix
    filters: Matrix
    outputs: Matrix

    @classmethod
    def of(cls, tile: int, taps: int) -> Self:
        count = tile + taps - 1
        points = [Fraction(point) for point in POINTS[count]]
        inputs = []
        scales = []
        for point in points:
            others = [other for other in points if other != point]
            inputs.append(_polynomial_with_roots(others, count))
            scales.append(math.prod(point - other for other in others))
        inputs.append(_polynomial_with_roots(points, count))
        scales.append(1)
        filters = [
            [value / scale for value in row] for row, scale in zip(_powers(points, taps), scales)
        ]
        outputs = [list(column) for column in zip(*_powers(points, tile))]
        return cls(inputs, filters, outputs)

    @property
    def growth(self) -> float:
        """How many times larger than max|x| * sum|w| the terms of an output can be, in all."""
        at_points = [
            max(map(abs, filter_row)) * sum(map(abs, input_row))
            for filter_row, input_row in zip(self.filters, self.inputs)
        ]
        at_outputs = [
            sum(abs(weight) * size for weight, size in zip(row, at_points)) for row in self.outputs
        ]
        return float(max(at_outputs))


def combination(coefficients: Sequence[Fraction], values: Sequence[Expr]) -> Expr:
    """Written so that the rows for the points p and -p share their work, as do such columns."""
    terms = list(map(_Term, coefficients, values))
    for odd in range(1, len(terms) - 1, 2):
        first, second = terms[odd : odd + 2]
        if first.coefficient and abs(first.coefficient) == abs(second.coefficient):
            op = Op.ADD if first.coefficient == second.coefficient else Op.SUB
            terms[odd] = first._replace(value=build.apply(op, first.value, second.value))
            terms[odd + 1] = second._replace(coefficient=Fraction(0))
    halves = [_weighted_sum(terms[0::2]), _weighted_sum(terms[1::2])]
    scale, total = _weighted_sum(halves)
    return total if scale == 1 else build.apply(Op.MUL, total, const(float(scale), total.dtype))


def _weighted_sum(terms: Sequence[_Term]) -> _Term:
    """The sum, as a factor times an expression that starts with a bare term."""
    used = [term for term in terms if term.coefficient]
    if not used:
        return terms[0]
    first, *rest = sorted(used, key=lambda term: term.coefficient != 1)
    total = first.value
    for term in rest:
        ratio = term.coefficient / first.coefficient
        if abs(ratio) == 1:
            total = build.apply(Op.ADD if ratio == 1 else Op.SUB, total, term.value)
        else:
            total = build.apply(Op.FMA, term.value, const(float(ratio), term.value.dtype), total)
    return _Term(first.coefficient, total)


def _polynomial_with_roots(roots: Sequence[Fraction], length: int) -> list[Fraction]:
    """Its coefficients, the constant first."""
    zero = Fraction(0)
    coefficients = [Fraction(1)]
    for root in roots:
        raised = [zero, *coefficients]
        coefficients = [low - root * high for low, high in zip(raised, [*coefficients, zero])]
    return coefficients + [zero] * (length - len(coefficients))


def _powers(points: Sequence[Fraction], terms: int) -> Matrix:
    """A row for each point, and last for infinity, where only the highest power counts."""
    finite = [[point**n for n in range(terms)] for point in points]
    infinite = [Fraction(0)] * (terms - 1) + [Fraction(1)]
    return [*finite, infinite]
