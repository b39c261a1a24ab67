"""Where a model's tensors lie: in a few buffers, each of which many take in turn."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tunewright.compiler.ir.dtypes import Array
from tunewright.models.network import Network, Node
from tunewright.models.partition import KernelCall


class Place(NamedTuple):
    """A tensor at the start of a buffer."""

    buffer: int
    dtype_name: str  # native code knows a dtype by its address, which a copy would not have
    shape: tuple[int, ...]

    def view(self, buffers: Sequence[Array]) -> Array:
        return np.ndarray(self.shape, self.dtype_name, buffers[self.buffer].data)


class MemoryPlan:
    """A result takes the buffer that was freed last, which is the likeliest to be in cache."""

    def __init__(self, network: Network, steps: Sequence[KernelCall]) -> None:
        self.buffer_bytes: list[int] = []
        self._buffers: dict[Node, int] = {}
        inputs = list(network.inputs.values())
        self._written = {*inputs, *(node for step in steps for node in step.outputs)}
        free: list[int] = []
        for node in inputs:
            self._assign(node, free)
        for step, dead in zip(steps, self._dead_after(steps, kept=[*inputs, *network.ends()])):
            for node in step.outputs:
                self._assign(node, free)
            free += (self._buffers[node] for node in dead)

    def place(self, node: Node, shape: tuple[int, ...] | None = None) -> Place:
        """It may be seen in another shape."""
        buffer = self._buffers[self._owner(node)]
        return Place(buffer, node.dtype.name, node.shape if shape is None else shape)

    def _owner(self, node: Node) -> Node:
        """A reshape that no step writes is a view of its operand."""
        return node if node in self._written else node.arguments[0]

    def _dead_after(self, steps: Sequence[KernelCall], kept: Sequence[Node]) -> list[list[Node]]:
        last_use: dict[Node, int] = {}
        for number, step in enumerate(steps):
            for value in (*step.outputs, *step.inputs):
                if isinstance(value, Node):
                    last_use[self._owner(value)] = number
        for node in kept:
            last_use.pop(self._owner(node), None)
        dead: list[list[Node]] = [[] for _ in steps]
        for node, number in last_use.items():
            dead[number].append(node)
        return dead

    def _assign(self, node: Node, free: list[int]) -> None:
        if not free:
            free.append(len(self.buffer_bytes))
            self.buffer_bytes.append(0)
        buffer = self._buffers[node] = free.pop()
        needed = math.prod(node.shape) * node.dtype.itemsize
        self.buffer_bytes[buffer] = max(self.buffer_bytes[buffer], needed)
