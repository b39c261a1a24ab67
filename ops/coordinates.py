"""Small operations on shapes and positions."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_
from typing import Any, TypeVar

from tunewright.compiler.ir import affine
from tunewright.compiler.ir.expr import TRUE
from tunewright.compiler.language.tensor import Operand, Scalar, as_expr, where

T = TypeVar("T")


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """The items with those given in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis:])


def overlaid(items: Sequence[T], axes: Iterable[int], new: Iterable[T]) -> tuple[T, ...]:
    changes = dict(zip(axes, new))
    return tuple(changes.get(axis, item) for axis, item in enumerate(items))


def flat(index: Sequence[Operand], shape: tuple[int, ...]) -> Scalar:
    return Scalar(affine.flatten(map(as_expr, index), shape))


def unflat(offset: Scalar, shape: tuple[int, ...]) -> list[Scalar]:
    return [Scalar(expr) for expr in affine.unflatten(offset.expr, shape)]


def within(index: Sequence[Scalar], shape: Sequence[int]) -> Scalar:
    return reduce(and_, ((i >= 0) & (i < n) for i, n in zip(index, shape)), Scalar(TRUE))


def piecewise(position: Scalar, starts: Sequence[int], piece: Callable[[int], Operand]) -> Any:
    """`piece(n)`, for the last n whose start the position has reached."""

    def among(low: int, high: int) -> Any:
        middle = (low + high) // 2
        if high - low == 1:
            return piece(low)
        return where(position < starts[middle], among(low, middle), among(middle, high))

    return among(0, len(starts))
