import copy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from riskcert import RiskcertError
from riskcert.losses import OffBy
from riskcert.neural.rows import Rows
from riskcert.neural.training.supervised import train_supervised


@pytest.fixture(autouse=True)
def seeded_initialisation():
    torch.manual_seed(0)


def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return torch.tensor(x[order] / 16, dtype=torch.float32), torch.tensor(y[order])


def mlp(inputs=64, outputs=10, *middle):
    return nn.Sequential(nn.Linear(inputs, 64), *middle, nn.ReLU(), nn.Linear(64, outputs))


def train(model, x, y, seed=0, loss=None, **options):
    train_supervised(model, Rows.of((x, y), loss, unseen_labels=True), seed=seed, device="cpu", **options)
    return model


def error(model, x, y):
    return float((model(x).argmax(dim=1) != y).float().mean())


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize(("count", "most"), [(200, 0.08), (1000, 0.03)])
def test_defaults_learn_digits(count, most):
    x, y = digits()
    assert error(train(mlp(), x[:count], y[:count]), x[1000:], y[1000:]) < most


def test_a_seed_fixes_the_result_and_global_generators_are_left_alone():
    x, y = digits()
    start = mlp(64, 10, nn.Dropout())
    state = torch.get_rng_state()
    first = train(copy.deepcopy(start), x, y, seed=5, epochs=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(module.training for module in first.modules())
    assert all(parameter.grad is None for parameter in first.parameters())
    torch.manual_seed(9)
    with torch.no_grad():
        assert torch.equal(weights(first), weights(train(copy.deepcopy(start), x, y, seed=5, epochs=1)))
    assert not torch.equal(weights(first), weights(train(copy.deepcopy(start), x, y, seed=6, epochs=1)))


def test_frozen_layers_keep_their_weights_and_statistics():
    x, y = digits()
    model = mlp(64, 10, nn.BatchNorm1d(64))
    model[:2].requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    after = train(model, x, y, epochs=1).state_dict()
    assert {key for key in before if not torch.equal(before[key], after[key])} == {"3.weight", "3.bias"}


@pytest.mark.parametrize("count", [1, 2, 17, 33])
def test_batch_norm_never_meets_a_batch_of_one(count):
    x, y = digits()
    assert train(mlp(64, 10, nn.BatchNorm1d(64)), x[:count], y[:count], epochs=1)(x).isfinite().all()


def test_unknown_labels_are_ignored():
    x, y = digits()
    hidden = torch.where(torch.arange(len(y)) < 100, y, -1)
    assert error(train(mlp(), x[:1000], hidden[:1000], epochs=20), x[1000:], y[1000:]) < 0.2


def test_regression_shrugs_off_outliers():
    x = torch.randn(400, 2)
    truth = 50 + 20 * x[:, 0] - 10 * x[:, 1]
    y = torch.where(torch.arange(400) % 20 == 0, 1e6, truth)
    assert (train(mlp(2, 1), x, y, loss=OffBy(1))(x)[:, 0] - truth).abs().median() < 1


def test_training_stops_early_where_it_would_memorise_noise():
    x = torch.randn(8000, 10)
    truth = (x[:, 0] > 0).long()
    y = torch.where(torch.rand(8000) < 0.2, 1 - truth, truth)
    start = nn.Sequential(mlp(10, 64), nn.ReLU(), nn.Linear(64, 2))
    watched = train(copy.deepcopy(start), x[:2000], y[:2000])
    full = train(copy.deepcopy(start), x[:2000], y[:2000], epochs=65)
    assert error(watched, x[2000:], truth[2000:]) < 0.6 * error(full, x[2000:], truth[2000:])


def test_fine_tuning_moves_the_body_little():
    x, y = digits()
    start = mlp()

    def moved(fine_tune):
        return (
            weights(train(copy.deepcopy(start), x, y, epochs=1, fine_tune=fine_tune)[0]) - weights(start[0])
        ).norm()

    assert 0 < moved(True) < 0.2 * moved(False)


def test_augmentation_is_what_the_model_learns_and_leaves_the_rows_alone():
    x, y = digits()
    model = train(mlp(), x, y, epochs=3, augment=lambda batch, generator: batch.neg_())
    assert torch.equal(x, digits()[0])
    assert error(model, -x, y) < 0.15 < 0.5 < error(model, x, y)


def test_dict_batches():
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.scores = nn.Embedding(6, 2)

        def forward(self, input_ids, attention_mask):
            return {"logits": (self.scores(input_ids) * attention_mask[..., None]).sum(dim=1)}

    x = {"input_ids": torch.randint(6, (100, 2)), "attention_mask": torch.tensor([[1, 0]]).repeat(100, 1)}
    y = x["input_ids"][:, 0] % 2
    assert torch.equal(train(Bag(), x, y)(**x)["logits"].argmax(dim=1), y)
    with pytest.raises(RiskcertError, match="one tensor"):
        train(Bag(), x, y, augment=lambda batch, generator: batch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": -1}, "epochs must be"),
        ({"augment": lambda batch, generator: None}, "must return a tensor"),
        ({"augment": lambda batch, generator: batch / 0}, "not finite"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(RiskcertError, match=message):
        train(mlp(), *digits(), **options)


def test_labels_beyond_the_scores_are_named():
    with pytest.raises(RiskcertError, match="gives 4 scores"):
        train(mlp(64, 4), *digits())
