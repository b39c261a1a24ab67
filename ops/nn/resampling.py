"""Operators that spread or shift elements."""

import math
from collections.abc import Sequence
from typing import Any

from tunewright.compiler.errors import InputError
from tunewright.compiler.language.tensor import Operand, Scalar, Tensor, compute, where
from tunewright.ops import arguments, image
from tunewright.ops.coordinates import replaced
from tunewright.ops.transform import concatenate, strided_slice
from tunewright.ops.windows import ImageLayout


def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    """`image.resize` to `(floor(H * scale_h), floor(W * scale_w))`, in the modes of PyTorch."""
    size = []
    for extent, scale, name in zip(
        ImageLayout.of(data, layout).extents, (scale_h, scale_w), ("scale_h", "scale_w")
    ):
        if not 0 < arguments.number(scale, name) < math.inf:
            raise InputError(f"{name} must be positive and finite, not {scale}")
        size.append(math.floor(extent * scale))
    mode = "asymmetric" if method == "nearest_neighbor" else "half_pixel"
    return image.resize(
        data,
        size,
        layout,
        method,
        "align_corners" if arguments.flag(align_corners, "align_corners") else mode,
    )


def dilate(data: Tensor, strides: Sequence[int], dilation_value: Operand = 0.0) -> Tensor:
    """`out[::s0, ::s1, ...] = data`, with `dilation_value` between."""
    steps = arguments.integers(strides, "strides", arguments.tensor(data, "data").ndim, 1)
    fill = arguments.element(dilation_value, "dilation_value", data.dtype)

    def element(*index: Scalar) -> Any:
        value = data[[i // step for i, step in zip(index, steps)]]
        for i, step in zip(index, steps):
            value = where(i % step == 0, value, fill)
        return value

    return compute(
        [max((n - 1) * step + 1, 0) for n, step in zip(data.shape, steps)], element, "dilate"
    )


def fifo_buffer(data: Tensor, buffer: Tensor, axis: int) -> Tensor:
    """`buffer` with `data` pushed in at the end of an axis, and as much dropped from its start."""
    along = arguments.axis(axis, arguments.tensor(buffer, "buffer").ndim)
    pushed = arguments.tensor(data, "data", buffer.ndim).shape[along]
    arguments.shaped(
        data, "data", replaced(buffer.shape, along, min(pushed, buffer.shape[along])), "buffer"
    )
    return concatenate([strided_slice(buffer, [*[0] * along, pushed], []), data], along)
