"""Step 1: bound the empirical Gibbs error by sampling. These rules assume nothing about the data."""

from fractions import Fraction
from typing import Literal

import numpy as np

from riskcert.arguments import positive, real, whole
from riskcert.bounds.betting import betting_upper
from riskcert.bounds.rounding import ratio_up
from riskcert.bounds.step import Proved, Step, mean_loss, tail_upper
from riskcert.errors import RiskcertError
from riskcert.losses import LEVELS


class Pairs(Step, frozen=True, kw_only=True, tag="pairs"):
    """`draws` hypotheses, fixed in advance, each meet their own uniformly random row.

    Their losses are independent, with the empirical Gibbs error as their mean.
    """

    errors: int
    draws: int
    levels: int = 1
    of: Literal["posterior", "ensemble"] = "posterior"

    def apply(self, before: Proved | None) -> Proved:
        self.require_first(before)
        upper = tail_upper(self.errors, self.draws, self.levels, self.confidence_cost)
        return Proved(self.of, mean_loss(self.errors, self.draws, self.levels), upper, None)


class Blocks(Step, frozen=True, kw_only=True, tag="blocks"):
    """Each hypothesis meets its own `size` random rows. `histogram[j]` of them had mean loss `j / levels`.

    For a `stake` in (0, 1] fixed in advance, `Π (1 + stake (μ − X))` is a non-negative martingale at the
    true `μ`, so by Ville's inequality it reaches `1/δ` with probability at most `δ`.
    """

    histogram: dict[int, int]
    levels: int
    size: int
    draws: int
    stake: float

    def apply(self, before: Proved | None) -> Proved:
        self.require_first(before)
        whole("size", self.size, 1)
        levels = whole("levels", self.levels, 1, LEVELS)
        values = [whole("A block's errors", value, 0, levels) for value in self.histogram]
        counts = [whole("A count of blocks", count, 1) for count in self.histogram.values()]
        if sum(counts) != whole("draws", self.draws, 1):
            raise RiskcertError(f"its histogram holds {sum(counts)} blocks, not {self.draws}.")
        stake = positive("stake", self.stake, 1)
        upper = betting_upper(np.array(values) / levels, np.array(counts, float), stake, self.confidence_cost)
        errors = sum(value * count for value, count in self.histogram.items())
        return Proved("posterior", mean_loss(errors, self.draws, levels), upper, None)


class CentredBlocks(Blocks, frozen=True, kw_only=True, tag="centred-blocks"):
    """`blocks` of `(1 + loss − a fixed model's loss) / 2`. That model's mean loss is at most `centre`.

    The values have a mean of at least `(1 + ê_Q − centre) / 2`, and vary only where the two disagree.
    """

    centre: float

    def apply(self, before: Proved | None) -> Proved:
        halved, centre = super().apply(before), Fraction(real("centre", self.centre, 0, 1))

        def restored(value: float) -> float:
            exact = centre + 2 * Fraction(value) - 1
            return min(max(ratio_up(exact.numerator, exact.denominator), 0.0), 1.0)

        return halved._replace(observed=restored(halved.observed), empirical=restored(halved.empirical))
