"""Activations and normalisations."""

import math
from typing import Any

from tunewright.compiler.errors import ArgumentTypeError
from tunewright.compiler.ir.dtypes import F16, F32, SHORT_NAMES
from tunewright.compiler.language.tensor import Operand, Tensor, compute, where
from tunewright.ops import arguments, reduce
from tunewright.ops.broadcast import maximum, minimum, multiply
from tunewright.ops.elementwise import cast, erf, exp, identity, log, rsqrt, tanh


def relu(x: Operand) -> Any:
    """`maximum(x, 0)`; NaN stays."""
    return _named(maximum(x, 0), "relu")


def leaky_relu(x: Operand, alpha: float = 0.01) -> Any:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    value = identity(x) if not isinstance(x, Tensor) else x
    return _named(
        where(value > 0, value, multiply(arguments.number(alpha, "alpha"), value)), "leaky_relu"
    )


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`, or its "tanh" approximation."""
    wide = _floats(x)
    if arguments.option(approximate, "approximate", ["none", "tanh"]) == "tanh":
        curve = tanh((wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = erf(wide * math.sqrt(0.5))
    return _like(wide * 0.5 * (curve + 1), x, "gelu")


def scale_shift_nchw(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`x[n, c, h, w] * scale[c] + shift[c]`."""
    return _scale_shift(x, scale, shift, 1)


def scale_shift_nhwc(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`x[n, h, w, c] * scale[c] + shift[c]`."""
    return _scale_shift(x, scale, shift, 3)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along an axis. A lane of only -inf, or with NaN or +inf, is all NaN."""
    powers = _powers(_less_greatest(x, axis))
    return _like(powers * (1 / reduce.sum(powers, axis, keepdims=True)), x, "softmax")


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    shifted = _less_greatest(x, axis)
    return _like(shifted - log(reduce.sum(_powers(shifted), axis, keepdims=True)), x, "log_softmax")


def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """Mean 0 and variance 1 over the axes from `axis` on, then `* gamma + beta`."""
    wide = _floats(x)
    axes = range(arguments.axis(axis, x.ndim), x.ndim)
    centred = wide - reduce.mean(wide, axes, keepdims=True)
    variance = reduce.mean(centred * centred, axes, keepdims=True)
    result = centred * rsqrt(variance + arguments.number(epsilon, "epsilon"))
    result *= arguments.shaped(gamma, "gamma", x.shape[axes[0] :], "x")
    if beta is not None:
        result += arguments.shaped(beta, "beta", x.shape[axes[0] :], "x")
    return _like(result, x, "layer_norm")


def _scale_shift(x: Tensor, scale: Tensor, shift: Tensor, channel: int) -> Tensor:
    channels = arguments.tensor(x, "x", 4).shape[channel : channel + 1]
    arguments.shaped(scale, "scale", channels, "x")
    arguments.shaped(shift, "shift", channels, "x")
    return compute(x.shape, lambda *i: x[i] * scale[i[channel]] + shift[i[channel]], "scale_shift")


def _less_greatest(x: Tensor, axis: int) -> Tensor:
    wide = _floats(x)
    arguments.axis(axis, x.ndim)
    shifted: Tensor = wide - reduce.max(wide, axis, keepdims=True) if x.size else wide
    return shifted


def _powers(shifted: Tensor) -> Tensor:
    """The minimum changes no value, and tells the compiler that a shorter `exp` will do."""
    powers: Tensor = exp(minimum(shifted, 0))
    return powers


def _floats(x: Tensor) -> Tensor:
    if arguments.tensor(x, "x").dtype.kind != "f":
        raise ArgumentTypeError(f"x must have a float dtype, not {SHORT_NAMES[x.dtype]}")
    wide: Tensor = cast(x, F32) if x.dtype == F16 else x
    return wide


def _like(result: Tensor, x: Tensor, name: str) -> Tensor:
    narrow: Tensor = _named(result if result.dtype == x.dtype else cast(result, x.dtype), name)
    return narrow


def _named(result: Any, name: str) -> Any:
    if isinstance(result, Tensor):
        result.buffer.name = name
    return result
