"""Checks of the numbers that callers pass in."""

import contextlib
import math
import numbers
from fractions import Fraction

from riskcert.errors import RiskcertError

Probability = float | Fraction | str

LARGEST_COUNT = 10**12
SMALLEST_SHARE = Fraction(1, 10**30)


def whole(name: str, value: object, least: int = 0, most: int = LARGEST_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise RiskcertError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(value)


def real(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    number = math.nan
    if isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError):
            number = float(value)
    if not (math.isfinite(number) and least <= number <= most):
        raise RiskcertError(f"{name} must be a finite number from {least:g} to {most:g}, not {value!r}.")
    return number


def positive(name: str, value: object, most: float = math.inf) -> float:
    number = real(name, value, 0, most)
    if number == 0:
        raise RiskcertError(f"{name} must be above 0.")
    return number


def exact_share(name: str, value: Probability) -> Fraction:
    """Read a probability as the decimal that was typed, so that 0.05 is exactly 1/20."""
    try:
        share = Fraction(str(value)) if "/" in str(value) else Fraction(repr(float(value)))
    except TypeError, ValueError, ArithmeticError:
        share = Fraction(0)
    if not SMALLEST_SHARE <= share < 1:
        raise RiskcertError(f"{name} must be above 0 (at least 1e-30) and below 1, not {value!r}.")
    return share
