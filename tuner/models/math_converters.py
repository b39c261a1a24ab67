"""ONNX's elementwise operators, reductions and matrix products, with ONNX's meaning."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from tunewright.compiler.dtypes import F16, F32, SHORT_NAMES, DType
from tunewright.tuner.models.network import (
    Value,
    call,
    calls,
    pointwise,
    reshaped,
    stored,
    transposed,
)
from tunewright.tuner.models.operands import Converter, Operands, Unsupported

_SAME_MEANING = {
    "Abs": "abs", "Add": "add", "And": "logical_and", "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
    "Ceil": "ceil", "Cos": "cos", "Div": "divide", "Equal": "equal", "Erf": "erf", "Exp": "exp",
    "Floor": "floor", "Greater": "greater", "GreaterOrEqual": "greater_equal", "IsNaN": "isnan",
    "Less": "less", "LessOrEqual": "less_equal", "Log": "log", "Mul": "multiply", "Neg": "negative",
    "Not": "logical_not", "Or": "logical_or", "Relu": "nn.relu", "Round": "round",
    "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Sqrt": "sqrt", "Sub": "subtract",
    "Tanh": "tanh", "Where": "where", "Xor": "logical_xor",
}  # fmt: skip


def cast(value: Value, dtype: DType) -> Value:
    if dtype not in SHORT_NAMES:
        raise Unsupported(f"to {dtype}")
    return value if value.dtype == dtype else pointwise("cast", value, dtype=dtype.name)


def _widened(value: Value) -> Value:
    return cast(value, F32) if value.dtype == F16 else value


def _same(operator: str, node: Operands) -> Value:
    return pointwise(operator, *node.inputs)


def _folded(operator: str, node: Operands) -> Value:
    return functools.reduce(lambda a, b: pointwise(operator, a, b), node.inputs[1:], node[0])


def _cast(node: Operands) -> Value:
    node.get("saturate"), node.get("round_mode")  # they concern only 8-bit floats
    like = node.optional(1)
    return cast(
        node[0],
        np.dtype(helper.tensor_dtype_to_np_dtype(node.get("to"))) if like is None else like.dtype,
    )


def _clip(node: Operands) -> Value:
    result = node[0]
    for operator, bound in (("maximum", node.optional(1)), ("minimum", node.optional(2))):
        result = result if bound is None else pointwise(operator, result, bound)
    return result


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return pointwise(
        "clip", pointwise("add", pointwise("multiply", x, alpha), beta), a_min=0, a_max=1
    )


def _reduce(operator: str, node: Operands) -> Value:
    rank, keeps = node[0].ndim, bool(node.get("keepdims", 1))
    axes = sorted(axis % rank for axis in node.get("axes", [], position=1))
    if node.get("noop_with_empty_axes") and not axes:
        return node[0]
    return reduced(operator, node[0], axes or list(range(rank)), keeps)


def reduced(operator: str, x: Value, axes: list[int], keeps: bool = True) -> Value:
    data, order = stored(x)
    result = call(operator, data, axis=tuple(sorted(order[axis] for axis in axes)), keepdims=True)
    kept = transposed(cast(result, x.dtype), order)
    return (
        kept if keeps else reshaped(kept, [n for axis, n in enumerate(x.shape) if axis not in axes])
    )


def _locate(operator: str, node: Operands) -> Value:
    axis, keeps = node.axis(0, node[0].ndim), bool(node.get("keepdims", 1))
    if not node.get("select_last_index"):
        return call(operator, node[0], axis=axis, keepdims=keeps)
    backwards = call(operator, call("flip", node[0], axis=axis), axis=axis, keepdims=keeps)
    return pointwise("subtract", node[0].shape[axis] - 1, backwards)


def _top(node: Operands) -> Sequence[Value]:
    node.get("sorted")  # unsorted means in any order
    (k,) = node.get("k", position=1)
    if k < 1:
        raise Unsupported("with k=0")
    return calls(
        "topk", node[0], k=k, axis=node.get("axis", -1), is_ascend=not node.get("largest", 1)
    )


def _gemm(node: Operands) -> Value:
    a = transposed(node[0], (1, 0)) if node.get("transA") else node[0]
    result: Value = call("nn.dense" if node.get("transB") else "nn.matmul", a, node[1])
    alpha, beta, addend = node.get("alpha", 1), node.get("beta", 1), node.optional(2)
    if alpha != 1:
        result = pointwise("multiply", result, alpha)
    if addend is not None and beta:
        result = pointwise(
            "add", result, addend if beta == 1 else pointwise("multiply", addend, beta)
        )
    return cast(result, node[0].dtype)


def _layer_norm(node: Operands) -> list[Value]:
    x, epsilon = node[0], node.get("epsilon", 1e-5)
    node.choice("stash_type", 1)
    axis = node.axis(-1, x.ndim)
    affine = [_spread(value, x.shape[axis:]) for value in node.inputs[1:] if value is not None]
    results: list[Value] = [
        call("nn.layer_norm", x, *affine, axis=axis - x.ndim, epsilon=_short(epsilon))
    ]
    if node.results > 1:
        mean, deviation = _moments(cast(x, F32), list(range(axis, x.ndim)), epsilon)
        results += [mean, deviation]
    return results


def _spread(value: Value, shape: tuple[int, ...]) -> Value:
    return value if value.shape == shape else call("broadcast_to", value, shape)


def _short(number: float) -> float:
    """A float32 attribute as the decimal that it came from."""
    return float(str(np.float32(number)))


def _moments(x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value]:
    """The mean, and the inverse of the standard deviation."""
    mean = reduced("mean", x, axes)
    variance = reduced("mean", pointwise("power", pointwise("subtract", x, mean), 2), axes)
    return mean, pointwise("rsqrt", pointwise("add", variance, epsilon))


def per_channel(value: Value, rank: int) -> Value:
    return reshaped(value, (1, -1, *[1] * (rank - 2)))


def _instance_norm(node: Operands) -> Value:
    x = node[0]
    mean, deviation = _moments(_widened(x), list(range(2, x.ndim)), node.get("epsilon", 1e-5))
    scale = pointwise("multiply", deviation, per_channel(node[1], x.ndim))
    normal = pointwise("multiply", pointwise("subtract", x, mean), scale)
    return cast(pointwise("add", normal, per_channel(node[2], x.ndim)), x.dtype)


def _batch_norm(node: Operands) -> Value:
    node.choice("training_mode", 0), node.get("momentum")
    x, epsilon = node[0], node.get("epsilon", 1e-5)
    gamma, beta, mean, variance = parameters = [per_channel(node[n], x.ndim) for n in range(1, 5)]
    scale: Any
    shift: Any
    if all(isinstance(value, np.ndarray) for value in parameters):
        scale, shift = (part.astype(x.dtype) for part in scale_and_shift(*parameters, epsilon))
    else:
        scale = pointwise(
            "multiply", gamma, pointwise("rsqrt", pointwise("add", variance, epsilon))
        )
        shift = pointwise("subtract", beta, pointwise("multiply", mean, scale))
    return cast(pointwise("add", pointwise("multiply", x, scale), shift), x.dtype)


def scale_and_shift(*parameters: Any) -> tuple[Any, Any]:
    """Of a batch normalisation, from its gamma, beta, mean, variance and epsilon."""
    gamma, beta, mean, variance, epsilon = (np.asarray(value, np.float64) for value in parameters)
    scale = gamma / np.sqrt(variance + epsilon)
    return scale, beta - mean * scale


def _log_softmax(node: Operands) -> Value:
    """Even a result near 0 must be accurate, so the sum leaves the greatest term's 1 out."""
    x, axes = _widened(node[0]), [node.axis(-1, node[0].ndim)]
    shifted = pointwise("subtract", x, reduced("max", x, axes))
    is_greatest = pointwise("equal", shifted, 0)
    others = reduced("sum", pointwise("where", is_greatest, 0, pointwise("exp", shifted)), axes)
    excess = pointwise(
        "add", others, pointwise("subtract", reduced("sum", cast(is_greatest, x.dtype), axes), 1)
    )
    return cast(
        pointwise("subtract", shifted, pointwise("log_add_exp", 0, pointwise("log", excess))),
        node[0].dtype,
    )


def _dropout(node: Operands) -> list[Value]:
    node.get("seed")
    if node.get("training_mode", position=2):
        raise Unsupported("in training mode")
    return [node[0], *[np.ones(node[0].shape, bool)] * (node.results - 1)]


def _response_norm(node: Operands) -> Value:
    x, size = _widened(node[0]), node.get("size")
    squares = reshaped(
        pointwise("multiply", x, x), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    )
    mean = call(
        "nn.pool_nd",
        squares,
        (size, 1),
        padding=((size - 1) // 2, 0, size // 2, 0),
        pool_type="avg",
    )
    base = pointwise(
        "add",
        pointwise("multiply", reshaped(mean, x.shape), node.get("alpha", 1e-4)),
        node.get("bias", 1.0),
    )
    return cast(
        pointwise("divide", x, pointwise("power", base, node.get("beta", 0.75))), node[0].dtype
    )


CONVERTERS: dict[str, Converter] = {
    **{name: functools.partial(_same, operator) for name, operator in _SAME_MEANING.items()},
    **{
        f"Reduce{name}": functools.partial(_reduce, name.lower())
        for name in ("Max", "Mean", "Min", "Prod", "Sum")
    },
    "ArgMax": functools.partial(_locate, "argmax"),
    "ArgMin": functools.partial(_locate, "argmin"),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Dropout": _dropout,
    "Gelu": lambda n: pointwise(
        "nn.gelu", n[0], approximate=n.choice("approximate", "none", "tanh")
    ),
    "Gemm": _gemm,
    "HardSigmoid": lambda n: _hard_sigmoid(n[0], n.get("alpha", 0.2), n.get("beta", 0.5)),
    "HardSwish": lambda n: pointwise("multiply", n[0], _hard_sigmoid(n[0], 1 / 6, 0.5)),
    "Identity": lambda n: n[0],
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda n: pointwise("nn.leaky_relu", n[0], alpha=_short(n.get("alpha", 0.01))),
    "LogSoftmax": _log_softmax,
    "LRN": _response_norm,
    "MatMul": lambda n: call("nn.matmul", n[0], n[1]),
    "Max": functools.partial(_folded, "maximum"),
    "Mean": lambda n: pointwise("divide", _folded("add", n), len(n.inputs)),
    "Min": functools.partial(_folded, "minimum"),
    "Mod": lambda n: pointwise("mod" if n.get("fmod") else "floor_mod", n[0], n[1]),
    "Pow": lambda n: cast(pointwise("power", n[0], n[1]), n[0].dtype),
    "PRelu": lambda n: pointwise(
        "where", pointwise("less", n[0], 0), pointwise("multiply", n[0], n[1]), n[0]
    ),
    "Reciprocal": lambda n: pointwise("divide", 1, n[0]),
    "Softmax": lambda n: call("nn.softmax", n[0], axis=n.get("axis", -1)),
    "Softplus": lambda n: pointwise("log_add_exp", n[0], 0),
    "Sum": functools.partial(_folded, "add"),
    "TopK": _top,
}
