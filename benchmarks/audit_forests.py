"""Coverage of `certify_forest`, `certify_vote` and `certify_holdout`, on problems with a known true error.

Inputs take finitely many values, so a predictor's true error is a finite sum.
"""

from fractions import Fraction

import numpy as np
from coverage_simulation import HONEST, Case
from msgspec.structs import replace
from scipy.stats import binom
from sklearn.ensemble import RandomForestClassifier

import riskcert
from riskcert.bounds.chain import evaluate
from riskcert.bounds.rules.finite import FinitePosterior, VoteCommittee, VotePlurality, VoteTandem
from riskcert.bounds.rules.fixed import Holdout

DELTA = Fraction(1, 5)


def bound(*steps) -> float:
    return evaluate(steps)[1]


def forest_on_noise(rng):
    """Labels are fair coins, so every predictor errs on exactly half."""
    x, y = rng.random((120, 1)), rng.integers(2, size=120)
    forest = RandomForestClassifier(16, random_state=int(rng.integers(2**31))).fit(x, y)
    result = riskcert.certify_forest(forest, (x, y), delta=DELTA)
    step = next(c.steps[0] for c in result.certificate.claims if c.steps[0].rule == "vote-committee")
    in_bag = int((forest.estimators_[0].predict(x) != y).sum())
    return {
        HONEST: result.bound < 0.5,
        "in-bag rows counted": bound(replace(step, voters=1, errors=in_bag, m=len(y))) < 0.5,
        "the committee is free": bound(Holdout(delta=DELTA, errors=step.errors, m=step.m)) < 0.5,
    }


def vote_of_lookup_tables(rng):
    """Noisy copies of the truth, on 200 inputs with three classes."""
    truth = rng.integers(3, size=200)
    tables = np.where(rng.random((9, 200)) < 0.45, rng.integers(3, size=(9, 200)), truth)
    x = rng.integers(200, size=150)
    result = riskcert.certify_vote([table.take for table in tables], (x, truth[x]), delta=DELTA)
    errors = {rule: np.mean(result.predict(np.arange(200), rule) != truth) for rule in result.bounds}
    return {HONEST: any(result.bounds[rule] < error for rule, error in errors.items())}


def luckiest_member(rng):
    """All the weight goes to the luckiest of a million members, each with a true error of 0.3."""
    members, m = 10**6, 100
    errors = int(np.flatnonzero(rng.multinomial(members, binom.pmf(np.arange(m + 1), m, 0.3)))[0])
    facts = {"delta": DELTA, "members": members, "m": m}
    gibbs = FinitePosterior(**facts, rate=errors / m, kl=float(np.log(members)))
    committee = VoteCommittee(**facts, voters=1, errors=errors)
    return {
        HONEST: min(bound(gibbs), bound(committee)) < 0.3,
        "no KL": bound(replace(gibbs, kl=0.0)) < 0.3,
        "no charge for the committee": bound(replace(committee, members=1)) < 0.3,
    }


def luckiest_pair(rng):
    """The tandem rules' charges, on pairs of members whose vote errs on a share of 0.3.

    In the first pair, one member is always right and the other wins each tie: the factor 4 has no slack.
    The second is a member with itself, the luckiest of very many.
    """
    members, m = 10**12, 100
    ties = VoteTandem(delta=DELTA, members=2, m=10**4, rate=rng.binomial(10**4, 0.3) / 10**4 / 4, kl=0.0)
    errors = int(np.flatnonzero(rng.multinomial(members, binom.pmf(np.arange(m + 1), m, 0.3)))[0])
    picked = VotePlurality(delta=DELTA, members=members, m=m, rate=errors / m, kl=float(np.log(members)))
    # A quarter of the second bound is a claim too: it bounds the rate at which the pair both err.
    return {
        HONEST: bound(ties) < 0.3 or picked.true_rate(None, 2) < 0.3,
        "a factor of 3": bound(ties) * 3 / 4 < 0.3,
        "no KL": replace(picked, kl=0.0).true_rate(None, 2) < 0.3,
    }


def holdout_per_class(rng):
    """Six classes, and a predictor that says the next one with probability 0.3."""
    y = rng.integers(6, size=400)
    predictions = (y + (rng.random(400) < 0.3)) % 6
    claims = riskcert.certify_holdout(predictions, y, delta=DELTA, per_class=True).certificate.claims
    truths = [0.06 if claim.scope and claim.scope.rate == "false-alarm" else 0.3 for claim in claims]
    pairs = list(zip(claims, truths, strict=True))
    return {
        HONEST: any(claim.bound < truth for claim, truth in pairs),
        "delta is not split": any(bound(replace(c.steps[0], delta=DELTA)) < truth for c, truth in pairs),
    }


def holdout_groups(rng):
    """The 20 rows of a group are all right or all wrong."""
    groups = np.repeat(np.arange(30), 20)
    y = rng.integers(2, size=600)
    predictions = y ^ (rng.random(30) < 0.3)[groups]
    return {
        HONEST: riskcert.certify_holdout(predictions, y, delta=DELTA, groups=groups).bound < 0.3,
        "rows counted as independent": riskcert.certify_holdout(predictions, y, delta=DELTA).bound < 0.3,
    }


CASES = [
    Case("certify_forest on random labels", forest_on_noise, DELTA, 1000, 40),
    Case("certify_vote on lookup tables", vote_of_lookup_tables, DELTA, 1000, 30),
    Case("finite posteriors and committees", luckiest_member, DELTA, quick_trials=50),
    Case("vote-tandem and vote-plurality", luckiest_pair, DELTA, quick_trials=50),
    Case("certify_holdout per class", holdout_per_class, DELTA, 1000, 30),
    Case("certify_holdout with groups", holdout_groups, DELTA, 2000, 200),
]
