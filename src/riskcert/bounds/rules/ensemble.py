"""Step 3: bound a fixed ensemble of `members` draws, a uniformly random one of which answers each row."""

from riskcert.arguments import whole
from riskcert.bounds.kl import kl_upper_first
from riskcert.bounds.pac_bayes import catoni_bound, kl_bound
from riskcert.bounds.rounding import raised
from riskcert.bounds.step import Proved, Step, mean_loss


class EnsembleTransfer(Step, frozen=True, kw_only=True, tag="ensemble-transfer"):
    """The members' true errors are independent, in [0, 1], with a mean of at most `B`.

    So their average `t` has `kl(t ‖ B) ≤ ln(1/δ) / members`, or is below `B` (Hoeffding).
    """

    members: int

    def apply(self, before: Proved | None) -> Proved:
        posterior, bound = self.require_bound(before, "posterior")
        budget = raised(self.confidence_cost / whole("members", self.members, 1))
        return posterior._replace(predictor="ensemble", bound=kl_upper_first(bound, budget))


class _Direct(Step, frozen=True, kw_only=True):
    """`errors` is summed over every member and row. Without it, a `pairs` step comes first."""

    members: int
    mean_log_ratio: float
    m: int
    errors: int | None = None
    levels: int = 1

    def apply(self, before: Proved | None) -> Proved:
        cost = self.confidence_cost
        if self.errors is None:
            sampled = self.require_sampled(before, "ensemble")
            return sampled._replace(bound=self.upper(sampled.empirical, cost))
        self.require_first(before)
        if self.m == self.errors == 0:  # A class with no bound rows.
            return Proved("ensemble", 0.0, 0.0, 1.0)
        mean = mean_loss(self.errors, whole("members", self.members, 1) * self.m, self.levels)
        return Proved("ensemble", mean, mean, self.upper(mean, cost))

    def upper(self, empirical: float, cost: float) -> float:
        raise NotImplementedError


class EnsembleDirect(_Direct, frozen=True, kw_only=True, tag="ensemble-direct"):
    """`pac-bayes-kl` with the members' mean log density ratio for KL, over the rows and the draws."""

    def upper(self, empirical: float, cost: float) -> float:
        return kl_bound(empirical, self.mean_log_ratio, self.m, cost)


class EnsembleCatoni(_Direct, frozen=True, kw_only=True, tag="ensemble-catoni"):
    """`catoni` with the members' mean log density ratio for KL, for `β` fixed in advance."""

    beta: float

    def upper(self, empirical: float, cost: float) -> float:
        return catoni_bound(empirical, self.mean_log_ratio, self.m, cost, self.beta)
