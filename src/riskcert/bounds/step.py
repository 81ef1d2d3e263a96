"""A step is a frozen record of facts. Its rule turns them, and the step before, into a bound."""

import math
from fractions import Fraction
from typing import ClassVar, NamedTuple

import msgspec

from riskcert.arguments import whole
from riskcert.bounds.binomial import binomial_upper_log
from riskcert.bounds.kl import kl_upper
from riskcert.bounds.rounding import log_inverse, raised, ratio_up
from riskcert.errors import RiskcertError
from riskcert.losses import LEVELS


class Proved(NamedTuple):
    """What a chain of steps has shown so far."""

    predictor: str
    observed: float
    """The mean loss that was counted."""
    empirical: float
    """An upper bound on the mean loss over the bound rows."""
    bound: float | None
    """An upper bound on the true mean loss, once a step gives one."""


class Step(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    tag_field="rule",
    omit_defaults=True,
    forbid_unknown_fields=True,
):
    id: str = ""
    delta: Fraction
    choices: dict[str, int] = {}
    """For each choice that this step's event depends on, the number of options listed in advance."""

    needs_error_rate: ClassVar[bool] = False

    @property
    def rule(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def options(self) -> int:
        whole("The number of choices", len(self.choices), 0, 4096)
        return math.prod(whole(f"The options for {what!r}", count, 1) for what, count in self.choices.items())

    @property
    def confidence_cost(self) -> float:
        """`ln(K/δ)` for `K` options, rounded up."""
        if not 0 < self.delta < 1:
            raise RiskcertError(f"its share of delta must be above 0 and below 1, not {self.delta}.")
        return log_inverse(self.delta / self.options)

    def apply(self, before: Proved | None) -> Proved:
        raise NotImplementedError

    def require_first(self, before: Proved | None) -> None:
        if before is not None:
            raise RiskcertError(f"{self.rule} must be the first step of its claim.")

    def require_sampled(self, before: Proved | None, predictor: str) -> Proved:
        if before is None or before.predictor != predictor or before.bound is not None:
            raise RiskcertError(f"{self.rule} must follow a step that samples the {predictor}.")
        return before

    def require_bound(self, before: Proved | None, predictor: str) -> tuple[Proved, float]:
        if before is None or before.predictor != predictor or before.bound is None:
            raise RiskcertError(f"{self.rule} must follow a bound on the {predictor}.")
        return before, before.bound


def mean_loss(errors: int, trials: int, levels: int = 1) -> float:
    """The mean of `trials` losses that sum to `errors / levels`, rounded up."""
    most = whole("The number of trials", trials, 1, 10**24) * whole("levels", levels, 1, LEVELS)
    return ratio_up(whole("errors", errors, 0, most), most)


def tail_upper(errors: int, trials: int, levels: int, cost: float) -> float:
    """Bound the mean of independent losses, failing with probability `exp(−cost)`.

    The binomial tail needs losses of 0 or 1. Hoeffding's kl form holds for any in [0, 1].
    """
    mean = mean_loss(errors, trials, levels)
    if levels == 1:
        return binomial_upper_log(errors, trials, -cost)
    return kl_upper(mean, raised(cost / trials))
