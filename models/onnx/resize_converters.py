"""ONNX's resizing: an axis at a time, by tables of indices and weights.

ONNX does not say in which precision sizes and coordinates are found, yet a last bit decides which
pixel is nearest. They are found in float32 here, as ONNX Runtime finds them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import F32, Array, DType
from tunewright.models.network import Value, call, cast, stored, transposed, widened
from tunewright.models.onnx.operands import Converter, Operands, Unsupported
from tunewright.ops import arguments
from tunewright.ops.coordinates import replaced

_COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_TAP_OFFSETS = {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_TIE = 1e-6  # a coordinate this near to a half counts as one


class Sampling(NamedTuple):
    mode: str
    coordinates: str
    rounding: str | None  # None is the rule before opset 11: up if the axis shrinks, else down
    cubic_slope: float = -0.75
    excludes_outside: bool = False


class Stretch(NamedTuple):
    """Of one axis."""

    axis: int
    extent: int  # of the input
    size: int
    scale: float


def _resize(node: Operands) -> Value:
    node.choice("antialias", 0)
    node.ignore("extrapolation_value")  # of tf_crop_and_resize
    sampling = Sampling(
        node.choice("mode", "nearest", *_TAP_OFFSETS),
        node.choice("coordinate_transformation_mode", *_COORDINATE_MODES),
        node.choice("nearest_mode", *_ROUNDINGS),
        node.get("cubic_coeff_a", -0.75),
        bool(node.get("exclude_outside")),
    )
    x = node[0]
    axes = arguments.axes(node.get("axes"), x.ndim, "axes")
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    sizes = node.get("sizes", position=3)
    if sizes:
        return _resized(x, _to_sizes(x, axes, sizes, policy), sampling)
    return _resized(x, _by_scales(x, axes, node.get("scales", [], position=2)), sampling)


def upsample(node: Operands) -> Value:
    """Upsample, and the Resize of opset 10."""
    x = node[0]
    mode = node.choice("mode", "nearest", "linear", "bilinear").removeprefix("bi")
    scales = node.get("scales", position=1)
    if scales is None:
        scales = [1, 1, node.get("height_scale"), node.get("width_scale")]
    return _resized(x, _by_scales(x, range(x.ndim), scales), Sampling(mode, "asymmetric", None))


def _by_scales(x: Value, axes: Sequence[int], scales: Sequence[float]) -> list[Stretch]:
    if len(scales) != len(axes) or not all(0 < scale < math.inf for scale in scales):
        raise InputError(f"scales must be {len(axes)} positive numbers, not {scales}")
    return [
        Stretch(axis, x.shape[axis], int(np.float32(scale) * x.shape[axis]), scale)
        for axis, scale in zip(axes, scales)
    ]


def _to_sizes(x: Value, axes: Sequence[int], sizes: Sequence[int], policy: str) -> list[Stretch]:
    sizes = arguments.integers(sizes, "sizes", len(axes), least=0)
    extents = [x.shape[axis] for axis in axes]
    scales = [size / extent if extent else 1.0 for size, extent in zip(sizes, extents)]
    if policy != "stretch":
        scale = min(scales) if policy == "not_larger" else max(scales)
        scales = [scale] * len(axes)
        sizes = [int(float(np.float32(scale) * extent) + 0.5) for extent in extents]
    return list(map(Stretch, axes, extents, sizes, scales))


def _resized(x: Value, stretches: Sequence[Stretch], sampling: Sampling) -> Value:
    if all(stretch.size == stretch.extent for stretch in stretches):
        return x  # whatever the scales, in both ONNX Runtime and PyTorch
    data, order = stored(x)
    for stretch in sorted(stretches):
        if stretch.size == stretch.extent and stretch.scale == 1:
            continue
        if sampling.mode == "nearest":
            data = _taken(data, _nearest(stretch, sampling), order[stretch.axis])
        else:
            data = _interpolated(data, order[stretch.axis], stretch, sampling)
    return transposed(cast(data, x.dtype), order)


def _taken(data: Value, indices: Array, axis: int) -> Value:
    """An index outside stands for the pixel at the edge."""
    return call("take", data, indices.astype(np.int32), axis=axis)


def _coordinates(stretch: Stretch, mode: str, dtype: DType) -> Any:
    """Where each output lies in the input. The order of operations is part of the result."""
    outputs = np.arange(stretch.size, dtype=dtype)
    scale = dtype.type(stretch.scale)
    match mode:
        case "asymmetric":
            return outputs / scale
        case "align_corners":
            return outputs * (stretch.extent - 1) / max(stretch.size - 1, 1)
        case "tf_half_pixel_for_nn":
            return (outputs + 0.5) / scale
        case "pytorch_half_pixel" if stretch.size == 1:
            return outputs
        case "half_pixel_symmetric" if stretch.size:
            offset = stretch.extent / 2 * (1 - stretch.size / (scale * stretch.extent))
            return (offset + (np.arange(stretch.size) + 0.5) / scale - 0.5).astype(dtype)
    return (outputs + 0.5) / scale - 0.5


def _nearest(stretch: Stretch, sampling: Sampling) -> Array:
    coordinates = _coordinates(stretch, sampling.coordinates, F32)
    below: Array = np.floor(coordinates)
    fractions = coordinates - below
    goes_up: dict[str, Array] = {
        "round_prefer_floor": fractions - 0.5 > _TIE,
        "round_prefer_ceil": fractions - 0.5 >= -_TIE,
        "floor": np.zeros(stretch.size, bool),
        "ceil": fractions > 0,
    }
    rounding = sampling.rounding or ("ceil" if stretch.scale < 1 else "floor")
    return below + goes_up[rounding]


def _interpolated(data: Value, axis: int, stretch: Stretch, sampling: Sampling) -> Value:
    if data.dtype.kind != "f":
        raise Unsupported("that interpolates integers")
    working = np.promote_types(data.dtype, F32)
    coordinates = _coordinates(stretch, sampling.coordinates, working).astype(np.float64)
    indices = np.floor(coordinates) + np.array(_TAP_OFFSETS[sampling.mode])[:, None]
    distances = np.abs(coordinates - indices)
    weights = (
        1 - distances if sampling.mode == "linear" else _cubic(distances, sampling.cubic_slope)
    )
    if sampling.excludes_outside:
        weights *= (indices >= 0) & (indices < stretch.extent)
        weights /= weights.sum(0)
    along_axis = replaced((1,) * data.ndim, axis, stretch.size)
    terms = [
        call("multiply", widened(_taken(data, tap, axis)), weight.reshape(along_axis))
        for tap, weight in zip(indices, weights.astype(working))
    ]
    return functools.reduce(functools.partial(call, "add"), terms)


def _cubic(distance: Array, slope: float) -> Array:
    """Keys' kernel."""
    near = ((slope + 2) * distance - slope - 3) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return np.where(distance <= 1, near, far)


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": upsample}
