"""Constants and polynomial coefficients, worked out in long arithmetic when first needed."""

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

_LONG = Context(prec=80)
_GUARD_BITS = 32  # they take up the rounding of a series' terms
_PI_BITS = 256


@cache
def scaled_pi(bits: int) -> int:
    """pi * 2**bits, rounded down, by Machin's formula."""
    one = 1 << (bits + _GUARD_BITS)
    terms = bits // 4 + _GUARD_BITS  # each gains more than four bits

    def inverse_cotangent(x: int) -> int:
        return sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(terms))

    return (16 * inverse_cotangent(5) - 4 * inverse_cotangent(239)) >> _GUARD_BITS


PI = Fraction(scaled_pi(_PI_BITS), 2**_PI_BITS)
LN2 = Fraction(_LONG.ln(Decimal(2)))


def pieces(value: Fraction, bits: int, count: int) -> list[float]:
    """Positive floats of that many bits, largest first, whose sum is very nearly the value."""
    found = []
    for _ in range(count):
        _, exponent = math.frexp(value)
        unit = Fraction(2) ** (exponent - bits)
        found.append(float(value // unit * unit))
        value %= unit
    return found


def power_series(x: Decimal, coefficient: Callable[[int], Fraction], terms: int = 40) -> Decimal:
    total = Decimal(0)
    for factor in map(coefficient, reversed(range(terms))):
        total = total * x + Decimal(factor.numerator) / factor.denominator
    return total


def fit(
    function: Callable[[Decimal], Decimal], low: float, high: float, degree: int
) -> list[float]:
    """The polynomial through Chebyshev's points, which is nearly the best; constant term first."""
    angles = [math.pi * (n + 0.5) / (degree + 1) for n in range(degree + 1)]
    points = [Decimal(low + (high - low) * (1 - math.cos(angle)) / 2) for angle in angles]
    with localcontext(_LONG):
        differences = _divided_differences(points, [function(point) for point in points])
        return [float(coefficient) for coefficient in _multiplied_out(points, differences)]


def _divided_differences(points: list[Decimal], values: list[Decimal]) -> list[Decimal]:
    """The coefficients of Newton's form of the polynomial."""
    differences = list(values)
    for order in range(1, len(points)):
        for n in reversed(range(order, len(points))):
            rise = differences[n] - differences[n - 1]
            differences[n] = rise / (points[n] - points[n - order])
    return differences


def _multiplied_out(points: list[Decimal], differences: list[Decimal]) -> list[Decimal]:
    """By Horner's rule: each step takes p(x) to p(x) * (x - point) + difference."""
    coefficients: list[Decimal] = []
    for point, difference in zip(reversed(points), reversed(differences)):
        raised = [difference, *coefficients]
        kept = [*coefficients, Decimal(0)]
        coefficients = [high - point * low for high, low in zip(raised, kept)]
    return coefficients
