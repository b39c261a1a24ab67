"""ONNX's operators that move data."""

import itertools
import math

import numpy as np

from tunewright.compiler.errors import InputError
from tunewright.models.calls import call, checked_take, reshaped, transposed
from tunewright.models.network import Value
from tunewright.models.onnx.node import Converter, OnnxNode
from tunewright.ops import arguments
from tunewright.ops.coordinates import overlaid


def _reshape(node: OnnxNode) -> Value:
    x = node[0]
    shape = node.get("shape", position=1)
    if not node.get("allowzero"):
        shape = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    return reshaped(x, shape)


def flattened(x: Value, axis: int) -> Value:
    """As a matrix, whose columns are the axes from `axis` on."""
    if abs(axis) > x.ndim:
        raise InputError(f"axis {axis} is out of range for {x.ndim} axes")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(node: OnnxNode) -> Value:
    axes = node.get("axes", position=1)
    stand_in = np.broadcast_to(0, node[0].shape)
    return reshaped(node[0], np.squeeze(stand_in, tuple(axes) if axes else None).shape)


def _unsqueeze(node: OnnxNode) -> Value:
    stand_in = np.broadcast_to(0, node[0].shape)
    return reshaped(node[0], np.expand_dims(stand_in, node.get("axes", position=1)).shape)


def _transpose(node: OnnxNode) -> Value:
    axes = list(range(node[0].ndim))
    order = node.get("perm", axes[::-1])
    if sorted(order) != axes:
        raise InputError(f"perm {order} must name each of {len(axes)} axes once")
    return transposed(node[0], order)


def _expand(node: OnnxNode) -> Value:
    shape = np.broadcast_shapes(node[0].shape, node.get("shape", position=1))
    return call("broadcast_to", node[0], shape)


def _tile(node: OnnxNode) -> Value:
    repeats = arguments.integers(node.get("repeats", position=1), "repeats", node[0].ndim)
    return call("tile", node[0], repeats)


def _concat(node: OnnxNode) -> Value:
    parts = node.required_inputs()
    if any(part.ndim != node[0].ndim for part in parts):
        raise InputError(f"the shapes {[part.shape for part in parts]} differ in rank")
    constants = [part for part in parts if isinstance(part, np.ndarray)]
    if len(constants) == len(parts):  # the interpreter would read every part for every element
        return np.concatenate(constants, node.axis(1))
    return call("concatenate", parts, axis=node.axis(1))


def _gather(node: OnnxNode) -> Value:
    return checked_take(node[0], node[1], node.axis(0), reader=node.label)


def _sliced(x: Value, cuts: dict[int, range]) -> Value:
    spans = [cuts.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
    # An empty range may start at -1, which a slice would count from the end.
    spans = [span or range(0) for span in spans]
    begin = [span.start for span in spans]
    end = [span.stop if span.stop >= 0 else None for span in spans]
    steps = [span.step for span in spans]
    if isinstance(x, np.ndarray):  # a view, where folding would copy a weight
        return np.asarray(x[tuple(map(slice, begin, end, steps))])
    return call("strided_slice", x, begin, end, steps)


def _slice(node: OnnxNode) -> Value:
    x = node[0]
    starts = node.get("starts", position=1)
    ends = node.get("ends", position=2)
    axes = arguments.axes(node.get("axes", range(len(starts)), position=3), x.ndim, "axes")
    steps = node.get("steps", [1] * len(starts), position=4)
    cuts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards, Python starts before the first element where ONNX starts on it.
        span = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        # A step that is never taken may be too large for a kernel's indices.
        cuts[axis] = range(span.start, span.start + 1) if len(span) == 1 else span
    return _sliced(x, cuts)


def _split(node: OnnxNode) -> list[Value]:
    axis = node.axis(0)
    extent = node[0].shape[axis]
    count = node.get("num_outputs", node.output_count)
    sizes = node.get("split", position=1)
    if not sizes:
        sizes = [math.ceil(extent / count)] * count
    elif sum(sizes) != extent or min(sizes) < 0:
        raise InputError(f"split {sizes} must divide up the {extent} elements of axis {axis}")
    ends = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [_sliced(node[0], {axis: range(extent)[start:stop]}) for start, stop in ends]


def _pad(node: OnnxNode) -> Value:
    x = node[0]
    axes = arguments.axes(node.get("axes", position=3), x.ndim, "axes")
    pads = arguments.integers(node.get("pads", position=1), "pads", 2 * len(axes))
    before = overlaid([0] * x.ndim, axes, pads[: len(axes)])
    after = overlaid([0] * x.ndim, axes, pads[len(axes) :])
    mode = node.choice("mode", "constant", "edge", "reflect", "wrap")
    if min(pads, default=0) >= 0:
        return call("pad", x, before, after, _fill(node), mode=mode)
    # Negative pads go first, so that nothing they cut off wraps around.
    kept = _sliced(x, dict(enumerate(map(_kept_span, x.shape, before, after))))
    leading = list(map(_remaining_pad, x.shape, before, after))
    trailing = list(map(_remaining_pad, x.shape, after, before))
    return call("pad", kept, leading, trailing, _fill(node), mode=mode)


def _kept_span(extent: int, before: int, after: int) -> range:
    return range(min(max(-before, 0), extent), max(extent + min(after, 0), 0))


def _remaining_pad(extent: int, own: int, opposite: int) -> int:
    """Of one side's pad. A cut from the other side that is longer than the data goes on into it."""
    return max(own + min(extent + opposite, 0), 0)


def _fill(node: OnnxNode) -> Value | float:
    if node.optional(2) is None:
        number: float = node.get("value", 0)
        return number
    fill = reshaped(node[2], ())
    return fill.item() if isinstance(fill, np.ndarray) else fill


def _depth_to_space(node: OnnxNode) -> Value:
    x = node[0]
    block = node.get("blocksize")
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
