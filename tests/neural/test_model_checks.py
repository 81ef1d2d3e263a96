"""Models and pairs of models that would give a false certificate are refused, by name."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toy_problems import OwnModel, blobs, perceptron, seeded

import riskcert
from riskcert import Gaussian, RiskcertError

OUTSIDE = torch.zeros(3)


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.out, self.function = nn.Linear(6, 3), function
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


def certify(posterior_model, prior_model=None, scale=0.1):
    posterior = Gaussian(posterior_model, scale)
    prior = Gaussian(posterior_model if prior_model is None else prior_model, scale)
    return riskcert.certify(posterior, prior, blobs(), draws=200, seed=0)


def test_all_problems_are_listed_at_once():
    model = nn.Sequential(
        nn.Embedding(5, 6, max_norm=1),
        nn.BatchNorm1d(6, track_running_stats=False),
        nn.Linear(6, 3).half(),
        nn.LazyLinear(3),
    )
    with pytest.raises(RiskcertError) as refusal:
        Gaussian(model, 0.1)
    for remedy in ("max_norm=None", "track_running_stats=True", "model.float()", "Run the model once"):
        assert remedy in str(refusal.value)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, x: m.out(x - x.mean(0)), "neighbours"),
        (lambda m, x: m.out(F.batch_norm(x, None, None, training=True)), "neighbours"),
        (lambda m, x: m.out(x).softmax(0), "neighbours"),
        (lambda m, x: m.out(x + 0.1 * x.roll(1, 0)), "neighbours"),
        (lambda m, x: m.out(x) + torch.arange(len(x))[:, None] * torch.tensor([1.0, 0, 0]), "neighbours"),
        (lambda m, x: m.out(F.dropout(x, 0.5, training=True)), "differ between two runs"),
        (lambda m, x: m.out(x) + 0 * m.calls.add_(1), "calls changes"),
        (lambda m, x: m.out(x) + OUTSIDE, "outside itself"),
        (lambda m, x: m.out(x).bfloat16(), "bfloat16"),
        (lambda m, x: m.out(x)[:, :1], "at least two"),
        (lambda m, x: m.out(x)[:, :2], "label is 2"),
        (lambda m, x: (m.out(x), x), "must return scores"),
        (lambda m, x: m.out(x[:, :4]), "fails on a batch"),
    ],
)
def test_unsound_behaviour_is_refused(forward, cause):
    with pytest.raises(RiskcertError, match=cause):
        certify(seeded(lambda: Around(forward)))


def test_a_second_handle_on_a_weight_is_refused():
    model = seeded(OwnModel)
    model.shortcut = [model.out.weight]
    with pytest.raises(RiskcertError, match=r"shortcut.*second handle on out.weight"):
        Gaussian(model, 0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.norm.weight.data.add_(1), "norm.weight is fixed"),
        (lambda m: m.train()(torch.from_numpy(blobs()[0])), "norm.running_mean"),
        (lambda m: setattr(m, "gain", 2.0), "gain"),
        (lambda m: setattr(m, "table", np.ones(3)), "table"),
        (lambda m: setattr(m.norm, "eps", 0.5), "norm.eps"),
        (lambda m: m.register_forward_hook(lambda module, x, y: -y), "_forward_hooks"),
    ],
)
def test_anything_uncharged_must_equal_the_priors(change, cause):
    model = seeded(OwnModel)
    changed = copy.deepcopy(model)
    change(changed)
    with pytest.raises(RiskcertError, match=cause):
        certify(changed, model, {"out.weight": 0.1})


def test_closures_over_different_values_are_refused():
    def with_gain(gain):
        return seeded(lambda: Around(lambda m, x: m.out(x * gain)))

    with pytest.raises(RiskcertError, match="different scores at the same weights"):
        certify(with_gain(1.0), with_gain(2.0))


def test_the_same_parameters_must_be_random_in_the_same_family():
    model, data = perceptron(), blobs()
    with pytest.raises(RiskcertError, match=r"0\.bias is random in only one"):
        riskcert.certify(Gaussian(model, 0.1), Gaussian(model, {"2.bias": 0.1}), data)
    with pytest.raises(RiskcertError, match="laplace in the posterior but gaussian"):
        riskcert.certify(riskcert.Laplace(model, 0.1), Gaussian(model, 0.1), data)


def test_the_mode_that_the_model_was_left_in_changes_nothing():
    model = seeded(lambda: nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 3)))
    assert certify(model.train()) == certify(model.eval())
