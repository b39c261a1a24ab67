"""A convolution cut into square tiles, over copies of its image and its filters."""

from collections.abc import Sequence

from tunewright.compiler.graph.definitions import Formula, fresh_axes
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Buffer, Expr, Var
from tunewright.compiler.rewrites.contraction import COLUMNS, ROWS, Digit, cut
from tunewright.compiler.rewrites.winograd.convolution import Convolution
from tunewright.compiler.rewrites.winograd.matrices import Matrices
from tunewright.compiler.schedule.stage_steps import pack


class Tiling:
    """Each pair has the vertical first."""

    def __init__(self, convolution: Convolution, size: int, panel: int) -> None:
        """The filters are laid out in panels of that many output channels."""
        self.convolution = convolution
        self.size = size
        self.panel = panel
        product = convolution.contraction.product
        windows = convolution.windows
        taken = [*product.axes, *product.depth]
        vertical, horizontal = (cut(window.axis, size, taken) for window in windows)
        # Which tile, and which of its outputs.
        self.tiles, self.offsets = zip(vertical, horizontal)
        whole = [axis for axis in product.axes if all(axis is not w.axis for w in windows)]
        self.digits = {axis: Digit(axis) for axis in whole} | vertical | horizontal
        points = (Var(name, size + w.tap.extent - 1) for name, w in zip("ab", windows))
        self.points = fresh_axes(points, (axis.name for axis in taken))
        self.matrices = [Matrices.of(size, window.tap.extent) for window in windows]

        extents = [index.range[1] - index.range[0] + 1 for index in convolution.image.load.args]
        for window, tile, point in zip(windows, self.tiles, self.points):
            extents[window.dimension] = (tile.extent - 1) * size + point.extent
        outer = convolution.outer_dimensions
        order = [*outer, *(window.dimension for window in windows), convolution.channels]
        self.padded, indices = convolution.image.copy(self.name("padded"), order, extents)
        self.plane = [indices[dimension] for dimension in outer]  # where the product reads it
        self.packed = self._packed_filters()

    def name(self, role: str) -> str:
        return f"{self.convolution.contraction.formula.name}.{role}"

    def stage(self, role: str, axes: Sequence[Var], body: Expr) -> Formula:
        buffer = Buffer(self.name(role), tuple(axis.extent for axis in axes), body.dtype)
        return Formula(buffer, tuple(axes), body)

    def within_tile(self, offsets: Sequence[Expr]) -> list[Expr]:
        """The place in the padded image at these offsets from a tile's corner."""
        return [
            affine.linear([(tile, self.size), (offset, 1)])
            for tile, offset in zip(self.tiles, offsets)
        ]

    def pixel(self, indices: Sequence[Expr]) -> Expr:
        """An element of the padded image, in the dtype of the sums."""
        operand = self.convolution.contraction.product.operands[ROWS]
        load = build.load(self.padded.buffer, indices)
        return build.replace(operand, {self.convolution.image.node: load})

    def weight(self, taps: Sequence[Expr]) -> Expr:
        """At these taps, of the filter and the depth that the product's own axes pick."""
        panel, lane = self.in_panels()
        return build.load(self.packed.buffer, (panel, *self.convolution.depth, *taps, lane))

    def in_panels(self) -> tuple[Expr, Expr]:
        """The output channel's panel, and its place in that."""
        channel = self.convolution.output_channel
        return affine.floordiv(channel, self.panel), affine.mod(channel, self.panel)

    def _packed_filters(self) -> Formula:
        convolution = self.convolution
        channel = convolution.output_channel
        axes = (channel, *convolution.depth, *(window.tap for window in convolution.windows))
        weights = convolution.contraction.product.operands[COLUMNS]
        reader = Formula(convolution.contraction.formula.buffer, axes, weights)
        layout = (*(axis.name for axis in axes), (channel.name, self.panel))
        packed, _ = pack(reader, weights.buffers, layout, self.name("packed"))
        return packed
