"""sin, cos and atan2."""

import math
from decimal import Decimal
from fractions import Fraction

from tunewright.compiler.elementary.floats import (
    bits_of,
    fma,
    fraction_bits,
    from_bits,
    operation,
    polynomial,
    rarely,
    rounder,
    sign_position,
)
from tunewright.compiler.elementary.series import PI, fit, pieces, power_series
from tunewright.compiler.ir.build import call
from tunewright.compiler.ir.dtypes import F32, F64
from tunewright.compiler.ir.expr import Op, const
from tunewright.compiler.language.tensor import Scalar, where

_SINE_REACH = 2.49  # of the reduced angle's square: a little more than (pi / 2)**2
_LARGEST_QUICK_ANGLE = {F32: 2.0**14, F64: 2.0**30}  # past it, a few pieces of pi are too few
_SINE_DEGREE = {F32: 4, F64: 8}
_ATAN_DEGREE = {F32: 8, F64: 20}


def sin(x: Scalar) -> Scalar:
    return _negated_if_odd(_shifted_sine(abs(x), phase=0), bits_of(x) >> sign_position(x))


def cos(x: Scalar) -> Scalar:
    return _shifted_sine(abs(x), phase=1)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise = abs(y)
    run = abs(x)
    steep = rise > run
    slope = where(steep, run, rise) / where(steep, rise, run)
    slope = where(rise == run, where(run == 0, run, 1), slope)  # two zeros, or two infinities
    square = slope * slope
    curve = fit(_atan_curve, 0, 1, _ATAN_DEGREE[x.dtype])
    angle = fma(slope * square, polynomial(square, curve), slope)
    angle = where(steep, math.pi / 2 - angle, angle)
    return operation(Op.COPYSIGN, where(bits_of(x) < 0, math.pi - angle, angle), y)


def _shifted_sine(x: Scalar, phase: int) -> Scalar:
    """sin(x + phase * pi / 2) for an x that is not negative."""
    shifted = fma(x, float(1 / PI), phase / 2) + rounder(x)
    half_turns = shifted - rounder(x) - phase / 2
    angle = x
    for piece in pieces(PI, bits=fraction_bits(x) + 1, count=4):
        angle = fma(half_turns, -piece, angle)
    is_large = (x > _LARGEST_QUICK_ANGLE[x.dtype]) & (x < math.inf)
    exact = Scalar(call("reduced_angle", x.expr, const(phase, x.dtype)))
    angle = rarely(is_large, exact, _negated_if_odd(angle, bits_of(shifted)))
    square = angle * angle
    curve = fit(_sine_curve, 0, _SINE_REACH, _SINE_DEGREE[x.dtype])
    return fma(angle * square, polynomial(square, curve), angle)


def _negated_if_odd(x: Scalar, number: Scalar) -> Scalar:
    return from_bits(bits_of(x) ^ (number << sign_position(x)), x.dtype)


def _sine_curve(square: Decimal) -> Decimal:
    """(sin(r) - r) / r**3"""
    return -power_series(-square, lambda n: Fraction(1, math.factorial(2 * n + 3)), terms=20)


def _atan_curve(square: Decimal) -> Decimal:
    """(atan(t) - t) / t**3, by way of the half angle, whose series converges quickly."""
    shrink = 1 / (1 + (1 + square).sqrt())
    ratio = 2 * shrink * power_series(-square * shrink**2, lambda n: Fraction(1, 2 * n + 1))
    return (ratio - 1) / square
