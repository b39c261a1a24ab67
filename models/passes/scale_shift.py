"""Constant scales and shifts after a convolution, such as a batch normalisation, folded into it.

before: add(multiply(add(nn.conv(x, w), bias), scale), shift)
after:  add(nn.conv(x, w * scale), bias * scale + shift)
"""

from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.ir.dtypes import F32, F64, Array
from tunewright.models.calls import call_again, per_channel, pointwise
from tunewright.models.network import Network, Node, Value
from tunewright.models.passes.rewriting import rewritten


class _ScaleShift(NamedTuple):
    """A call that gives `operand * scale + shift`, with a number or one for each channel."""

    operand: Node
    scale: Array | float = 1.0
    shift: Array | None = None


def fold_scales_and_shifts(network: Network) -> Network:
    """Needs convolutions that give their channels first.

    Leaves each with at most a bias in place of the arithmetic with constants that follows it, up
    to the first result that something else reads too.
    """
    return rewritten(network, _folded, only=_chain_ends(network))


def _chain_ends(network: Network) -> set[Node]:
    """The last call of each run of scales and shifts that starts at a convolution."""
    readers = network.reader_counts()
    convolutions: set[Node] = set()
    ends: set[Node] = set()
    for node in network.nodes():
        if _can_take_scale(node):
            convolutions.add(node)
        link = _as_scale_shift(node)
        if link is None or readers[link.operand] != 1:
            continue
        if link.operand in convolutions or link.operand in ends:
            ends.discard(link.operand)
            ends.add(node)
    return ends


def _can_take_scale(node: Node) -> bool:
    if node.operator != "nn.conv":
        return False
    named = node.named_arguments()
    weight = named["weight"]
    is_channels_first = (named["out_layout"] or named["layout"]).startswith("NC")
    # In float16, the new weights and bias would be rounded, and can overflow.
    is_wide = weight.dtype == node.dtype and node.dtype in (F32, F64)
    return is_channels_first and is_wide and isinstance(weight, np.ndarray)


def _as_scale_shift(node: Node) -> _ScaleShift | None:
    if node.operator not in ("add", "subtract", "multiply", "divide"):
        return None
    left, right = node.arguments
    operand, other = (left, right) if isinstance(left, Node) else (right, left)
    constant = _channel_values(other, node.ndim)
    if constant is None or (operand.shape, operand.dtype) != (node.shape, node.dtype):
        return None
    match node.operator:
        case "add":
            return _ScaleShift(operand, shift=constant)
        case "subtract" if operand is left:
            return _ScaleShift(operand, shift=-constant)
        case "subtract":
            return _ScaleShift(operand, scale=-1.0, shift=constant)
        case "multiply":
            return _ScaleShift(operand, scale=constant)
        case "divide" if operand is left and constant.all():
            return _ScaleShift(operand, scale=1 / constant)
    return None


def _channel_values(value: Any, rank: int) -> Array | None:
    """As a vector, if it is a constant that varies along no axis but the channels."""
    if isinstance(value, Node):
        return None
    constant = np.asarray(value)
    spanned = range(rank - constant.ndim, rank)
    if any(extent != 1 and axis != 1 for axis, extent in zip(spanned, constant.shape)):
        return None
    return constant.ravel().astype(F64)


def _folded(end: Node) -> Value:
    chain: list[_ScaleShift] = []
    convolution = end
    while link := _as_scale_shift(convolution):
        chain.insert(0, link)
        convolution = link.operand
    has_shift = any(link.shift is not None for link in chain)
    if has_shift and len(chain) == 1:  # it is only a bias already
        return end

    weight = convolution.named_arguments()["weight"]
    with np.errstate(all="ignore"):
        scale, shift = _composed(chain, channels=len(weight))
        weight = weight * np.expand_dims(scale.astype(end.dtype), tuple(range(1, weight.ndim)))
        bias = shift.astype(end.dtype)
    # Infinite weights would add up to NaN, where a scaled sum is only infinite.
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        return end
    scaled = call_again(convolution, weight=weight)
    return pointwise("add", scaled, per_channel(bias, end.ndim)) if has_shift else scaled


def _composed(chain: list[_ScaleShift], channels: int) -> tuple[Array, Array]:
    """The one scale and the one shift that do what they do in turn."""
    scale = np.ones(channels)
    shift = np.zeros(channels)
    for link in chain:
        scale *= link.scale
        shift *= link.scale
        if link.shift is not None:
            shift += link.shift
    return scale, shift
