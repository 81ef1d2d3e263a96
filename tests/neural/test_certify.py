from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn
from torch.utils.data import Dataset, TensorDataset
from toy_problems import blobs, perceptron, trained_pair

import riskcert
from riskcert import Gaussian, RiskcertError, bounds


class Items(Dataset):
    def __init__(self, x, y, noise=0.0):
        self.x, self.y, self.noise = x, y, noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row] + np.float32(self.noise * np.random.default_rng().random()), int(self.y[row])


@pytest.fixture(scope="module")
def trained():
    return trained_pair()


def test_the_chain_is_the_textbook_one(trained):
    posterior, prior, data = trained
    certificate = riskcert.certify(posterior, prior, data, draws=5000, sampling_share=0.5, seed=1)
    pairs, pac_bayes = certificate.claims[0].steps
    assert [(s.rule, s.delta) for s in (pairs, pac_bayes)] == [
        ("pairs", Fraction(1, 40)),
        ("pac-bayes-kl", Fraction(1, 40)),
    ]
    upper = bounds.binomial_upper(pairs.errors, 5000, 0.025)
    expected = bounds.kl_upper(upper, (posterior.kl(prior) + bounds.log_xi(400) + np.log(40)) / 400)
    assert certificate.bound == pytest.approx(expected, rel=1e-8)
    assert riskcert.certify(posterior, prior, data, delta=1e-6, draws=5000, seed=1).bound > certificate.bound


def test_the_sampled_error_is_the_closed_form_for_a_linear_model():
    x, y = blobs(classes=2)
    model = nn.Linear(6, 2, bias=False)
    model.weight.data = torch.eye(2, 6)
    exact = norm.cdf(
        -(x[:, 0] - x[:, 1]) * (1 - 2 * y) / (0.5 * np.sqrt(2) * np.linalg.norm(x, axis=1))
    ).mean()
    posterior = Gaussian(model, 0.5)
    pairs = riskcert.certify(posterior, posterior, (x, y), draws=200_000, seed=0).claims[0].steps[0]
    assert pairs.errors / pairs.draws == pytest.approx(exact, abs=0.003)


def test_every_form_of_the_same_data_gives_the_same_certificate(trained):
    posterior, prior, (x, y) = trained
    tensors = torch.from_numpy(x), torch.from_numpy(y)
    forms = [(x, y), [x.astype(np.float64), y[:, None] * 1.0], tensors, TensorDataset(*tensors), Items(x, y)]
    first, *others = (riskcert.certify(posterior, prior, form, draws=500, seed=3) for form in forms)
    assert all(other == first for other in others)


def test_seeds_are_fresh_and_recorded_and_global_generators_are_left_alone():
    data, prior = blobs(), Gaussian(perceptron(), 0.2)
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    posterior = riskcert.fit(prior, data, epochs=2)
    a, b = (riskcert.certify(posterior, prior, data, draws=300) for _ in range(2))
    riskcert.derandomize(posterior, prior, data, members=2).predict(data[0])
    assert a.seeds != b.seeds
    assert riskcert.certify(posterior, prior, data, draws=300, seed=a.seeds["sampling"]) == a
    assert torch.get_rng_state().equal(torch_state)
    assert (np.random.get_state()[1] == numpy_state).all()


def test_rows_that_trained_the_prior_are_refused_however_they_come_back(trained, tmp_path):
    posterior, prior, (x, y) = trained
    posterior.save(tmp_path / "saved")
    member = riskcert.derandomize(posterior, prior, (x, y), members=1).members[0]
    disguises = [posterior, Gaussian.load(tmp_path / "saved"), Gaussian(posterior.mean_model(), 0.1)]
    fresh_x, fresh_y = blobs(seed=1)
    mixed = np.vstack([fresh_x, x[:5]]), np.concatenate([fresh_y, y[:5]])
    for used in [*disguises, Gaussian(nn.Sequential(*member), 0.1)]:
        for data in [(x, y), (x[::-2].astype(np.float64), y[::-2]), mixed]:
            with pytest.raises(RiskcertError, match="prior was trained on"):
                riskcert.certify(used, used, data)
        assert riskcert.certify(used, used, (fresh_x, fresh_y), draws=500).kl == 0


def test_rows_that_repeat_by_chance_are_not_taken_for_a_leak():
    x, y = blobs(800)
    x = np.sign(x - 1) + np.eye(6, dtype=np.float32)[0] * np.round(x)
    prior = riskcert.fit(Gaussian(perceptron(), 0.2), (x[:400], y[:400]), epochs=1, seed=0)
    assert riskcert.certify(prior, prior, (x[400:], y[400:]), draws=100).data.m == 400


def test_scores_that_hold_a_nan_count_as_wrong():
    class Broken(nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.tensor([torch.nan, 0])

    prior, data = Gaussian(Broken(6, 2), 0.1), (blobs()[0], np.zeros(400, int))
    certificate = riskcert.certify(prior, prior, data, draws=200)
    assert certificate.bound == riskcert.derandomize(prior, prior, data, members=2).bound == 1
    assert "vacuous" in str(certificate)


X, Y = blobs(20)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ((np.where(np.arange(20)[:, None] == 7, np.nan, X), Y), {}, "Row 7.*NaN"),
        ((X, Y[:-1]), {}, "20 rows"),
        ((X, Y - 1), {}, "whole numbers"),
        ((X, Y + 0.5), {}, "whole numbers"),
        ((X, Y + 1), {}, "label is 3"),
        ((X, Y.astype(str)), {}, "must be numbers"),
        ((X[:0], Y[:0]), {}, "no rows"),
        (X, {}, "pair"),
        (Items(X, Y, noise=0.1), {}, "augmentation"),
        ((X, Y), {"delta": 0}, "delta"),
        ((X, Y), {"delta": 1}, "delta"),
        ((X, Y), {"draws": 10, "tolerance": 0.1}, "not both"),
        ((X, Y), {"sampling_share": 1}, "sampling_share"),
        ((X, Y), {"device": "abacus"}, "abacus"),
        ((X, Y), {"loss": lambda predictions, targets: predictions * 0 + 2}, r"\[0, 1\]"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, cause):
    prior = Gaussian(perceptron(), 0.1)
    with pytest.raises(RiskcertError, match=cause):
        riskcert.certify(prior, prior, data, **options)


def test_groups_are_the_units():
    x, y = blobs()
    prior = Gaussian(perceptron(), 0.1)
    assert (
        riskcert.certify(prior, prior, (x, y), groups=np.arange(400) // 8, draws=100).claims[0].steps[1].m
        == 50
    )
