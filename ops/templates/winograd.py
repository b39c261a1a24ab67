"""Winograd's convolution: fewer multiplications, for some additions before and after.

A tile of m outputs under r taps takes m + r - 1 multiplications in place of m * r. The filter and
the tile's inputs are evaluated at that many points, multiplied there, and interpolated back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

from tunewright.compiler.graph import Formula, fresh_axes
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var, const
from tunewright.compiler.schedule.stage_steps import pack
from tunewright.ops.templates.contraction import COLUMNS, ROWS, Contraction, Digit, Product, cut
from tunewright.ops.templates.padding import Source

Matrix = list[list[Fraction]]

# Besides infinity. Pairs that are nearly reciprocal lose least; more points would lose too much.
_POINTS = {3: "0 1", 4: "0 1 -1", 5: "0 1 -1 1/2", 6: "0 5/8 -5/8 3/2 -3/2"}
_FEWEST_CHANNELS = 8


class Window(NamedTuple):
    dimension: int  # of the image
    axis: Var
    tap: Var


class Transform(NamedTuple):
    """A stage that multiplies by a small matrix. Its loop over that one's rows must be unrolled."""

    formula: Formula
    row: Var
    across: Var  # the other axis of the square that is transformed


class Stages(NamedTuple):
    padded: Formula
    image: tuple[Transform, Transform]
    packed: Formula
    filters: tuple[Transform, Transform]
    product: Product
    core: Formula
    result: tuple[Transform, Transform]
    host: Formula
    digits: dict[Var, Digit]

    @property
    def definitions(self) -> list[Formula]:
        image, filters, result = (
            [t.formula for t in pair] for pair in (self.image, self.filters, self.result)
        )
        return [self.packed, *filters, self.padded, *image, self.core, *result, self.host]


@dataclass(frozen=True, eq=False)
class Winograd:
    contraction: Contraction
    source: Source
    windows: tuple[Window, Window]
    channels: int  # which dimension of the image

    @classmethod
    def of(cls, contraction: Contraction) -> Self | None:
        product = contraction.product
        source = Source.of(product.operands[ROWS])
        if (
            not (source and contraction.is_direct and product.total.dtype.kind == "f")
            or len(product.sides[COLUMNS]) != 1
        ):
            return None
        indices, windows, channels = source.load.args, [], []
        for n, index in enumerate(indices):
            terms = affine.terms_of(index)[0]
            if any(
                index.variables & other.variables for other in (*indices[:n], *indices[n + 1 :])
            ):
                continue
            axes, taps = (
                [x for x in group if terms.get(x) == 1]
                for group in (product.sides[ROWS], product.depth)
            )
            if len(terms) == 2 and axes and taps:
                windows.append(Window(n, axes[0], taps[0]))
            elif taps and index is taps[0] and taps[0].extent >= _FEWEST_CHANNELS:
                channels.append(n)
        if len(windows) < 2 or not channels or product.batch:
            return None
        return cls(contraction, source, (windows[-2], windows[-1]), channels[-1])

    @property
    def tiles(self) -> list[int]:
        """The sizes of output tile that can be used."""
        return [
            m
            for m in (2, 3, 4)
            if all(m + window.tap.extent - 1 in _POINTS for window in self.windows)
        ]

    def stages(self, tile: int, panel: int) -> Stages:
        """The filters are laid out in panels of that many output channels."""
        contraction, product, (rows, columns) = (
            self.contraction,
            self.contraction.product,
            self.windows,
        )
        name, everything = contraction.formula.name, [*product.axes, *product.depth]
        digits = {
            axis: Digit(axis) for axis in product.axes if axis not in (rows.axis, columns.axis)
        }
        (ty, i), (tx, j) = cuts = [cut(window.axis, tile, everything) for window in self.windows]
        a, b = fresh_axes(
            (Var(n, tile + w.tap.extent - 1) for n, w in zip("ab", self.windows)),
            (x.name for x in everything),
        )
        (inputs_y, filters_y, outputs_y), (inputs_x, filters_x, outputs_x) = (
            _matrices(tile, w.tap.extent) for w in self.windows
        )

        load = self.source.load
        others = [
            n
            for n in range(len(load.args))
            if n not in (rows.dimension, columns.dimension, self.channels)
        ]
        extents = [index.range[1] - index.range[0] + 1 for index in load.args]
        for window, count, points in ((rows, ty, a), (columns, tx, b)):
            extents[window.dimension] = (count.extent - 1) * tile + points.extent
        padded, indices = self.source.copy(
            f"{name}.padded", [*others, rows.dimension, columns.dimension, self.channels], extents
        )
        *lead, _, _, c = padded.axes

        def pixel(n: Expr) -> Expr:
            y, x = affine.linear([(ty, tile), (n, 1)]), affine.linear([(tx, tile), (b, 1)])
            return build.replace(
                product.operands[ROWS],
                {self.source.node: build.load(padded.buffer, (*lead, y, x, c))},
            )

        half = _transform(f"{name}.rows", (*lead, ty, tx, a, b, c), a, b, inputs_y, pixel)
        image = _transform(
            f"{name}.image", (*lead, ty, tx, a, b, c), b, a, inputs_x, _along(half.formula, b)
        )

        (o,) = product.sides[COLUMNS]
        depth = tuple(k for k in product.depth if k not in (rows.tap, columns.tap))
        layout = (o.name, *(k.name for k in (*depth, rows.tap, columns.tap)), (o.name, panel))
        weights = product.operands[COLUMNS]
        packed, _ = pack(
            Formula(contraction.formula.buffer, (o, *depth, rows.tap, columns.tap), weights),
            weights.buffers,
            layout,
            f"{name}.packed",
        )
        *summed, ky, kx, lane = packed.axes
        tall = _transform(
            f"{name}.tall", (*summed, a, kx, lane), a, kx, filters_y, _along(packed, ky)
        )
        filters = _transform(
            f"{name}.filters", (a, b, *summed, lane), b, a, filters_x, _along(tall.formula, kx)
        )

        outer = [axis for axis in digits if axis is not o]
        operands = (
            build.load(
                image.formula.buffer,
                (*(indices[n] for n in others), ty, tx, a, b, indices[self.channels]),
            ),
            build.load(
                filters.formula.buffer,
                (a, b, affine.floordiv(o, panel), *depth, affine.mod(o, panel)),
            ),
        )
        pointwise = Product((*outer, ty, tx, a, b, o), depth, operands)
        core = pointwise.formula(f"{name}.core", o)
        wide = _transform(
            f"{name}.wide", (*outer, ty, tx, i, b, o), i, b, outputs_y, _along(core, a)
        )
        result = _transform(
            f"{name}.tiles", (*outer, ty, i, tx, j, o), j, i, outputs_x, _along(wide.formula, b)
        )
        digits |= cuts[0] | cuts[1]
        total = build.load(
            result.formula.buffer, (digits[axis].value for axis in result.formula.axes)
        )
        host = contraction.with_total(contraction.repaired(total))
        return Stages(
            padded,
            (half, image),
            packed,
            (tall, filters),
            pointwise,
            core,
            (wide, result),
            host,
            digits,
        )


def _matrices(outputs: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """Those that transform the inputs, the filter and the products."""
    count = outputs + taps - 1
    points = [Fraction(text) for text in _POINTS[count].split()]

    def vanishing_at(roots: Sequence[Fraction]) -> list[Fraction]:
        zero, coefficients = Fraction(0), [Fraction(1)]
        for root in roots:
            coefficients = [
                low - root * high for low, high in zip([zero, *coefficients], [*coefficients, zero])
            ]
        return coefficients + [zero] * (count - len(coefficients))

    def powers(terms: int) -> Matrix:
        return [[p**n for n in range(terms)] for p in points] + [
            [Fraction(n == terms - 1) for n in range(terms)]
        ]

    rest = [[other for other in points if other != point] for point in points]
    scales = [math.prod(point - other for other in others) for point, others in zip(points, rest)]
    filters = [[value / scale for value in row] for row, scale in zip(powers(taps), [*scales, 1])]
    return [*map(vanishing_at, [*rest, points])], filters, [*map(list, zip(*powers(outputs)))]


def _along(formula: Formula, axis: Var) -> Callable[[Expr], Expr]:
    return lambda n: build.load(
        formula.buffer, (n if other is axis else other for other in formula.axes)
    )


def _transform(
    name: str,
    axes: Sequence[Var],
    row: Var,
    across: Var,
    matrix: Matrix,
    read: Callable[[Expr], Expr],
) -> Transform:
    values = [read(const(n)) for n in range(len(matrix[0]))]
    *firsts, body = (_combination(coefficients, values) for coefficients in matrix)
    for n, value in reversed(list(enumerate(firsts))):
        body = build.select(affine.below(row, n + 1), value, body)
    buffer = Buffer(name, tuple(axis.extent for axis in axes), body.dtype)
    return Transform(Formula(buffer, tuple(axes), body), row, across)


def _combination(coefficients: Sequence[Fraction], values: Sequence[Expr]) -> Expr:
    """Written so that the rows for the points p and -p share their work, as do such columns."""
    terms = [(c, value) for c, value in zip(coefficients, values)]
    for n in range(len(terms) - 1):
        (c, value), (d, following) = terms[n : n + 2]
        if c and abs(c) == abs(d) and n % 2:
            paired = build.apply(Op.ADD if c == d else Op.SUB, value, following)
            terms[n : n + 2] = (c, paired), (Fraction(0), following)
    halves = [_weighted_sum(terms[parity::2]) for parity in range(2)]
    scale, total = _weighted_sum(halves)
    return total if scale == 1 else build.apply(Op.MUL, total, const(float(scale), total.dtype))


def _weighted_sum(terms: Sequence[tuple[Fraction, Expr]]) -> tuple[Fraction, Expr]:
    """The sum, as a factor times an expression that starts with a bare term."""
    used = [term for term in terms if term[0]] or [terms[0]]
    (scale, total), *rest = sorted(used, key=lambda term: term[0] != 1)
    for coefficient, value in rest:
        ratio = coefficient / scale
        if abs(ratio) == 1:
            total = build.apply(Op.ADD if ratio == 1 else Op.SUB, total, value)
        else:
            total = build.apply(Op.FMA, value, const(float(ratio), value.dtype), total)
    return scale, total
