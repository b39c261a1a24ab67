"""The index simplifier keeps every value, and every range that it claims is true."""

import itertools
import operator

import numpy as np
from hypothesis import given, settings, strategies as st

from tunewright.compiler.graph.interpreter import index_values
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Var, const, lane
from tunewright.compiler.ir.lanes import fixed_lanes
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
    "min": minimum,
    "max": maximum,
    "<": lambda a, b: where(a < b, a, 7),
    "==": lambda a, b: where(a == b, 1, 0),
}


def fold(tree, leaf, operations):
    if not isinstance(tree, tuple):
        return leaf(tree)
    symbol, left, right = tree
    return operations[symbol](fold(left, leaf, operations), fold(right, leaf, operations))


def value_at(tree, point):
    indices = dict(zip("ijk", point))
    return fold(tree, lambda leaf: indices.get(leaf, leaf), ON_NUMBERS)


@settings(max_examples=600)
@given(TREES)
def test_simplifying_keeps_every_value(tree):
    variables = {name: Var(name, extent) for name, extent in zip("ijk", EXTENTS)}
    expr = as_expr(fold(tree, lambda leaf: Scalar(variables.get(leaf) or const(leaf)), ON_SCALARS))
    expected = [value_at(tree, point) for point in np.ndindex(EXTENTS)]
    (values,) = index_values(list(variables.values()), expr)
    assert np.broadcast_to(values, EXTENTS).ravel().tolist() == expected
    assert expr.range[0] <= min(expected) <= max(expected) <= expr.range[1]


def test_divisions_fall_away():
    outer = Var("outer", 10)
    inner = Var("inner", 16)
    offset = Var("offset", 105)
    index = affine.linear([(outer, 16), (inner, 1)])
    assert (affine.floordiv(index, 16), affine.mod(index, 16)) == (outer, inner)
    assert affine.flatten(affine.unflatten(offset, (3, 5, 7)), (3, 5, 7)) is offset


def test_a_condition_on_a_vector_holds_in_each_lane_and_is_scalar_where_they_agree():
    tile = Var("tile", 5)
    for sign, limit in itertools.product((1, -1), range(-18, 19)):
        indices = sign * np.arange(20).reshape(5, 4)
        expected = indices < limit
        condition = affine.below(affine.linear([(tile, 4 * sign), (lane(4), sign)]), limit)
        for number, lanes in enumerate(expected):
            found = fixed_lanes(build.substitute(condition, {tile: const(number)}))
            assert np.broadcast_to(found, 4).tolist() == lanes.tolist()
        do_lanes_agree = (expected == expected[:, :1]).all()
        assert (condition.lanes == 1) == do_lanes_agree
