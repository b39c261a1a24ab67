"""Operators that exporters write out as several nodes, put together again."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tunewright.models.network import Node, Value, call, pointwise

_COMMUTATIVE = ("add", "multiply")
Bindings = dict[str, Any]

# A tuple is a call, a string stands for anything, and a number for one very near it.
_CURVE = ("add", ("erf", ("divide", "x", math.sqrt(2))), 1)
_GELUS = [
    ("multiply", ("multiply", "x", _CURVE), 0.5),
    ("multiply", ("multiply", "x", 0.5), _CURVE),
    ("multiply", "x", ("multiply", _CURVE, 0.5)),
]
_CENTRED = ("subtract", "x", ("mean", "x"))
_NORMAL = ("divide", _CENTRED, ("sqrt", ("add", ("mean", ("power", _CENTRED, 2)), "epsilon")))
_LAYER_NORM = ("add", ("multiply", _NORMAL, "gamma"), "beta")


def recognised(value: Value) -> Value:
    for pattern in _GELUS:
        for found in _matches(pattern, value, {}):
            return pointwise("nn.gelu", found["x"])
    for found in _matches(_LAYER_NORM, value, {}):
        x, gamma, beta, epsilon = (found[name] for name in ("x", "gamma", "beta", "epsilon"))
        is_affine = all(
            isinstance(vector, np.ndarray) and vector.shape == x.shape[-1:]
            for vector in (gamma, beta)
        )
        if is_affine and isinstance(epsilon, float):
            return call("nn.layer_norm", x, gamma, beta, epsilon=float(str(x.dtype.type(epsilon))))
    return value


def _matches(pattern: Any, value: Any, found: Bindings) -> Iterator[Bindings]:
    if isinstance(pattern, tuple):
        yield from _matches_of_call(pattern, value, found)
    elif isinstance(pattern, str):
        if found.get(pattern, value) is value:
            yield found | {pattern: value}
    elif isinstance(value, float | int) and math.isclose(value, pattern, rel_tol=1e-7):
        yield found


def _matches_of_call(pattern: tuple[Any, ...], value: Any, found: Bindings) -> Iterator[Bindings]:
    if not isinstance(value, Node) or value.operator != pattern[0] or value.dtype.kind != "f":
        return
    if value.operator == "mean" and value.options["axis"] != (value.ndim - 1,):
        return
    orders = [value.arguments]
    if value.operator in _COMMUTATIVE:
        orders.append(value.arguments[::-1])
    for first, *rest in orders:
        for partial in _matches(pattern[1], first, found):
            yield from _matches(pattern[2], rest[0], partial) if rest else [partial]
