"""ONNX's convolutions, pools and resizing."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tunewright.compiler.dtypes import Array
from tunewright.tuner.models.math_converters import per_channel, reduced
from tunewright.tuner.models.network import (
    Value,
    call,
    channels_first,
    pointwise,
    stored,
    transposed,
)
from tunewright.tuner.models.operands import Converter, Operands, Unsupported

_FEWEST_CHANNELS_LAST = 16  # enough to fill vectors
_PAD_RULES = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _compact(values: Sequence[int]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else tuple(values)


def _halves(totals: Sequence[int], rule: str) -> list[int]:
    before = [total // 2 if rule == "SAME_UPPER" else total - total // 2 for total in totals]
    return before + [total - first for total, first in zip(totals, before)]


def _sliding(node: Operands, kernel: Sequence[int]) -> dict[str, Any]:
    rank, rule = len(kernel), node.choice("auto_pad", *_PAD_RULES)
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads = node.get("pads", [0] * 2 * rank)
    if rule.startswith("SAME"):
        axes = zip(node[0].shape[2:], kernel, strides, dilations)
        pads = _halves(
            [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes], rule
        )
    return {"stride": _compact(strides), "padding": _compact(pads), "dilation": _compact(dilations)}


def _with_bias(result: Value, node: Operands) -> Value:
    bias = node.optional(2)
    return result if bias is None else pointwise("add", result, per_channel(bias, result.ndim))


def _conv(node: Operands) -> Value:
    (data, order), weight = stored(node[0]), node[1]
    spatial = "DHW"[5 - data.ndim :] if data.ndim <= 5 else ""
    first, last = f"NC{spatial}", f"N{spatial}C"
    layout = first if data is node[0] else last
    out_layout = last if weight.shape[0] >= _FEWEST_CHANNELS_LAST else first
    options = _sliding(node, node.get("kernel_shape", weight.shape[2:])) | {
        "groups": node.get("group", 1),
        "layout": layout,
    }
    result: Value = call(
        "nn.conv", data, weight, **options, out_layout=None if out_layout == layout else out_layout
    )
    return _with_bias(
        transposed(result, channels_first(len(order))) if out_layout == last else result, node
    )


def _conv_transpose(node: Operands) -> Value:
    x, kernel = node[0], node.get("kernel_shape", node[1].shape[2:])
    rank, rule = len(kernel), node.choice("auto_pad", *_PAD_RULES)
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    extra, pads = node.get("output_padding", [0] * rank), node.get("pads", [0] * 2 * rank)
    wanted = node.get(
        "output_shape", [n * s for n, s in zip(x.shape[2:], strides)] * rule.startswith("SAME")
    )
    if wanted:
        axes = zip(x.shape[2:], kernel, strides, dilations, extra, wanted[-rank:])
        totals = [s * (n - 1) + e + (k - 1) * d + 1 - size for n, k, s, d, e, size in axes]
        pads = _halves([max(total, 0) for total in totals], rule)
        extra = [more - min(total, 0) for more, total in zip(extra, totals)]
    options = {"strides": strides, "padding": pads, "output_padding": extra, "dilation": dilations}
    compact = {name: _compact(values) for name, values in options.items()}
    return _with_bias(
        call("nn.conv_transpose", x, node[1], **compact, groups=node.get("group", 1)), node
    )


def _pool(pool_type: str, node: Operands) -> Value:
    if node.results > 1:
        raise Unsupported("with its Indices output")
    node.get("storage_order")  # of those indices
    (data, order), kernel = stored(node[0]), tuple(node.get("kernel_shape"))
    options = {"ceil_mode": bool(node.get("ceil_mode")), "channels_last": data is not node[0]}
    options["count_include_pad"] = pool_type == "max" or bool(node.get("count_include_pad"))
    if (
        pool_type == "avg"
        and options["ceil_mode"]
        and options["count_include_pad"]
        and max(node.get("dilations", [1])) > 1
    ):
        raise Unsupported("with ceil_mode, count_include_pad and dilations together")
    return transposed(
        call("nn.pool_nd", data, kernel, **_sliding(node, kernel), pool_type=pool_type, **options),
        order,
    )


def _resize(node: Operands) -> Value:
    """An axis at a time, by tables of indices and weights, which can follow any of ONNX's rules."""
    (data, order), shape = stored(node[0]), node[0].shape
    axes = [axis % len(shape) for axis in node.get("axes", range(len(shape)))]
    node.choice("antialias", 0), node.get("extrapolation_value")
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if sizes := node.get("sizes", position=3):
        scales = [size / shape[axis] for size, axis in zip(sizes, axes)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [int(scale * shape[axis] + 0.5) for scale, axis in zip(scales, axes)]
    else:
        scales = node.get("scales", position=2)
        sizes = [int(scale * shape[axis]) for scale, axis in zip(scales, axes)]
    for axis, size, scale in sorted(zip(axes, sizes, scales)):
        taps = _taps(node, _sample_points(node, shape[axis], size, scale), shape[axis])
        if (size, scale) == (shape[axis], 1):
            continue
        if len(taps) > 1 and data.dtype.kind != "f":
            raise Unsupported("that interpolates integers")
        spread, terms = [-1 if n == order[axis] else 1 for n in range(len(shape))], list[Value]()
        for indices, weights in taps:
            term = call("take", data, indices.astype(np.int32), axis=order[axis])
            terms.append(
                call("multiply", term, weights.astype(data.dtype).reshape(spread))
                if len(taps) > 1
                else term
            )
        data = functools.reduce(functools.partial(call, "add"), terms)
    return transposed(data, order)


def _sample_points(node: Operands, extent: int, size: int, scale: float) -> Array:
    i, exact = np.arange(size), scale * extent
    centred = (i + 0.5) / scale - 0.5
    points = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + extent / 2 * (1 - size / exact),
        "pytorch_half_pixel": centred * (size > 1),
        "align_corners": i * (extent - 1) / max(size - 1, 1),
        "asymmetric": i / scale,
    }
    found: Array = points[node.choice("coordinate_transformation_mode", *points)]
    return found


def _taps(node: Operands, points: Array, extent: int) -> list[tuple[Array, Array]]:
    nearest = {
        "round_prefer_floor": np.ceil(points - 0.5), "round_prefer_ceil": np.floor(points + 0.5),
        "floor": np.floor(points), "ceil": np.ceil(points),
    }  # fmt: skip
    mode, rule = (
        node.choice("mode", "nearest", "linear", "cubic"),
        node.choice("nearest_mode", *nearest),
    )
    slope, excludes = node.get("cubic_coeff_a", -0.75), node.get("exclude_outside")
    if mode == "nearest":
        return [(nearest[rule], np.ones(len(points)))]
    indices = np.floor(points) + np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])[:, None]
    t = np.abs(points - indices)
    cubic = np.where(
        t <= 1, ((slope + 2) * t - slope - 3) * t * t + 1, (((t - 5) * t + 8) * t - 4) * slope
    )
    weights = 1 - t if mode == "linear" else cubic
    if excludes:
        weights = weights * ((indices >= 0) & (indices < extent))
        weights /= weights.sum(0)
    return list(zip(indices, weights))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": functools.partial(_pool, "avg"),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda n: reduced("mean", n[0], list(range(2, n[0].ndim))),
    "GlobalMaxPool": lambda n: reduced("max", n[0], list(range(2, n[0].ndim))),
    "MaxPool": functools.partial(_pool, "max"),
    "Resize": _resize,
}
