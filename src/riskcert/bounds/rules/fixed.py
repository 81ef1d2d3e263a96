"""Bounds on one deterministic hypothesis."""

import math
from typing import Literal

from riskcert.arguments import real
from riskcert.bounds.rounding import raised
from riskcert.bounds.step import Proved, Step, mean_loss, tail_upper


class _Counted(Step, frozen=True, kw_only=True):
    errors: int
    m: int
    levels: int = 1

    def proves(self, before: Proved | None, predictor: str, cost: float) -> Proved:
        self.require_first(before)
        if self.m == self.errors == 0:  # A class with no bound rows.
            return Proved(predictor, 0.0, 0.0, 1.0)
        mean = mean_loss(self.errors, self.m, self.levels)
        return Proved(predictor, mean, mean, tail_upper(self.errors, self.m, self.levels, cost))


class Holdout(_Counted, frozen=True, kw_only=True, tag="holdout"):
    """A predictor that saw none of the `m` rows has independent losses on them."""

    def apply(self, before: Proved | None) -> Proved:
        return self.proves(before, "holdout", self.confidence_cost)


class SingleDraw(_Counted, frozen=True, kw_only=True, tag="single-draw"):
    """Occam's hammer (Blanchard and Fleuret): a hold-out bound at `g = (δ/2) e^(−λ) / (1+λ)²`, `λ ≥ 0`.

    A vote is one draw from the product of its members' posteriors, so its `λ` is the sum of theirs.
    """

    log_ratio: float
    of: Literal["single", "vote"] = "single"

    def apply(self, before: Proved | None) -> Proved:
        ratio = max(0.0, real("log_ratio", self.log_ratio, -1e200, 1e200))
        cost = raised(self.confidence_cost + math.log(2) + ratio + 2 * math.log1p(ratio))
        return self.proves(before, self.of, cost)
