"""One parameter's posterior while it is being trained, in units of its prior's scale."""

import math

import torch
from torch import Tensor

from riskcert.neural.families.factor import LEAST_SCALE, Elementwise, Factor
from riskcert.neural.families.gaussian import GaussianFactor
from riskcert.neural.families.rotated import RotatedFactor

SCALE_GRID = tuple(2 ** (k / 2) for k in range(-64, 64))
"""The prior scales that a data-free prior may choose among, for a charge. Fixed before any data."""


def on_grid(scale: float) -> float:
    return min(SCALE_GRID, key=lambda option: abs(math.log(option / max(scale, LEAST_SCALE))))


class Variational:
    """Independent entries. A step moves each mean in proportion to its current scale."""

    def __init__(self, prior: Factor, shape: tuple[int, ...], device: torch.device) -> None:
        self.prior, self._here = prior, prior.to(device)
        self.family = type(prior) if isinstance(prior, Elementwise) else GaussianFactor
        self.move, self.log_scale = (self._zeros(shape) for _ in range(2))
        self.log_stretch = self._zeros(()).requires_grad_(False)
        """How far the prior's own scale has been changed."""
        self.means = [self.move]
        self._shift = self._zeros(shape).detach()
        self._prior_scale: Tensor = self._here.tensors()["scale"]

    def refresh(self) -> None:
        """Fold in the last step, and build this step's graph."""
        with torch.no_grad():
            self.log_scale.clamp_(-12, 3)
            self._shift.addcmul_(self.move, self.log_scale.exp())
            self.move.zero_()
        ratio, stretch = self.log_scale.exp(), self.log_stretch.exp()
        shift = torch.addcmul(self._shift, ratio.detach(), self.move)
        self.kl = self.family.divergence(shift, self.log_scale).sum()
        unit = self._prior_scale * stretch
        self.scale = ratio * unit
        self._place(shift * unit, stretch)

    def drawn(self) -> Tensor:
        return self.mean + self.scale * self.family.standard(lambda: torch.randn_like(self.mean))

    def output_variance(self, x: Tensor) -> Tensor:
        return x.square() @ self.entry_variance.T

    @property
    def entry_variance(self) -> Tensor:
        return self.scale.square() * self.family.variance

    def settle_prior(self) -> None:
        """Stop changing the prior's scale, at the nearest point of the grid."""
        assert isinstance(self.prior, Elementwise)
        before = float(self._prior_scale)
        after = on_grid(before * math.exp(self.log_stretch.item()))
        self.log_stretch.requires_grad_(False).fill_(math.log(after / before)).grad = None
        self.prior = type(self.prior)(self.prior.mean, torch.tensor(after, dtype=torch.float64))

    def factor(self) -> Factor:
        return self.family(_kept(self.mean), _kept(self.scale).clamp(min=2 * LEAST_SCALE))

    def _place(self, shift: Tensor, stretch: Tensor) -> None:
        self.mean = self._here.mean + shift

    def _zeros(self, shape: tuple[int, ...]) -> Tensor:
        return self._here.mean.new_zeros(shape, requires_grad=True)


class RotatedVariational(Variational):
    """Independent entries in a basis. Outside it the mean moves too, but the prior's noise stays."""

    def __init__(self, prior: Factor, basis: Tensor, device: torch.device) -> None:
        super().__init__(prior, (len(prior.mean), basis.shape[1]), device)
        self._exact_basis, self.basis = basis, basis.to(self._here.mean)
        self._rest = self._here.tensors().get("rest", self._prior_scale)
        self._outside = self._zeros((len(prior.mean), len(basis))) if basis.shape[1] < len(basis) else None
        self.means += [] if self._outside is None else [self._outside]

    def drawn(self) -> Tensor:
        z = torch.randn_like(self.mean).flatten(1)
        noise = z * self.rest + ((z @ self.basis) * (self.scale - self.rest)) @ self.basis.T
        return self.mean + noise.reshape(self.mean.shape)

    def output_variance(self, x: Tensor) -> Tensor:
        return self.variance_from(*self.energies(x))

    def energies(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's square along each direction of the basis, and outside it."""
        along = (x @ self.basis).square()
        return along, (x.square().sum(1, keepdim=True) - along.sum(1, keepdim=True)).clamp(min=0)

    def variance_from(self, along: Tensor, outside: Tensor) -> Tensor:
        return along @ self.entry_variance.T + outside * self.rest.square()

    def factor(self) -> Factor:
        stored = self.prior.tensors()
        scale = _kept(self.scale).clamp(min=2 * LEAST_SCALE)
        return RotatedFactor(_kept(self.mean), self._exact_basis, scale, stored.get("rest", stored["scale"]))

    def _place(self, shift: Tensor, stretch: Tensor) -> None:
        self.rest = self._rest * stretch
        if self._outside is None:
            moved = shift @ self.basis.T
        else:
            inside = self._outside @ self.basis
            self.kl = self.kl + (self._outside.square().sum() - inside.square().sum()) / 2
            moved = torch.addmm(self._outside * self.rest, shift - inside * self.rest, self.basis.T)
        self.mean = self._here.mean + moved.reshape(self._here.mean.shape)


def _kept(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().clone()
