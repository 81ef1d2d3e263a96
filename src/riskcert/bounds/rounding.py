"""Floating-point work that errs on a known side."""

import math
import struct
from collections.abc import Callable
from fractions import Fraction

MARGIN = 1e-12
"""A relative allowance, over a thousand times the rounding error of the short formulas that use it."""


def raised(value: float) -> float:
    return value + abs(value) * MARGIN


def ratio_up(numerator: int, denominator: int) -> float:
    value = numerator / denominator
    return value if Fraction(value) >= Fraction(numerator, denominator) else math.nextafter(value, math.inf)


def log_inverse(share: Fraction) -> float:
    """`ln(1/share)`, rounded up, also for a share far below the smallest float."""
    return raised(math.log(share.denominator)) - math.log(share.numerator)


def first_excluded(inside: float, outside: float, excluded: Callable[[float], bool]) -> float:
    """The float nearest to `inside` that is excluded, or `outside` itself. Neither end is evaluated.

    Bisects the bit patterns, which are ordered like the non-negative floats, so it ends within 63 steps.
    """
    near, far = struct.unpack("<2q", struct.pack("<2d", abs(inside), abs(outside)))
    while abs(far - near) > 1:
        middle = (near + far) // 2
        if excluded(_from_bits(middle)):
            far = middle
        else:
            near = middle
    return _from_bits(far)


def _from_bits(bits: int) -> float:
    return float(struct.unpack("<d", struct.pack("<q", bits))[0])
