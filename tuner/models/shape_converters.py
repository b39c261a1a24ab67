"""ONNX's operators that move data."""

import itertools
import math
from typing import Any

import numpy as np

from tunewright.tuner.models.network import Value, call, inverse, reshaped, stored, transposed
from tunewright.tuner.models.operands import Converter, Operands


def _reshape(node: Operands) -> Value:
    copies_zero = not node.get("allowzero")
    shape = node.get("shape", position=1)
    return reshaped(
        node[0],
        [node[0].shape[axis] if n == 0 and copies_zero else n for axis, n in enumerate(shape)],
    )


def _flatten(node: Operands) -> Value:
    shape, axis = node[0].shape, node.get("axis", 1)
    return reshaped(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _like_numpy(function: Any, node: Operands) -> Value:
    axes = node.get("axes", position=1)
    return reshaped(
        node[0],
        function(np.broadcast_to(0, node[0].shape), None if axes is None else tuple(axes)).shape,
    )


def _concat(node: Operands) -> Value:
    _, order = stored(node[0])
    parts = [transposed(node[n], inverse(order)) for n in range(len(node.inputs))]
    return transposed(call("concatenate", parts, axis=order[node.axis(0, len(order))]), order)


def _sliced(x: Value, cuts: dict[int, range]) -> Value:
    data, order = stored(x)
    spans = [cuts.get(axis, range(x.shape[axis])) for axis in inverse(order)]
    begin = [span.start if span else 0 for span in spans]
    end = [0 if not span else span.stop if span.stop >= 0 else None for span in spans]
    return transposed(
        call("strided_slice", data, begin, end, [span.step if span else 1 for span in spans]), order
    )


def _slice(node: Operands) -> Value:
    shape, starts, ends = (
        node[0].shape,
        node.get("starts", position=1),
        node.get("ends", position=2),
    )
    axes, steps = (
        node.get("axes", range(len(starts)), position=3),
        node.get("steps", [1] * len(starts), position=4),
    )
    # Going backwards, Python starts before the first element where ONNX starts on it.
    cuts = {
        axis % len(shape): range(shape[axis])[max(start, -shape[axis]) : end : step]
        for axis, start, end, step in zip(axes, starts, ends, steps)
    }
    return _sliced(node[0], cuts)


def _split(node: Operands) -> list[Value]:
    axis = node.axis(0, node[0].ndim)
    extent, count = node[0].shape[axis], node.get("num_outputs", node.results)
    sizes = node.get("split", [-(-extent // count)] * count, position=1)
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_sliced(node[0], {axis: range(extent)[start:stop]}) for start, stop in ends]


def _pad(node: Operands) -> Value:
    (data, order), pads = stored(node[0]), node.get("pads", position=1)
    axes = [order[axis] for axis in node.get("axes", range(len(order)), position=3)]
    before, after = (
        [dict(zip(axes, side)).get(axis, 0) for axis in range(len(order))]
        for side in (pads, pads[len(axes) :])
    )
    if min(*before, *after, 0) < 0:  # what is cut off goes first, so none of it wraps around
        shape = data.shape
        spans = (
            range(min(max(-a, 0), n), max(n + min(b, 0), 0))
            for a, b, n in zip(before, after, shape)
        )
        data = _sliced(data, dict(enumerate(spans)))
        before, after = (  # a cut that is longer than the data goes on into the other side's pad
            [max(own + min(n + other, 0), 0) for own, other, n in zip(*sides, shape)]
            for sides in ((before, after), (after, before))
        )
    mode, fill = node.choice("mode", "constant", "edge", "reflect", "wrap"), node.optional(2)
    value = (
        0 if fill is None else fill.item() if isinstance(fill, np.ndarray) else reshaped(fill, ())
    )
    return transposed(call("pad", data, before, after, value, mode=mode), order)


def _depth_to_space(node: Operands) -> Value:
    (n, c, h, w), size = node[0].shape, node.get("blocksize")
    if node.choice("mode", "DCR", "CRD") == "DCR":
        cells = transposed(
            reshaped(node[0], (n, size, size, c // size**2, h, w)), (0, 3, 4, 1, 5, 2)
        )
    else:
        cells = transposed(
            reshaped(node[0], (n, c // size**2, size, size, h, w)), (0, 1, 4, 2, 5, 3)
        )
    return reshaped(cells, (n, c // size**2, h * size, w * size))


CONVERTERS: dict[str, Converter] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": lambda n: call(
        "broadcast_to", n[0], np.broadcast_shapes(n[0].shape, n.get("shape", position=1))
    ),
    "Flatten": _flatten,
    "Gather": lambda n: call("take", n[0], n[1], axis=n.axis(0, n[0].ndim), mode="wrap"),
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": lambda n: np.array(n[0].shape[n.get("start") : n.get("end")], np.int64),
    "Size": lambda n: np.array(math.prod(n[0].shape), np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda n: _like_numpy(np.squeeze, n),
    "Tile": lambda n: call("tile", n[0], tuple(n.get("repeats", position=1))),
    "Transpose": lambda n: transposed(n[0], n.get("perm", range(n[0].ndim)[::-1])),
    "Unsqueeze": lambda n: _like_numpy(np.expand_dims, n),
}
