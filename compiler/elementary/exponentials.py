"""exp, and the functions that are made from it."""

import math
from decimal import Decimal
from fractions import Fraction

from tunewright.compiler.elementary.floats import (
    bias,
    bits_of,
    by_width,
    fma,
    fraction_bits,
    from_bits,
    operation,
    polynomial,
    rounder,
)
from tunewright.compiler.elementary.series import LN2, PI, fit, pieces, power_series
from tunewright.compiler.ir.expr import Op
from tunewright.compiler.language.tensor import Scalar, where

_REACH = 0.347  # of what is left after taking out multiples of log(2)


def exp(x: Scalar, tail: Scalar | None = None) -> Scalar:
    """exp(x + tail), for a tail that is below the last bit of x."""
    exponent, rest = _reduced(_floored(operation(Op.MIN, x, by_width(x, 89.0, 710.0))), 2 * bias(x))
    half = exponent >> 1  # two factors reach both overflow and the subnormals
    first, second = (
        from_bits(part << fraction_bits(x), x.dtype) for part in (half, exponent - half)
    )
    result: Scalar = _exp_of_rest(rest if tail is None else rest + tail) * first * second
    return result


def exp_of_negative(x: Scalar) -> Scalar:
    """With no overflow to reach, one factor is enough."""
    return _exp_unchecked(_floored(x), lift=64)


def sigmoid(x: Scalar) -> Scalar:
    small = exp_of_negative(-abs(x))
    result: Scalar = where(x < 0, small, 1) / (small + 1)
    return result


def tanh(x: Scalar) -> Scalar:
    size = operation(Op.MIN, abs(x), by_width(x, 10.0, 20.0))
    exponent, rest = _reduced(size + size, bias(x))
    scale = from_bits(exponent << fraction_bits(x), x.dtype)
    less_one = fma(
        scale, fma(rest * rest, polynomial(rest, _curvature(by_width(x, 4, 10))), rest), scale - 1
    )
    return operation(Op.COPYSIGN, less_one / (less_one + 2), x)


def erf(x: Scalar) -> Scalar:
    """A series up to 1. Beyond, log(1 - erf) is smooth enough for a polynomial."""
    end = by_width(x, 4.0, 6.0)
    size = operation(Op.MIN, abs(x), end)
    near = fit(lambda z: _erf_over_x(z) - 1, 0, 1, by_width(x, 6, 12))
    far = fit(
        lambda u: (1 - (u + 1) * _erf_over_x((u + 1) ** 2)).ln(), 0, end - 1, by_width(x, 8, 26)
    )
    beyond = 1 - _exp_unchecked(polynomial(size - 1, far))
    return operation(
        Op.COPYSIGN, where(size < 1, fma(size, polynomial(size * size, near), size), beyond), x
    )


def _erf_over_x(square: Decimal) -> Decimal:
    terms = 30 + 4 * int(square)
    total = power_series(-square, lambda n: Fraction(1, math.factorial(n) * (2 * n + 1)), terms)
    return 2 * total / (Decimal(PI.numerator) / PI.denominator).sqrt()


def _floored(x: Scalar) -> Scalar:
    """Below this, the exponential is 0."""
    return operation(Op.MAX, x, by_width(x, -104.0, -746.0))


def _exp_unchecked(x: Scalar, lift: int = 0) -> Scalar:
    """For an x whose exponential, times 2**lift, is a normal number."""
    exponent, rest = _reduced(x, bias(x) + lift)
    scale = from_bits(exponent << fraction_bits(x), x.dtype)
    result: Scalar = _exp_of_rest(rest, 2.0**-lift) * scale
    return result


def _reduced(x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """x = n * log(2) + rest. The low bits of the first result hold n + offset."""
    shifted = fma(x, float(1 / LN2), rounder(x) + offset)
    count = shifted - (rounder(x) + offset)
    for piece in pieces(LN2, fraction_bits(x) + 1, 2):
        x = fma(count, -piece, x)
    return bits_of(shifted), x


def _exp_of_rest(rest: Scalar, factor: float = 1.0) -> Scalar:
    return polynomial(rest, [factor * c for c in (1, 1, *_curvature(by_width(rest, 4, 10)))])


def _curvature(degree: int) -> list[float]:
    """(exp(r) - 1 - r) / r**2"""
    return fit(
        lambda r: power_series(r, lambda n: Fraction(1, math.factorial(n + 2))),
        -_REACH,
        _REACH,
        degree,
    )
