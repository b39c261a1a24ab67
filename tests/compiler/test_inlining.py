import pytest

import tunewright as tw
from tunewright.compiler.rewrites.inlining import inlined, obstacle_to_absorbing


def definitions(reader):
    """Row sums, and a stage that is `reader(sums, k)`."""

    def function(x):
        k = tw.reduce_axis(6, "k")
        sums = tw.compute(4, lambda i: tw.sum(x[i, k], axis=k), "sums")
        return tw.compute(4, lambda k: reader(sums, k), "result")

    return tw.Task(function, tw.placeholder((4, 6))).graph.definitions


def test_a_producer_is_computed_at_each_place_where_it_is_read():
    def function(x):
        doubled = tw.compute(5, lambda i: x[i] * 2, "doubled")
        return tw.compute(4, lambda j: doubled[j + 1] - doubled[j], "result")

    producer, reader = tw.Task(function, tw.placeholder(5)).graph.definitions
    assert str(inlined(producer, reader)) == "result[j] = x[j + 1] * 2.0 - x[j] * 2.0"


def test_an_absorbed_reduction_gets_axes_of_other_names():
    producer, reader = definitions(lambda sums, k: sums[k] + 1)
    assert obstacle_to_absorbing(producer, reader) is None
    merged = inlined(producer, reader)
    assert merged.reads == producer.reads
    assert [(axis.name, axis.extent) for axis in merged.reduce_axes] == [("k2", 6)]
    assert [axis.name for axis in inlined(producer, reader, ["k2"]).reduce_axes] == ["k3"]


def total(sums, k):
    other = tw.reduce_axis(4)
    return tw.sum(sums[other], axis=other)


@pytest.mark.parametrize(
    ("reader", "obstacle"),
    [
        (total, "has loops of its own"),
        (lambda sums, k: sums[k] + sums[3 - k], "reads it at several places"),
        (lambda sums, k: tw.where(k > 0, sums[k - 1], 0), "reads it only under a condition"),
    ],
)
def test_what_keeps_a_reader_from_absorbing_a_reduction(reader, obstacle):
    assert obstacle_to_absorbing(*definitions(reader)) == obstacle
