"""The whole vectors that the passes which shuffle lanes start from."""

from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Buffer, Expr, lane


def vector_load(buffer: Buffer, start: Expr, lanes: int) -> Expr:
    """Of neighbouring elements, from a flat offset."""
    return build.load(buffer, [affine.linear([(start, 1), (lane(lanes), 1)])])


def power_of_two_from(count: int) -> int:
    """The least that is at least `count`."""
    return 1 << (count - 1).bit_length()
