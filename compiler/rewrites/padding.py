"""An array that is read past its ends, where it has one value."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var, const


def inside(load: Expr) -> Expr:
    """The condition that a load is in bounds."""
    return build.all_of(
        test
        for index, extent in zip(load.args, load.buffer.shape)
        for test in (build.negate(affine.below(index, 0)), affine.below(index, extent))
    )


def without_casts(expr: Expr) -> Expr:
    while expr.op is Op.CAST:
        (expr,) = expr.args
    return expr


class PaddedCopy(NamedTuple):
    formula: Formula
    indices: list[Expr]  # where the load's element lies in it

    @property
    def load(self) -> Expr:
        return build.load(self.formula.buffer, self.indices)


class PaddedLoad(NamedTuple):
    node: Expr  # the load, with its guard if it has one
    load: Expr
    fill: Expr

    @classmethod
    def of(cls, operand: Expr) -> Self | None:
        node = without_casts(operand)
        if node.op is Op.LOAD:
            return cls(node, node, const(0, node.dtype))
        if node.op is not Op.SELECT:
            return None
        condition, load, fill = node.args
        if load.op is not Op.LOAD or fill.op is not Op.CONST or condition.buffers:
            return None
        if set(build.conjuncts(condition)) != set(build.conjuncts(inside(load))):
            return None
        return cls(node, load, fill)

    @property
    def is_padded(self) -> bool:
        return self.node is not self.load

    @property
    def extents(self) -> list[int]:
        """How much it reads along each dimension, padding included."""
        return [high - low + 1 for low, high in (index.range for index in self.load.args)]

    def copy(
        self, name: str, order: Sequence[int] | None = None, extents: Sequence[int] | None = None
    ) -> PaddedCopy:
        """A copy with the padding written out, and its dimensions in this order.

        `extents` are in the order of the original.
        """
        lows = [low for low, _ in (index.range for index in self.load.args)]
        axes = [Var(f"p{n}", extent) for n, extent in enumerate(extents or self.extents)]
        load = build.load(self.load.buffer, map(affine.plus, axes, lows))
        indices = [affine.plus(index, -low) for index, low in zip(self.load.args, lows)]
        if order:
            axes = [axes[dimension] for dimension in order]
            indices = [indices[dimension] for dimension in order]
        buffer = Buffer(name, tuple(axis.extent for axis in axes), load.dtype)
        body = build.select(inside(load), load, self.fill)
        return PaddedCopy(Formula(buffer, tuple(axes), body), indices)
