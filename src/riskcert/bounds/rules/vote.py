"""Bounds on a majority vote.

However ties are broken, a vote errs only where at least half of its weight errs. Markov's inequality on
that weight, or on its square, gives the factors 2 and 4.
"""

from riskcert.arguments import real, whole
from riskcert.bounds.pac_bayes import kl_bound
from riskcert.bounds.step import Proved, Step, mean_loss


class VoteFirstOrder(Step, frozen=True, kw_only=True, tag="vote-first-order"):
    """The vote errs at most twice as often as the ensemble that votes. This can't fail."""

    needs_error_rate = True

    def apply(self, before: Proved | None) -> Proved:
        ensemble, bound = self.require_bound(before, "ensemble")
        return ensemble._replace(predictor="vote", bound=min(1.0, 2 * bound))


class EnsembleTandem(Step, frozen=True, kw_only=True, tag="ensemble-tandem"):
    """`ensemble-direct` over ordered pairs of members. `joint_errors` sums (members that err)² over rows."""

    members: int
    mean_log_ratio: float
    m: int
    joint_errors: int

    needs_error_rate = True

    def apply(self, before: Proved | None) -> Proved:
        self.require_first(before)
        members = whole("members", self.members, 1)
        tandem = mean_loss(self.joint_errors, members**2 * self.m)
        complexity = (2 - 1 / members) * real("mean_log_ratio", self.mean_log_ratio)
        bound = min(1.0, 4 * kl_bound(tandem, complexity, self.m, self.confidence_cost))
        return Proved("vote", tandem, tandem, bound)
