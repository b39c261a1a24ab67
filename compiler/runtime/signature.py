"""What a kernel takes and gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.graph.definitions import Graph
from tunewright.compiler.ir.dtypes import BY_SHORT_NAME, SHORT_NAMES, Array, DType, type_text
from tunewright.compiler.ir.expr import Buffer


class Parameter(NamedTuple):
    name: str
    dtype_name: str
    shape: tuple[int, ...]
    const: bool = False

    @property
    def dtype(self) -> DType:
        return BY_SHORT_NAME[self.dtype_name]

    @property
    def nbytes(self) -> int:
        return Buffer(self.name, self.shape, self.dtype).nbytes

    def check(self, dtype: DType, shape: tuple[int, ...]) -> None:
        if dtype != self.dtype or shape != self.shape:
            error = InputError if dtype == self.dtype else ArgumentTypeError
            raise error(
                f"{self.name} must be {type_text(self.dtype, self.shape)}, "
                f"not {type_text(dtype, shape)}"
            )


class Signature(NamedTuple):
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]

    @classmethod
    def of(cls, graph: Graph) -> Self:
        inputs = (
            Parameter(b.name, SHORT_NAMES[b.dtype], b.shape, b in graph.constants)
            for b in graph.inputs
        )
        shapes = graph.output_shapes or [buffer.shape for buffer in graph.outputs]
        outputs = (
            Parameter(f"out[{n}]" if len(shapes) > 1 else "out", SHORT_NAMES[buffer.dtype], shape)
            for n, (buffer, shape) in enumerate(zip(graph.outputs, shapes))
        )
        return cls(tuple(inputs), tuple(outputs))

    @property
    def nbytes(self) -> int:
        return sum(parameter.nbytes for parameter in (*self.inputs, *self.outputs))

    @property
    def const_positions(self) -> list[int]:
        return [position for position, parameter in enumerate(self.inputs) if parameter.const]


def are_ready(
    inputs: Sequence[Parameter],
    given: Sequence[Any],
    outputs: Sequence[Parameter],
    out: Sequence[Any] | None,
    is_exempt: Callable[[Any], bool] = lambda _: False,
) -> bool:
    """Whether the arrays can be used as they are: what entry.ll asks on a CPU."""
    if len(given) != len(inputs) or (out is not None and len(out) != len(outputs)):
        return False
    earlier: list[Any] = []
    for number, (parameter, array) in enumerate(zip((*inputs, *outputs), (*given, *(out or ())))):
        if is_exempt(array):
            continue
        if not _fits(parameter, array):
            return False
        if number >= len(inputs) and not _can_be_written(array, earlier):
            return False
        earlier.append(array)
    return True


def _fits(parameter: Parameter, array: Any) -> bool:
    return (
        type(array) is np.ndarray
        and (array.dtype, array.shape) == (parameter.dtype, parameter.shape)
        and array.flags.c_contiguous
        and array.flags.aligned
    )


def _can_be_written(array: Array, others: Sequence[Array]) -> bool:
    return array.flags.writeable and not any(np.may_share_memory(array, other) for other in others)
