"""ONNX's operators that move data."""

import itertools
import math

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.models.index_range import IndexRange
from tunewright.models.network import (
    Node,
    Value,
    call,
    inverse,
    reshaped,
    stored,
    transposed,
)
from tunewright.models.onnx.operands import Converter, Operands
from tunewright.ops import arguments


def _reshape(node: Operands) -> Value:
    x, shape = node[0], node.get("shape", position=1)
    if not node.get("allowzero"):
        shape = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    return reshaped(x, shape)


def flattened(x: Value, axis: int) -> Value:
    """As a matrix, whose columns are the axes from `axis` on."""
    if abs(axis) > x.ndim:
        raise InputError(f"axis {axis} is out of range for {x.ndim} axes")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(node: Operands) -> Value:
    axes = node.get("axes", position=1)
    stand_in = np.broadcast_to(0, node[0].shape)
    return reshaped(node[0], np.squeeze(stand_in, tuple(axes) if axes else None).shape)


def _unsqueeze(node: Operands) -> Value:
    stand_in = np.broadcast_to(0, node[0].shape)
    return reshaped(node[0], np.expand_dims(stand_in, node.get("axes", position=1)).shape)


def _transpose(node: Operands) -> Value:
    axes = list(range(node[0].ndim))
    order = node.get("perm", axes[::-1])
    if sorted(order) != axes:
        raise InputError(f"perm {order} must name each of {len(axes)} axes once")
    return transposed(node[0], order)


def _expand(node: Operands) -> Value:
    shape = np.broadcast_shapes(node[0].shape, node.get("shape", position=1))
    return call("broadcast_to", node[0], shape)


def _tile(node: Operands) -> Value:
    repeats = arguments.integers(node.get("repeats", position=1), "repeats", node[0].ndim)
    return call("tile", node[0], repeats)


def _concat(node: Operands) -> Value:
    _, order = stored(node[0])
    parts = [node[position] for position in range(len(node.inputs))]
    if any(part.ndim != len(order) for part in parts):
        raise InputError(f"the shapes {[part.shape for part in parts]} differ in rank")
    constants = [part for part in parts if isinstance(part, np.ndarray)]
    if len(constants) == len(parts):  # the interpreter would read every part for every element
        return np.concatenate(constants, node.axis(1))
    turned = [transposed(part, inverse(order)) for part in parts]
    return transposed(call("concatenate", turned, axis=order[node.axis(1)]), order)


def _gather(node: Operands) -> Value:
    data, indices = node[0], node[1]
    axis = node.axis(0)
    allowed = IndexRange(node.label, data.shape[axis])
    result = call("take", data, indices, axis=axis, mode="wrap")
    if isinstance(indices, np.ndarray):
        allowed.check(indices)
    else:
        assert isinstance(result, Node)
        result.index_check = _before_rearranging(indices), allowed
    return result


def _before_rearranging(indices: Node) -> Node:
    """The same elements where they already are in memory, so that checking them costs no kernel."""
    while indices.operator in ("reshape", "transpose", "broadcast_to") and 0 not in indices.shape:
        indices = indices.arguments[0]
    return indices


def _sliced(x: Value, cuts: dict[int, range]) -> Value:
    data, order = stored(x)
    spans = [cuts.get(axis, range(x.shape[axis])) or range(0) for axis in inverse(order)]
    begin = [span.start for span in spans]
    end = [span.stop if span.stop >= 0 else None for span in spans]
    steps = [span.step for span in spans]
    if isinstance(data, np.ndarray):  # a view, where folding would copy a weight
        return np.asarray(data[tuple(map(slice, begin, end, steps))])
    return transposed(call("strided_slice", data, begin, end, steps), order)


def _slice(node: Operands) -> Value:
    x = node[0]
    starts, ends = node.get("starts", position=1), node.get("ends", position=2)
    axes = arguments.axes(node.get("axes", range(len(starts)), position=3), x.ndim, "axes")
    steps = node.get("steps", [1] * len(starts), position=4)
    cuts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards, Python starts before the first element where ONNX starts on it.
        span = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        # A step that is never taken may be too large for a kernel's indices.
        cuts[axis] = range(span.start, span.start + 1) if len(span) == 1 else span
    return _sliced(x, cuts)


def _split(node: Operands) -> list[Value]:
    axis = node.axis(0)
    extent = node[0].shape[axis]
    count = node.get("num_outputs", node.results)
    sizes = node.get("split", position=1)
    if not sizes:
        sizes = [math.ceil(extent / count)] * count
    elif sum(sizes) != extent or min(sizes) < 0:
        raise InputError(f"split {sizes} must divide up the {extent} elements of axis {axis}")
    ends = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [_sliced(node[0], {axis: range(extent)[start:stop]}) for start, stop in ends]


def _pad(node: Operands) -> Value:
    data, order = stored(node[0])
    axes = arguments.axes(node.get("axes", position=3), data.ndim, "axes")
    pads = arguments.integers(node.get("pads", position=1), "pads", 2 * len(axes))
    before, after = [0] * data.ndim, [0] * data.ndim
    for axis, low, high in zip(axes, pads, pads[len(axes) :]):
        before[order[axis]], after[order[axis]] = low, high
    if min(pads, default=0) < 0:
        data, before, after = _cut(data, before, after)
    mode = node.choice("mode", "constant", "edge", "reflect", "wrap")
    return transposed(call("pad", data, before, after, _fill(node), mode=mode), order)


def _cut(data: Value, before: list[int], after: list[int]) -> tuple[Value, list[int], list[int]]:
    """Negative pads go first, so that nothing they cut off wraps around. Gives the pads left."""
    spans, lows, highs = {}, [], []
    for axis, (low, high, extent) in enumerate(zip(before, after, data.shape)):
        spans[axis] = range(min(max(-low, 0), extent), max(extent + min(high, 0), 0))
        # A cut that is longer than the data goes on into the other side's pad.
        lows.append(max(low + min(extent + high, 0), 0))
        highs.append(max(high + min(extent + low, 0), 0))
    return _sliced(data, spans), lows, highs


def _fill(node: Operands) -> Value | float:
    if node.optional(2) is None:
        number: float = node.get("value", 0)
        return number
    fill = reshaped(node[2], ())
    return fill.item() if isinstance(fill, np.ndarray) else fill


def _depth_to_space(node: Operands) -> Value:
    x, block = node[0], node.get("blocksize")
    batch, depth, height, width = x.shape
    channels = depth // block**2
    if node.choice("mode", "DCR", "CRD") == "DCR":
        split = reshaped(x, (batch, block, block, channels, height, width))
        cells = transposed(split, (0, 3, 4, 1, 5, 2))
    else:
        split = reshaped(x, (batch, channels, block, block, height, width))
        cells = transposed(split, (0, 1, 4, 2, 5, 3))
    return reshaped(cells, (batch, channels, height * block, width * block))


CONVERTERS: dict[str, Converter] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": lambda node: flattened(node[0], node.get("axis", 1)),
    "Gather": _gather,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": lambda node: np.array(node[0].shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda node: np.array(math.prod(node[0].shape), np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
