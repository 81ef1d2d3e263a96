import numpy as np
import pytest
import torch
from torch import nn
from toy_problems import blobs, perceptron, seeded

import riskcert
from riskcert import Gaussian, losses
from riskcert.neural.devices import CPU
from riskcert.neural.network import Network
from riskcert.neural.rows import Rows
from riskcert.neural.tail import find_tail, names_in, on_features
from riskcert.neural.training.objective import smooth_loss
from riskcert.streams import Purpose


def bound(prior, data, loss=None, **options):
    posterior = riskcert.fit(prior, data, seed=0, loss=loss, **options)
    return riskcert.certify(posterior, prior, data, draws=5000, seed=0, loss=loss).bound


@pytest.mark.parametrize("loss", [losses.ErrorRate(), losses.OffBy(1.0)], ids=lambda loss: loss.name)
def test_the_smooth_loss_is_the_gibbs_loss(loss):
    rng = np.random.default_rng(0)
    width = 1 if loss.regression else 4
    mean, deviation = rng.normal(size=(50, width)), rng.uniform(0.7, 1.2, (50, width))
    targets = rng.normal(size=50) if loss.regression else rng.integers(4, size=50)
    drawn = [loss.of_scores(rng.normal(mean, deviation), targets).mean() for _ in range(2000)]
    smooth = smooth_loss(loss, *map(torch.tensor, (mean, deviation**2, targets)))
    assert smooth.item() == pytest.approx(np.mean(drawn), abs=0.015)


def test_a_basis_from_the_data_tightens_the_bound_on_correlated_inputs():
    x, y = blobs(1500)
    x = (x + 3) @ np.random.default_rng(0).normal(size=(6, 60)).astype(np.float32)
    model = nn.Linear(60, 3, bias=False)
    nn.init.zeros_(model.weight)
    prior = Gaussian(model, 1.0)
    assert bound(prior, (x, y), epochs=150) < 0.7 * bound(prior, (x, y), epochs=150, rotate=False)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(8, 8), nn.MultiheadAttention(8, 2, batch_first=True)
        self.widen, self.out = nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, ids):
        x = self.embed(ids)
        return self.out(self.widen(x + self.mix(x, x, x)[0])).mean(1)


def convolutional():
    layers = [
        nn.Unflatten(1, (1, 6)),
        nn.Conv1d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(48, 3),
    ]
    return nn.Sequential(*layers, nn.LogSoftmax(1))


@pytest.mark.parametrize(
    ("build", "family", "loss"),
    [
        (perceptron, Gaussian, None),
        (perceptron, riskcert.Laplace, None),
        (lambda: perceptron().double(), Gaussian, losses.TopK(1)),
        (perceptron, Gaussian, losses.CostMatrix(1 - np.eye(3))),
        (convolutional, Gaussian, None),
        (Tokens, Gaussian, None),
    ],
)
def test_training_learns_what_guessing_cannot(build, family, loss):
    x, y = blobs(1500)
    if build is Tokens:
        x = np.stack([y, y, np.arange(1500) % 5 + 3], axis=1)
    assert bound(family(seeded(build), 0.15), (x, y), loss, epochs=8) < 0.4


def test_training_keeps_a_prior_that_it_cannot_improve():
    model = nn.Linear(6, 3)
    model.weight.data, model.bias.data = 100 * torch.eye(3, 6), torch.zeros(3)
    x, prior = blobs()[0], Gaussian(model, 1e-4)
    assert riskcert.fit(prior, (x, x[:, :3].argmax(1)), epochs=5, seed=0).kl(prior) < 0.01


class Ending(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.body, self.a, self.b, self.ending = nn.Linear(6, 3), nn.Linear(3, 3), nn.Linear(3, 3), ending

    def forward(self, x):
        return self.ending(self, self.body(x).sin())


@pytest.mark.parametrize(
    ("ending", "tail"),
    [
        (lambda m, h: m.b(m.a(h).relu_()).log_softmax(1), ["a", "b"]),
        (lambda m, h: m.b(m.a(h) + h), ["b"]),
        (lambda m, h: m.b(m.b(h)), []),
        (lambda m, h: m.b(h + m.b.bias), []),
        (lambda m, h: m.b(h).mul_(-1), []),
        (lambda m, h: (lambda s: s if s.max() > -99 else -s)(m.b(h)), []),
    ],
)
def test_a_frozen_body_is_cut_off_only_where_that_is_exact(ending, tail):
    model, rows = seeded(lambda: Ending(ending)), Rows.of(blobs())
    assert names_in(find_tail(Network(model), rows))[::2] == [f"{name}.weight" for name in tail]
    whole = Gaussian(model, {"b.weight": 0.5, "b.bias": 0.5})
    cut, features = on_features(whole, rows, CPU)
    assert (features is not rows) == bool(tail)
    weights = whole.draw(0, Purpose.MEMBERS).weights
    assert cut.network.run(weights, features.probe(9)).allclose(
        whole.network.run(weights, rows.probe(9)), atol=1e-5
    )
