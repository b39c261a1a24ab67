"""A region covers what is read, and the cost model sees the regions that lowering computes."""

import itertools

import pytest
from hypothesis import given, strategies as st

import tunewright as tw
from tunewright.compiler.analysis.regions import region
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.dtypes import F32
from tunewright.compiler.ir.expr import Buffer, Var, const
from tunewright.compiler.lowering.placement import place_stages
from tunewright.tuner.costs.loop_summary import summarize_stages

OUTER = Var("outer", 4)
INNER = Var("inner", 5)
FACTORS = st.integers(-6, 6)


@given(FACTORS, FACTORS, st.integers(1, 4), st.lists(st.integers(50, 55), min_size=1, max_size=3))
def test_a_span_covers_every_index(outer_factor, inner_factor, divisor, offsets):
    terms = [(OUTER, outer_factor), (INNER, inner_factor)]
    indices = [affine.floordiv(affine.linear(terms, offset), divisor) for offset in offsets]
    (span,) = region(Buffer("x", (100,), F32), [[index] for index in indices], {OUTER})
    for outer, inner, offset in itertools.product(range(4), range(5), offsets):
        start = build.substitute(span.start, {OUTER: const(outer)}).integer
        index = (outer * outer_factor + inner * inner_factor + offset) // divisor
        assert start <= index < start + span.extent
    if divisor == 1:
        assert span.extent == 4 * abs(inner_factor) + max(offsets) - min(offsets) + 1


@pytest.mark.parametrize(
    ("indices", "tile", "extent"),
    [
        (lambda j: [j, j + 2], 8, 10),
        (lambda j: [2 * j + 1], 8, 15),
        (lambda j: [63 - j], 8, 8),
        (lambda j: [j // 4], 8, 2),
        (lambda j: [j // 4], 5, 2),
        (lambda j: [j // 4], 7, 3),  # a tile that starts just before a multiple of 4 meets three
        (lambda j: [j, 63 - j], 8, 128),  # no one box moves with both
    ],
)
def test_lowering_and_the_cost_model_find_the_same_region(indices, tile, extent):
    def function(x):
        doubled = tw.compute(128, lambda i: x[i] * 2, "doubled")
        halved = tw.compute(128, lambda i: doubled[i] / 4, "halved")
        return tw.compute(64, lambda j: sum(halved[index] for index in indices(j)), "y")

    schedule = tw.Task(function, tw.placeholder(128)).schedule().split("y", "j", tile)
    schedule = schedule.compute_at("halved", "y", "j_0").compute_at("doubled", "y", "j_0")
    lowered = [placement.shape for placement in place_stages(schedule.stages)]
    assert lowered == [(extent,), (extent,), (64,)]
    assert [stage.loops.results for stage in summarize_stages(schedule)] == [64, extent, extent]
