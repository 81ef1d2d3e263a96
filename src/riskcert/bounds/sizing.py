"""How many rows, draws or members a target needs."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from riskcert.arguments import Probability, exact_share, positive, real
from riskcert.bounds.binomial import binomial_rules_out
from riskcert.bounds.chain import apply_steps
from riskcert.bounds.rounding import log_inverse
from riskcert.bounds.rules.ensemble import EnsembleTransfer
from riskcert.bounds.rules.fixed import Holdout
from riskcert.bounds.rules.posterior import PacBayesKl
from riskcert.bounds.rules.sampling import Pairs
from riskcert.bounds.step import Proved, Step
from riskcert.errors import RiskcertError

MOST_NEEDED = 10**9
QUANTITIES = ("rows", "draws", "members")


@dataclass(frozen=True)
class Plan:
    """With `count` of `quantity`, `rule` proves `bound`, if the error turns out as expected."""

    quantity: str
    count: int
    rule: str
    bound: float
    delta: Fraction

    def __str__(self) -> str:
        return (
            f"{self.count:,} {self.quantity} reach {self.bound:.6g} by {self.rule} at delta = {self.delta}."
        )


def plan(
    quantity: str,
    *,
    error: float,
    target: float | None = None,
    slack: float | None = None,
    kl: float | None = None,
    delta: Probability = 0.05,
) -> Plan:
    """The fewest `"rows"`, `"draws"` or `"members"` that prove `target`, or `error + slack`.

    `error` is the rate that you expect to count; for members, it is the posterior's bound. Rows are for a
    hold-out, or with `kl` for a posterior. `delta` is the share of this one step.
    """
    if quantity not in QUANTITIES:
        raise RiskcertError(f"The quantity must be one of {', '.join(QUANTITIES)}, not {quantity!r}.")
    if kl is not None and quantity != "rows":
        raise RiskcertError(f"kl has no bearing on the number of {quantity}. Leave it out.")
    error, share = real("error", error, 0, 1), exact_share("delta", delta)
    if (target is None) == (slack is None):
        raise RiskcertError("Give either target (the bound wanted) or slack (its distance from error).")
    goal = real("target", target, 0, 1) if slack is None else error + positive("slack", slack)
    if not error < goal < 1:
        raise RiskcertError(f"The target {goal:g} must be above the error {error:g}, and below 1.")

    step: Step
    before = None
    if quantity == "members":
        before = Proved("posterior", error, error, error)
        count, step = _least_step(lambda n: EnsembleTransfer(delta=share, members=n), before, goal)
    elif kl is not None:
        before = Proved("posterior", error, error, None)
        count, step = _least_step(lambda n: PacBayesKl(delta=share, kl=kl, m=n), before, goal)
    else:
        errors, count = _least_trials(Fraction(repr(error)), goal, share)
        if quantity == "rows":
            step = Holdout(delta=share, errors=errors, m=count)
        else:
            step = Pairs(delta=share, errors=errors, draws=count)
    return Plan(quantity, count, step.rule, _upper(step, before), share)


def _upper(step: Step, before: Proved | None) -> float:
    proved = apply_steps([step], before)
    return proved.empirical if proved.bound is None else proved.bound


def _least_step(make: Callable[[int], Step], before: Proved, goal: float) -> tuple[int, Step]:
    count = _least(lambda n: _upper(make(n), before) <= goal, MOST_NEEDED)
    return count, make(count)


def _least_trials(error: Fraction, goal: float, delta: Fraction) -> tuple[int, int]:
    """The errors allowed, `⌈error · n⌉`, and `n`. The bound jumps with each error, so those come first."""

    def enough(errors: int, trials: int) -> bool:
        return binomial_rules_out(errors, trials, goal, -log_inverse(delta))

    errors = 0
    if error:
        errors = _least(
            lambda k: enough(k, min(math.floor(k / error), MOST_NEEDED)), math.ceil(error * MOST_NEEDED)
        )
    return errors, _least(lambda n: enough(errors, n), MOST_NEEDED)


def _least(enough: Callable[[int], bool], most: int) -> int:
    low, high = 1, 1
    while not enough(high):
        if high == most:
            raise RiskcertError(f"That needs more than {MOST_NEEDED:,}. Raise the target.")
        low, high = high + 1, min(4 * high, most)
    return bisect.bisect_left(range(high), True, low, key=enough)
