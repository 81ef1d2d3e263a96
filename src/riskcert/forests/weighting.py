"""For each rule, the weights that suit it and the steps that any weights prove.

The rules hold for all weights at once, so the search needs no proof: only `steps` does.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax, xlogy

from riskcert.bounds.chain import evaluate
from riskcert.bounds.kl import kl_upper
from riskcert.bounds.rounding import log_inverse
from riskcert.bounds.rules.finite import (
    FinitePosterior,
    VoteCommittee,
    VotePlurality,
    VoteTandem,
    moment_cost,
)
from riskcert.bounds.rules.vote import VoteFirstOrder
from riskcert.bounds.step import Step
from riskcert.forests.voting import Evidence

MOST_WEIGHT = 2**24
ALLOWANCE = 1e-9
"""Recorded rates and KL are raised by this much, far above the rounding of their sums."""


class Rule(NamedTuple):
    weights: Callable[[Evidence, Fraction], np.ndarray]
    steps: Callable[[Evidence, np.ndarray, Fraction], list[Step]]


def divergence(weights: np.ndarray) -> float:
    """KL from the uniform prior, rounded up."""
    shares = weights / weights.sum()
    return float(xlogy(shares, shares * len(shares)).sum()) + ALLOWANCE


def _committee_steps(evidence: Evidence, weights: np.ndarray, delta: Fraction) -> list[Step]:
    voters = np.flatnonzero(weights)
    errors, m = evidence.committee(voters)
    facts: dict[str, Any] = {"members": evidence.members, "voters": len(voters), "errors": errors, "m": m}
    return [VoteCommittee(delta=delta, out_of_bag=evidence.out_of_bag, **facts)]


def _committee_weights(evidence: Evidence, delta: Fraction) -> np.ndarray:
    """The best `k` members, for the best of a spread of `k`."""
    members = evidence.members
    rank = np.argsort(np.argsort(evidence.member_rates[0], kind="stable"))
    odd = {int(size) | 1 for size in np.geomspace(1, members, 16)}
    best, lowest = rank < 1, math.inf
    for size in sorted({min(size, members) for size in odd} | {members}):
        if not evidence.unseen[rank < size].all(axis=0).any():
            break
        _, bound = evaluate(_committee_steps(evidence, rank < size, delta))
        if bound < lowest:
            best, lowest = rank < size, bound
    return best.astype(np.int64)


def _facts(evidence: Evidence, weights: np.ndarray, rates: np.ndarray, m: int) -> dict[str, Any]:
    shares = weights / weights.sum()
    rate = min(1.0, float(shares @ _against(rates, shares)) * (1 + ALLOWANCE))
    return {
        "members": evidence.members,
        "m": m,
        "out_of_bag": evidence.out_of_bag,
        "rate": rate,
        "kl": divergence(weights),
    }


def _against(rates: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each member's rate: alone, or with a partner drawn by weight."""
    return rates if rates.ndim == 1 else rates @ shares


def _descend(evidence: Evidence, delta: Fraction, rates: np.ndarray, m: int) -> np.ndarray:
    """Minimise the logarithm of the kl bound over the weights' logits."""
    draws, fixed = rates.ndim, moment_cost(m, evidence.out_of_bag) + log_inverse(delta)

    def objective(logits: np.ndarray) -> tuple[float, np.ndarray]:
        shares, log_ratios = softmax(logits), log_softmax(logits) + math.log(len(logits))
        own = _against(rates, shares)
        rate = min(max(float(shares @ own), 1e-12), 1 - 1e-6)
        bound = min(kl_upper(rate, (draws * float(shares @ log_ratios) + fixed) / m), 1 - 1e-9)
        # Differentiate kl(rate ‖ bound) = budget.
        by_budget = (1 - bound) / (bound - rate)
        by_rate = by_budget * math.log(bound * (1 - rate) / (rate * (1 - bound)))
        slopes = draws * (by_rate * own + by_budget * log_ratios / m)
        return math.log(bound), shares * (slopes - shares @ slopes)

    options = {"maxiter": 200, "gtol": 1e-8, "ftol": 1e-8}
    logits = minimize(objective, np.zeros(len(rates)), jac=True, method="L-BFGS-B", options=options).x
    return np.rint(softmax(logits) * MOST_WEIGHT).astype(np.int64)


def _weighted(kind: type[Step], rates: str, *deductions: Step) -> Rule:
    """`rates` names the evidence that `kind` averages."""

    def steps(evidence: Evidence, weights: np.ndarray, delta: Fraction) -> list[Step]:
        return [kind(delta=delta, **_facts(evidence, weights, *getattr(evidence, rates))), *deductions]

    return Rule(lambda evidence, delta: _descend(evidence, delta, *getattr(evidence, rates)), steps)


RULES = {
    "committee": Rule(_committee_weights, _committee_steps),
    "first-order": _weighted(FinitePosterior, "member_rates", VoteFirstOrder(delta=Fraction(0))),
    "plurality": _weighted(VotePlurality, "plurality_rates"),
    "tandem": _weighted(VoteTandem, "tandem_rates"),
}
