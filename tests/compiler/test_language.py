import numpy as np
import pytest

import tunewright as tw
from support.arrays import random_array
from support.checking import check


def test_a_users_reduction(target):
    def row_norms(a):
        k = tw.reduce_axis(a.shape[1])
        return tw.compute((a.shape[0],), lambda i: tw.sqrt(tw.sum(a[i, k] * a[i, k], axis=k)))

    a = random_array((37, 101))
    check(target, np.linalg.norm(a, axis=1), row_norms, a, rounds=True, samples=3)


def test_several_and_nested_reductions_in_one_formula(target):
    def spread(a):
        j = tw.reduce_axis(a.shape[1])
        k = tw.reduce_axis(a.shape[2])
        return tw.compute(
            a.shape[0], lambda i: tw.max(tw.sum(a[i, j, k], k), j) - tw.min(a[i, j, k], [j, k])
        )

    a = random_array((5, 7, 9), "int32")
    check(target, a.sum(2, dtype="i").max(1) - a.min((1, 2)), spread, a)


def test_where_reads_only_the_branch_that_it_takes(target):
    def shifted(x):
        return tw.compute(140, lambda i: tw.where((i >= 3) & (i < 103), x[i - 3], -1))

    x = random_array(100)
    check(target, np.pad(x, (3, 37), constant_values=-1), shifted, x, samples=3)


def test_inputs_may_be_unused_or_absent(target):
    x = random_array(3)
    check(target, [x, x], lambda unused, x: (x, x), random_array(5), x)
    check(target, np.arange(4) ** 2, lambda: tw.compute(4, lambda i: i * i))


@pytest.mark.parametrize(
    ("index", "shown"),
    [
        (lambda i, n: i + 1, r"i \+ 1 can be 8"),
        (lambda i, n: i - 1, "can be -1"),
        (lambda i, n: n[i], r"positions\[i\]"),
    ],
)
def test_a_read_that_can_be_outside_is_refused(index, shown):
    x = tw.placeholder(8, name="samples")
    positions = tw.placeholder(8, "int32", name="positions")
    with pytest.raises(tw.InputError, match=f"outside samples.*{shown}"):
        tw.Task(lambda x, n: tw.compute(8, lambda i: x[index(i, n)]), x, positions)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: tw.compute(4, lambda i: x[i] if x[i] > 0 else 0), "tw.where"),
        (lambda x: tw.compute(4, lambda i: x[i, i]), "takes 1 indices"),
        (lambda x: tw.compute(4, lambda i: x[i / 2]), "must be an integer"),
        (lambda x: tw.compute(4, lambda i, j: x[i]), "has 1 axes"),
        (lambda x: tw.compute(4, lambda i: x[tw.reduce_axis(4)]), "nor reduced over"),
        (lambda x: x + tw.placeholder(4), "not an argument"),
        (lambda x: x.astype("int8") + 1000, "does not fit"),
        (lambda x: 3, "must return a tensor"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(tw.InputError, match=message):
        tw.Task(formula, tw.placeholder(4))


def test_a_deep_formula_builds_and_one_past_the_limit_is_refused():
    def horner(x, steps):
        def element(i):
            total = x[i]
            for _ in range(steps):
                total = total * x[i] + 1
            return total

        return tw.compute(x.shape, element)

    assert tw.jit(horner)(np.ones(9, "f"), 900).tolist() == [901] * 9
    with pytest.raises(tw.InputError, match="more than 2000"):
        tw.Task(horner, tw.placeholder(9), 1100)


def test_names_stay_out_of_the_generated_code():
    name = '"} @evil(ptr %x)\n; é'
    task = tw.Task(
        lambda x: tw.compute(4, lambda i: x[i] + 1, name, [name]), tw.placeholder(4, name=name)
    )
    kernel = tw.build(task)
    assert kernel(np.zeros(4, "f")).tolist() == [1] * 4
    assert "evil" not in kernel.target.llvm_ir(task.schedule({}))
