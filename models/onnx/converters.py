"""From one ONNX node to calls of library operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tunewright.compiler.ir.dtypes import SHORT_NAMES
from tunewright.models.idioms import recognised
from tunewright.models.network import Node, Value
from tunewright.models.onnx import (
    constant_converters,
    image_converters,
    math_converters,
    norm_converters,
    resize_converters,
    shape_converters,
)
from tunewright.models.onnx.loading import STANDARD_DOMAINS
from tunewright.models.onnx.old_opsets import OLD_FORMS
from tunewright.models.onnx.operands import Converter, Operands, Unsupported

CONVERTERS = (
    image_converters.CONVERTERS
    | math_converters.CONVERTERS
    | norm_converters.CONVERTERS
    | resize_converters.CONVERTERS
    | shape_converters.CONVERTERS
)
_WITH_CONSTANT_ONLY = CONVERTERS | constant_converters.CONVERTERS
# These can lead a constant of a type that kernels lack, such as bfloat16, to one that they have.
_TAKE_ANY_DTYPE = frozenset(
    {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
)


def converter_of(node: onnx.NodeProto) -> Converter:
    if node.domain not in STANDARD_DOMAINS or node.op_type not in _WITH_CONSTANT_ONLY:
        raise Unsupported
    return _WITH_CONSTANT_ONLY[node.op_type]


def converted(node: onnx.NodeProto, values: Mapping[str, Value], opset: int) -> dict[str, Value]:
    """The node's outputs, by name."""
    converter = converter_of(node)
    operands = _operands(node, values)
    _check_inputs(node.op_type, [value for value in operands.inputs if value is not None])
    old_form = OLD_FORMS.get(node.op_type)
    with np.errstate(all="ignore"):  # a constant overflows as quietly as a kernel's result does
        if old_form and opset < old_form.until:
            result = old_form.convert(converter, operands)
        else:
            result = converter(operands)
    results = result if isinstance(result, Sequence) else [result]
    if operands.unread:
        raise Unsupported(f"with the attribute {min(operands.unread)}")
    if len(results) < operands.results:
        raise Unsupported(f"with {operands.results} outputs")
    return {name: recognised(value) for name, value in zip(node.output, results) if name}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    found = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        found[attribute.name] = value.decode() if isinstance(value, bytes) else value
    found.pop("consumed_inputs", None)  # a hint on memory in the first opsets
    return found


def _operands(node: onnx.NodeProto, values: Mapping[str, Value]) -> Operands:
    name = repr(node.name) if node.name else f"that gives {node.output[0]!r}"
    attributes = attributes_of(node)
    return Operands(
        label=f"the {node.op_type} node {name}",
        inputs=[values[name] if name else None for name in node.input],
        attributes=attributes,
        unread=set(attributes),
        results=max((number for number, name in enumerate(node.output, 1) if name), default=0),
    )


def _check_inputs(operator: str, inputs: Sequence[Value]) -> None:
    if operator not in CONVERTERS and any(isinstance(value, Node) for value in inputs):
        raise Unsupported("on values that are not constants")
    lacking = [value.dtype for value in inputs if value.dtype not in SHORT_NAMES]
    if lacking and operator not in _TAKE_ANY_DTYPE:
        raise Unsupported(f"on {lacking[0]}")
