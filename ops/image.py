"""Operators on images, in the layouts "NCHW", "NHWC", or blocked ones such as "NCHW8c"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import F32, F64, INTEGER_RANGES, DType, as_dtype, extremes
from tunewright.compiler.language import reductions
from tunewright.compiler.language.tensor import Operand, Scalar, Tensor, compute, where
from tunewright.ops import arguments, elementwise
from tunewright.ops.arguments import Ints, clamped
from tunewright.ops.broadcast import maximum, minimum
from tunewright.ops.coordinates import overlaid, replaced, within
from tunewright.ops.windows import ImageLayout, Padding, check_fit, slides, taps

__all__ = ["crop_and_resize", "dilation2d", "resize"]

_CUBIC_SLOPE = -0.75
_TAPS = {"bilinear": (0, 1), "bicubic": (-1, 0, 1, 2)}


def resize(
    data: Tensor,
    size: Sequence[int],
    layout: str = "NCHW",
    method: str = "bilinear",
    coordinate_transformation_mode: str = "half_pixel",
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """To `(OH, OW)` by "nearest_neighbor", "bilinear" or "bicubic", without antialiasing.

    The mode is "half_pixel", "asymmetric" or "align_corners". Integers round and saturate.
    """
    image = ImageLayout.of(data, layout)
    extents = arguments.integers(size, "size", 2, 0)
    arguments.option(method, "method", ["nearest_neighbor", *_TAPS])
    modes = ["half_pixel", "asymmetric", "align_corners"]
    mode = arguments.option(coordinate_transformation_mode, "coordinate_transformation_mode", modes)
    wanted = data.dtype if out_dtype is None else arguments.dtype(out_dtype, "out_dtype")
    if 0 in image.extents and 0 not in extents:
        raise InputError(f"data {data!r} has no pixels to resize")
    result = data if method == "nearest_neighbor" else data.astype(_working(data.dtype, wanted))
    for axis, extent in reversed(list(zip(image.spatial, extents))):
        result = _resampled(result, axis, extent, method, mode)
    return compute(result.shape, lambda *index: _stored(result[index], wanted), "resize")


def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Sequence[int],
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: Operand = 0,
    out_dtype: DTypeLike | None = None,
) -> Tensor:
    """A crop for each box `(y1, x1, y2, x2)`, in fractions of the image that its index picks."""
    image = ImageLayout.of(data, layout)
    extents = arguments.integers(crop_size, "crop_size", 2, 1)
    count = arguments.index_tensor(box_indices, "box_indices", 1).size
    arguments.shaped(boxes, "boxes", (count, 4), "box_indices")
    is_nearest = arguments.option(method, "method", ["bilinear", "nearest_neighbor"]) != "bilinear"
    wanted = data.dtype if out_dtype is None else arguments.dtype(out_dtype, "out_dtype")
    working = _working(data.dtype, wanted)
    fill = _stored(arguments.element(extrapolation_value, "extrapolation_value", F64), wanted)
    if count and 0 in (data.shape[0], *image.extents):
        raise InputError(f"data {data!r} has no pixels to crop")

    positions = [_box_samples(boxes, axis, extents[axis], image.extents[axis]) for axis in (0, 1)]

    def element(*index: Scalar) -> Any:
        y, x = (table[index[0], index[axis]] for table, axis in zip(positions, image.spatial))
        which = clamped(box_indices[index[0]], data.shape[0] - 1)

        def pixel(row: Scalar, column: Scalar) -> Scalar:
            at = (clamped(p.astype("int32"), n - 1) for p, n in zip((row, column), image.extents))
            return data[overlaid(index, (0, *image.spatial), (which, *at))]

        if is_nearest:
            value = pixel(y + 0.5, x + 0.5)
        else:
            top, left = elementwise.floor(y), elementwise.floor(x)
            rows = [
                _mix([pixel(row, column).astype(working) for column in (left, left + 1)], x - left)
                for row in (top, top + 1)
            ]
            value = _mix(rows, y - top)
        inside = (y >= 0) & (y <= image.extents[0] - 1) & (x >= 0) & (x <= image.extents[1] - 1)
        return where(inside, _stored(value, wanted), fill)

    return compute(overlaid(data.shape, (0, *image.spatial), (count, *extents)), element, "crop")


def dilation2d(
    data: Tensor,
    weight: Tensor,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    out_dtype: DTypeLike | None = None,
    layout: str = "NCHW",
) -> Tensor:
    """Each window's greatest `data + weight`. The filter is `(C, KH, KW)`, or `(KH, KW, C)`."""
    image = ImageLayout.of(data, arguments.option(layout, "layout", ["NCHW", "NHWC"]))
    channel = layout.index("C")
    window = [axis - 1 for axis in image.spatial]
    sizes = [arguments.tensor(weight, "weight", 3).shape[axis] for axis in window]
    arguments.shaped(
        weight, "weight", replaced(weight.shape, channel - 1, data.shape[channel]), "data"
    )
    dtype = arguments.dtype(
        np.result_type(data.dtype, weight.dtype) if out_dtype is None else out_dtype, "out_dtype"
    )
    windows = slides(image.extents, sizes, stride, padding, dilation)
    check_fit(windows)
    offsets = taps(sizes)
    lowest = arguments.element(extremes(dtype)[0], "out_dtype", dtype)

    def element(*index: Scalar) -> Scalar:
        source = [s.position(index[axis], k) for s, axis, k in zip(windows, image.spatial, offsets)]
        lifted = data[overlaid(index, image.spatial, source)].astype(dtype)
        lifted += weight[overlaid(index[1:], window, offsets)].astype(dtype)
        return reductions.max(where(within(source, image.extents), lifted, lowest), offsets)

    return compute(
        overlaid(data.shape, image.spatial, (s.windows for s in windows)), element, "dilation"
    )


def _box_samples(boxes: Tensor, axis: int, count: int, extent: int) -> Tensor:
    """For each box, that many positions from its start to its stop, in pixels."""

    def position(box: Scalar, i: Scalar) -> Any:
        start, stop = (boxes[box, axis + end].astype(F64) for end in (0, 2))
        steps = count - 1
        fraction = start + (stop - start) * i / steps if steps else (start + stop) / 2
        between = minimum(maximum(fraction, minimum(start, stop)), maximum(start, stop))
        return between * (extent - 1)

    return compute((boxes.shape[0], count), position, "samples")


def _resampled(data: Tensor, axis: int, extent: int, method: str, mode: str) -> Tensor:
    """Output i samples at `(i * scale + offset) / divisor`, which is kept in integers."""
    old, new = data.shape[axis], max(extent, 1)
    scale, offset, divisor = {
        "half_pixel": (2 * old, old - new, 2 * new),
        "asymmetric": (old, 0, new),
        "align_corners": (2 * (old - 1), 0, 2 * max(new - 1, 1)),
    }[mode]

    def weights(tap: int) -> Tensor:
        def weight(i: Scalar) -> Any:
            distance = abs(((i * scale + offset) % divisor).astype(F64) / divisor - tap)
            return (1 - distance if method == "bilinear" else _cubic(distance)).astype(data.dtype)

        return compute(extent, weight, "weights")

    tables = {tap: weights(tap) for tap in _TAPS.get(method, ())}

    def element(*index: Scalar) -> Any:
        def sample(tap: int, rounding: int = 0) -> Scalar:
            at = (index[axis] * scale + offset + rounding) // divisor + tap
            return data[replaced(index, axis, clamped(at, old - 1))]

        if not tables:
            return sample(0, 0 if mode == "asymmetric" else divisor // 2)
        first, *others = (sample(tap) * table[index[axis]] for tap, table in tables.items())
        return sum(others, first)

    return compute(replaced(data.shape, axis, extent), element, "resampled")


def _cubic(distance: Scalar) -> Any:
    """Keys' kernel."""
    near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1
    return where(
        distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_SLOPE
    )


def _mix(pair: Sequence[Scalar], share: Scalar) -> Any:
    first, second = pair
    return first * (1 - share).astype(first.dtype) + second * share.astype(first.dtype)


def _working(source: DType, target: DType) -> DType:
    return as_dtype(np.result_type(source, F32, F64 if target == F64 else F32))


def _stored(value: Scalar, dtype: DType) -> Any:
    if dtype.kind in "iu":
        value = elementwise.round(value)
        if value.dtype.kind in "iu":
            value = elementwise.clip(value, *INTEGER_RANGES[dtype])
    return value.astype(dtype)
