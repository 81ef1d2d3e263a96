"""The Bernoulli divergence and its inverses."""

import math

from riskcert.arguments import real
from riskcert.bounds.rounding import first_excluded, raised


def bernoulli_kl(q: float, p: float) -> float:
    """`kl(q‖p)`, to a small relative error even where `p` is next to `q`."""
    return deviance(q, p, q - p) + deviance(1 - q, 1 - p, p - q)


def deviance(x: float, mean: float, gap: float) -> float:
    """`x ln(x/mean) − gap` for `gap = x − mean`, which the caller knows without cancellation."""
    if x == 0:
        return mean
    if mean == 0:
        return math.inf
    v = gap / (x + mean)
    if abs(v) > 0.2:
        quotient = x / mean
        return x * (math.log(quotient) if 1e-300 < quotient < 1e300 else math.log(x) - math.log(mean)) - gap
    # ln(x/mean) = 2 atanh(v); the series' first term cancels against `gap`.
    series = 0.0
    for odd in range(25, 1, -2):
        series = (series + 1 / odd) * v * v
    return gap * v + 2 * x * v * series


def kl_upper(q: float, c: float) -> float:
    """The largest `p` with `kl(q‖p) ≤ c`, rounded up."""
    return _invert(q, c, 1.0)


def kl_lower(q: float, c: float) -> float:
    """The smallest `p` with `kl(q‖p) ≤ c`, rounded down; 0 where that is below 1e-50."""
    root = _invert(q, c, 0.0)
    return root if root >= 1e-50 else 0.0


def kl_upper_first(p: float, c: float) -> float:
    """The largest `t` with `kl(t‖p) ≤ c`, rounded up."""
    p, limit = real("p", p, 0, 1), raised(real("c", c, 0))
    return first_excluded(p, 1.0, lambda t: bernoulli_kl(t, p) > limit)


def _invert(q: float, c: float, end: float) -> float:
    q, c = real("q", q, 0, 1), real("c", c, 0)
    if c == 0:
        return q
    limit = raised(c) + 1e-320  # Relative margins vanish among the subnormals.
    return first_excluded(q, end, lambda p: bernoulli_kl(q, p) > limit)
