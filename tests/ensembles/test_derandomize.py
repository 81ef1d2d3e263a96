import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import rel_entr
from toy_problems import blobs, trained_pair

import riskcert
from riskcert import RiskcertError, bounds, losses
from riskcert.ensembles.votes import Ballot
from riskcert.neural.network import Network

ALL = ["ensemble", "single", "vote", "holdout", "posterior"]


@pytest.fixture(scope="module")
def trained():
    return trained_pair()


def answers(ensemble, x):
    return np.stack([member(torch.from_numpy(x)).argmax(1).numpy() for member in ensemble.members])


def test_the_direct_bound_follows_from_the_members_themselves(trained):
    posterior, prior, (x, y) = trained
    ensemble = riskcert.derandomize(*trained, members=8, seed=0)
    errors = (answers(ensemble, x) != y).mean(axis=1)
    ratio = np.mean([posterior.log_ratio(prior, member) for member in ensemble.members])
    assert ensemble.errors == pytest.approx(errors)
    assert ensemble.bound == pytest.approx(
        bounds.kl_upper(errors.mean(), (ratio + bounds.log_xi(400) + math.log(20)) / 400), rel=1e-5
    )


def test_transfer_needs_no_data_and_inverts_the_first_argument(trained):
    posterior, prior, data = trained
    issued = riskcert.certify(*trained, draws=4000, seed=0)
    halved = riskcert.certify(*trained, draws=4000, seed=0, delta=0.025).bound
    expected = brentq(
        lambda t: rel_entr(t, halved) + rel_entr(1 - t, 1 - halved) - math.log(40) / 200, halved, 1
    )
    assert riskcert.derandomize(posterior, certificate=issued, members=200).bound == pytest.approx(expected)
    with_data = riskcert.derandomize(*trained, rule="transfer", members=200, draws=4000, seed=0)
    assert with_data.bound == pytest.approx(expected)
    assert len(with_data.errors) == 200
    with pytest.raises(RiskcertError, match="another posterior"):
        riskcert.derandomize(prior, certificate=issued)
    other = posterior.mean_model()
    other[1] = torch.nn.Tanh()
    disguised = posterior.assemble(Network(other), posterior.factors, posterior.history)
    with pytest.raises(RiskcertError, match="another model"):
        riskcert.derandomize(disguised, certificate=issued)
    with pytest.raises(RiskcertError, match="needs the prior and the data"):
        riskcert.derandomize(posterior, data=data)


def test_sampling_the_members_bounds_their_exact_count(trained):
    exact = riskcert.derandomize(*trained, members=20, seed=0)
    sampled = riskcert.derandomize(*trained, members=20, seed=0, draws=50_000)
    pairs = sampled.certificate.claims[0].steps[0]
    assert pairs.errors / pairs.draws == pytest.approx(np.mean(exact.errors), abs=0.005)
    assert exact.bound < sampled.bound < exact.bound + 0.02


def test_each_predictor_runs_what_was_counted(trained):
    _, prior, (x, y) = trained
    ensemble = riskcert.derandomize(*trained, members=4, predictors=ALL, best_of=3, seed=0)
    certificate, each = ensemble.certificate, answers(ensemble, x)
    assert sum(
        {step.id: step.delta for claim in certificate.claims for step in claim.steps}.values()
    ) <= Fraction(1, 20)
    single = certificate.claim("single")
    assert single.steps[0].choices == {"member": 3}
    assert (ensemble.predict(x, "single") == each[single.member]).all()
    assert (ensemble.predict(x, "single") != y).sum() == single.steps[0].errors
    assert (ensemble.predict(x, "vote") == [np.bincount(votes).argmax() for votes in each.T]).all()
    assert (ensemble.predict(x, "holdout") == prior.mean_model()(torch.from_numpy(x)).argmax(1).numpy()).all()
    pairs = certificate.claim("posterior").steps[0]
    repeated = ensemble.predict(np.tile(x, (50, 1)), "posterior", seed=0) != np.tile(y, 50)
    assert repeated.mean() == pytest.approx(pairs.apply(None).observed, abs=0.01)


def test_bits_pick_the_member_and_entropy_is_otherwise_fresh(trained):
    x = blobs(2000, seed=1)[0] / 4
    ensemble = riskcert.derandomize(*trained, members=8, seed=0)
    bits = np.random.default_rng(0).integers(2, size=(2000, 3))
    expected = answers(ensemble, x)[bits @ [4, 2, 1], np.arange(2000)]
    assert (ensemble.predict(x, bits=bits) == expected).all()
    assert (
        ensemble.predict(torch.from_numpy(x), bits=np.packbits(bits).tobytes()).tolist() == expected.tolist()
    )
    assert (ensemble.predict(x) != ensemble.predict(x)).any()
    for wrong in (bits[1:], bits * 2, b"few"):
        with pytest.raises(RiskcertError, match="3 bits a row"):
            ensemble.predict(x, bits=wrong)
    with pytest.raises(RiskcertError, match="power of two"):
        riskcert.derandomize(*trained, members=6).predict(x, bits=bits)
    with pytest.raises(RiskcertError, match="no claim about 'vote'"):
        ensemble.predict(x, "vote")


def test_ties_go_to_the_lowest_class_and_a_nan_abstains():
    ballot = Ballot(3, 3)
    for predictions in ([2, -1, -1], [1, 2, -1]):
        ballot.add(np.array(predictions))
    assert ballot.winners().tolist() == [1, 2, -1]


def test_choices_among_members_and_vote_rules_are_charged(trained):
    every = riskcert.derandomize(
        *trained, members=5, predictors="single", every_member=True, seed=0
    ).certificate
    assert sorted(claim.member for claim in every.claims) == [0, 1, 2, 3, 4]
    assert {claim.steps[0].delta for claim in every.claims} == {Fraction(1, 100)}
    assert riskcert.single_draw(*trained, best_of=5, seed=0).bound == pytest.approx(every.bound)
    vote = riskcert.derandomize(*trained, members=5, predictors="vote").certificate.claims[0]
    assert vote.steps[0].choices == {"vote rule": 3}


@pytest.mark.parametrize("predictor", ["ensemble", "single", "vote"])
def test_bounds_per_class_count_that_class(trained, predictor, tmp_path):
    posterior, prior, (x, y) = trained
    data = x[y < 2], y[y < 2]
    ensemble = riskcert.derandomize(
        posterior, prior, data, members=3, predictors=predictor, per_class=True, seed=0
    )
    claims = {(c.scope.rate, c.scope.index): c for c in ensemble.certificate.claims if c.scope}
    predictions = answers(ensemble, data[0]) if predictor == "ensemble" else ensemble.predict(data[0])
    assert len(claims) == 6
    assert claims["miss", 2].bound == 1
    assert claims["miss", 0].steps[0].errors == ((predictions != 0) & (data[1] == 0)).sum()
    assert claims["false-alarm", 2].steps[0].errors == (predictions == 2).sum()
    ensemble.save(tmp_path / "out")
    assert riskcert.verify(tmp_path / "out", data).bound == ensemble.bound


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"members": 0}, "members"),
        ({"rule": "best"}, "rule"),
        ({"predictors": ["mean"]}, "predictors"),
        ({"best_of": 33}, "best_of"),
        ({"predictors": "vote", "loss": losses.TopK(2)}, "only a class"),
        ({"per_class": True, "groups": np.arange(400) // 2}, "don't combine"),
    ],
)
def test_bad_requests_are_refused(trained, options, cause):
    with pytest.raises(RiskcertError, match=cause):
        riskcert.derandomize(*trained, **options)


def test_an_exported_draw_runs_without_riskcert(trained, tmp_path):
    x = trained[2][0]
    single = riskcert.single_draw(*trained, best_of=4)
    single.export(tmp_path / "model.safetensors")
    np.save(tmp_path / "x.npy", x)
    program = """
import numpy, torch, safetensors.torch
from torch import nn
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
model.load_state_dict(safetensors.torch.load_file("model.safetensors"))
print(model(torch.from_numpy(numpy.load("x.npy"))).argmax(1).tolist())
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == str(single.predict(x).tolist())
