"""Gaussian weights that are diagonal in a basis of a layer's inputs."""

import math

import torch

from riskcert.errors import RiskcertError
from riskcert.neural.families.factor import Factor, Matmul, Normal, require_scales
from riskcert.neural.families.gaussian import GaussianFactor

_MOST_SKEW = 1e-10


class RotatedFactor(Factor):
    """Output `j` has the scale `scale[j, k]` along `basis[:, k]`, and `rest` in all other directions.

    An isotropic prior looks the same in every orthonormal basis, so the data may choose this one freely.
    """

    kind = "rotated-gaussian"

    def __init__(
        self, mean: torch.Tensor, basis: torch.Tensor, scale: torch.Tensor, rest: torch.Tensor
    ) -> None:
        if mean.ndim < 2 or basis.ndim != 2 or not 0 < basis.shape[1] <= len(basis) == mean[0].numel():
            raise RiskcertError("its basis doesn't fit its inputs.")
        require_scales(mean, scale, (len(mean), basis.shape[1]))
        require_scales(mean, rest, ())
        self.mean, self.basis, self.rest = mean, basis.double(), rest
        self.scale = scale.expand(len(mean), basis.shape[1]).contiguous()
        gram = self.basis.T @ self.basis
        self._skew = float(torch.linalg.matrix_norm(gram - torch.eye(len(gram), dtype=gram.dtype)))
        if not self._skew <= _MOST_SKEW:
            raise RiskcertError("its basis is not orthonormal.")

    def offsets(self, normal: Normal, matmul: Matmul = torch.matmul) -> torch.Tensor:
        shaped = normal()
        z = shaped.flatten(1 - self.mean.ndim)
        basis, scale, rest = (tensor.to(z.dtype) for tensor in (self.basis, self.scale, self.rest))
        return matmul(matmul(z, basis).mul_(scale - rest), basis.T).add_(z * rest).reshape(shaped.shape)

    def output_variance(self, x: torch.Tensor, matmul: Matmul = torch.matmul) -> torch.Tensor:
        along = matmul(x, self.basis.to(x.dtype)).square()
        variance = matmul(along, self.scale.square().to(x.dtype).T)
        if not self._directions_outside:
            return variance
        # In float32 the difference of the two norms would cancel where `rest` dwarfs `scale`.
        outside = x.double().square().sum(-1, keepdim=True) - along.double().sum(-1, keepdim=True)
        return variance + (outside.clamp(min=0) * self.rest.square()).to(x.dtype)

    def log_density(self, offsets: torch.Tensor) -> float:
        along, outside = self._split(offsets)
        scale, rest = self.scale.double(), float(self.rest)
        squares = float((along / scale).square().sum()) + outside / rest**2
        log_volume = float(scale.log().sum()) + self._directions_outside * math.log(rest)
        return -(squares + offsets.numel() * math.log(2 * math.pi)) / 2 - log_volume

    def kl(self, prior: Factor) -> float:
        unit, rest_unit = self._prior_scales(prior)
        along, outside = self._split(self.mean.double() - prior.mean.double())
        inside = GaussianFactor.divergence(along / unit, (self.scale.double() / unit).log()).sum()
        each_outside = GaussianFactor.divergence(torch.zeros(()), (self.rest.double() / rest_unit).log())
        return float(inside + outside / rest_unit**2 / 2 + self._directions_outside * each_outside)

    def allowance(self, prior: Factor) -> float:
        # A stored basis is orthonormal only up to `_skew`, which perturbs each output's square root of
        # covariance by at most 3 × skew × the largest scale. The factor 256 covers draws out to 8σ.
        if prior is self:
            return 0.0
        scales = torch.cat(
            [t.double().reshape(-1) for t in (self.scale, self.rest, *self._prior_scales(prior))]
        )
        spread = float(scales.max() / scales.min())
        return 256 * len(self.mean) * math.sqrt(self.basis.shape[1]) * self._skew * spread

    @property
    def _directions_outside(self) -> int:
        return self.mean.numel() - self.scale.numel()

    def _split(self, offsets: torch.Tensor) -> tuple[torch.Tensor, float]:
        """The coordinates in the basis, and the squared length of what is left."""
        flat = offsets.flatten(1)
        along = flat @ self.basis
        return along, float((flat - along @ self.basis.T).square().sum())

    def _prior_scales(self, prior: Factor) -> tuple[torch.Tensor, torch.Tensor]:
        if isinstance(prior, RotatedFactor) and prior.basis.equal(self.basis):
            return prior.scale.double(), prior.rest.double()
        if isinstance(prior, GaussianFactor) and prior.scale.ndim == 0:
            return prior.scale.double(), prior.scale.double()
        raise RiskcertError(
            "a rotated posterior needs a Gaussian prior with one scale, or with the same basis."
        )
