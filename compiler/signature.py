"""What a kernel takes and gives."""

from typing import NamedTuple, Self

from tunewright.compiler.dtypes import BY_SHORT_NAME, SHORT_NAMES, DType, type_text
from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.graph import Graph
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
        several = len(graph.outputs) > 1
        return cls(
            tuple(
                Parameter(b.name, SHORT_NAMES[b.dtype], b.shape, b in graph.constants)
                for b in graph.inputs
            ),
            tuple(
                Parameter(f"out[{n}]" if several else "out", SHORT_NAMES[b.dtype], b.shape)
                for n, b in enumerate(graph.outputs)
            ),
        )

    @property
    def nbytes(self) -> int:
        return sum(parameter.nbytes for parameter in (*self.inputs, *self.outputs))
