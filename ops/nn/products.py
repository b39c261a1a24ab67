"""Matrix products."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import F16, F32, DType, as_dtype
from tunewright.compiler.language import reductions
from tunewright.compiler.language.tensor import Scalar, Tensor, broadcast_shape, compute
from tunewright.ops import arguments


class Accumulation(NamedTuple):
    """Operands are converted to the result's dtype first. float16 then multiplies in float32."""

    result: DType

    @classmethod
    def of(cls, a: Tensor, b: Tensor, out_dtype: DTypeLike | None) -> Self:
        if out_dtype is None:
            return cls(as_dtype(np.result_type(a.dtype, b.dtype)))
        return cls(arguments.dtype(out_dtype, "out_dtype"))

    def operand(self, value: Scalar) -> Scalar:
        wide: Scalar = value.astype(self.result).astype(F32 if self.result == F16 else self.result)
        return wide

    def total(self, term: Scalar, axes: Sequence[Scalar], bias: Scalar | None = None) -> Scalar:
        total = reductions.sum(term, axes)
        result: Scalar = (total if bias is None else total + self.operand(bias)).astype(self.result)
        return result

    def dot(
        self, a: Scalar, b: Scalar, axes: Sequence[Scalar], bias: Scalar | None = None
    ) -> Scalar:
        return self.total(self.operand(a) * self.operand(b), axes, bias)


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: DTypeLike | None = None
) -> Tensor:
    """`data @ weight.T + bias`: `(M, K)`, `(N, K)` and `(N,)` give `(M, N)`."""
    rows, depth = arguments.tensor(data, "data", 2).shape
    columns = arguments.tensor(weight, "weight", 2).shape[0]
    arguments.shaped(weight, "weight", (columns, depth), f"data {data!r}")
    if bias is not None:
        arguments.shaped(bias, "bias", (columns,), f"weight {weight!r}")
    k, sums = reductions.reduce_axis(depth), Accumulation.of(data, weight, out_dtype)
    return compute(
        (rows, columns),
        lambda i, j: sums.dot(data[i, k], weight[j, k], [k], None if bias is None else bias[j]),
        "dense",
    )


def batch_matmul(x: Tensor, y: Tensor) -> Tensor:
    """`x @ y.swapaxes(1, 2)`: `(B, M, K)` by `(B, N, K)`. A batch of 1 broadcasts."""
    (x_batch, rows, depth), (y_batch, columns, _) = (
        arguments.tensor(t, n, 3).shape for t, n in ((x, "x"), (y, "y"))
    )
    arguments.shaped(
        y, "y", (y_batch if 1 in (x_batch, y_batch) else x_batch, columns, depth), f"x {x!r}"
    )
    k, sums = reductions.reduce_axis(depth), Accumulation.of(x, y, None)
    return compute(
        (y_batch if x_batch == 1 else x_batch, rows, columns),
        lambda b, i, j: sums.dot(x[b * (x_batch != 1), i, k], y[b * (y_batch != 1), j, k], [k]),
        "batch_matmul",
    )


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` as in NumPy: leading axes broadcast, and either may be a vector."""
    if (
        not (arguments.tensor(a, "a").ndim and arguments.tensor(b, "b").ndim)
        or a.shape[-1] != b.shape[-2:][0]
    ):
        raise InputError(f"the last axis of a {a!r} must match the last but one of b {b!r}")
    batch = broadcast_shape("a and b", a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    k, sums = reductions.reduce_axis(a.shape[-1]), Accumulation.of(a, b, None)

    def element(*index: Scalar) -> Scalar:
        lead, i, j = (
            index[: len(batch)],
            index[len(batch) :][: len(rows)],
            index[len(batch) + len(rows) :],
        )
        left, right = (
            [at * (n != 1) for at, n in zip(lead[::-1], x.shape[-3::-1])][::-1] for x in (a, b)
        )
        return sums.dot(a[(*left, *i, k)], b[(*right, k, *j)], [k])

    return compute((*batch, *rows, *columns), element, "matmul")
