"""Version 1 of the arithmetic behind stored members: the same bits on any machine, in any release.

It uses PCG64's raw bits and only operations that IEEE 754 defines exactly: + − × ÷ and square root, in
float64. Saved ensembles depend on every detail. Never change it; add a version.
"""

import math

import numpy as np
import torch

VERSION = 1

_PAIRS_AT_ONCE = 8192
_ROWS_AT_ONCE = 128
_LN_2 = 0.6931471805599453
_ROOT_HALF = 0.7071067811865476


def normals(bits: np.random.PCG64, count: int) -> np.ndarray:
    """Marsaglia's polar method. Its tails reach 12 standard deviations."""
    out = np.empty(count)
    done = 0
    while done < count:
        pairs = min(_PAIRS_AT_ONCE, count - done + 2)
        odd = (bits.random_raw(2 * pairs).view(np.int64) >> 10) | 1
        u, v = (odd * 2.0**-53).reshape(2, pairs)
        radius = u * u + v * v
        inside = np.flatnonzero(radius < 1)
        radius = radius[inside]
        stretch = np.sqrt(_log(radius) * -2.0 / radius)
        for side in (u, v):
            taken = (side[inside] * stretch)[: count - done]
            out[done : done + len(taken)] = taken
            done += len(taken)
    return out


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` to about 36 bits, from products of whole numbers that no order of summation can round."""
    width = (52 - (a.shape[-1] - 1).bit_length()) // 2
    a_unit, b_unit = _unit(a, width), _unit(b, width)
    b_high, b_low = _slices(b, b_unit, width)
    product = a.new_empty(*a.shape[:-1], b.shape[1])
    for rows, out in zip(*(t.flatten(0, -2).split(_ROWS_AT_ONCE) for t in (a, product)), strict=True):
        a_high, a_low = _slices(rows, a_unit, width)
        crossed = (a_high @ b_low).add_(a_low @ b_high).mul_(2.0**-width)
        torch.mm(a_high, b_high, out=out).add_(crossed).mul_(a_unit * b_unit)
    return product


def _unit(values: torch.Tensor, width: int) -> float:
    least, most = values.aminmax()
    return math.ldexp(1.0, max(-500, math.frexp(max(-float(least), float(most)))[1] - width))


def _slices(values: torch.Tensor, unit: float, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    scaled = values * (1 / unit)
    high = scaled.round()
    return high, scaled.sub_(high).mul_(2.0**width).round_()


def _log(x: np.ndarray) -> np.ndarray:
    """`ln x = e ln 2 + 2 atanh((f − 1)/(f + 1))`, for `x = f 2^e` with `f` near 1."""
    exponent = np.frexp(x * _ROOT_HALF)[1]
    fraction = np.ldexp(x, -exponent)
    ratio = (fraction - 1.0) / (fraction + 1.0)
    square = ratio * ratio
    series = np.full_like(x, 2 / 21)
    for power in range(19, 0, -2):
        series *= square
        series += 2 / power
    return series * ratio + exponent * _LN_2
