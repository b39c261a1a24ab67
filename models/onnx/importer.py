"""From an ONNX file to a network, with a list of all that had to be left out."""

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence

import onnx
from onnx import numpy_helper

from tunewright.compiler.errors import InputError, unknown_name
from tunewright.compiler.ir.dtypes import Array
from tunewright.models.network import Network, Node, Value
from tunewright.models.onnx.constant_converters import densified
from tunewright.models.onnx.converters import converted, converter_of
from tunewright.models.onnx.loading import inferred_nodes, input_node, load_model, opset_of
from tunewright.models.onnx.node import Unsupported


def import_model(
    source: str | os.PathLike[str] | onnx.ModelProto, shapes: Mapping[str, Sequence[int]]
) -> Network:
    model = load_model(source)
    opset = opset_of(model)
    constants = _initializers(model.graph)
    network = Network(_inputs(model.graph, constants, shapes))
    values: dict[str, Value] = {**constants, **network.inputs}
    stand_ins = functools.cache(lambda: inferred_nodes(model, network.inputs))
    problems: Counter[str] = Counter()
    for node in model.graph.node:
        problem = _add_outputs(node, values, opset)
        if problem:
            problems[problem] += 1
            operands = (values.get(name) for name in node.input)
            network.stranded += (value for value in operands if isinstance(value, Node))
            values.update({name: stand_ins()[name] for name in node.output if name in stand_ins()})
    names = (info.name for info in model.graph.output)
    network.outputs = [(name, values[name]) for name in names if name in values]
    network.problems = [_counted(problem, count) for problem, count in problems.items()]
    return network


def _initializers(graph: onnx.GraphProto) -> dict[str, Array]:
    dense = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return dense | {tensor.values.name: densified(tensor) for tensor in graph.sparse_initializer}


def _inputs(
    graph: onnx.GraphProto, constants: Mapping[str, Array], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Node]:
    declared = {info.name: info for info in graph.input if info.name not in constants}
    unknown = [name for name in shapes if name not in declared]
    if unknown:
        raise InputError(unknown_name("input", unknown[0], declared))
    return {name: input_node(info, shapes.get(name)) for name, info in declared.items()}


def _add_outputs(node: onnx.NodeProto, values: dict[str, Value], opset: int) -> str | None:
    """Add the node's outputs to `values`, or say what kept it from being converted."""
    try:
        converter_of(node)  # an unknown operator is named even if its inputs are missing
        if any(name not in values for name in node.input if name):
            return "operators whose inputs have no known shape without those"
        values.update(converted(node, values, opset))
    except Unsupported as error:
        name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        return f"the unsupported operator {name} {error}".strip()
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return f"an unusable {node.op_type} ({error})"
    return None


def _counted(problem: str, count: int) -> str:
    return f"{problem} ({count} times)" if count > 1 else problem
