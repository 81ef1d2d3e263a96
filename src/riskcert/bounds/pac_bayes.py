"""The two PAC-Bayes inequalities, given an empirical loss, a complexity and `cost = ln(1/δ)`."""

import math

from riskcert.arguments import real, whole
from riskcert.bounds.binomial import log_xi
from riskcert.bounds.kl import kl_upper
from riskcert.bounds.rounding import raised


def kl_bound(empirical: float, complexity: float, m: int, cost: float) -> float:
    return kl_upper(empirical, _per_row(complexity, log_xi(m) + cost, m))


def catoni_bound(empirical: float, complexity: float, m: int, cost: float, beta: float) -> float:
    beta = real("beta", beta, 1e-9, 1e9)
    exponent = beta * real("The empirical loss", empirical, 0, 1) + _per_row(complexity, cost, m)
    return min(1.0, raised(math.expm1(-exponent) / math.expm1(-beta)))


def best_beta(empirical: float, complexity: float, m: int, cost: float) -> float:
    """The `β` at which Catoni's bound is least, for a guess of the facts made in advance."""
    q = min(max(empirical, 0.5 / m), 0.5)
    p = min(kl_upper(q, (complexity + cost) / m), 1 - 1e-6)
    return math.log(p * (1 - q) / (q * (1 - p)))


def _per_row(complexity: float, cost: float, m: int) -> float:
    # A mean log density ratio may be negative; reading a negative sum as 0 only raises the bound.
    return max(0.0, raised(real("The complexity", complexity, -1e300, 1e300)) + raised(cost)) / whole(
        "m", m, 1
    )
