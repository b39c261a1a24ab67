"""Functions of tensors, called on arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tunewright.compiler.dtypes import as_dtype
from tunewright.compiler.kernel import Kernel
from tunewright.compiler.language.tensor import placeholder
from tunewright.compiler.target import Target
from tunewright.compiler.targets import as_target
from tunewright.ops.registry import Operator
from tunewright.ops.sparse import CSR
from tunewright.tuner.dispatch import applied, build
from tunewright.tuner.task import Task
from tunewright.tuner.workload import Call, substituted

_MOST_KERNELS = 256


class _Arrays(type):
    def __instancecheck__(cls, value: object) -> bool:
        return hasattr(value, "__dlpack__")


class _AnyArray(metaclass=_Arrays):
    """NumPy's, PyTorch's, CuPy's."""


def jit(function: Operator | None = None, /, *, target: str | Target = "cpu") -> Callable[..., Any]:
    """Build a kernel for each set of shapes, dtypes and other arguments, and keep it."""
    if function is None:
        return functools.partial(jit, target=target)
    device = as_target(target)
    kernels: dict[object, tuple[Kernel, list[int], object]] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        arrays: list[Any] = []

        def described(value: Any) -> object:
            if isinstance(value, _AnyArray):
                arrays.append(value)
                return tuple(arrays[-1].shape), arrays[-1].dtype
            if isinstance(value, list | tuple):
                return type(value), *map(described, value)
            if isinstance(value, dict | CSR):
                return type(value), *(
                    (k, described(v))
                    for k, v in (value if isinstance(value, dict) else vars(value)).items()
                )
            # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but they make different kernels.
            return type(value), repr(value) if isinstance(value, float | np.generic) else value

        shelves = applied.get()
        key = described((arguments, keywords)), id(shelves)
        if (found := kernels.get(key)) is None:
            if len(kernels) >= _MOST_KERNELS:
                kernels.pop(next(iter(kernels)), None)
            found = kernels[key] = (*_build(function, arguments, keywords, device), shelves)
        kernel, order, _ = found
        return kernel(*[arrays[n] for n in order])

    return call


def _build(
    function: Operator, arguments: tuple[Any, ...], keywords: dict[str, Any], target: Target
) -> tuple[Kernel, list[int]]:
    """The kernel, and which of the arrays, in the order of the call, goes to each of its inputs."""
    numbers: dict[object, int] = {}

    def stand_in(array: Any) -> object:
        dtype = (
            array.dtype
            if isinstance(array.dtype, np.dtype)
            else str(array.dtype).removeprefix("torch.")
        )
        tensor = placeholder(tuple(array.shape), as_dtype(dtype))
        numbers[tensor.buffer] = len(numbers)
        return tensor

    arguments, keywords = substituted((arguments, keywords), _AnyArray, stand_in)
    order = [
        numbers[tensor.buffer]
        for _, tensor in Call.of("jit", function, arguments, keywords).tensors()
    ]
    return build(Task(function, *arguments, **keywords), target), order
