"""One-sided Clopper–Pearson bounds, and Maurer's constant.

Tails are summed here in the log domain: SciPy's inverses drift at large `n`, and its `logcdf` underflows.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from riskcert.arguments import real, whole
from riskcert.bounds.kl import deviance
from riskcert.bounds.rounding import first_excluded, raised
from riskcert.errors import RiskcertError


def binomial_upper(k: int, n: int, delta: float | Fraction) -> float:
    """The largest `p` with `Pr[Bin(n, p) ≤ k] ≥ delta`, rounded up."""
    return _invert(k, n, *_logs(delta), upper=True)


def binomial_lower(k: int, n: int, delta: float | Fraction) -> float:
    """The smallest `p` with `Pr[Bin(n, p) ≥ k] ≥ delta`, rounded down."""
    return _invert(k, n, *_logs(delta), upper=False)


def binomial_upper_log(k: int, n: int, log_delta: float) -> float:
    """`binomial_upper` at `delta = exp(log_delta)`, which may be far below the smallest float."""
    log_delta = real("ln(delta)", log_delta, most=-1e-300)
    return _invert(k, n, log_delta, math.log(-math.expm1(log_delta)), upper=True)


def binomial_rules_out(k: int, n: int, p: float, log_delta: float) -> bool:
    """Whether `binomial_upper_log(k, n, log_delta) ≤ p`, from one tail sum."""
    return k < n and _excluded(k, n, p, log_delta, math.log(-math.expm1(log_delta)), -1)


def log_xi(m: int) -> float:
    """`ln ξ(m)`, rounded up, where `ξ(m) = Σ_k C(m,k) (k/m)^k (1−k/m)^(m−k)`."""
    return _log_xi(whole("m", m, 1))


@functools.lru_cache(maxsize=1024)
def _log_xi(m: int) -> float:
    # ξ(m) = 1 + Σ_{j≥0} Π_{i≤j} (1 − i/m). Term j is below exp(−j²/2m), so the rest is under the margin.
    terms = np.cumprod(1 - np.arange(min(m, 10 * math.isqrt(m) + 10)) / m)
    return math.log1p(float(terms.sum())) * (1 + 1e-10)


def _logs(delta: float | Fraction) -> tuple[float, float]:
    value = real("delta", delta, 0, 1)
    if value in (0, 1):
        raise RiskcertError(f"delta must be above 0 and below 1, not {delta!r}.")
    return math.log(value), math.log(1 - delta)


def _invert(k: int, n: int, log_delta: float, log_rest: float, *, upper: bool) -> float:
    n = whole("n", n, 1)
    k = whole("k", k, 0, n)
    end = float(upper)
    if k == n * end:
        return end
    step = -1 if upper else 1
    return first_excluded(1 - end, end, lambda p: _excluded(k, n, p, log_delta, log_rest, step))


def _excluded(k: int, n: int, p: float, log_delta: float, log_rest: float, step: int) -> bool:
    # The rounding of the odds compounds over the terms of a tail, which number up to 10 √min(k, n − k).
    margin = 1e-10 + 1e-14 * math.sqrt(min(k, n - k))
    # Sum whichever tail leads away from the mean: its terms fall, and a tail near 1 loses no digits.
    pivot = k - step if log_delta > log_rest else k
    if (pivot - n * p) * step >= 0:
        return _log_tail(k, n, p, step) + margin < -raised(-log_delta)
    return _log_tail(k - step, n, p, -step) - margin > log_rest


def _log_tail(k: int, n: int, p: float, step: int) -> float:
    """`ln Pr[Bin(n, p) ≥ k]` for `step = 1`, or `≤ k` for `step = −1`."""
    log_mass = _log_mass(k, n, p)
    behind, ahead, odds = (k, n - k, p / (1 - p)) if step > 0 else (n - k, k, (1 - p) / p)
    if ahead == 0:
        return log_mass
    # Ten standard deviations on, or once a geometric decay reaches e^−60, the rest is under the margin.
    terms = 10 * math.isqrt(min(behind, ahead)) + 60
    decay = ahead / (behind + 1) * odds
    if decay < 1:
        terms = min(terms, 1 + int(-60 / math.log(max(decay, 1e-300))))
    j = np.arange(min(terms, ahead), dtype=np.float64)
    return log_mass + math.log1p(float(np.cumprod((ahead - j) / (behind + 1 + j) * odds).sum()))


def _log_mass(k: int, n: int, p: float) -> float:
    """Loader's saddle-point form, which has no large terms to cancel."""
    if k in (0, n):
        return n * (math.log(p) if k else math.log1p(-p))
    numerator, denominator = p.as_integer_ratio()
    gap = (k * denominator - n * numerator) / denominator
    stirling = _stirling_error(n) - _stirling_error(k) - _stirling_error(n - k)
    spread = 0.5 * math.log(2 * math.pi * k * (n - k) / n)
    return stirling - spread - deviance(k, n * p, gap) - deviance(n - k, n * (1 - p), -gap)


def _stirling_error(n: int) -> float:
    if n < 30:
        return math.lgamma(n + 1) - (n + 0.5) * math.log(n) + n - 0.5 * math.log(2 * math.pi)
    square = float(n) * n
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / square) / square) / square) / n
