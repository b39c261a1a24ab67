"""Where a model's tensors lie: in a few buffers, each of which many take in turn."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tunewright.compiler.analysis.liveness import BufferPool, Usage, assign_places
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

    def __init__(self, network: Network, calls: Sequence[KernelCall]) -> None:
        inputs = list(network.inputs.values())
        self._written = {*inputs, *(node for call in calls for node in call.outputs)}
        steps = [Usage(reads=[], writes=inputs), *map(self._usage, calls)]
        kept = {*inputs, *map(self._owner, network.ends())}
        pool = BufferPool()
        self._buffers = assign_places(steps, _size_in_bytes, pool, kept)
        self.buffer_bytes = pool.sizes

    def place(self, node: Node, shape: tuple[int, ...] | None = None) -> Place:
        """It may be seen in another shape."""
        buffer = self._buffers[self._owner(node)]
        return Place(buffer, node.dtype.name, node.shape if shape is None else shape)

    def _owner(self, node: Node) -> Node:
        """A reshape that no call writes is a view of its operand."""
        return node if node in self._written else node.arguments[0]

    def _usage(self, call: KernelCall) -> Usage[Node]:
        reads = [self._owner(value) for value in call.inputs if isinstance(value, Node)]
        return Usage(reads, call.outputs)


def _size_in_bytes(node: Node) -> int:
    return math.prod(node.shape) * node.dtype.itemsize
