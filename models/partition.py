"""Cutting a network into tasks.

A call goes into the task of its one reader if the grouper then needs fewer nests of loops for the
two than it does for each apart. So a model is fused by the very rules that a task is.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.language.tensor import Tensor, placeholder
from tunewright.models.network import Network, Node, Value, needed
from tunewright.ops.registry import LIBRARY
from tunewright.ops.templates.grouping import grouped
from tunewright.tuner.tasks.structures import substituted
from tunewright.tuner.tasks.task import Task
from tunewright.tuner.tasks.workload import Call

_MOST_CALLS_IN_A_TASK = 24


class KernelCall(NamedTuple):
    task: Task
    inputs: list[Value]  # each may be seen in another shape
    outputs: tuple[Node, ...]


def partition(network: Network) -> Iterator[KernelCall]:
    ends = network.ends()
    nodes = needed(ends)
    trees = _Trees()
    uses = Counter([*ends, *(operand for node in nodes for operand in node.operands())])
    for node in nodes:
        # The latest operand first, as it is the one that is still in cache.
        for operand in sorted(node.operands(), key=lambda operand: -operand.order):
            if operand.operator and uses[operand] == 1 and not operand.results:
                trees.join_if_fused(operand, node)
    done: set[Node] = set()
    for node in nodes:
        if node in trees.inlined or node in done or _is_view(node, trees.inlined):
            continue
        inputs: list[Value] = []
        task = trees.task(node, inputs)
        outputs = node.results or (node,)
        done.update(outputs)
        yield KernelCall(task, inputs, outputs)


class _Trees:
    """The calls so far, as trees that each make a task. Layers that repeat are traced once."""

    def __init__(self) -> None:
        self.inlined: set[Node] = set()  # those that are computed in the task of their reader
        self._tasks: dict[str, Task] = {}
        self._nests: dict[str, int] = {}

    def task(self, node: Node, inputs: list[Value]) -> Task:
        text = str(_tree(node, self.inlined, inputs))
        if text not in self._tasks:
            self._tasks[text] = Task.parse(text)
        return self._tasks[text]

    def join_if_fused(self, operand: Node, reader: Node) -> None:
        too_many = self._calls(operand) + self._calls(reader) > _MOST_CALLS_IN_A_TASK
        if too_many or _is_view(operand, self.inlined):
            return
        # A view costs nothing. It takes in only an operand that its own reader may then inline.
        if _is_view(reader, self.inlined) and not self._is_injective(operand):
            return
        apart = self._nest_count(operand) + self._nest_count(reader)
        self.inlined.add(operand)
        if self._nest_count(reader) >= apart:
            self.inlined.remove(operand)

    def _calls(self, node: Node) -> int:
        return 1 + sum(self._calls(each) for each in node.operands() if each in self.inlined)

    def _is_injective(self, node: Node) -> bool:
        definitions = self.task(node, []).graph.definitions
        return all(isinstance(each, Formula) and not each.reduction for each in definitions)

    def _nest_count(self, node: Node) -> int:
        task = self.task(node, [])
        if str(task) not in self._nests:
            self._nests[str(task)] = len(grouped(task.graph).groups)
        return self._nests[str(task)]


def _is_view(node: Node, inlined: set[Node]) -> bool:
    return node.operator == "reshape" and node.arguments[0] not in inlined


def _tree(node: Node, inlined: set[Node], inputs: list[Value]) -> Call:
    """`inputs` gets the leaves, in the order of the task's placeholders."""

    def branch(value: Any) -> Call | Tensor:
        if isinstance(value, Node) and value in inlined:
            return _tree(value, inlined, inputs)
        is_view = isinstance(value, Node) and _is_view(value, inlined)
        inputs.append(value.arguments[0] if is_view else value)
        return placeholder(value.shape, value.dtype, const=isinstance(value, np.ndarray))

    return Call.of(
        node.operator,
        LIBRARY[node.operator],
        substituted(node.arguments, (Node, np.ndarray), branch),
        node.options,
    )
