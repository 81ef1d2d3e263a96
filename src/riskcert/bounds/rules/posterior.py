"""Step 2: bound the true Gibbs error of every posterior at once. The prior saw none of the `m` rows."""

from riskcert.arguments import real
from riskcert.bounds.pac_bayes import catoni_bound, kl_bound
from riskcert.bounds.step import Proved, Step


class PacBayesKl(Step, frozen=True, kw_only=True, tag="pac-bayes-kl"):
    """`kl(ê ‖ e) ≤ (KL + ln(ξ(m)/δ)) / m` (Langford and Seeger, with Maurer's constant)."""

    kl: float
    m: int

    def apply(self, before: Proved | None) -> Proved:
        sampled = self.require_sampled(before, "posterior")
        kl = real("kl", self.kl, 0)
        return sampled._replace(bound=kl_bound(sampled.empirical, kl, self.m, self.confidence_cost))


class Catoni(Step, frozen=True, kw_only=True, tag="catoni"):
    """`e ≤ (1 − exp(−β ê − (KL + ln(1/δ))/m)) / (1 − exp(−β))`, for `β` fixed in advance."""

    kl: float
    m: int
    beta: float

    def apply(self, before: Proved | None) -> Proved:
        sampled = self.require_sampled(before, "posterior")
        bound = catoni_bound(
            sampled.empirical, real("kl", self.kl, 0), self.m, self.confidence_cost, self.beta
        )
        return sampled._replace(bound=bound)
