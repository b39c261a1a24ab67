"""Cutting a network into tasks. Each has at most one heavy operator, and light ones around it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.language.tensor import Tensor, placeholder
from tunewright.models.network import Network, Node, Value, needed
from tunewright.ops.registry import LIBRARY
from tunewright.tuner.tasks.task import Task
from tunewright.tuner.tasks.workload import Call, substituted

_MOVES = frozenset({"transpose", "reshape", "strided_slice", "broadcast_to"})
_LIGHT = _MOVES | {"concatenate", "pad", "take", "tile", "flip"}
_ROW_WISE = frozenset(
    {"nn.softmax", "nn.log_softmax", "nn.layer_norm", "sum", "mean", "max", "min"}
)
_LARGEST_GROUP = 24


class KernelCall(NamedTuple):
    task: Task
    inputs: list[Value]  # each may be seen in another shape
    outputs: tuple[Node, ...]


class _Group(NamedTuple):
    size: int
    is_heavy: bool
    only_moves: bool

    def merged(self, other: "_Group") -> "_Group":
        return _Group(
            self.size + other.size,
            self.is_heavy or other.is_heavy,
            self.only_moves and other.only_moves,
        )


def partition(network: Network) -> Iterator[KernelCall]:
    ends = network.ends()
    nodes = needed(ends)
    inlined = _inlined(nodes, ends)
    tasks: dict[str, Task] = {}
    done: set[Node] = set()
    for node in nodes:
        if node in inlined or node in done or _is_view(node, inlined):
            continue
        inputs: list[Value] = []
        text = str(_tree(node, inlined, inputs))
        if text not in tasks:
            tasks[text] = Task.parse(text)
        outputs = node.results or (node,)
        done.update(outputs)
        yield KernelCall(tasks[text], inputs, outputs)


def _inlined(nodes: list[Node], ends: list[Node]) -> set[Node]:
    """Those that are computed inside the task of their one reader."""
    uses = Counter([*ends, *(operand for node in nodes for operand in node.operands())])
    groups: dict[Node, _Group] = {}
    inlined: set[Node] = set()
    for node in nodes:
        is_light = node.is_pointwise or node.operator in _LIGHT
        group = _Group(1, not is_light, node.operator in _MOVES)
        # The latest operand first, as it is the one that is still in cache.
        for operand in sorted(node.operands(), key=lambda operand: -operand.order):
            can_move = operand in groups and uses[operand] == 1 and not operand.results
            if can_move and _joins(node, group, operand, groups[operand]):
                inlined.add(operand)
                group = group.merged(groups[operand])
        groups[node] = group
    return inlined


def _joins(node: Node, group: _Group, operand: Node, inner: _Group) -> bool:
    if group.size + inner.size > _LARGEST_GROUP:
        return False
    if inner.is_heavy:
        return node.is_pointwise and not group.is_heavy and operand.shape == node.shape
    return inner.only_moves or node.is_pointwise or node.operator in _ROW_WISE


def _is_view(node: Node, inlined: set[Node]) -> bool:
    return node.operator == "reshape" and node.arguments[0] not in inlined


def _tree(node: Node, inlined: set[Node], inputs: list[Value]) -> Call:
    """`inputs` gets the leaves, in the order of the task's placeholders."""

    def branch(value: Any) -> Call | Tensor:
        is_view = isinstance(value, Node) and _is_view(value, inlined)
        if isinstance(value, Node) and value in inlined and not is_view:
            return _tree(value, inlined, inputs)
        inputs.append(value.arguments[0] if is_view else value)
        return placeholder(value.shape, value.dtype, const=isinstance(value, np.ndarray))

    return Call.of(
        node.operator,
        LIBRARY[node.operator],
        substituted(node.arguments, (Node, np.ndarray), branch),
        node.options,
    )
