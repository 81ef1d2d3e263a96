"""Count how often a bound is false, on problems whose true error is known exactly."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.stats import binom

HONEST = "as issued"
SIGNIFICANCE = 1e-4


@dataclass(frozen=True)
class Case:
    """`trial(rng)` runs one experiment, and says for each variant whether any of its claims was false.

    The variant `HONEST` is the product. Every other is a mutant with one charge removed, named for it.
    """

    name: str
    trial: Callable[[np.random.Generator], Mapping[str, bool]]
    delta: Fraction
    trials: int = 3000
    quick_trials: int = 150
    """The trials in the test suite; 0 leaves the case out of it."""


@dataclass(frozen=True)
class Outcome:
    variant: str
    failures: int
    trials: int
    delta: Fraction

    @property
    def exceeds_delta(self) -> bool:
        return bool(binom.sf(self.failures - 1, self.trials, float(self.delta)) < SIGNIFICANCE)

    @property
    def passed(self) -> bool:
        """The product must be consistent with delta, and a mutant must be caught."""
        return self.exceeds_delta != (self.variant == HONEST)


def simulate(case: Case, trials: int, seed: int = 0) -> list[Outcome]:
    rng = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
    failures: Counter[str] = Counter()
    for _ in range(trials):
        failures.update({variant: int(failed) for variant, failed in case.trial(rng).items()})
    if HONEST not in failures:
        raise ValueError(f"The case {case.name!r} never runs the product itself.")
    return [Outcome(variant, count, trials, case.delta) for variant, count in failures.items()]
