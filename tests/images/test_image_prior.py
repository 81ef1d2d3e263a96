import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.datasets import load_digits
from torch import nn

from riskcert.images import augmentation
from riskcert.images.augmentation import train_image_prior
from riskcert.images.distortions import erase, mirror, shift, suitable_distortions, warp
from riskcert.images.networks import conv_network
from riskcert.neural.rows import Rows


def seeded():
    return torch.Generator().manual_seed(0)


def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return torch.tensor(x[order] / 16, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(y[order])


def network(*shape):
    torch.manual_seed(0)
    return conv_network(*shape)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (1, 8, 8), (4, 9, 150), (3, 97, 64), (1, 1, 1)])
def test_any_image_size_trains_and_saves(shape):
    model = network(*shape, 3)
    assert all(type(layer).__module__.startswith("torch.nn") for layer in model)
    assert isinstance(model[-1], nn.Linear)
    images = torch.rand(5, *shape, generator=seeded())
    train_image_prior(model, Rows.of((images, torch.arange(5) % 3)), seed=0, device="cpu", epochs=1)
    scores = model(images[:1])
    assert scores.shape == (1, 3)
    assert scores.isfinite().all()
    assert (
        safetensors.torch.load(safetensors.torch.save(model.state_dict())).keys() == model.state_dict().keys()
    )


def test_digits_are_learnt():
    images, labels = digits()
    model = network(1, 8, 8, 10)
    train_image_prior(model, Rows.of((images[:400], labels[:400])), seed=0, device="cpu", epochs=4)
    assert not model.training
    assert (model(images[400:900]).argmax(dim=1) != labels[400:900]).float().mean() < 0.05


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_seed_fixes_the_result_and_nothing_else_changes(monkeypatch, bfloat16):
    monkeypatch.setattr(augmentation, "_has_bfloat16", lambda device: bfloat16)
    images, labels = (part[:6] for part in digits())
    before, start = images.clone(), network(1, 8, 8, 10)
    generator_state = torch.get_rng_state()

    def trained(seed):
        model = copy.deepcopy(start)
        train_image_prior(model, Rows.of((images, labels)), seed=seed, device="cpu", epochs=1)
        return nn.utils.parameters_to_vector(model.parameters())

    first = trained(1)
    assert first.dtype == torch.float32
    assert torch.equal(first, trained(1))
    assert not torch.equal(first, trained(2))
    assert torch.equal(torch.get_rng_state(), generator_state)
    assert torch.equal(images, before)


def test_digits_are_warped_and_never_mirrored():
    assert suitable_distortions(*digits(), seeded()) == [warp]


def test_nothing_is_distorted_without_evidence():
    assert suitable_distortions(digits()[0][:100], torch.arange(100) / 100, seeded()) == []


def test_classes_that_a_mirror_keeps_are_mirrored():
    images, labels = digits()
    assert mirror in suitable_distortions(mirror(images, seeded()), labels, seeded())


def test_classes_told_by_an_exact_position_are_left_alone():
    labels = torch.arange(400) % 40
    images = torch.zeros(400, 1, 14, 14)
    images[torch.arange(400), 0, 2 + labels // 4, 2 + labels % 4] = 1
    assert suitable_distortions(images, labels, seeded()) == []


@pytest.mark.parametrize("distort", [mirror, shift, warp, erase])
def test_each_image_gets_its_own_distortion_within_range(distort):
    images = torch.rand(1, 3, 20, 30, generator=seeded()).repeat(16, 1, 1, 1)
    changed = distort(images, seeded())
    assert changed.shape == images.shape
    assert 0 <= changed.min() <= changed.max() <= 1
    assert len(changed.unique(dim=0)) > 1


def test_a_shift_moves_whole_pixels():
    images = torch.zeros(400, 1, 28, 14)
    images[:, 0, 10, 7] = 1
    moved = shift(images, seeded())
    assert moved.sum() == 400
    places = {tuple(place) for place in moved.nonzero()[:, 2:].tolist()}
    assert places == {(row, column) for row in range(8, 13) for column in range(6, 9)}
