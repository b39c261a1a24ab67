"""ONNX's operators that are supported only on constants, and so have no run-time form."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from tunewright.compiler.errors import InputError
from tunewright.compiler.ir.dtypes import F16, F32, I64, Array
from tunewright.models.index_range import IndexRange
from tunewright.models.onnx.node import Converter, OnnxNode, Unsupported
from tunewright.ops import arguments

_LITERALS = {"value_float": F32, "value_floats": F32, "value_int": I64, "value_ints": I64}


def densified(tensor: onnx.SparseTensorProto) -> Array:
    """Its indices are either flat, or a row of coordinates for each value."""
    values = numpy_helper.to_array(tensor.values)
    indices = numpy_helper.to_array(tensor.indices)
    dense = np.zeros(tensor.dims, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _constant(node: OnnxNode) -> Array:
    (name,) = node.attributes
    if name == "value":
        return numpy_helper.to_array(node.get(name))
    if name == "sparse_value":
        return densified(node.get(name))
    if name not in _LITERALS:
        raise Unsupported(f"with the attribute {name}")
    return np.array(node.get(name), _LITERALS[name])


def _constant_of_shape(node: OnnxNode) -> Array:
    value = node.get("value")
    fill = np.zeros((), F32) if value is None else numpy_helper.to_array(value).reshape(())
    return np.full(node.constant(0).tolist(), fill)


def _range(node: OnnxNode) -> Array:
    node.choice("stash_type", 1)
    start = node.constant(0).item()
    limit = node.constant(1).item()
    delta = node.constant(2).item()
    if not delta:
        raise InputError("delta must not be 0")
    if node[0].dtype.kind != "f":
        return np.array(range(start, limit, delta), node[0].dtype)
    steps = np.arange(math.ceil((limit - start) / delta))
    values: Array = (start + steps * delta).astype(node[0].dtype)
    return values


def _cumulative_sum(node: OnnxNode) -> Array:
    data = node.constant(0)
    axis = arguments.axis(node.constant(1).item(), data.ndim)
    direction = -1 if node.get("reverse") else 1
    terms = np.moveaxis(data, axis, 0)[::direction]
    wide = F32 if data.dtype == F16 else data.dtype
    sums = np.cumulative_sum(terms, axis=0, dtype=wide, include_initial=True)
    sums = sums[:-1] if node.get("exclusive") else sums[1:]
    return np.moveaxis(sums[::direction], 0, axis).astype(data.dtype)


def _gather_elements(node: OnnxNode) -> Array:
    data = node.constant(0)
    indices = node.constant(1)
    axis = node.axis(0)
    IndexRange(node.label, data.shape[axis]).check(indices)
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = indices
    gathered: Array = data[tuple(positions)]
    return gathered


def _triangle(node: OnnxNode) -> Array:
    diagonal = 0 if node.optional(1) is None else node.constant(1).item()
    keep = np.triu if node.get("upper", 1) else np.tril
    return keep(node.constant(0), diagonal)


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cumulative_sum,
    "GatherElements": _gather_elements,
    "Range": _range,
    "Trilu": _triangle,
}
