"""Coverage of whole pipelines, from rows to certificate, with learners that overfit on purpose.

There are finitely many inputs, each with its own weight, so a model can memorise every row that it sees and
every true error is a finite sum. A trial fails if any claim in its certificate is false.
"""

from fractions import Fraction

import numpy as np
import torch
from coverage_simulation import HONEST, Case
from msgspec.structs import replace
from scipy.stats import norm
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import riskcert
from riskcert.bounds.chain import evaluate

DELTA = Fraction(2, 5)
INPUTS = 60
ONE_HOT = np.eye(INPUTS, dtype=np.float32)
ALL = ["single", "ensemble", "vote", "holdout", "posterior"]
QUICK = {"delta": DELTA, "epochs": 6, "draws": 2000}


class World:
    """Input `i` is uniform, and has label 1 with probability `chance[i]`."""

    def __init__(self, rng, signal):
        self.rng, self.chance = rng, 0.5 + signal * rng.choice([-1, 1], INPUTS)
        self.seed = int(rng.integers(2**53))

    def rows(self, count):
        inputs = self.rng.integers(INPUTS, size=count)
        return ONE_HOT[inputs], (self.rng.random(count) < self.chance[inputs]).astype(int)

    def error(self, says_one, scope=None):
        ones, zeros = self.chance * (1 - says_one), (1 - self.chance) * says_one
        if scope is None:
            return np.mean(ones + zeros)
        return ones.sum() / self.chance.sum() if scope.index else zeros.sum() / (1 - self.chance).sum()

    def any_false(self, predictor):
        claims = predictor.certificate.claims
        return any(claim.bound < self.error(says_one(predictor, claim), claim.scope) for claim in claims)


def says_one(predictor, claim):
    """For each input, the probability that the claim's predictor answers 1."""
    x = torch.from_numpy(ONE_HOT)
    if claim.predictor == "posterior":
        weight = predictor.posterior.factors["weight"]
        spread = weight.output_variance(x).expand(INPUTS, 2).sum(1).sqrt()
        return norm.cdf((weight.mean[1] - weight.mean[0]) / spread)
    if claim.predictor in ("vote", "holdout"):
        return predictor.predict(ONE_HOT, claim.predictor)
    members = predictor.members if claim.member is None else [predictor.members[claim.member]]
    return np.mean([member(x).argmax(1).numpy() for member in members], axis=0)


def table():
    return nn.Linear(INPUTS, 2, bias=False)


def memorise(model, data):
    x, y = map(torch.as_tensor, data)
    model.weight.data = torch.eye(2)[y].T @ x + 0.01 * model.weight.data


def lowered(claim, **facts):
    return evaluate([*claim.steps[:-1], replace(claim.steps[-1], **facts)])[1]


def learnt_prior(signal):
    def trial(rng):
        world = World(rng, signal)
        result = riskcert.self_certify(table(), world.rows(200), learner=memorise, seed=world.seed, **QUICK)
        return {
            HONEST: world.any_false(
                result.derandomize(4, predictors=ALL, best_of=4, per_class=True, tolerance=0.03)
            )
        }

    return trial


def data_free_prior(rng):
    world = World(rng, 0.4)
    result = riskcert.self_certify(table(), world.rows(400), prior_share=0, seed=world.seed, **QUICK)
    return {HONEST: world.any_false(result.derandomize(4, predictors=ALL, every_member=True, tolerance=0.03))}


def memorising_posterior(rng):
    world, model = World(rng, 0), table()
    data = world.rows(80)
    nn.init.zeros_(model.weight)
    prior = riskcert.Gaussian(model, 0.3)
    memorise(model, data)
    posterior = riskcert.Gaussian(model, 0.3)
    options = {"members": 4, "predictors": ALL, "delta": DELTA, "tolerance": 0.03, "seed": world.seed}
    honest = riskcert.derandomize(posterior, prior, data, **options)
    claim = honest.certificate.claim
    return {
        HONEST: world.any_false(honest),
        "no KL": lowered(claim("posterior"), kl=0.0) < 0.5,
        "no λ for the ensemble": lowered(claim("ensemble"), mean_log_ratio=0.0) < 0.5,
        "no λ for one draw": lowered(claim("single"), log_ratio=0.0) < 0.5,
        "the prior's rows are counted": world.any_false(
            riskcert.derandomize(posterior, posterior, data, **options)
        ),
    }


def dependent_rows(rng):
    """Each of 40 independent rows is repeated 25 times."""
    world = World(rng, 0)
    data = tuple(np.repeat(array, 25, axis=0) for array in world.rows(40))

    def fails(groups):
        result = riskcert.self_certify(
            table(), data, groups=groups, learner=memorise, seed=world.seed, **QUICK
        )
        return world.any_false(result.derandomize(2, predictors=ALL[:4]))

    return {HONEST: fails(np.arange(1000) // 25), "groups are ignored": fails(None)}


def recursion(rng):
    world = World(rng, 0.4)
    result = riskcert.certify_recursive(
        table(), world.rows(400), stages=2, scale=1.0, seed=world.seed, **QUICK | {"epochs": 25}
    )
    return {HONEST: world.any_false(result)}


def classifier(rng):
    """A full-depth tree memorises the prior's rows. The randomised predictors' errors are simulated."""
    world = World(rng, 0.2)
    x, y = world.rows(200)
    fitted = riskcert.CertifiedClassifier(
        DecisionTreeClassifier(), delta=DELTA, members=2, per_class=True, random_state=world.seed % 2**32
    ).fit(x.argmax(1)[:, None] * 1.0, y)

    def answers(name):
        repeats = 500 if name in ("ensemble", "posterior") else 1
        inputs = np.tile(np.arange(INPUTS), repeats)[:, None] * 1.0
        return fitted.predictor_.predict(inputs, name).astype(int).reshape(repeats, INPUTS).mean(0)

    return {
        HONEST: any(c.bound < world.error(answers(c.predictor), c.scope) for c in fitted.certificate_.claims)
    }


CASES = [
    Case("self_certify, memorised random labels, per class", learnt_prior(0), DELTA, 1000, 15),
    Case("self_certify, memorised noisy labels, per class", learnt_prior(0.3), DELTA, 1000, 15),
    Case("self_certify, data-free, every member", data_free_prior, DELTA, 1000, 15),
    Case("derandomize, a posterior that memorised", memorising_posterior, DELTA, 1000, 20),
    Case("self_certify, groups", dependent_rows, DELTA, 1000, 15),
    Case("certify_recursive", recursion, DELTA, 300, 5),
    Case("CertifiedClassifier, a memorising tree, per class", classifier, DELTA, 300, 5),
]
