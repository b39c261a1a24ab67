"""Products with a matrix in compressed sparse rows. The results are dense."""

from dataclasses import dataclass

import numpy as np

from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.graph.definitions import Pattern
from tunewright.compiler.ir.dtypes import as_dtype
from tunewright.compiler.language.tensor import Tensor
from tunewright.ops import arguments
from tunewright.ops.routines import declare_routine
from tunewright.ops.transform import expand_dims, reshape, transpose

__all__ = ["CSR", "csrmm", "csrmv", "dense"]


@dataclass(frozen=True, eq=False)
class CSR:
    """A matrix as in SciPy. Duplicates add; offsets are clamped, and outside columns skipped."""

    data: Tensor
    indices: Tensor
    indptr: Tensor
    shape: tuple[int, int]


def csrmv(a: CSR, x: Tensor, y: Tensor | None = None) -> Tensor:
    """`a @ x`, plus `y[i]` on row i. `x` is `(K,)` or `(K, 1)`."""
    rows, depth = _checked(a, "a")
    arguments.shaped(x, "x", (depth, 1) if arguments.tensor(x, "x").ndim == 2 else (depth,), "a")
    if x.ndim == 2:
        return _with_rows(_product(a, x), y, "y")
    return reshape(_with_rows(_product(a, expand_dims(x, 1)), y, "y"), rows)


def csrmm(a: CSR, b: Tensor, c: Tensor | None = None) -> Tensor:
    """`a @ b + c[:, None]`."""
    arguments.shaped(b, "b", (_checked(a, "a")[1], arguments.tensor(b, "b", 2).shape[1]), "a")
    return _with_rows(_product(a, b), c, "c")


def dense(data: Tensor | CSR, weight: Tensor | CSR, bias: Tensor | None = None) -> Tensor:
    """`data @ weight.T + bias`, where exactly one of the two is a CSR."""
    if isinstance(data, CSR) and not isinstance(weight, CSR):
        shape = (arguments.tensor(weight, "weight", 2).shape[0], _checked(data, "data")[1])
        result = _product(data, transpose(arguments.shaped(weight, "weight", shape, "data")))
    elif isinstance(weight, CSR) and not isinstance(data, CSR):
        shape = (arguments.tensor(data, "data", 2).shape[0], _checked(weight, "weight")[1])
        result = transpose(
            _product(weight, transpose(arguments.shaped(data, "data", shape, "weight")))
        )
    else:
        raise ArgumentTypeError("exactly one of data and weight must be a sparse.CSR")
    if bias is not None:
        result = result + arguments.shaped(bias, "bias", result.shape[1:], "weight")
    return result


def _checked(matrix: CSR, name: str) -> tuple[int, ...]:
    if not isinstance(matrix, CSR):
        raise ArgumentTypeError(f"{name} must be a sparse.CSR, not {matrix!r}")
    shape = arguments.integers(matrix.shape, f"{name}.shape", least=0)
    if len(shape) != 2:
        raise InputError(f"{name}.shape must have 2 axes, not {shape}")
    values = arguments.tensor(matrix.data, f"{name}.data", 1)
    for field, extent, reason in (
        ("indices", values.size, "data"),
        ("indptr", shape[0] + 1, "shape"),
    ):
        part = arguments.index_tensor(getattr(matrix, field), f"{name}.{field}")
        arguments.shaped(part, f"{name}.{field}", (extent,), f"{name}.{reason}")
    return shape


def _product(matrix: CSR, factor: Tensor) -> Tensor:
    operands = (matrix.data, matrix.indices, matrix.indptr, factor)
    dtype = as_dtype(np.result_type(matrix.data.dtype, factor.dtype))
    pattern = Pattern("csr", tuple(operand.buffer for operand in operands))
    return declare_routine(pattern, product=((matrix.shape[0], factor.shape[1]), dtype))[0]


def _with_rows(product: Tensor, addend: Tensor | None, name: str) -> Tensor:
    if addend is None:
        return product
    total: Tensor = product + expand_dims(arguments.shaped(addend, name, product.shape[:1], "a"), 1)
    return total
