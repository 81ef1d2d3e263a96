import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.distributions import Laplace, MultivariateNormal, Normal, kl_divergence
from toy_problems import OwnModel, blobs, perceptron, seeded

import riskcert
from riskcert import Gaussian, RiskcertError
from riskcert.neural import portable
from riskcert.neural.families.gaussian import GaussianFactor
from riskcert.neural.families.rotated import RotatedFactor
from riskcert.streams import Purpose, bit_stream


def rotated_pair(rank=2):
    def build():
        basis = torch.linalg.qr(torch.randn(4, rank, dtype=torch.float64)).Q
        factor = RotatedFactor(torch.randn(2, 4), basis, torch.rand(2, rank) + 0.1, torch.tensor(0.7))
        return factor, GaussianFactor(torch.randn(2, 4), torch.tensor(0.9))

    return seeded(build)


def as_dense(factor):
    basis, rest = factor.basis, factor.rest.double()
    inside = basis @ torch.diag_embed(factor.scale.double() ** 2) @ basis.T
    return MultivariateNormal(factor.mean.double(), inside + rest**2 * (torch.eye(4) - basis @ basis.T))


def test_kl_is_summed_over_weights_and_zero_for_the_prior_itself():
    model = perceptron()
    weights = sum(p.numel() for p in model.parameters())
    prior = Gaussian(model, 2.0)
    assert Gaussian(model, 1.0).kl(prior) == pytest.approx(weights * (math.log(2) - 3 / 8), rel=1e-12)
    assert prior.kl(prior) == Gaussian(model, 2.0).kl(prior) == 0


@pytest.mark.parametrize(("family", "oracle"), [(Gaussian, Normal), (riskcert.Laplace, Laplace)])
def test_kl_and_log_ratio_match_torch_distributions(family, oracle):
    a, b = perceptron(seed=1), perceptron(seed=2)
    scales = seeded(lambda: {name: torch.rand_like(p) + 0.05 for name, p in a.named_parameters()})
    posterior, prior = family(a, scales), family(b, 0.3)
    draw = posterior.draw(5, Purpose.MEMBERS, prior=prior)
    kl = ratio = 0
    for name, weight in draw.weights.items():
        q = oracle(a.get_parameter(name).detach().double(), scales[name].double())
        p = oracle(b.get_parameter(name).detach().double(), torch.tensor(0.3, dtype=torch.float64))
        kl += kl_divergence(q, p).sum().item()
        ratio += (q.log_prob(weight.double()) - p.log_prob(weight.double())).sum().item()
    assert posterior.kl(prior) == pytest.approx(kl, rel=1e-12)
    assert posterior.log_ratio(prior, posterior.model_at(draw.weights)) == pytest.approx(ratio, rel=1e-12)
    assert draw.log_ratio == pytest.approx(ratio, abs=1e-3)


@pytest.mark.parametrize("rank", [2, 4])
def test_a_rotated_factor_is_the_dense_gaussian_that_it_stores(rank):
    factor, prior = rotated_pair(rank)
    dense = as_dense(factor)
    isotropic = MultivariateNormal(prior.mean.double(), torch.eye(4).double() * prior.scale.double() ** 2)
    assert factor.kl(prior) == pytest.approx(kl_divergence(dense, isotropic).sum().item(), rel=1e-10)
    assert factor.kl(factor) == 0
    draws = seeded(lambda: factor.offsets(lambda: torch.randn(200_000, 2, 4).double(), portable.matmul))
    for output in range(2):
        assert torch.cov(draws[:, output].T).allclose(dense.covariance_matrix[output], atol=0.012)
    assert factor.log_density(draws[0]) == pytest.approx(dense.log_prob(dense.mean + draws[0]).sum().item())
    x = torch.tensor([[1.0, -2, 0.5, 3]]).double()
    assert factor.output_variance(x)[0].allclose((x @ dense.covariance_matrix @ x.T).flatten())


def test_a_rotated_factor_needs_an_orthonormal_basis_and_an_isotropic_prior():
    factor, prior = rotated_pair()
    with pytest.raises(RiskcertError, match="orthonormal"):
        RotatedFactor(factor.mean, factor.basis * 1.0001, factor.scale, factor.rest)
    with pytest.raises(RiskcertError, match="one scale"):
        factor.kl(GaussianFactor(prior.mean, torch.arange(1.0, 9).reshape(2, 4)))


@pytest.mark.parametrize(("family", "law"), [(Gaussian, "norm"), (riskcert.Laplace, "laplace")])
def test_draws_have_the_law_that_kl_was_computed_for(family, law):
    model = seeded(lambda: nn.Linear(500, 400))
    noise = (family(model, 0.03).sample(seed=1).weight - model.weight).detach().flatten() / 0.03
    assert stats.kstest(noise, law).pvalue > 0.001


def test_the_portable_normals_have_full_tails_and_never_change():
    z = portable.normals(bit_stream(0, Purpose.MEMBERS), 4_000_000)
    for edge in (1, 2, 3, 4):
        assert stats.binomtest(int((abs(z) > edge).sum()), len(z), 2 * stats.norm.sf(edge)).pvalue > 1e-4
    assert [value.hex() for value in z[:2]] == ["0x1.5cf9014178c95p-2", "0x1.836d6fe1de40ep-1"]


def test_the_portable_product_ignores_the_order_of_summation():
    a, b, order = seeded(
        lambda: (torch.randn(5, 3000).double(), torch.randn(3000, 7).double(), torch.randperm(3000))
    )
    assert portable.matmul(a, b).equal(portable.matmul(a[:, order], b[order]))
    assert portable.matmul(a, b).allclose(a @ b, rtol=0, atol=1e-8)


def test_the_log_ratio_is_finite_a_hundred_scales_out():
    near, far = nn.Linear(1, 2, bias=False), nn.Linear(1, 2, bias=False)
    near.weight.data, far.weight.data = torch.zeros(2, 1), torch.tensor([[100.0], [0]])
    assert Gaussian(far, 1.0).log_ratio(Gaussian(near, 1.0), far) == pytest.approx(5000)


def test_a_distribution_is_a_copy_that_nothing_moves():
    model = seeded(OwnModel).train()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    prior = Gaussian(model, 0.1)
    digest = prior.digest()
    riskcert.certify(riskcert.fit(prior, blobs(), epochs=2), prior, blobs(), draws=100)
    assert model.training
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    for module in (model, prior.mean_model()):
        module.out.weight.data += 1
        module.norm.running_mean += 1
    prior.means["out.bias"].add_(1)
    assert prior.digest() == digest


def test_parameters_left_out_of_the_dict_are_fixed():
    model = perceptron()
    drawn = Gaussian(model, {"2.weight": 0.1}).sample()
    assert [name for name, p in drawn.named_parameters() if not p.equal(model.get_parameter(name))] == [
        "2.weight"
    ]


def test_from_moments_takes_variances():
    model = perceptron()
    mean = model[2].bias.detach() + 1
    posterior = Gaussian.from_moments(model, {"2.bias": mean}, {"2.bias": np.full(3, 4.0)})
    assert posterior.kl(Gaussian(model, {"2.bias": 2.0})) == pytest.approx(3 / 8)


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        (0, "positive"),
        (-1.0, "positive"),
        (math.nan, "positive"),
        (math.inf, "positive"),
        ("wide", "numbers"),
        ({}, "No parameter is random"),
        ({"2.wieght": 0.1}, "2.wieght"),
        ({"2.weight": torch.ones(5)}, "shape"),
    ],
)
def test_bad_scales_are_refused(scale, cause):
    with pytest.raises(RiskcertError, match=cause):
        Gaussian(perceptron(), scale)


def test_tied_weights_and_a_layer_used_twice_are_one_draw_charged_once():
    layer = seeded(lambda: nn.Linear(6, 6))
    model = nn.Sequential(layer, layer)
    prior = Gaussian(model, 2.0)
    assert Gaussian(model, 1.0).kl(prior) == pytest.approx(42 * (math.log(2) - 3 / 8))
    weights, x = prior.draw(0, Purpose.MEMBERS).weights, torch.ones(1, 6)
    assert prior.network.run(weights, {"": x}).equal(prior.model_at(weights)(x))
    assert prior.network.run({}, {"": x}).equal(model(x))
    with pytest.raises(RiskcertError, match="tied"):
        Gaussian(model, {"0.bias": 1.0, "1.bias": 2.0})
