"""Folding a batch normalisation into the weights of the convolution before it."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from tunewright.compiler.ir.dtypes import F32, F64, Array
from tunewright.models.onnx.converters import attributes_of
from tunewright.models.onnx.loading import STANDARD_DOMAINS


def fold_batch_norms(graph: onnx.GraphProto, constants: dict[str, Array]) -> list[onnx.NodeProto]:
    """The graph's nodes, less those folded. The new weights are added to `constants`."""
    readers = Counter(name for node in graph.node for name in node.input)
    readers.update(info.name for info in graph.output)
    nodes: dict[int, onnx.NodeProto] = {}
    convolutions: dict[str, int] = {}  # the positions of those with one reader, by their output
    for position, node in enumerate(graph.node):
        if _is_inference_norm(node) and node.input[0] in convolutions:
            earlier = convolutions[node.input[0]]
            if _can_fold(nodes[earlier], node, constants):
                node = _folded(nodes.pop(earlier), node, constants)
        if _is_standard(node, "Conv") and readers[node.output[0]] == 1:
            convolutions[node.output[0]] = position
        nodes[position] = node
    return list(nodes.values())


def _is_standard(node: onnx.NodeProto, operator: str) -> bool:
    return node.op_type == operator and node.domain in STANDARD_DOMAINS


def _is_inference_norm(node: onnx.NodeProto) -> bool:
    if not _is_standard(node, "BatchNormalization") or any(node.output[1:]):
        return False
    attributes = attributes_of(node)
    return bool(attributes.get("is_test", 1)) and not attributes.get("training_mode")


def _can_fold(conv: onnx.NodeProto, norm: onnx.NodeProto, constants: Mapping[str, Array]) -> bool:
    vectors = [name for name in (*conv.input[2:], *norm.input[1:]) if name]
    if not all(name in constants for name in (conv.input[1], *vectors)):
        return False
    weight = constants[conv.input[1]]
    # In float16, the new weights and bias would be rounded, and can overflow.
    return weight.dtype in (F32, F64) and all(
        constants[name].shape == weight.shape[:1] for name in vectors
    )


def _folded(
    conv: onnx.NodeProto, norm: onnx.NodeProto, constants: dict[str, Array]
) -> onnx.NodeProto:
    gamma, beta, mean, variance = (constants[name].astype(F64) for name in norm.input[1:])
    weight = constants[conv.input[1]]
    bias = constants[conv.input[2]] if any(conv.input[2:]) else 0
    weight_name, bias_name = f"{norm.output[0]}\0weight", f"{norm.output[0]}\0bias"
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + attributes_of(norm).get("epsilon", 1e-5))
        scaled = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
        constants[weight_name] = scaled.astype(weight.dtype)
        constants[bias_name] = (beta + (bias - mean) * scale).astype(weight.dtype)
    node = helper.make_node("Conv", [conv.input[0], weight_name, bias_name], norm.output[:1])
    node.attribute.extend(conv.attribute)
    return node
