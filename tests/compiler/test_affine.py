"""The index simplifier keeps every value, and every range that it claims is true."""

import itertools
import operator

import numpy as np
from hypothesis import given, settings, strategies as st

from tunewright.compiler.graph.interpreter import index_values
from tunewright.compiler.ir import affine
from tunewright.compiler.ir.expr import Var, const
from tunewright.compiler.language.tensor import Scalar, as_expr, where
from tunewright.ops import maximum, minimum

EXTENTS = (5, 8, 3)
SIZES = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16, 24])
TREES = st.recursive(
    st.sampled_from("ijk") | st.integers(-20, 20),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "min", "max", "<", "=="]), inner, inner)
        | st.tuples(st.sampled_from(["*", "//", "%"]), inner, SIZES)
        | st.tuples(st.just("*"), inner, st.integers(-4, 4))
    ),
    max_leaves=10,
)
SHARED = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
ON_NUMBERS = SHARED | {
    "min": min,
    "max": max,
    "<": lambda a, b: a if a < b else 7,
    "==": lambda a, b: int(a == b),
}
ON_SCALARS = SHARED | {
    "min": minimum, "max": maximum, "<": lambda a, b: where(a < b, a, 7),
    "==": lambda a, b: where(a == b, 1, 0),
}  # fmt: skip


def fold(tree, leaf, operations):
    if isinstance(tree, tuple):
        return operations[tree[0]](*(fold(branch, leaf, operations) for branch in tree[1:]))
    return leaf(tree)


@settings(max_examples=600)
@given(TREES)
def test_simplifying_keeps_every_value(tree):
    variables = dict(zip("ijk", map(Var, "ijk", EXTENTS)))
    expr = as_expr(fold(tree, lambda x: Scalar(variables.get(x) or const(x)), ON_SCALARS))
    points = [dict(zip("ijk", point)) for point in itertools.product(*map(range, EXTENTS))]
    expected = [fold(tree, lambda x, at=at: at.get(x, x), ON_NUMBERS) for at in points]
    (values,) = index_values(list(variables.values()), expr)
    assert np.broadcast_to(values, EXTENTS).ravel().tolist() == expected
    assert expr.range[0] <= min(expected) <= max(expected) <= expr.range[1]


def test_divisions_fall_away():
    outer, inner, offset = Var("outer", 10), Var("inner", 16), Var("offset", 105)
    index = affine.linear([(outer, 16), (inner, 1)])
    assert (affine.floordiv(index, 16), affine.mod(index, 16)) == (outer, inner)
    assert affine.flatten(affine.unflatten(offset, (3, 5, 7)), (3, 5, 7)) is offset
