import numpy as np
import pytest
import scipy.sparse

from support.arrays import random_array
from support.checking import check
from tunewright.ops import sparse


def matrices(dtype, rows=23, columns=31):
    """With unsorted and repeated columns, and empty rows."""
    generator = np.random.default_rng(0)
    offsets = np.concatenate([[0], np.cumsum(generator.integers(0, 3, rows) * 7)])
    values = random_array(offsets[-1], dtype)
    indices = generator.integers(0, columns, offsets[-1], "int32")
    full = scipy.sparse.csr_array((values.astype(np.float64), indices, offsets), (rows, columns))
    return sparse.CSR(values, indices, offsets, (rows, columns)), full.toarray()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_products(target, dtype):
    a, full = matrices(dtype)
    x = random_array(31, dtype)
    b = random_array((31, 45), dtype)
    y = random_array(23, dtype)
    check(target, (full @ x).astype(dtype), sparse.csrmv, a, x, rounds=True)
    check(
        target, (full @ x + y)[:, None].astype(dtype), sparse.csrmv, a, x[:, None], y, rounds=True
    )
    check(
        target, (full @ b + y[:, None]).astype(dtype), sparse.csrmm, a, b, y, rounds=True, samples=3
    )
    check(target, (b.T @ full.T + y).astype(dtype), sparse.dense, b.T, a, y, rounds=True)
    check(target, (full @ b).astype(dtype), sparse.dense, a, b.T, rounds=True, const=[3])


def test_a_malformed_matrix_reads_nothing_outside(target):
    columns = np.array([0, 3, -1, 2**40, 1])
    offsets = np.array([-9, 4, 2, 2**62])
    a = sparse.CSR(np.array([1, 10, 100, 1000, 5], "f"), columns, offsets, (3, 3))
    check(target, np.array([2, 0, 15], "f"), sparse.csrmv, a, np.array([2, 3, np.inf], "f"))


def test_a_matrix_without_entries(target):
    a = sparse.CSR(np.zeros(0, "f"), np.zeros(0, int), np.zeros(3, int), (2, 4))
    check(target, np.zeros((2, 5), "f"), sparse.csrmm, a, np.ones((4, 5), "f"))


def test_a_long_row_stays_accurate(target):
    count = 200_000
    a = sparse.CSR(np.full(count, 0.1, "f"), np.zeros(count, "int32"), np.array([0, count]), (1, 1))
    check(target, np.array([count / 10], "f"), sparse.csrmv, a, np.ones(1, "f"), rounds=True)
