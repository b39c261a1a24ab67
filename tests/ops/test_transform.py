import numpy as np
import pytest

from support.arrays import DTYPES, edge_values, random_array
from support.checking import check
from tunewright import ops

X = random_array((5, 7, 19))
EMPTY = np.zeros((3, 0), "f")
POINT = np.array(2.5, "f")
PICTURE = random_array((2, 8, 3, 5))
BLOCKED = PICTURE.reshape(2, 2, 4, 3, 5).transpose(0, 1, 3, 4, 2)
DILATED = np.full((9, 7, 55), -1, "f")
DILATED[::2, :, ::3] = X

MOVES = [
    (ops.broadcast_to, (X[:, :1], (2, 5, 3, 19)), np.broadcast_to(X[:, :1], (2, 5, 3, 19))),
    (ops.broadcast_to, (POINT, (3,)), np.full(3, POINT)),
    (ops.transpose, (X,), X.T),
    (ops.transpose, (X, (1, -1, 0)), X.transpose(1, 2, 0)),
    (ops.transpose, (X, (1, 0, 2)), X.transpose(1, 0, 2)),
    (ops.transpose, (EMPTY,), EMPTY.T),
    (ops.transpose, (POINT,), POINT),
    (ops.flip, (X,), X[::-1]),
    (ops.flip, (X, -1), X[..., ::-1]),
    (ops.strided_slice, (X, [1, -5], [4, 100]), X[1:4, -5:]),
    (ops.strided_slice, (X, [None, 5, None], [None, 1, None], [-1, -2, 3]), X[::-1, 5:1:-2, ::3]),
    (ops.strided_slice, (X, [0, 0, 1], [5, 7, 19], [1, 1, 2]), X[..., 1::2]),
    (ops.strided_slice, (X, [3], [1]), X[3:1]),
    (ops.strided_slice, (X, [1, -3, 2], [2, -1, 100], [9, 9, 9], "size"), X[1:3, -3:, 2:]),
    (ops.expand_dims, (X, -1, 2), X[..., None, None]),
    (ops.expand_dims, (POINT, 0), POINT[None]),
    (ops.reshape, (X, (19, -1, 5)), X.reshape(19, 7, 5)),
    (ops.reshape, (EMPTY, (0, 5)), EMPTY.reshape(0, 5)),
    (ops.squeeze, (X[:1, :, :1],), X[0, :, 0]),
    (ops.squeeze, (X[:1, :, :1], -1), X[:1, :, 0]),
    (ops.concatenate, ([X, X[:0], X[:2] + 1],), np.concatenate([X, X[:2] + 1])),
    (
        ops.concatenate,
        ([X, X[..., :3] + 1, X + 2], -1),
        np.concatenate([X, X[..., :3] + 1, X + 2], -1),
    ),
    (ops.concatenate, ([X[0, 0], np.arange(3)],), np.concatenate([X[0, 0], np.arange(3)])),
    (ops.stack, ([X, X + 1, X + 2], -1), np.stack([X, X + 1, X + 2], -1)),
    (ops.stack, ([POINT, np.array(1, "f")],), np.array([2.5, 1], "f")),
    (ops.split, (X, 7, 1), np.split(X, 7, 1)),
    (ops.split, (X, [3, 2, 50], -1), np.split(X, [3, 2, 50], -1)),
    (ops.repeat, (X, 3), np.repeat(X, 3)),
    (ops.repeat, (X, 2, -1), np.repeat(X, 2, -1)),
    (ops.repeat, (X, 0, 1), np.repeat(X, 0, 1)),
    (ops.tile, (X, (2, 3)), np.tile(X, (2, 3))),
    (ops.tile, (X[0, 0], (2, 1, 3)), np.tile(X[0, 0], (2, 1, 3))),
    (ops.pad, (X, (0, 1, 2), (1, 0, 3), 9), np.pad(X, [(0, 1), (1, 0), (2, 3)], constant_values=9)),
    *(
        (ops.pad, (X, 6, 2, 0, mode), np.pad(X, (6, 2), mode))
        for mode in ("edge", "reflect", "wrap")
    ),
    (ops.layout_transform, (PICTURE, "NCHW", "NCHW4c"), BLOCKED),
    (ops.layout_transform, (BLOCKED, "NCHW4c", "NHWC"), PICTURE.transpose(0, 2, 3, 1)),
    (ops.layout_transform, (BLOCKED, "NCHW4c", "NC2cHW"), PICTURE.reshape(2, 4, 2, 3, 5)),
    (ops.nn.dilate, (X, (2, 1, 3), -1), DILATED),
    (ops.nn.fifo_buffer, (X[:, :2] + 1, X, 1), np.concatenate([X, X[:, :2] + 1], 1)[:, -7:]),
    (ops.nn.fifo_buffer, (X + 1, X, -1), X + 1),
    (ops.full, ((2, 3), "int8", -5), np.full((2, 3), -5, "int8")),
    (ops.full, ((), "float64", -0.0), np.array(-0.0)),
    (ops.full_like, (X, 1.5), np.full_like(X, 1.5)),
    (ops.arange, (37,), np.arange(37, dtype="f")),
    (ops.arange, (1, 2, 0.1, "float64"), 1 + np.arange(10) * 0.1),
    (ops.arange, (2**60 + 9, 2**60, -4, "int64"), np.arange(2**60 + 9, 2**60, -4)),
    (ops.arange, (5, 1), np.zeros(0, "f")),
    (ops.shape, (X,), np.array(X.shape, "int32")),
    (ops.shape, (POINT, "int64"), np.zeros(0, "int64")),
    (ops.ndarray_size, (X,), np.array(X.size, "int32")),
]


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    MOVES,
    ids=[operator.__name__ for operator, _, _ in MOVES],
)
def test_moves(target, operator, arguments, expected):
    check(target, expected, operator, *arguments, samples=2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposes_in_registers(target, dtype):
    x = random_array((67, 45), dtype)
    check(target, x.T, ops.transpose, x, samples=2)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_take_survives_any_index(target, dtype):
    indices = edge_values(dtype)
    clipped = [min(max(i, 0), 18) for i in indices.tolist()]
    wrapped = [i % 19 for i in indices.tolist()]
    check(target, X[..., clipped], ops.take, X, indices, -1)
    check(target, X[..., clipped], ops.take, X, indices, -1, "fast")
    check(target, X[..., wrapped], ops.take, X, indices, -1, "wrap")


def test_take_shapes(target):
    indices = np.array([[0, 3], [6, 2]])
    check(target, np.take(X, indices, 1), ops.take, X, indices, 1)
    check(target, np.take(X, indices * 50), ops.take, X, indices * 50)
    check(target, X[2], ops.take, X, np.array(2), 0)


def test_gather_nd(target):
    indices = np.array([[0, -1, 4, 99, -99], [6, -7, 2, -(2**63), 2**63 - 1]])
    check(target, X[[0, 4, 4, 4, 0], [6, 0, 2, 0, 6]], ops.gather_nd, X, indices)
    check(target, np.asarray(X[1, 2, 3]), ops.gather_nd, X, np.array([1, 2, 3], "uint8"))


@pytest.mark.parametrize("shape", [(5, 7, 3), np.array([5, 7, 3], "int16")])
def test_unravel_index(target, shape):
    indices = np.array([[0, 104, 37], [105, -1, 2**31 - 1]], "int32")
    expected = np.stack(np.unravel_index(indices % 105, (5, 7, 3))).astype("int32")
    check(target, expected, ops.unravel_index, indices, shape)


def test_sparse_to_dense(target):
    points = np.array([[0, 1], [2, 3], [0, 1], [-1, 0], [1, 4], [2**62, 2**62]])
    expected = np.full((3, 4), 9, "f")
    expected[0, 1] = 2
    expected[2, 3] = 1
    check(
        target, expected, ops.sparse_to_dense, points, (3, 4), np.arange(6, dtype="f"), 9, samples=4
    )
    check(target, np.array([0, 7, 0, 7]), ops.sparse_to_dense, np.array([3, 1], "uint8"), (4,), 7)
    check(target, np.array([0, 2.5], "f"), ops.sparse_to_dense, np.array(1), (2,), POINT)
    check(target, np.zeros(2, "f"), ops.sparse_to_dense, np.zeros(0, int), (2,), np.zeros(0, "f"))


def test_one_hot(target):
    indices = np.array([[0, 2, -1], [3, 1, 2**31 - 1]], "int32")
    expected = np.where(indices[..., None] == np.arange(3), 5, -1).astype("int8")
    check(target, expected, ops.one_hot, indices, 5, -1, 3, dtype="int8")
    check(target, np.moveaxis(expected, -1, 0).astype("f"), ops.one_hot, indices, 5, -1, 3, 0)


def test_sequence_mask(target):
    lengths = np.array([0, 2, 5, 99, -1, 3, 1])
    data = np.where(X > 1, np.nan, X)
    expected = np.where(np.arange(5)[:, None, None] < lengths[:, None], data, 7)
    check(target, expected, ops.sequence_mask, data, lengths, 7)
    check(target, expected.swapaxes(0, 1), ops.sequence_mask, data.swapaxes(0, 1), lengths, 7, 1)
