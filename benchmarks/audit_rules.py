"""Coverage of each rule, against learners that overfit on purpose.

Two learners recur. The *memoriser* has one bit for each input, a fair coin under the prior. Its posterior
copies each seen row's random label with probability `1 − flip`. Inputs never repeat, so its true error is
exactly 1/2, and `kl(flip ‖ 1/2) = KL/m` leaves the PAC-Bayes bound no room. The *picker* keeps the luckiest
of many hypotheses that all have the same true error.

A mutant gives the product's own rules the facts that a careless issuer would.
"""

import math
from fractions import Fraction
from functools import partial

import numpy as np
from coverage_simulation import HONEST, Case
from msgspec.structs import replace
from scipy.special import rel_entr
from scipy.stats import binom

from riskcert.bounds.chain import evaluate, ledger
from riskcert.bounds.rules.ensemble import EnsembleCatoni, EnsembleDirect, EnsembleTransfer
from riskcert.bounds.rules.finite import FinitePosterior, VoteCommittee, VotePlurality, VoteTandem
from riskcert.bounds.rules.fixed import Holdout, SingleDraw
from riskcert.bounds.rules.posterior import Catoni, PacBayesKl
from riskcert.bounds.rules.recursive import Recursive, Stage
from riskcert.bounds.rules.sampling import Blocks, CentredBlocks, Pairs
from riskcert.bounds.rules.vote import EnsembleTandem, VoteFirstOrder
from riskcert.certificate.per_class import class_counts
from riskcert.units import Units

DELTA = Fraction(1, 5)
HALF = DELTA / 2

_known_bounds: dict[str, float] = {}


def bound(*steps) -> float:
    """A chain's last upper bound. Counts recur between trials, so each chain is evaluated once."""
    key = repr(steps)
    if key not in _known_bounds:
        ledger([replace(step, id=str(index)) for index, step in enumerate(steps)], DELTA)
        samples_only = isinstance(steps[-1], Pairs | Blocks)
        _known_bounds[key] = steps[0].apply(None).empirical if samples_only else evaluate(steps)[1]
    return _known_bounds[key]


def below(truth: float, honest: float, mutants: dict[str, float]) -> dict[str, bool]:
    return {variant: value < truth for variant, value in {HONEST: honest, **mutants}.items()}


def memoriser_kl(rows: int, flip: float) -> float:
    return float(rows * (rel_entr(flip, 0.5) + rel_entr(1 - flip, 0.5)))


def memoriser_log_ratio(errors: float, rows: int, flip: float) -> float:
    return errors * math.log(2 * flip) + (rows - errors) * math.log(2 * (1 - flip))


def luckiest(rng, candidates: int, rows: int, error: float) -> int:
    return int(rng.binomial(rows, error, candidates).min())


def pairs(rng):
    """Every hypothesis errs on 10% or on 50% of the rows."""
    draws, rates = 400, (0.1, 0.5)
    errors = np.cumsum(rng.random(draws) < rng.choice(rates, draws))
    step = Pairs(delta=DELTA, errors=int(errors[-1]), draws=draws)
    peeks = [bound(replace(step, errors=int(errors[n - 1]), draws=n)) for n in (12, 25, 50, 100, 200, 400)]
    one_hypothesis = replace(step, errors=int(rng.binomial(draws, rng.choice(rates))))
    mutants = {
        "no sampling slack": step.errors / draws,
        "stopped when it looks good": min(peeks),
        "one hypothesis meets every row": bound(one_hypothesis),
    }
    return below(0.3, bound(step), mutants)


def pairs_with_costs(rng):
    draws, levels = 200, 8
    step = Pairs(delta=DELTA, errors=int(rng.choice([0, 0, 1, 7], draws).sum()), draws=draws, levels=levels)
    as_trials = replace(step, draws=draws * levels, levels=1)
    return below(0.25, bound(step), {"each level counted as a trial": bound(as_trials)})


def blocks(rng):
    """One hypothesis in five errs on 90% of the rows. The run stops at its most flattering prefix."""
    size, stake, truth = 16, 0.5, 0.2 * 0.9 + 0.8 * 0.02
    errors = rng.binomial(size, rng.choice([0.9, 0.02], 60, p=[0.2, 0.8]))
    errors = errors[: 1 + np.cumsum(np.log1p(stake * (truth - errors / size))).argmax()]
    histogram = {value: int(count) for value, count in enumerate(np.bincount(errors)) if count}
    step = Blocks(delta=DELTA, histogram=histogram, levels=size, size=size, draws=len(errors), stake=stake)
    as_rows = Pairs(delta=DELTA, errors=int(errors.sum()), draws=size * len(errors))
    return below(truth, bound(step), {"blocks counted as independent rows": bound(as_rows)})


def centred_blocks(rng):
    """The fixed model errs on 30% of the rows. A draw adds an error on 15%, and mends one on 5%."""
    stake, values = 0.9, rng.choice([0, 1, 2], 600, p=[0.05, 0.8, 0.15])
    values = values[: 1 + np.cumsum(np.log1p(stake * (0.55 - values / 2))).argmax()]
    facts = {"delta": DELTA, "levels": 2, "size": 1, "draws": len(values), "stake": stake}
    histogram = {value: int(count) for value, count in enumerate(np.bincount(values)) if count}
    step = CentredBlocks(histogram=histogram, centre=0.3, **facts)
    mutants = {
        "the halving is not undone": 0.3 + bound(Blocks(histogram=histogram, **facts)) - 0.5,
        "the centre is a lucky estimate": bound(replace(step, centre=luckiest(rng, 4, 20, 0.3) / 20)),
    }
    return below(0.4, bound(step), mutants)


def holdout(rng):
    step = Holdout(delta=DELTA, errors=int(rng.binomial(1000, 0.3)), m=1000)
    return below(0.3, bound(step), {"m counts memorised prior rows": bound(replace(step, m=1100))})


def holdout_grid(rng):
    step = Holdout(delta=DELTA, errors=luckiest(rng, 20, 1000, 0.3), m=1000, choices={"model": 20})
    return below(0.3, bound(step), {"no charge for the grid": bound(replace(step, choices={}))})


def holdout_groups(rng):
    """A group is wholly right or wholly wrong, and the large groups are the easy ones."""
    wrong = rng.random(60) < 0.3
    sizes = np.where(wrong, 5, 8)
    losses = np.repeat(wrong, sizes).astype(np.int64)
    errors, levels = Units(len(losses), np.repeat(np.arange(60), sizes)).total(losses, 1)
    step = Holdout(delta=DELTA, errors=errors, m=60, levels=levels)
    as_rows = Holdout(delta=DELTA, errors=int(losses.sum()), m=len(losses))
    return below(0.3, bound(step), {"rows counted as independent": bound(as_rows)})


def holdout_per_class(rng):
    """The model is right with probability 0.6, and otherwise names the next class."""
    shares, rows = np.array([0.5, 0.3, 0.15, 0.05]), 600
    targets = rng.choice(4, rows, p=shares)
    predictions = (targets + (rng.random(rows) < 0.4)) % 4
    truths = {"miss": np.full(4, 0.4), "false-alarm": 0.4 * np.roll(shares, 1) / (1 - shares)}
    counts = class_counts(predictions, targets, range(4))

    def any_false(share, all_rows=False):
        return any(
            bound(Holdout(delta=share, errors=errors, m=rows if all_rows else m))
            < truths[scope.rate][scope.index]
            for scope, errors, m in counts
        )

    return {
        HONEST: any_false(DELTA / len(counts)),
        "every claim spends all of delta": any_false(DELTA),
        "m counts the other classes": any_false(DELTA / len(counts), all_rows=True),
    }


def posterior_memoriser(rule, rng):
    m, flip, draws = 20_000, 0.2, 500
    sampled = Pairs(delta=HALF, errors=int(rng.binomial(draws, flip)), draws=draws)
    step = rule(delta=HALF, kl=memoriser_kl(m, flip), m=m)
    no_slack = replace(sampled, errors=sampled.errors * 10**4, draws=draws * 10**4)
    mutants = {
        "no KL": bound(sampled, replace(step, kl=0.0)),
        "KL a third too small": bound(sampled, replace(step, kl=step.kl * 2 / 3)),
        "m counts as many prior rows again": bound(sampled, replace(step, m=2 * m)),
        "no sampling slack": bound(no_slack, step),
    }
    return below(0.5, bound(sampled, step), mutants)


def posterior_grid(rule, rng):
    """Each prior on the grid is one hypothesis, so KL is 0."""
    m, draws, priors = 100, 100_000, 2000
    errors = int(rng.binomial(draws, luckiest(rng, priors, m, 0.5) / m))
    sampled = Pairs(delta=DELTA / 10, errors=errors, draws=draws)
    step = rule(delta=DELTA * 9 / 10, kl=0.0, m=m, choices={"prior": priors})
    mutants = {"no charge for the grid": bound(sampled, replace(step, choices={}))}
    return below(0.5, bound(sampled, step), mutants)


def recursive(rng):
    """Stage `t` memorises chunk `t`."""
    chunks, flip, draws = (2000, 2000, 4000), 0.4, 100_000

    def stage(t):
        judged = sum(chunks[t:])
        rate = 0.5 - (0.5 - flip) * chunks[t] / judged
        # The stage before saw none of these rows, so it errs on each with probability 1/2.
        alone, both, neither, _ = map(int, rng.multinomial(draws, np.repeat([rate, 1 - rate], 2) / 2))
        counts = [alone + both + neither, alone + both, alone] if t else [alone + both]
        return Stage(judged, memoriser_kl(chunks[t], flip), draws, counts)

    stages = [stage(t) for t in range(3)]
    step = Recursive(delta=DELTA, stages=stages, gamma=0.5, sampling_share=Fraction(1, 10))
    without_kl = [replace(each, kl=0.0) for each in stages]
    without_first = [replace(stages[0], kl=0.0, counts=[0]), *stages[1:]]
    mutants = {
        "no KL": bound(replace(step, stages=without_kl)),
        "the first stage's bound is dropped": bound(replace(step, stages=without_first)),
    }
    return below(0.5, bound(step), mutants)


def ensemble_memoriser(rule, rng):
    m, flip, members = 50_000, 0.2, 2
    errors = int(rng.binomial(members * m, flip))
    ratio = memoriser_log_ratio(errors / members, m, flip)
    step = rule(delta=DELTA, members=members, mean_log_ratio=ratio, m=m, errors=errors)
    mutants = {
        "no lambda": bound(replace(step, mean_log_ratio=0.0)),
        "KL in place of lambda": bound(replace(step, mean_log_ratio=memoriser_kl(m, flip))),
    }
    return below(0.5, bound(step), mutants)


def ensemble_redrawn(rule, rng):
    """The luckiest of many ensembles drawn from the prior itself, its error then bounded by sampling."""
    m, draws, tries = 100, 100_000, 2000
    errors = int(rng.binomial(draws, luckiest(rng, tries, m, 0.5) / m))
    sampled = Pairs(delta=DELTA / 10, errors=errors, draws=draws, of="ensemble")
    step = rule(delta=DELTA * 9 / 10, members=1, mean_log_ratio=0.0, m=m, choices={"draw": tries})
    mutants = {"no charge for redrawing": bound(sampled, replace(step, choices={}))}
    return below(0.5, bound(sampled, step), mutants)


def transfer(rng, bad_share, bad_error):
    """The posterior is the prior. A share of its hypotheses have true error `bad_error`, the rest 0."""
    m, members = 10**6, 8
    empirical = bad_share * rng.binomial(m, bad_error) / m
    chain = (
        Pairs(delta=DELTA / 20, errors=int(rng.binomial(m, empirical)), draws=m),
        PacBayesKl(delta=DELTA / 20, kl=0.0, m=m),
    )
    step = EnsembleTransfer(delta=DELTA * 9 / 10, members=members)
    mutants = {"no 1/n term: the posterior's own bound": bound(*chain)}
    if bad_error < 1:
        mutants["a binomial tail for the members"] = binom.isf(float(HALF), members, bound(*chain)) / members
    return below(bad_error * rng.binomial(members, bad_share) / members, bound(*chain, step), mutants)


def single_draw_picker(rng):
    step = SingleDraw(delta=DELTA, errors=luckiest(rng, 3, 1000, 0.3), m=1000, log_ratio=math.log(3))
    as_holdout = Holdout(delta=DELTA, errors=step.errors, m=step.m)
    return below(0.3, bound(step), {"no lambda": bound(as_holdout)})


def single_draw_worst_posterior(rng):
    """A memoriser whose density is inverse to each hypothesis's p-value, which defeats `δ e^(−λ)` alone."""
    m, errors = 40, np.arange(11)
    prior = binom.pmf(errors, m, 0.5)
    posterior = prior / np.cumsum(prior)
    posterior /= posterior.sum()
    k = int(rng.choice(errors, p=posterior))
    step = SingleDraw(delta=DELTA, errors=k, m=m, log_ratio=math.log(posterior[k] / prior[k]))
    naive = Holdout(delta=DELTA * Fraction(math.exp(-step.log_ratio)), errors=k, m=m)
    return below(0.5, bound(step), {"no 2 (1 + lambda)^2": bound(naive)})


def vote_as_one_draw(rng):
    m, flip, members = 500, 0.35, 9
    wrong = rng.binomial(members, flip, m)
    ratio = memoriser_log_ratio(int(wrong.sum()), members * m, flip)
    step = SingleDraw(delta=DELTA, errors=int((wrong > members / 2).sum()), m=m, log_ratio=ratio, of="vote")
    mutants = {"the mean lambda, not the sum": bound(replace(step, log_ratio=ratio / members))}
    return below(0.5, bound(step), mutants)


def vote_by_a_whisker(rng):
    """On a fifth of the rows, 51 of the 101 members err, and so does the vote."""
    m, members = 20_000, 101
    hard = int(rng.binomial(m, 0.2))
    facts = {"delta": HALF, "members": members, "mean_log_ratio": 0.0, "m": m}
    direct = EnsembleDirect(errors=51 * hard, **facts)
    tandem = bound(EnsembleTandem(joint_errors=51**2 * hard, **facts))
    mutants = {"no factor 2 in the first order": bound(direct), "a factor 3 in the tandem": tandem * 3 / 4}
    return below(0.2, min(bound(direct, VoteFirstOrder(delta=Fraction(0))), tandem), mutants)


def tandem_memoriser(rng):
    """A tenth of the rows have random labels to memorise. The rest are easy."""
    m, flip, members = 5000, 0.2, 9
    wrong = rng.binomial(members, flip, rng.binomial(m, 0.1))
    ratio = memoriser_log_ratio(float(wrong.sum()) / members, len(wrong), flip)
    joint = int((wrong**2).sum())
    step = EnsembleTandem(delta=DELTA, members=members, mean_log_ratio=ratio, m=m, joint_errors=joint)
    return below(0.05, bound(step), {"no lambda": bound(replace(step, mean_log_ratio=0.0))})


def finite_picker(rng):
    """All the weight goes to the luckiest member."""
    m, members = 100, 2000
    rate = luckiest(rng, members, m, 0.5) / m
    step = FinitePosterior(delta=DELTA, members=members, m=m, rate=rate, kl=math.log(members))
    return below(0.5, bound(step), {"no KL": bound(replace(step, kl=0.0))})


def finite_tandem_memoriser(rng):
    """The members are all the `2^36` labellings of 36 of the rows. The weight goes to the right one."""
    m, memorised = 37, 36
    rate = rng.binomial(m - memorised, 0.5) / m
    step = VoteTandem(delta=DELTA, members=2**memorised, m=m, rate=rate, kl=memorised * math.log(2))
    return below(0.5, bound(step), {"no KL": bound(replace(step, kl=0.0))})


def plurality_tie(rng):
    """On a fifth of the rows, ten members give ten labels, and the tie goes the wrong way."""
    m = 20_000
    hard, both_err, agree = rng.binomial(m, 0.2) / m, 0.81, 0.09
    step = VotePlurality(delta=DELTA, members=10, m=m, rate=hard * (both_err + agree) / 2, kl=0.0)
    return below(
        0.2, bound(step), {"unlike mistakes count for nothing": bound(replace(step, rate=hard * agree))}
    )


def committee_picker(rng):
    """The best three of 30 members that guess. Their vote guesses too."""
    m, members = 200, 30
    wrong = rng.random((members, m)) < 0.5
    best = wrong[np.argsort(wrong.sum(axis=1))[:3]]
    step = VoteCommittee(
        delta=DELTA, members=members, m=m, voters=3, errors=int((best.sum(axis=0) > 1).sum())
    )
    return below(0.5, bound(step), {"no charge for the choice": bound(replace(step, members=3))})


# Each β is the best against its learner, so that Catoni's bound has no room either.
_MEMORISER_BETA, _PICKER_BETA = math.log(4), 0.7
_TRIALS = {
    "pairs": pairs,
    "pairs, a cost in [0, 1]": pairs_with_costs,
    "blocks, stopped at will": blocks,
    "centred-blocks, stopped at will": centred_blocks,
    "holdout": holdout,
    "holdout, best of a grid": holdout_grid,
    "holdout, groups": holdout_groups,
    "holdout, every class together": holdout_per_class,
    "pac-bayes-kl, memoriser": partial(posterior_memoriser, PacBayesKl),
    "pac-bayes-kl, best prior of a grid": partial(posterior_grid, PacBayesKl),
    "catoni, memoriser": partial(posterior_memoriser, partial(Catoni, beta=_MEMORISER_BETA)),
    "catoni, best prior of a grid": partial(posterior_grid, partial(Catoni, beta=_PICKER_BETA)),
    "recursive, memoriser": recursive,
    "ensemble-direct, memoriser": partial(ensemble_memoriser, EnsembleDirect),
    "ensemble-direct, redrawn": partial(ensemble_redrawn, EnsembleDirect),
    "ensemble-catoni, memoriser": partial(ensemble_memoriser, partial(EnsembleCatoni, beta=_MEMORISER_BETA)),
    "ensemble-catoni, redrawn": partial(ensemble_redrawn, partial(EnsembleCatoni, beta=_PICKER_BETA)),
    "ensemble-transfer, members wholly right or wrong": partial(transfer, bad_share=0.23, bad_error=1.0),
    "ensemble-transfer, members rarely wrong": partial(transfer, bad_share=0.1, bad_error=0.1),
    "single-draw, picker": single_draw_picker,
    "single-draw, worst posterior": single_draw_worst_posterior,
    "single-draw, a vote of memorisers": vote_as_one_draw,
    "vote-first-order and ensemble-tandem together": vote_by_a_whisker,
    "ensemble-tandem, memoriser": tandem_memoriser,
    "finite-posterior, picker": finite_picker,
    "vote-tandem, memoriser": finite_tandem_memoriser,
    "vote-plurality, a tie of ten labels": plurality_tie,
    "vote-committee, picker": committee_picker,
}
CASES = [Case(name, trial, DELTA) for name, trial in _TRIALS.items()]
