"""A posterior whose Gibbs error is known exactly, for the tests of step 1."""

from fractions import Fraction

import numpy as np

from riskcert.sampling.plans import Request
from riskcert.sampling.runs import sample
from riskcert.sampling.sampler import Costs
from riskcert.units import Units

CHEAP_DRAWS = Costs(row=0, pair=1e-5, hypothesis=1e-2, block_row=1e-5)
DEAR_DRAWS = Costs(row=0, pair=1e-2, hypothesis=1e-2, block_row=1e-4)


class Coins:
    """A share `broken` of the hypotheses always err. The others err on row `i` at `rates[i]`."""

    least_draws = 1

    def __init__(self, rates, costs=CHEAP_DRAWS, broken=0.0, groups=None, levels=1):
        self.rates, self.costs, self.broken, self.levels = np.asarray(rates, float), costs, broken, levels
        self.units = Units(len(self.rates), groups)
        self.calls = []

    def pair_losses(self, rows, visits, rng):
        return self.block_losses(np.repeat(rows, visits)[:, None], rng)[:, 0]

    def block_losses(self, blocks, rng):
        self.calls.append(blocks)
        errs = (rng.random(blocks.shape) < self.rates[blocks]) | (rng.random((len(blocks), 1)) < self.broken)
        return errs * self.levels

    def centre_losses(self, rows):
        return (self.rates[rows] > 0.5) * self.levels


def run(sampler, seed=0, *, delta=Fraction(1, 100), client=None, checkpoint=None, **asked):
    return sample(
        Request(delta, asked.pop("choices", {}), **asked), lambda _: sampler, seed, client, checkpoint
    )


def slack(step):
    proved = step.apply(None)
    return proved.empirical - proved.observed
