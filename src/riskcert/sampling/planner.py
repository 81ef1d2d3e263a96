"""Sizes a run from a pilot, which is then thrown away. A poor plan costs time or slack, never validity."""

import itertools
import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from riskcert.sampling.chunks import losses_of_pairs
from riskcert.sampling.plans import MOST_CHUNK_DRAWS, MOST_DRAWS, MOST_SIZE, Plan, chunked, require_feasible
from riskcert.sampling.sampler import Sampler
from riskcert.streams import Purpose, stream

TYPICAL_ERROR = 0.1

_CAUTION = 2.5
"""Plans allow for this many standard errors in what the pilot found."""
_MOST_PILOT_SHARE = 0.15
_FIRST_ROUND_SECONDS = 0.01
_LEAST_PAIRS, _LEAST_BLOCKS = 64, 24
_MOST_STAKE = 0.9
_SIZES = [2**power for power in range(1, MOST_SIZE.bit_length())]
_BLOCKS_IN_RESERVE = 4
_BUDGET_SECONDS = 30
"""For the default slack. Within it, a run is quick enough without a centre."""


class Guess(NamedTuple):
    bernoulli: float
    """`p (1 − p)` for the mean loss `p`."""
    variance: float
    """Of one loss."""
    between: float
    """The variance of a hypothesis's mean loss."""
    centred: float | None = None
    """The variance of one loss less the mean model's, once it has been measured."""


class Option(NamedTuple):
    seconds: float
    draws: float
    size: int | None = None
    stake: float = 1.0
    centred: bool = False

    @property
    def shares_draws(self) -> bool:
        return self.size not in (None, 1)


@dataclass
class Pilot:
    sampler: Sampler
    seconds: float = 0.0
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    block_means: list[float] = field(default_factory=list)
    compared: int = 0
    squared_differences: float = 0.0

    @property
    def size(self) -> int:
        """Blocks whose rows cost about as much as their draw."""
        return round(min(max(self.sampler.costs.hypothesis / self.sampler.costs.block_row, 8), 256))

    @property
    def error(self) -> float:
        return self.total / self.count if self.count else TYPICAL_ERROR

    def extend(self, blocks: bool, compare: bool, seconds: float, rng: np.random.Generator) -> None:
        units, costs, size = self.sampler.units, self.sampler.costs, self.size if blocks else None
        wanted = math.ceil(seconds / costs.of(1, size, units.rows))
        draws = min(max(wanted, _LEAST_BLOCKS if blocks else _LEAST_PAIRS), MOST_CHUNK_DRAWS // (size or 1))
        picked = units.pick(rng, draws * (size or 1))
        if blocks:
            losses = self.sampler.block_losses(picked.reshape(draws, -1), rng) / self.sampler.levels
            self.block_means += losses.mean(axis=1).tolist()
        else:
            losses = losses_of_pairs(self.sampler, picked, rng) / self.sampler.levels
        if compare:
            fixed = self.sampler.centre_losses(picked if blocks else np.sort(picked)) / self.sampler.levels
            self.compared += len(picked)
            self.squared_differences += float(np.square(losses.ravel() - fixed).sum())
            self.seconds += len(picked) * costs.block_row
        self.seconds += costs.of(draws, size, units.rows)
        self.count += losses.size
        self.total += float(losses.sum())
        self.squares += float(np.square(losses).sum())

    def guess(self, caution: float) -> Guess:
        """Until blocks have been tried, hypotheses are taken to be alike, which gives blocks their chance."""
        bernoulli = self.error * (1 - self.error)
        if not self.count:
            return Guess(bernoulli, bernoulli, 0)
        variance = max(0, self.squares / self.count - self.error**2)
        between, independent = 0.0, float(self.count)
        if blocks := len(self.block_means):
            spread = float(np.var(self.block_means, ddof=1))
            between = max(0, spread - variance / self.size)
            independent -= blocks * (self.size - min(self.size, variance / spread if spread else self.size))
            # The last term allows for hypotheses that are bad, but too rare to have been seen.
            between += caution * (spread * math.sqrt(2 / blocks) / 2 + 0.03 / blocks)
        doubt = caution**2 / max(independent, 1)
        shift = doubt / 2 + math.sqrt(doubt * variance + doubt**2 / 4)
        nearest = max(0, abs(self.error - 0.5) - shift)
        cautious = 0.25 - nearest**2
        variance = min(cautious, variance + max(cautious - bernoulli, doubt))
        if not self.compared:
            return Guess(cautious, variance, between)
        # Betting stops when it has enough, so a centred guess that is too high costs little.
        return Guess(cautious, variance, between, (self.squared_differences + caution**2) / self.compared)


def plan_by_pilot(
    sampler: Sampler, tolerance: float | None, confidence_cost: float, seed: int
) -> tuple[Plan, float, float]:
    """The cheapest plan, the work that it should take, and the work that the pilot took."""
    pilot = Pilot(sampler)
    for round_ in itertools.count():
        cautious = pilot.guess(_CAUTION)
        slack = tolerance or _default_slack(sampler, pilot.error, cautious, confidence_cost)
        best = _cheapest(sampler, cautious, slack, confidence_cost)
        more = _FIRST_ROUND_SECONDS
        if pilot.count:
            likely = _cheapest(sampler, pilot.guess(0), slack, confidence_cost)
            if likely.draws > MOST_DRAWS / 4 or pilot.seconds > 1:
                require_feasible(likely.draws, likely.seconds)
            # Doubling the pilot saves about a third of what caution costs.
            worthwhile = min((best.seconds - likely.seconds) / 2, _MOST_PILOT_SHARE * best.seconds)
            if pilot.seconds >= worthwhile and (pilot.block_means or not best.shares_draws):
                break
            more = min(max(worthwhile - pilot.seconds, pilot.seconds / 3), pilot.seconds)
        compare = best.centred or best.seconds > max(_BUDGET_SECONDS, _centring_seconds(sampler))
        pilot.extend(best.shares_draws, compare, more, stream(seed, Purpose.PILOT, round_))
    require_feasible(best.draws, best.seconds)
    if best.size is None:
        return chunked(sampler, max(math.ceil(best.draws), sampler.least_draws)), best.seconds, pilot.seconds
    draws = min(math.ceil(_BLOCKS_IN_RESERVE * best.draws), MOST_DRAWS)
    plan = chunked(sampler, draws, best.size, stake=best.stake, enough=slack, centred=best.centred)
    return plan, best.seconds, pilot.seconds


def pairs_needed(bernoulli: float, slack: float, confidence_cost: float, levels: int) -> float:
    """A little above the truth: Wilson's interval for a binomial tail, and Pinsker's refined form for kl."""
    width = 2 * confidence_cost
    if levels == 1 and 2 < confidence_cost < 700:
        width = NormalDist().inv_cdf(math.exp(-confidence_cost)) ** 2
    return (width * min(bernoulli + slack, 0.25) / slack + 1) / slack


def _default_slack(sampler: Sampler, error: float, guess: Guess, confidence_cost: float) -> float:
    """0.7% of the error, loosened to fit a budget. With few rows the bound is wide, and the budget small."""
    budget = max(_BUDGET_SECONDS * min(sampler.units.count / 20_000, 1) ** 1.5, 0.2)
    slack, loosest = 0.007 * (error + 0.001), max(0.002, 0.02 * error, 2 / sampler.units.count)
    guess = guess._replace(centred=None)
    while slack < loosest and _cheapest(sampler, guess, slack, confidence_cost).seconds > budget:
        slack = min(1.15 * slack, loosest)
    return slack


def _cheapest(sampler: Sampler, guess: Guess, slack: float, confidence_cost: float) -> Option:
    draws = pairs_needed(guess.bernoulli, slack, confidence_cost, sampler.levels)
    options = [Option(sampler.costs.of(draws, None, sampler.units.rows), draws)]
    options += [_blocks(sampler, guess, slack, confidence_cost, size) for size in _SIZES]
    if guess.centred is not None and min(option.seconds for option in options) > _BUDGET_SECONDS:
        halved = guess._replace(variance=guess.centred / 4, between=guess.between / 4)
        for size in [1, *_SIZES]:
            option = _blocks(sampler, halved, slack / 2, confidence_cost, size, reach=0.5)
            options.append(option._replace(seconds=option.seconds + _centring_seconds(sampler), centred=True))
    return min(options, key=lambda option: option.seconds)


def _blocks(
    sampler: Sampler, guess: Guess, slack: float, confidence_cost: float, size: int, reach: float = 1.0
) -> Option:
    """One row moves a block's value by about `reach / size`."""
    moment = guess.between + max(0, guess.variance - guess.between) / size + slack**2
    stake = min(slack / (moment + slack * reach / size), _MOST_STAKE)
    log_gain = stake * slack - stake**2 * moment / 2 / (1 - 2 * stake * reach / size / 3)
    draws = confidence_cost / log_gain
    return Option(sampler.costs.of(draws, size, sampler.units.rows), draws, size, stake)


def _centring_seconds(sampler: Sampler) -> float:
    return sampler.units.rows * sampler.costs.block_row
