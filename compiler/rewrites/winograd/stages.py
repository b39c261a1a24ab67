"""The stages that compute a convolution by Winograd's algorithm."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Expr, Var, const
from tunewright.compiler.rewrites.product import BySide, Product
from tunewright.compiler.rewrites.winograd.convolution import Convolution
from tunewright.compiler.rewrites.winograd.guard import Guard
from tunewright.compiler.rewrites.winograd.matrices import Matrix, combination
from tunewright.compiler.rewrites.winograd.tiling import Tiling


class Transform(NamedTuple):
    """A square times a small matrix on each side: first down its columns, then along its rows."""

    first: Formula
    second: Formula
    down: Var  # the rows of the first matrix, whose loop must be unrolled in `first`
    read_along: Var  # the other axis of the square in `first`
    along: Var  # the rows of the second matrix, whose loop must be unrolled in `second`


class Stages(NamedTuple):
    tiling: Tiling
    image: Transform
    filters: Transform
    product: Product
    core: Formula  # the product's sums
    result: Transform
    guard: Guard
    host: Formula  # the convolution's own stage, left with its epilogue

    @property
    def definitions(self) -> list[Formula]:
        return [
            self.tiling.packed, self.filters.first, self.filters.second, *self.guard.of_filters,
            self.tiling.padded, *self.guard.of_image, self.image.first, self.image.second,
            self.core, self.result.first, self.result.second, self.host,
        ]  # fmt: skip


def winograd_stages(convolution: Convolution, tile_size: int, panel: int) -> Stages:
    tiling = Tiling(convolution, tile_size, panel)
    image = _image_transform(tiling)
    filters = _filter_transform(tiling)
    product = _pointwise_product(tiling, image.second, filters.second)
    core = product.formula(tiling.name("core"), convolution.output_channel)
    guard = Guard.of(tiling)
    result = _output_transform(tiling, core, guard)
    tiles = result.second
    total = build.load(tiles.buffer, (tiling.digits[axis].value for axis in tiles.axes))
    host = convolution.contraction.with_total(total)
    return Stages(tiling, image, filters, product, core, result, guard, host)


def _image_transform(tiling: Tiling) -> Transform:
    *plane, _, _, channel = tiling.padded.axes
    down, along = tiling.points
    vertical, horizontal = tiling.matrices
    axes = (*plane, *tiling.tiles, down, along, channel)

    def pixel(row: Expr) -> Expr:
        return tiling.pixel([*plane, *tiling.within_tile([row, along]), channel])

    first = tiling.stage("rows", axes, _times(vertical.inputs, down, pixel))
    second = tiling.stage("image", axes, _times(horizontal.inputs, along, _reader(first, along)))
    return Transform(first, second, down, along, along)


def _filter_transform(tiling: Tiling) -> Transform:
    packed = tiling.packed
    *outer, tap_y, tap_x, lane = packed.axes
    down, along = tiling.points
    vertical, horizontal = tiling.matrices
    tall = _times(vertical.filters, down, _reader(packed, tap_y))
    first = tiling.stage("tall", (*outer, down, tap_x, lane), tall)
    square = _times(horizontal.filters, along, _reader(first, tap_x))
    second = tiling.stage("filters", (down, along, *outer, lane), square)
    return Transform(first, second, down, tap_x, along)


def _pointwise_product(tiling: Tiling, image: Formula, filters: Formula) -> Product:
    convolution = tiling.convolution
    channel = convolution.output_channel
    in_image = (*tiling.plane, *tiling.tiles, *tiling.points, convolution.input_channel)
    panel, lane = tiling.in_panels()
    in_filters = (*tiling.points, panel, *convolution.depth, lane)
    axes = (*convolution.outer_axes, *tiling.tiles, *tiling.points, channel)
    operands = BySide(build.load(image.buffer, in_image), build.load(filters.buffer, in_filters))
    return Product(axes, tuple(convolution.depth), operands)


def _output_transform(tiling: Tiling, core: Formula, guard: Guard) -> Transform:
    outer = tiling.convolution.outer_axes
    channel = tiling.convolution.output_channel
    tile_y, tile_x = tiling.tiles
    point_y, point_x = tiling.points
    down, along = tiling.offsets
    vertical, horizontal = tiling.matrices
    wide = _times(vertical.outputs, down, _reader(core, point_y))
    first = tiling.stage("wide", (*outer, tile_y, tile_x, down, point_x, channel), wide)
    square = guard.checked(_times(horizontal.outputs, along, _reader(first, point_x)))
    second = tiling.stage("tiles", (*outer, tile_y, down, tile_x, along, channel), square)
    return Transform(first, second, down, point_x, along)


def _reader(formula: Formula, axis: Var) -> Callable[[Expr], Expr]:
    """Reads the formula at its own axes, but for a given index along this one."""

    def read(index: Expr) -> Expr:
        indices: Sequence[Expr] = [index if other is axis else other for other in formula.axes]
        return build.load(formula.buffer, indices)

    return read


def _times(matrix: Matrix, row: Var, read: Callable[[Expr], Expr]) -> Expr:
    """That row of the matrix, times the vector of `read(0)`, `read(1)`, ..."""
    values = [read(const(n)) for n in range(len(matrix[0]))]
    *earlier, result = (combination(coefficients, values) for coefficients in matrix)
    for number, value in reversed(list(enumerate(earlier))):
        result = build.select(affine.below(row, number + 1), value, result)
    return result
