"""A model as calls of library operators.

A call on constants is folded. Transposes sink past elementwise operators and cancel, so an image
that one convolution leaves with its channels last stays that way for the next.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tunewright.compiler.ir import meaning
from tunewright.compiler.ir.dtypes import F16, F32, Array, DType
from tunewright.compiler.language.declared import Declared
from tunewright.compiler.language.tensor import Tensor, placeholder
from tunewright.models.folding import fold
from tunewright.models.index_range import IndexRange
from tunewright.ops import broadcast, elementwise
from tunewright.ops.arguments import integers
from tunewright.ops.registry import LIBRARY
from tunewright.tuner.tasks.workload import substituted

_POINTWISE = {
    name
    for name, function in LIBRARY.items()
    if function.__module__ in (broadcast.__name__, elementwise.__name__)
} | {"where", "nn.relu", "nn.leaky_relu", "nn.gelu"}


@dataclass(eq=False)
class Node:
    """A tensor that is known only at run time. With no operator, it comes from outside."""

    shape: tuple[int, ...]
    dtype: DType
    operator: str = ""
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    order: int = field(default_factory=itertools.count().__next__)
    results: tuple["Node", ...] = ()  # where a call gives several, all of them
    index_check: tuple["Node", IndexRange] | None = None  # what must hold for it to be right

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_pointwise(self) -> bool:
        return self.operator in _POINTWISE

    def operands(self) -> Iterator["Node"]:
        found: list[Node] = []
        substituted(self.arguments, Node, found.append)
        return iter(found)


Value: TypeAlias = Node | Array


@dataclass
class Network:
    inputs: dict[str, Node] = field(default_factory=dict)
    outputs: list[tuple[str, Value]] = field(default_factory=list)  # one may be there twice
    problems: list[str] = field(default_factory=list)
    stranded: list[Node] = field(default_factory=list)  # what the unsupported operators read

    def index_checks(self) -> list[tuple[Node, IndexRange]]:
        """In the order of the calls, so that the first to fail is the cause of the others."""
        return [node.index_check for node in needed(self._results()) if node.index_check]

    def ends(self) -> list[Node]:
        """The tensors that must be in memory when a run is over."""
        return [*self._results(), *(indices for indices, _ in self.index_checks())]

    def _results(self) -> list[Node]:
        return [*(value for _, value in self.outputs if isinstance(value, Node)), *self.stranded]


def needed(ends: Iterable[Node]) -> list[Node]:
    """The calls that these depend on, each after its operands."""
    found: set[Node] = set()
    pending = list(ends)
    while pending:
        node = pending.pop()
        if node.operator and node not in found:
            found.add(node)
            pending += node.operands()
    return sorted(found, key=lambda node: node.order)


def calls(operator: str, *arguments: Any, **options: Any) -> Sequence[Value]:
    operands: dict[Declared, Value] = {}

    def stand_in(value: Value) -> Tensor:
        tensor = placeholder(value.shape, value.dtype)
        operands[tensor.buffer] = value
        return tensor

    result = LIBRARY[operator](*substituted(arguments, (Node, np.ndarray), stand_in), **options)
    tensors = result if isinstance(result, list | tuple) else [result]
    constants = {buffer: x for buffer, x in operands.items() if isinstance(x, np.ndarray)}
    folded = fold(tensors, constants) if len(constants) == len(operands) else None
    if folded is not None:
        return folded
    nodes = tuple(Node(t.shape, t.dtype, operator, arguments, options) for t in tensors)
    if len(nodes) > 1:
        for node in nodes:
            node.results = nodes
    return nodes


def call(operator: str, *arguments: Any, **options: Any) -> Value:
    return calls(operator, *arguments, **options)[0]


def pointwise(operator: str, *operands: Any, **options: Any) -> Value:
    """A constant of one element becomes a number, where that leaves the dtype and shape alone."""
    nodes = [x for x in operands if isinstance(x, Node)]
    rank = max(x.ndim for x in operands if isinstance(x, Node | np.ndarray))
    is_turned = any(node.ndim == rank and _is_channels_last(node) for node in nodes)

    def prepared(operand: Any) -> Any:
        if operator != "where" and _acts_as_number(operand, nodes):
            return operand.item()
        if is_turned and isinstance(operand, Node | np.ndarray) and operand.ndim:
            padded = reshaped(operand, (1,) * (rank - operand.ndim) + operand.shape)
            return transposed(padded, inverse(channels_first(rank)))
        return operand

    result = call(operator, *map(prepared, operands), **options)
    return transposed(result, channels_first(rank)) if is_turned else result


def cast(value: Value, dtype: DType) -> Value:
    if value.dtype == dtype:
        return value
    if isinstance(value, np.ndarray):
        # What the interpreter calls, without its indexing: all of a model's weights may come here.
        return meaning.convert(value, dtype)
    return pointwise("cast", value, dtype=dtype.name)


def widened(value: Value) -> Value:
    """An operator of several steps takes them in float32, and rounds to float16 once."""
    return cast(value, F32) if value.dtype == F16 else value


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def channels_first(rank: int) -> tuple[int, ...]:
    """The transpose that takes an image from NHWC to NCHW."""
    return (0, rank - 1, *range(1, rank - 1))


def per_channel(value: Value, rank: int) -> Value:
    """A vector, shaped to broadcast along axis 1. A tensor without that axis has one channel."""
    return reshaped(value, (1, -1, *[1] * (rank - 2))[:rank])


def stored(value: Value) -> tuple[Value, tuple[int, ...]]:
    """The tensor as it lies in memory, and the transpose that gives the value from that."""
    if isinstance(value, Node) and _is_channels_last(value):
        return value.arguments[0], channels_first(value.ndim)
    return value, tuple(range(value.ndim))


def transposed(value: Value, order: Sequence[int]) -> Value:
    if isinstance(value, np.ndarray):
        return value.transpose(order)
    if value.operator == "transpose":
        order = [value.options["axes"][axis] for axis in order]
        value = value.arguments[0]
    if list(order) == sorted(order):
        return value
    return call("transpose", value, axes=tuple(order))


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    if isinstance(value, np.ndarray):
        return value.reshape(integers(shape, "shape", least=-1))
    wanted = call("reshape", value, tuple(shape)).shape
    if wanted == value.shape:
        return value
    if _keeps_order(value):
        return reshaped(value.arguments[0], wanted)
    return call("reshape", value, wanted)


def _keeps_order(node: Node) -> bool:
    """Whether it holds its operand's elements, in the same order."""
    if node.operator != "transpose":
        return node.operator == "reshape"
    moved = [axis for axis in node.options["axes"] if node.arguments[0].shape[axis] != 1]
    return moved == sorted(moved)


def _acts_as_number(operand: Any, nodes: Sequence[Node]) -> bool:
    if not isinstance(operand, np.ndarray) or operand.size != 1:
        return False
    return any(node.dtype == operand.dtype and node.ndim >= operand.ndim for node in nodes)


def _is_channels_last(node: Node) -> bool:
    return node.operator == "transpose" and node.options["axes"] == channels_first(node.ndim)
