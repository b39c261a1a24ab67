"""sin, cos and atan2."""

import math
from decimal import Decimal
from fractions import Fraction

from tunewright.compiler.elementary.floats import (
    bits_of,
    by_width,
    fma,
    fraction_bits,
    from_bits,
    operation,
    polynomial,
    rarely,
    rounder,
)
from tunewright.compiler.elementary.series import PI, fit, pieces, power_series
from tunewright.compiler.ir.build import call
from tunewright.compiler.ir.expr import Op, const
from tunewright.compiler.language.tensor import Scalar, where


def sin(x: Scalar) -> Scalar:
    return _negated_if_odd(_shifted_sine(abs(x), 0), bits_of(x) >> (8 * x.dtype.itemsize - 1))


def cos(x: Scalar) -> Scalar:
    return _shifted_sine(abs(x), 1)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = where(steep, run, rise) / where(steep, rise, run)
    slope = where(rise == run, where(run == 0, run, 1), slope)  # two zeros, or two infinities
    square = slope * slope
    angle = fma(
        slope * square, polynomial(square, fit(_atan_curve, 0, 1, by_width(x, 8, 20))), slope
    )
    angle = where(steep, math.pi / 2 - angle, angle)
    return operation(Op.COPYSIGN, where(bits_of(x) < 0, math.pi - angle, angle), y)


def _shifted_sine(x: Scalar, phase: int) -> Scalar:
    """sin(x + phase * pi / 2) for an x that is not negative."""
    shifted = fma(x, float(1 / PI), phase / 2) + rounder(x)
    half_turns = shifted - rounder(x) - phase / 2
    angle = x
    for piece in pieces(PI, fraction_bits(x) + 1, 4):
        angle = fma(half_turns, -piece, angle)
    is_large = (x > by_width(x, 2.0**14, 2.0**30)) & (x < math.inf)
    exact = Scalar(call("reduced_angle", x.expr, const(phase, x.dtype)))
    angle = rarely(is_large, exact, _negated_if_odd(angle, bits_of(shifted)))
    square = angle * angle
    curve = fit(_sine_curve, 0, 2.49, by_width(x, 4, 8))
    return fma(angle * square, polynomial(square, curve), angle)


def _negated_if_odd(x: Scalar, number: Scalar) -> Scalar:
    return from_bits(bits_of(x) ^ (number << (8 * x.dtype.itemsize - 1)), x.dtype)


def _sine_curve(square: Decimal) -> Decimal:
    """(sin(r) - r) / r**3"""
    return -power_series(-square, lambda n: Fraction(1, math.factorial(2 * n + 3)), 20)


def _atan_curve(square: Decimal) -> Decimal:
    """(atan(t) - t) / t**3, by way of the half angle, whose series converges quickly."""
    shrink = 1 / (1 + (1 + square).sqrt())
    ratio = 2 * shrink * power_series(-square * shrink**2, lambda n: Fraction(1, 2 * n + 1))
    return (ratio - 1) / square
