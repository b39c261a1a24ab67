"""What a kernel takes and gives."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.graph.definitions import Graph
from tunewright.compiler.ir.dtypes import BY_SHORT_NAME, SHORT_NAMES, Array, DType, type_text

T = TypeVar("T")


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
        return math.prod(self.shape) * self.dtype.itemsize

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
        inputs = []
        for buffer in graph.inputs:
            is_const = buffer in graph.constants
            inputs.append(Parameter(buffer.name, SHORT_NAMES[buffer.dtype], buffer.shape, is_const))
        shapes = graph.output_shapes or [buffer.shape for buffer in graph.outputs]
        outputs = []
        for number, (buffer, shape) in enumerate(zip(graph.outputs, shapes)):
            name = f"out[{number}]" if len(shapes) > 1 else "out"
            outputs.append(Parameter(name, SHORT_NAMES[buffer.dtype], shape))
        return cls(tuple(inputs), tuple(outputs))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def nbytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.parameters)

    @property
    def const_positions(self) -> list[int]:
        return [position for position, parameter in enumerate(self.inputs) if parameter.const]

    def without_inputs(self, positions: Container[int]) -> Self:
        kept = [parameter for n, parameter in enumerate(self.inputs) if n not in positions]
        return self._replace(inputs=tuple(kept))

    def takes_as_they_are(
        self,
        given: Sequence[Any],
        out: Sequence[Any] | None,
        is_exempt: Callable[[Any], bool] = lambda _: False,
    ) -> bool:
        """Whether the arrays need no converting: what entry.ll asks on a CPU."""
        if len(given) != len(self.inputs) or (out is not None and len(out) != len(self.outputs)):
            return False
        arrays = (*given, *(out or ()))
        earlier: list[Array] = []
        for number, (parameter, array) in enumerate(zip(self.parameters, arrays)):
            if is_exempt(array):
                continue
            if not _fits(parameter, array):
                return False
            is_output = number >= len(self.inputs)
            if is_output and not _can_be_written(array, earlier):
                return False
            earlier.append(array)
        return True


def merged(held: Mapping[int, T], given: Sequence[T]) -> list[T]:
    """All of a call's arguments: those held at their positions, and the given ones between."""
    rest = iter(given)
    return [held[n] if n in held else next(rest) for n in range(len(held) + len(given))]


def _fits(parameter: Parameter, array: Any) -> bool:
    return (
        type(array) is np.ndarray
        and (array.dtype, array.shape) == (parameter.dtype, parameter.shape)
        and array.flags.c_contiguous
        and array.flags.aligned
    )


def _can_be_written(array: Array, others: Sequence[Array]) -> bool:
    return array.flags.writeable and not any(np.may_share_memory(array, other) for other in others)
