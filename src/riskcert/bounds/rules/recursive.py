"""Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif and Seldin 2024), for the 0-1 loss."""

import itertools
import math
from fractions import Fraction

import msgspec

from riskcert.arguments import real, whole
from riskcert.bounds.kl import kl_upper
from riskcert.bounds.rounding import MARGIN, log_inverse, raised
from riskcert.bounds.step import Proved, Step, mean_loss, tail_upper
from riskcert.errors import RiskcertError

MOST_STAGES = 32


class Stage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Stage `t`, judged on the `m` rows of chunks `t..T`, with `kl = KL(π_t ‖ π_{t−1})`.

    `counts` is the number of `draws` that erred at stage 1. Later it is the numbers whose excess loss
    `ℓ(h) − γ ℓ(h')` was at least 0, `1 − γ` and 1.
    """

    m: int
    kl: float
    draws: int
    counts: list[int]


class Recursive(Step, frozen=True, kw_only=True, tag="recursive"):
    """`B_t = E_t + γ B_{t−1}`, where `E_t` bounds the excess loss by `pac-bayes-kl` on each of its jumps.

    The chunks and `γ` are fixed in advance. The `3T − 2` counts share `sampling_share` of this step's delta.
    """

    stages: list[Stage]
    gamma: float
    sampling_share: Fraction

    needs_error_rate = True

    def apply(self, before: Proved | None) -> Proved:
        self.require_first(before)
        total = whole("The number of stages", len(self.stages), 1, MOST_STAGES)
        gamma = real("gamma", self.gamma, 0, 1)
        if not 0 < self.sampling_share < 1:
            raise RiskcertError("sampling_share must be above 0 and below 1.")
        if [len(stage.counts) for stage in self.stages] != [1] + [3] * (total - 1):
            raise RiskcertError("the first stage needs one count, and each later stage three.")
        if any(later.m >= earlier.m for earlier, later in itertools.pairwise(self.stages)):
            raise RiskcertError("each stage must have fewer rows than the one before.")
        sampling_cost = self.confidence_cost + log_inverse(self.sampling_share / (3 * total - 2))
        stage_cost = self.confidence_cost + log_inverse((1 - self.sampling_share) / total)

        def true_rates(stage: Stage) -> list[float]:
            m = whole("m", stage.m, 1)
            budget = (
                real("kl", stage.kl, 0) + math.log(2 * len(stage.counts) * math.sqrt(m)) + stage_cost
            ) / m
            return [
                kl_upper(tail_upper(k, stage.draws, 1, sampling_cost), raised(budget)) for k in stage.counts
            ]

        (bound,) = true_rates(self.stages[0])
        for stage in self.stages[1:]:
            no_gain, errs, errs_alone = true_rates(stage)
            excess = -gamma + gamma * no_gain + (1 - gamma) * errs + gamma * errs_alone
            bound = min(1.0, max(0.0, excess + gamma * bound + MARGIN))
        last = self.stages[-1]
        errors = last.counts[min(1, total - 1)]
        empirical = tail_upper(errors, last.draws, 1, sampling_cost)
        return Proved("posterior", mean_loss(errors, last.draws), empirical, bound)
