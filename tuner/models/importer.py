"""From an ONNX file to a network: checked, with constants and shape arithmetic folded."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tunewright.compiler.dtypes import SHORT_NAMES, Array, DType
from tunewright.compiler.errors import InputError, unknown_name
from tunewright.compiler.language.declared import as_shape
from tunewright.tuner.models import (
    image_converters,
    math_converters,
    norm_converters,
    resize_converters,
    shape_converters,
)
from tunewright.tuner.models.idioms import recognised
from tunewright.tuner.models.network import Network, Node, Value
from tunewright.tuner.models.operands import Operands, Unsupported

CONVERTERS = (
    image_converters.CONVERTERS
    | math_converters.CONVERTERS
    | norm_converters.CONVERTERS
    | resize_converters.CONVERTERS
    | shape_converters.CONVERTERS
)

_OLDEST_OPSET = 13  # older models are converted to it
_STANDARD = ("", "ai.onnx")
# Pure, and exact in ONNX's own evaluator. Any other operator on constants becomes a kernel.
_FOLDED = frozenset(
    """Abs Add And Cast CastLike Ceil Concat Constant ConstantOfShape CumSum Div Equal Expand
    Flatten Floor Gather GatherElements Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod
    Mul Neg Not Or Pow Range Reciprocal ReduceProd ReduceSum Reshape Slice Split Sqrt Squeeze Sub
    Tile Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)


def import_model(
    source: str | os.PathLike[str] | onnx.ModelProto, shapes: Mapping[str, Sequence[int]]
) -> Network:
    model = _checked(source)
    graph, network = model.graph, Network()
    values: dict[str, Value] = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
    }
    declared = {info.name: info for info in graph.input if info.name not in values}
    for name in shapes.keys() - declared.keys():
        raise InputError(unknown_name("input", name, declared))
    network.inputs = {name: _input(info, shapes.get(name)) for name, info in declared.items()}
    values |= network.inputs
    opset = max(entry.version for entry in model.opset_import if entry.domain in _STANDARD)
    problems: Counter[str] = Counter()
    inferred: dict[str, Node] | None = None
    for node in _with_batch_norms_folded(graph, values):
        is_reachable = all(name in values for name in node.input if name)
        try:
            if is_reachable:
                values.update(zip(node.output, _converted(node, values, opset)))
                continue
            _converter(node)
            problems["operators whose inputs have no known shape without those"] += 1
        except Unsupported as error:
            name = ".".join(filter(None, (node.domain, node.op_type)))
            problems[f"the unsupported operator {name} {error}".strip()] += 1
        except (InputError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            problems[f"an unusable {node.op_type} ({error})"] += 1
        network.stranded += (
            value for name in node.input if isinstance(value := values.get(name), Node)
        )
        inferred = _inferred(model, network) if inferred is None else inferred
        values.update({name: inferred[name] for name in node.output if name in inferred})
    names = (info.name for info in graph.output)
    network.outputs = [(name, values[name]) for name in names if name in values]
    network.problems = [
        problem + f" ({count} times)" * (count > 1) for problem, count in problems.items()
    ]
    return network


def _checked(source: str | os.PathLike[str] | onnx.ModelProto) -> onnx.ModelProto:
    name = "the model" if isinstance(source, onnx.ModelProto) else os.fspath(source)
    try:
        model = (
            source if isinstance(source, onnx.ModelProto) else onnx.load(name, format="protobuf")
        )
        onnx.checker.check_model(source if isinstance(source, onnx.ModelProto) else name)
        versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD]
        if not versions or max(versions) > onnx.defs.onnx_opset_version():
            raise InputError(
                f"{name} needs an opset that this onnx package does not know: {versions}"
            )
        return (
            model
            if max(versions) >= _OLDEST_OPSET
            else onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        )
    except DecodeError:
        raise InputError(f"{name} is not an ONNX model, or is cut short") from None
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or name} does not exist") from None
    except InputError:
        raise
    except (
        onnx.checker.ValidationError,
        onnx.version_converter.ConvertError,
        RuntimeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{name} is not a valid ONNX model: {str(error).strip().splitlines()[0]}"
        ) from None


def _dtype(info: onnx.ValueInfoProto) -> DType | None:
    code = info.type.tensor_type.elem_type
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code)) if code else None
    return dtype if dtype in SHORT_NAMES else None


def _input(info: onnx.ValueInfoProto, given: Sequence[int] | None) -> Node:
    if (dtype := _dtype(info)) is None:
        kind = info.type.WhichOneof("value")
        name = helper.printable_type(info.type) if kind == "tensor_type" else kind
        raise InputError(f"the input {info.name!r} has the unsupported type {name}")
    axes: list[Any] = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in info.type.tensor_type.shape.dim
    ]
    if given is None:
        if all(isinstance(axis, int) for axis in axes):
            return Node(as_shape(axes), dtype)
        example = [axis if isinstance(axis, int) else 1 for axis in axes]
        raise InputError(
            f"the input {info.name!r} has the dynamic shape {axes}: fix it with --shape "
            f"{info.name}={','.join(map(str, example))}, "
            f"or shapes={{{info.name!r}: {tuple(example)}}}"
        )
    shape = as_shape(given, f"the shape of {info.name!r}")
    if len(shape) != len(axes) or any(
        isinstance(axis, int) and axis != n for axis, n in zip(axes, shape)
    ):
        raise InputError(
            f"the input {info.name!r} has the shape {axes}, which {shape} does not fit"
        )
    return Node(shape, dtype)


def _converter(node: onnx.NodeProto) -> Any:
    if node.domain not in _STANDARD or node.op_type not in CONVERTERS.keys() | _FOLDED:
        raise Unsupported
    return CONVERTERS.get(node.op_type)


def _converted(node: onnx.NodeProto, values: Mapping[str, Value], opset: int) -> Sequence[Value]:
    converter, given = _converter(node), {name: values[name] for name in node.input if name}
    if node.op_type in _FOLDED and all(isinstance(value, np.ndarray) for value in given.values()):
        with np.errstate(all="ignore"):
            return [
                np.asarray(result)
                for result in ReferenceEvaluator(node, opsets={node.domain: opset}).run(None, given)
            ]
    if converter is None:
        raise Unsupported("on values that are not constants")
    for value in (value for value in given.values() if value.dtype not in SHORT_NAMES):
        raise Unsupported(f"on {value.dtype}")
    attributes = {
        attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    attributes = {
        name: value.decode() if isinstance(value, bytes) else value
        for name, value in attributes.items()
    }
    wanted = max(number for number, name in enumerate(node.output, 1) if name)
    label = f"the {node.op_type} node {node.name or node.output[0]!r}"
    inputs = [values.get(name) for name in node.input]
    operands = Operands(label, inputs, attributes, set(attributes), wanted)
    result = converter(operands)
    results = result if isinstance(result, list | tuple) else [result]
    if operands.unread or len(results) < wanted:
        raise Unsupported(
            f"with the attribute {min(operands.unread)}"
            if operands.unread
            else f"with {wanted} outputs"
        )
    return [recognised(value) for value in results]


def _with_batch_norms_folded(
    graph: onnx.GraphProto, values: dict[str, Value]
) -> list[onnx.NodeProto]:
    """One that alone reads a convolution goes into its weights, which are added to `values`."""
    readers = Counter(
        [
            *(name for node in graph.node for name in node.input),
            *(info.name for info in graph.output),
        ]
    )
    nodes: dict[str, onnx.NodeProto] = {}
    for node in graph.node:
        before = (
            nodes.get(node.input[0])
            if node.op_type == "BatchNormalization" and len(node.output) == 1
            else None
        )
        attributes = (
            {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            if before
            else {}
        )
        if (
            before
            and before.op_type == "Conv"
            and readers[node.input[0]] == 1
            and not attributes.get("training_mode")
        ):
            arrays: list[Any] = [
                values.get(name) for name in (*node.input[1:], *filter(None, before.input[1:]))
            ]
            if all(isinstance(array, np.ndarray) for array in arrays):
                gamma, beta, mean, variance = (array.astype(np.float64) for array in arrays[:4])
                scale = gamma / np.sqrt(variance + attributes.get("epsilon", 1e-5))
                shift = beta - mean * scale
                weight: Array = arrays[4]
                folded = (
                    weight * scale.reshape(-1, *[1] * (weight.ndim - 1)),
                    shift + scale * sum(arrays[5:]),
                )
                names = [f"{node.output[0]}\0{role}" for role in ("weight", "bias")]
                values.update(
                    {name: array.astype(weight.dtype) for name, array in zip(names, folded)}
                )
                del nodes[node.input[0]]
                node = helper.make_node(
                    "Conv", [before.input[0], *names], node.output, domain=before.domain
                )
                node.attribute.extend(before.attribute)
        nodes[next(filter(None, node.output), str(len(nodes)))] = node
    return list(nodes.values())


def _inferred(model: onnx.ModelProto, network: Network) -> dict[str, Node]:
    """Stand-ins for the results of operators that are left out, from ONNX's shape inference."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for info in (info for info in fixed.graph.input if info.name in network.inputs):
        for dimension, extent in zip(
            info.type.tensor_type.shape.dim, network.inputs[info.name].shape
        ):
            dimension.dim_value = extent
    graph, found = onnx.shape_inference.infer_shapes(fixed, data_prop=True).graph, {}
    for info in (*graph.value_info, *graph.output):
        tensor = info.type.tensor_type
        is_static = tensor.HasField("shape") and all(
            d.HasField("dim_value") for d in tensor.shape.dim
        )
        if is_static and (dtype := _dtype(info)) is not None:
            found[info.name] = Node(tuple(d.dim_value for d in tensor.shape.dim), dtype)
    return found
