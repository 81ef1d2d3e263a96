import copy
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

from riskcert import RiskcertError
from riskcert.images.deskewing import deskewed
from riskcert.images.features import FEATURE_MAPS
from riskcert.images.responses import derivative_matrices
from riskcert.images.scattering import ANGLES, CELLS, morlet_spectra

every_map = pytest.mark.parametrize("name", FEATURE_MAPS)


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def digits(count):
    x, y = load_digits(return_X_y=True)
    return torch.tensor(x[:count] / 16, dtype=torch.float32).view(-1, 1, 8, 8), y[:count]


@every_map
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (1, 8, 8), (2, 13, 70), (7, 90, 5), (1, 1, 1)])
def test_rows_have_unit_length_at_any_size_even_if_blank(name, shape):
    features = FEATURE_MAPS[name](*shape)
    images = torch.cat([noise(2, *shape), torch.zeros(1, *shape), torch.ones(1, *shape)])
    rows = features(images)
    assert rows.shape == (4, features.dimension)
    assert features.dimension <= 6000
    torch.testing.assert_close(rows.norm(dim=1), torch.ones(4))
    assert features(images[:0]).shape == (0, features.dimension)


@every_map
def test_a_row_does_not_depend_on_its_neighbours_or_the_mode(name):
    images = torch.cat([digits(40)[0], torch.zeros(1, 1, 8, 8), torch.full((1, 1, 8, 8), 0.7)])
    before = images.clone()
    features = FEATURE_MAPS[name](1, 8, 8)
    together = features.train()(images)
    alone = torch.cat([features.eval()(image[None]) for image in images])
    assert (together - alone).norm(dim=1).max() < 1e-3
    assert torch.equal(images, before)


@every_map
def test_filters_are_saved_buffers_that_a_reset_rebuilds(name):
    generator_state = torch.get_rng_state()
    features = FEATURE_MAPS[name](3, 20, 30)
    assert not list(features.parameters())
    saved = safetensors.torch.load(safetensors.torch.save(features.state_dict()))
    assert saved.keys() == dict(features.named_buffers()).keys()
    spoilt = copy.deepcopy(features)
    for buffer in spoilt.buffers():
        buffer.fill_(3)
    spoilt.reset_parameters()
    assert all(torch.equal(value, saved[key]) for key, value in spoilt.state_dict().items())
    assert torch.equal(torch.get_rng_state(), generator_state)


@every_map
def test_double_precision_agrees(name):
    images, features = digits(5)[0], FEATURE_MAPS[name](1, 8, 8)
    single = features(images)
    assert (features.double()(images.double()) - single).norm(dim=1).max() < 1e-3


@every_map
def test_another_shape_is_refused(name):
    with pytest.raises(RiskcertError, match=r"\(1, 8, 8\), not \(3, 8, 8\)"):
        FEATURE_MAPS[name](1, 8, 8)(noise(2, 3, 8, 8))


@every_map
def test_features_beat_pixels_under_a_linear_model(name):
    images, labels = digits(700)

    def error(rows):
        return 1 - RidgeClassifier(0.01).fit(rows[:400], labels[:400]).score(rows[400:], labels[400:])

    assert error(FEATURE_MAPS[name](1, 8, 8)(images).numpy()) < 0.6 * error(images.flatten(1).numpy())


@pytest.mark.parametrize("name", ["textures", "scattering"])
def test_colours_of_equal_brightness_differ(name):
    red, green = FEATURE_MAPS[name](3, 8, 8)(torch.eye(3)[:2, :, None, None].expand(2, 3, 8, 8))
    assert red @ green < 0.95


def test_a_mirror_only_changes_the_signs_of_texture_features():
    images, features = noise(2, 3, 28, 28), FEATURE_MAPS["textures"](3, 28, 28)
    plain, mirrored = features(images), features(images.flip(3))
    torch.testing.assert_close(plain.abs(), mirrored.abs(), atol=1e-4, rtol=0)
    assert (plain - mirrored).norm() > 0.01


def test_strokes_read_dark_on_light_like_light_on_dark():
    images = torch.nn.functional.pad(digits(5)[0], (2, 2, 2, 2))
    features = FEATURE_MAPS["strokes"](1, 12, 12)
    assert (features(images) - features(1 - images)).norm(dim=1).max() < 1e-2


def test_deskewing_undoes_slant_position_and_size():
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")

    def blob(row, column, size, slant):
        return torch.exp(-((y - row) ** 2 + 4 * (x - column - slant * (y - row)) ** 2) / (2 * size**2))

    upright, slanted = deskewed(torch.stack([blob(15.5, 15.5, 4.5, 0), blob(13, 19, 3.5, 0.6)])[:, None])
    assert (upright - slanted).abs().max() < 0.1


@pytest.mark.parametrize("order", [0, 1])
def test_derivatives_match_scipy(order):
    line = noise(20)
    expected = 2.0**order * ndimage.gaussian_filter1d(
        line.numpy(), 2, order=order, mode="nearest", truncate=3
    )
    np.testing.assert_allclose(derivative_matrices(20, 2.0)[order] @ line, expected, atol=1e-5)


def test_wavelets_ignore_constants():
    assert morlet_spectra(1)[:, 0, 0].abs().max() < 1e-6


@pytest.mark.parametrize("angle", [0, 2, 4, 7])
@pytest.mark.parametrize("scale", [0, 1])
def test_scattering_finds_a_waves_direction_and_scale(angle, scale):
    x, turn = torch.arange(28.0), math.pi * angle / ANGLES
    wave = 0.5 + 0.5 * torch.cos(
        0.75 * math.pi / 2**scale * (x * math.cos(turn) + x[:, None] * math.sin(turn))
    )
    centre = FEATURE_MAPS["scattering"](1, 28, 28)(wave[None, None]).view(-1, CELLS, CELLS)[1:, 3, 3]
    assert centre.argmax() == scale * ANGLES + angle
