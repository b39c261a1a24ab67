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


class PaddedLoad(NamedTuple):
    node: Expr  # the load, with its guard if it has one
    load: Expr
    fill: Expr

    @classmethod
    def of(cls, operand: Expr) -> Self | None:
        node = without_casts(operand)
        if node.op is Op.LOAD:
            return cls(node, node, const(0, node.dtype))
        if node.op is Op.SELECT and node.args[1].op is Op.LOAD and node.args[2].op is Op.CONST:
            condition, load, fill = node.args
            if (
                set(build.conjuncts(condition)) == set(build.conjuncts(inside(load)))
                and not condition.buffers
            ):
                return cls(node, load, fill)
        return None

    @property
    def is_padded(self) -> bool:
        return self.node is not self.load

    def copy(
        self, name: str, order: Sequence[int] | None = None, extents: Sequence[int] | None = None
    ) -> tuple[Formula, list[Expr]]:
        """A copy with the padding written out and its axes in this order, and the indices into it.

        The indices, like `extents`, are in the order of the original.
        """
        lows = [index.range[0] for index in self.load.args]
        extents = extents or [index.range[1] - index.range[0] + 1 for index in self.load.args]
        axes = [Var(f"p{n}", extent) for n, extent in enumerate(extents)]
        load = build.load(self.load.buffer, map(affine.plus, axes, lows))
        axes = [axes[n] for n in order or range(len(axes))]
        buffer = Buffer(name, tuple(axis.extent for axis in axes), load.dtype)
        indices = [affine.plus(index, -low) for index, low in zip(self.load.args, lows)]
        return Formula(buffer, tuple(axes), build.select(inside(load), load, self.fill)), indices
