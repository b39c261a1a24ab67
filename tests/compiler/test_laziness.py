"""Lazy selections over shared values, where following each path would take 2**steps."""

import numpy as np
import pytest

import tunewright as tw
from support.arrays import random_array
from support.checking import run
from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.ir import laziness

SHAPE = (35, 66)
LAST = SHAPE[1] - 1


def by_row(where, element, i, j, step, value):
    left = where(j > 0, element(i, j - 1), value)
    return where((i + step) % 7 > 2, value * value + element(i, j), left)


def by_column(where, element, i, j, step, value):
    """On a CPU, its conditions differ among a vector's lanes."""
    left = where(j > 0, element(i, j - 1), value)
    return where((j + step) % 7 > 2, value * value + element(i, j), left)


def never_the_same_condition(where, element, i, j, step, value):
    right = where(j < LAST, element(i, j + 1), value)
    return where((i + step) % (step + 3) > 1, value * 3 + 1, right)


def side_by_side(where, element, i, j, step, value):
    """The value is shared by two selections, and not by the branches of one."""
    above = where(i > 0, element(i - 1, j) + value, step)
    below = where(i < SHAPE[0] - 1, element(i + 1, j) - 2 * value, 1)
    return above + below


def chain(rule, steps, where, element, i, j):
    value = element(i, j)
    for step in range(steps):
        value = rule(where, element, i, j, step, value)
    return value


def task_of(rule, steps):
    def formula(x):
        return tw.compute(SHAPE, lambda i, j: chain(rule, steps, tw.where, lambda *at: x[at], i, j))

    return tw.Task(formula, tw.placeholder(SHAPE, "int32"))


@pytest.mark.parametrize("rule", [by_row, by_column, never_the_same_condition, side_by_side])
def test_a_chain_gives_its_value_and_reads_nothing_outside(target, rule):
    x = random_array(SHAPE, "int32")
    padded = np.pad(x, 1)
    expected = chain(rule, 40, np.where, lambda i, j: padded[i + 1, j + 1], *np.indices(SHAPE))
    kernel = tw.build(task_of(rule, 40), target, config={})
    for at_end in (True, False):
        (result,) = run(kernel, [x], at_end)
        np.testing.assert_array_equal(result, expected)


def test_a_chain_twice_as_long_has_at_most_twice_the_code(target):
    def lines(steps):
        schedule = task_of(by_row, steps).schedule({}, target)
        return len(as_target(target).llvm_ir(schedule).splitlines())

    assert lines(80) <= 2 * lines(40)


def test_a_long_nest_that_shares_nothing_stays_lazy():
    def staircase(x):
        def element(i):
            value = x[i]
            for step in range(1, 40):
                value = tw.where(i >= step, x[i - step], value)
            return value

        return tw.compute(x.shape, element)

    (formula,) = tw.Task(staircase, tw.placeholder(100)).graph.definitions
    (shared,) = task_of(by_row, 40).graph.definitions
    assert not laziness.is_copied_too_often(formula.body)
    assert laziness.is_copied_too_often(shared.body)


def guarded_from_outside(guard):
    def formula(x):
        def element(i):
            value = x[i - 1]
            for step in range(40):
                value = tw.where(value > step, value - 3, value * 2)
            return guard(i, value)

        return tw.compute(x.shape, element)

    return tw.Task(formula, tw.placeholder(9))


def test_a_shared_read_must_be_guarded_on_every_path():
    kernel = tw.build(guarded_from_outside(lambda i, value: tw.where(i > 0, value, -1)))
    (result,) = run(kernel, [np.zeros(9, "f")], at_end=False)
    assert result.tolist() == [-1] + [0] * 8
    with pytest.raises(tw.InputError, match="i - 1 can be -1"):
        guarded_from_outside(lambda i, value: tw.where(i > 0, value, value + 1))


def test_a_shared_read_may_have_another_guard_on_each_path():
    def formula(x):
        def element(i):
            inner = tw.where(i % 2 == 0, x[i - 1], x[i + 1])
            return tw.where(i == 4, inner, 0) + tw.where(i == 7, inner, 0)

        return tw.compute(x.shape, element)

    assert tw.jit(formula)(np.arange(9.0)).tolist() == [0, 0, 0, 0, 3, 0, 0, 8, 0]
