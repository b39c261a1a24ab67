import numpy as np
import pytest

from support import references
from support.arrays import DTYPES, awkward_array
from support.checking import check, task_for
from tunewright import ops


def each_algorithm(target, expected, operator, *arguments, samples=1, **keywords):
    task, _ = task_for(operator, *arguments, **keywords)
    knobs = {knob.name: knob.options for knob in task.space(target).knobs()}
    for algorithm in knobs.get("algorithm", [None]):
        check(
            target,
            expected,
            operator,
            *arguments,
            samples=samples,
            fixed={"algorithm": algorithm},
            **keywords,
        )


def top(x, k, axis, ascending):
    indices = np.take(references.argsort(x, axis, ascending), range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_stable(target, dtype):
    x = awkward_array((5, 131), dtype)
    ascending = DTYPES.index(dtype) % 2 == 1
    each_algorithm(target, top(x, 9, 1, ascending), ops.topk, x, 9, is_ascend=ascending, samples=0)


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 2503), -1), ((7, 13, 5), 1), ((1,), 0), ((11, 2), 1), ((2, 0), 1), ((0, 4), 1)],
)
def test_sort_and_argsort(target, shape, axis, ascending):
    x = awkward_array(shape, "float32")
    values, indices = top(x, shape[axis], axis, ascending)
    each_algorithm(target, values, ops.sort, x, axis, ascending, samples=0)
    each_algorithm(target, indices.astype("int32"), ops.argsort, x, None, axis, ascending)


@pytest.mark.parametrize("ascending", [True, False])
def test_valid_count(target, ascending):
    x = awkward_array((6, 23), "float32")
    counts = np.array([0, 1, 10, 23, 99, -5])
    expected = np.tile(np.arange(23.0), (6, 1))
    for row, count in enumerate(np.clip(counts, 0, 23)):
        expected[row, :count] = references.argsort(x[row, :count], 0, ascending)
    each_algorithm(target, expected, ops.argsort, x, counts, -1, ascending, "float64")
    check(target, np.array([1, 2, 0, 3], "int32"), ops.argsort, np.array([3, 1, 2, 0]), np.array(3))


@pytest.mark.parametrize("k", [1, 2, 50, 0])
def test_topk_returns(target, k):
    x = awkward_array((1201, 3), "float32")
    values, indices = top(x, k or len(x), 0, ascending=False)
    each_algorithm(target, (values, indices), ops.topk, x, k, 0)
    check(target, values, ops.topk, x, k, 0, "values", samples=0)
    check(target, indices.astype("f"), ops.topk, x, k, 0, "indices", dtype="float32", samples=0)


def test_topk_of_rows_that_only_rise_or_fall(target):
    x = np.stack([np.arange(3000.0), -np.arange(3000.0), np.zeros(3000), np.full(3000, np.nan)])
    each_algorithm(target, top(x, 7, 1, ascending=False), ops.topk, x, 7)
