"""Priors that see no rows. A few designs are listed in advance, and the bound pays for picking one.

KL is paid for every weight that learns. So the tightest design usually trains one dense layer as a linear
classifier on the fixed layers before it, while the layers after it just pass its scores on.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import torch
from torch import nn

from riskcert.neural.distribution import Distribution
from riskcert.neural.families.factor import Factor
from riskcert.neural.families.gaussian import Gaussian, GaussianFactor
from riskcert.neural.families.rotated import RotatedFactor
from riskcert.neural.network import Network
from riskcert.neural.provenance import History
from riskcert.neural.rows import PLAIN, Rows
from riskcert.neural.tail import RECTIFIERS, Dense, Layer, find_tail, last_dense, without_body
from riskcert.neural.training.posterior import Fitted, train
from riskcert.neural.training.variational import on_grid

_LIFT = 32.0
"""Added to the scores, so that the rectifiers after them leave the highest one as it is."""
_TRIAL_EFFORT = 0.15
_WORTH_FINISHING = 1.25


class DataFree:
    def __init__(
        self,
        rows: Rows,
        history: History,
        delta: Fraction,
        seed: int,
        device: torch.device,
        epochs: int | None,
    ) -> None:
        self.rows, self.history, self.device = rows, history, device
        self._settings = (delta, seed, device, epochs)

    def best(self, network: Network) -> Fitted:
        """For a freshly initialised network, whose weights we may set as we like."""
        tail = find_tail(network, self.rows)
        heads = list(self._head_positions(network, tail))
        fitted = None
        for at in heads:
            candidate = self._head(network, tail[at:])
            if candidate and (fitted is None or candidate.estimate < fitted.estimate):
                fitted = candidate
            self.forget_features_except(fitted)
        only_head = fitted is not None and set(network.trainable) <= fitted.prior.factors.keys()
        if not only_head and (
            fitted is None
            or self.around(network, network.trainable, _TRIAL_EFFORT).estimate
            < _WORTH_FINISHING * fitted.estimate
        ):
            whole = self.around(network, network.trainable)
            fitted = whole if fitted is None or whole.estimate < fitted.estimate else fitted
        assert fitted is not None
        return charged(fitted, "prior design", len(heads) + 1)

    def around(self, network: Network, random: Sequence[str], effort: float = 1.0) -> Fitted:
        """A prior centred on the network's own weights, with its scales from the grid."""
        parameters = network.parameters
        factors = {name: _isotropic(parameters[name], first_scale(parameters[name])) for name in random}
        prior = Gaussian.assemble(network, factors, self.history)
        return train(prior, self.rows, *self._settings, choose_scales=True, effort=effort)

    def forget_features_except(self, fitted: Fitted | None) -> None:
        for key in [key for key in self.rows.kept if fitted is None or key[0] is not fitted.prior.network]:
            del self.rows.kept[key]

    def _head_positions(self, network: Network, tail: list[Layer]) -> Iterator[int]:
        """The dense layers whose outputs can be handed on to the scores. These depend on no data."""
        if (last := last_dense(tail)) is None:
            return
        classes = len(network.parameters[last.weight])
        for at in range(tail.index(last), -1, -1):
            layer = tail[at]
            if not isinstance(layer, Dense):
                if layer.func.__name__ not in RECTIFIERS:
                    return
            elif len(network.parameters[layer.weight]) < classes or (
                self.rows.loss.regression and layer != last
            ):
                return
            elif layer.weight in network.trainable:
                yield at

    def _head(self, network: Network, layers: list[Layer]) -> Fitted | None:
        head, *later = [layer for layer in layers if isinstance(layer, Dense)]
        weights = {
            name: torch.zeros_like(network.parameters[name])
            for each in (head, *later)
            for name in each
            if name
        }
        classes = len(weights[[head, *later][-1].weight])
        for layer in later:
            weights[layer.weight][:classes, :classes] = torch.eye(classes)
        if head.bias and later:
            weights[head.bias][:classes] = _LIFT
        routed = Network(network.with_weights(weights))
        _, features = without_body(routed, [head.weight], self.rows, self.device)
        if features is self.rows:
            return None
        linear = self._linear_prior(features, classes, bias=head.bias is not None)
        fitted = train(linear, features, *self._settings, choose_scales=True)
        names = {short: name for short, name in zip(("weight", "bias"), head, strict=True) if name}
        priors = {
            name: _isotropic(weights[name], _scale_of(fitted.prior, short)) for short, name in names.items()
        }
        factors = {
            name: _embedded(fitted.posterior.factors[short], priors[name]) for short, name in names.items()
        }
        history = replace(self.history, choices=fitted.prior.history.choices)
        return Fitted(
            Gaussian.assemble(routed, priors, history),
            Gaussian.assemble(routed, factors, history.trained_on(self.rows)),
            fitted.estimate,
        )

    def _linear_prior(self, features: Rows, classes: int, bias: bool) -> Distribution:
        x = features.probe(1024)[PLAIN]
        size = (
            float(torch.from_numpy(self.rows.targets).square().mean().sqrt())
            if self.rows.loss.regression
            else 1
        )
        linear = nn.utils.skip_init(nn.Linear, x.shape[1], classes, bias=bias, dtype=x.dtype)
        for parameter in linear.parameters():
            nn.init.zeros_(parameter)
        length = float(x.nan_to_num(0, 0, 0).square().sum(1).mean().sqrt()) or 1.0
        scales = {"weight": on_grid(size / length), "bias": on_grid(size / 2)}
        prior = Gaussian(linear, {name: scales[name] for name, _ in linear.named_parameters()})
        return prior.assemble(prior.network, prior.factors, self.history)


def charged(fitted: Fitted, what: str, options: int) -> Fitted:
    prior, posterior = (
        each.assemble(
            each.network, each.factors, replace(each.history, choices=each.history.choices | {what: options})
        )
        for each in (fitted.prior, fitted.posterior)
    )
    return Fitted(prior, posterior, fitted.estimate)


def first_scale(parameter: torch.Tensor) -> float:
    return on_grid(0.5 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0.03)


def _isotropic(mean: torch.Tensor, scale: float) -> GaussianFactor:
    return GaussianFactor(mean.detach().contiguous().clone(), torch.tensor(scale, dtype=torch.float64))


def _scale_of(prior: Distribution, name: str) -> float:
    return float(prior.factors[name].tensors()["scale"])


def _embedded(trained: Factor, prior: GaussianFactor) -> Factor:
    """The trained outputs come first. The others keep the prior, so they cost nothing."""
    tensors, used = trained.tensors(), len(trained.mean)
    mean = prior.mean.clone()
    mean[:used] += trained.mean
    rotated = isinstance(trained, RotatedFactor)
    scale = prior.scale.expand((len(mean), tensors["basis"].shape[1]) if rotated else mean.shape).clone()
    scale[:used] = tensors["scale"]
    return (
        RotatedFactor(mean, tensors["basis"], scale, prior.scale) if rotated else GaussianFactor(mean, scale)
    )
