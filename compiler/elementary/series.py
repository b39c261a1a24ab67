"""Constants and polynomial coefficients, worked out in long arithmetic when first needed."""

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

LONG = Context(prec=80)


@cache
def scaled_pi(bits: int) -> int:
    """pi * 2**bits, rounded down, by Machin's formula."""
    guard = 32
    one = 1 << (bits + guard)

    def inverse_cotangent(n: int) -> int:
        return sum(
            (-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4 + guard)
        )

    return (16 * inverse_cotangent(5) - 4 * inverse_cotangent(239)) >> guard


PI = Fraction(scaled_pi(256), 2**256)
LN2 = Fraction(LONG.ln(Decimal(2)))


def pieces(value: Fraction, bits: int, count: int) -> list[float]:
    """Positive floats of that many bits, largest first, whose sum is very nearly the value."""
    found = []
    for _ in range(count):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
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
    with localcontext(LONG):
        angles = (math.pi * (n + 0.5) / (degree + 1) for n in range(degree + 1))
        points = [Decimal(low + (high - low) * (1 - math.cos(angle)) / 2) for angle in angles]
        differences = [function(point) for point in points]
        for order in range(1, degree + 1):
            for n in reversed(range(order, degree + 1)):
                differences[n] = (differences[n] - differences[n - 1]) / (
                    points[n] - points[n - order]
                )
        coefficients: list[Decimal] = []
        for point, difference in zip(reversed(points), reversed(differences)):
            raised, kept = [difference, *coefficients], [*coefficients, Decimal(0)]
            coefficients = [a - point * b for a, b in zip(raised, kept)]
        return [float(coefficient) for coefficient in coefficients]
