"""Bounds on weights over `members` fixed predictors, with a uniform prior. docs/forests.md has the proofs.

With `out_of_bag`, each member, pair or committee is judged on the rows that none of it trained on.
"""

import math

from riskcert.arguments import real, whole
from riskcert.bounds.binomial import log_xi
from riskcert.bounds.kl import kl_upper
from riskcert.bounds.rounding import raised
from riskcert.bounds.step import Proved, Step, mean_loss, tail_upper


def moment_cost(m: int, out_of_bag: bool) -> float:
    """`ln ξ(m)`, or `ln 2√m` where `m` is only the smallest of several counts of rows."""
    return math.log(2 * math.sqrt(whole("m", m, 1))) if out_of_bag else log_xi(m)


class _Finite(Step, frozen=True, kw_only=True):
    members: int
    m: int
    out_of_bag: bool = False

    needs_error_rate = True


class _Weighted(_Finite, frozen=True, kw_only=True):
    rate: float
    kl: float

    def true_rate(self, before: Proved | None, draws: int) -> float:
        """Bound the rate at which `draws` members, drawn independently by their weights, all err."""
        self.require_first(before)
        kl = real("kl", self.kl, 0, math.log(whole("members", self.members, 1)) + 1e-6)
        cost = draws * kl + moment_cost(self.m, self.out_of_bag) + self.confidence_cost
        return kl_upper(real("rate", self.rate, 0, 1), raised(cost / self.m))


class FinitePosterior(_Weighted, frozen=True, kw_only=True, tag="finite-posterior"):
    """`pac-bayes-kl` for weighted members. `rate` is the weighted mean of their own error rates."""

    def apply(self, before: Proved | None) -> Proved:
        return Proved("ensemble", self.rate, self.rate, self.true_rate(before, 1))


class VoteTandem(_Weighted, frozen=True, kw_only=True, tag="vote-tandem"):
    """A weighted vote errs at most four times as often as two members, drawn by weight, both err.

    `rate` is the weighted mean, over ordered pairs, of the rate at which both erred (Masegosa et al. 2020).
    """

    def apply(self, before: Proved | None) -> Proved:
        return Proved("vote", self.rate, self.rate, min(1.0, 4 * self.true_rate(before, 2)))


class VotePlurality(VoteTandem, frozen=True, kw_only=True, tag="vote-plurality"):
    """`vote-tandem`, where two members that err with different labels count as half.

    A wrong vote needs one wrong label with as much weight as the right one, not just scattered mistakes.
    """


class VoteCommittee(_Finite, frozen=True, kw_only=True, tag="vote-committee"):
    """The equal vote of any `voters` of the members, by a hold-out bound that pays for the choice.

    Committees of size `k` divide `δ / (2j(j+1))` equally, where `j = min(k, members − k + 1)`.
    """

    voters: int
    errors: int

    def apply(self, before: Proved | None) -> Proved:
        self.require_first(before)
        members = whole("members", self.members, 1)
        voters = whole("voters", self.voters, 1, members)
        j = min(voters, members - voters + 1)
        committees = (
            raised(math.lgamma(members + 1)) - math.lgamma(voters + 1) - math.lgamma(members - voters + 1)
        )
        cost = raised(self.confidence_cost + math.log(2 * j * (j + 1)) + committees)
        mean = mean_loss(self.errors, self.m)
        return Proved("vote", mean, mean, tail_upper(self.errors, self.m, 1, cost))
