"""A model as calls of library operators.

Transposes sink past elementwise operators and cancel, so an image that one convolution leaves with
its channels last stays that way for the next.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tunewright.compiler.dtypes import Array, DType
from tunewright.compiler.language.tensor import placeholder
from tunewright.ops import broadcast, elementwise
from tunewright.ops.registry import LIBRARY
from tunewright.tuner.workload import substituted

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
    outputs: dict[str, Value] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    stranded: list[Node] = field(default_factory=list)  # what the unsupported operators read


def calls(operator: str, *arguments: Any, **options: Any) -> tuple[Node, ...]:
    stand_ins = substituted(arguments, (Node, np.ndarray), lambda x: placeholder(x.shape, x.dtype))
    result = LIBRARY[operator](*stand_ins, **options)
    tensors = result if isinstance(result, list | tuple) else [result]
    nodes = tuple(Node(t.shape, t.dtype, operator, arguments, options) for t in tensors)
    for node in nodes if len(nodes) > 1 else ():
        node.results = nodes
    return nodes


def call(operator: str, *arguments: Any, **options: Any) -> Node:
    return calls(operator, *arguments, **options)[0]


def pointwise(operator: str, *operands: Any, **options: Any) -> Node:
    """A constant of one element becomes a number, where that leaves the dtype and shape alone."""
    nodes = [x for x in operands if isinstance(x, Node)]
    rank = max(x.ndim for x in operands if isinstance(x, Node | np.ndarray))
    order = next(
        (order for x in nodes if x.ndim == rank and (order := _channels_last_order(x))), None
    )

    def prepared(operand: Any) -> Any:
        if isinstance(operand, np.ndarray) and operand.size == 1:
            is_absorbed = operator != "where" and any(
                x.dtype == operand.dtype and x.ndim >= operand.ndim for x in nodes
            )
            if is_absorbed:
                return operand.item()
        if order and isinstance(operand, Node | np.ndarray) and operand.ndim:
            return transposed(
                reshaped(operand, (1,) * (rank - operand.ndim) + operand.shape), inverse(order)
            )
        return operand

    result = call(operator, *map(prepared, operands), **options)
    restored = transposed(result, order) if order else result
    assert isinstance(restored, Node)
    return restored


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def channels_first(rank: int) -> tuple[int, ...]:
    """The transpose that takes an image from NHWC to NCHW."""
    return (0, rank - 1, *range(1, rank - 1))


def stored(value: Value) -> tuple[Value, tuple[int, ...]]:
    """The tensor as it lies in memory, and the transpose that gives the value from that."""
    order = isinstance(value, Node) and _channels_last_order(value)
    return (
        (value.arguments[0], order)
        if isinstance(value, Node) and order
        else (value, tuple(range(value.ndim)))
    )


def transposed(value: Value, order: Sequence[int]) -> Value:
    if isinstance(value, np.ndarray):
        return value.transpose(order)
    if value.operator == "transpose":
        value, order = value.arguments[0], [value.options["axes"][axis] for axis in order]
    if list(order) == sorted(order):
        return value
    return call("transpose", value, axes=tuple(order))


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    if isinstance(value, np.ndarray):
        return value.reshape(shape)
    wanted = call("reshape", value, tuple(shape)).shape
    if wanted == value.shape:
        return value
    moves = [
        axis
        for axis in value.options.get("axes", ())
        if value.operator == "transpose" and value.arguments[0].shape[axis] != 1
    ]
    if value.operator == "reshape" or (value.operator == "transpose" and moves == sorted(moves)):
        return reshaped(value.arguments[0], wanted)
    return call("reshape", value, wanted)


def _channels_last_order(node: Node) -> tuple[int, ...] | None:
    is_turned = node.operator == "transpose" and node.options["axes"] == channels_first(node.ndim)
    return channels_first(node.ndim) if is_turned else None
