"""log and pow."""

import math
from fractions import Fraction

import numpy as np

from tunewright.compiler.elementary.exponentials import exp
from tunewright.compiler.elementary.floats import (
    bits_of,
    by_width,
    exact_product,
    exact_sum,
    fma,
    fraction_bits,
    from_bits,
    operation,
    polynomial,
    rarely,
)
from tunewright.compiler.elementary.series import LN2, fit, pieces, power_series
from tunewright.compiler.ir.dtypes import F32, F64, I32, unsigned_like
from tunewright.compiler.ir.expr import Op, const
from tunewright.compiler.language.tensor import Scalar, where

_REACH = 0.02944  # of s**2, where s = f / (2 + f) and 1 + f is within a factor sqrt(2) of 1
_USUAL_EXPONENT_BITS = 5


def log(x: Scalar) -> Scalar:
    """log(1 + f) is 2 * atanh(s), and 2 * s is f - s * f."""
    count, f = _split(x)
    s = f / (f + 2)
    square = s * s
    curve = fma(square, polynomial(square, _atanh_series(1, by_width(x, 2, 7))), -f)
    high, low = pieces(LN2, fraction_bits(x) + 1, 2)
    return _with_log_limits(x, fma(count, high, fma(count, low, fma(s, curve, f))))


def power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.dtype.kind != "f":
        return _integer_power(base, exponent)
    size = abs(base)
    if base.dtype == F32:
        magnitude = exp(log(size.astype(F64)) * exponent.astype(F64)).astype(F32)
    else:
        high, low = _long_log(size)
        product, error = exact_product(_with_log_limits(size, high), exponent)
        magnitude = exp(product, where(abs(product) < 1000, fma(low, exponent, error), 0))
    is_whole = operation(Op.TRUNC, exponent) == exponent
    is_odd = is_whole & (operation(Op.TRUNC, exponent * 0.5) != exponent * 0.5)
    magnitude = where((size == 1) & ((base == 1) | (exponent == exponent)), 1, magnitude)
    signed = where(is_odd, operation(Op.COPYSIGN, magnitude, base), magnitude)
    is_complex = (base < 0) & (size < math.inf) & ~is_whole
    result: Scalar = where(exponent == 0, 1, where(is_complex, math.nan, signed))
    return result


def _split(x: Scalar) -> tuple[Scalar, Scalar]:
    """x = 2**count * (1 + f)"""
    width = fraction_bits(x)
    is_subnormal = x < float(np.finfo(x.dtype).smallest_normal)
    bits = bits_of(where(is_subnormal, x * 2.0**width, x))
    count = (bits - bits_of(Scalar(const(math.sqrt(0.5), x.dtype)))) >> width
    whole = count.astype(I32).astype(x.dtype)
    return where(is_subnormal, whole - width, whole), from_bits(
        bits - (count << width), x.dtype
    ) - 1


def _atanh_series(first: int, degree: int) -> list[float]:
    """2 * atanh(s) / s in powers of s**2, from the `first` on, with that power taken out."""
    return fit(
        lambda z: power_series(z, lambda n: Fraction(2, 2 * (n + first) + 1)), 0, _REACH, degree
    )


def _with_log_limits(x: Scalar, ordinary: Scalar) -> Scalar:
    edge = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    result: Scalar = where((x > 0) & (x < math.inf), ordinary, edge)
    return result


def _long_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """The logarithm as two floats, since pow multiplies its error by up to 745."""
    count, f = _split(x)
    divisor = f + 2
    s = f / divisor
    s_low = fma(-s, (2 - divisor) + f, fma(-s, divisor, f)) / divisor
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third_high, third_low = pieces(Fraction(2, 3), 53, 2)
    cubic, cubic_low = exact_product(cube, third_high)
    cubic_low += fma(square_low, s, cube_low) * third_high + cube * third_low
    rest = cube * square * polynomial(square, _atanh_series(2, 7))
    high, low = pieces(LN2, 40, 2)
    total, first_error = exact_sum(count * high, s + s)
    total, second_error = exact_sum(total, cubic)
    small = first_error + second_error + cubic_low + 2 * s_low / (1 - square)
    return exact_sum(total, rest + fma(count, low, small))


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """By squaring. A negative exponent gives 0 unless the base is 1 or -1."""
    bits = exponent.astype(unsigned_like(exponent.dtype))
    partial = [Scalar(const(1, base.dtype))]
    square = base
    for bit in range(8 * base.dtype.itemsize):
        partial.append(where((bits >> bit & 1) != 0, partial[-1] * square, partial[-1]))
        square = square * square
    result = rarely(bits >= 2**_USUAL_EXPONENT_BITS, partial[-1], partial[_USUAL_EXPONENT_BITS])
    return Scalar(where((exponent < 0) & (abs(base) != 1), 0, result).expr)
