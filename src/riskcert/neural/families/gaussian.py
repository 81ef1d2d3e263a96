"""Gaussian weights."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import nn

from riskcert.errors import RiskcertError
from riskcert.neural.distribution import Distribution
from riskcert.neural.families.factor import Elementwise, Matmul, Normal


class GaussianFactor(Elementwise):
    kind = "gaussian"
    variance = 1.0

    @staticmethod
    def standard(normal: Normal) -> torch.Tensor:
        return normal()

    @staticmethod
    def log_standard(values: torch.Tensor) -> torch.Tensor:
        return (values.square() + math.log(2 * math.pi)) * -0.5

    @staticmethod
    def divergence(shift: torch.Tensor, log_scale: torch.Tensor) -> torch.Tensor:
        return shift.square() / 2 + (torch.expm1(2 * log_scale) / 2 - log_scale)

    @property
    def normal_scale(self) -> torch.Tensor:
        return self.scale

    @functools.cached_property
    def _variance(self) -> torch.Tensor:
        return self.scale.square()

    def output_variance(self, x: torch.Tensor, matmul: Matmul = torch.matmul) -> torch.Tensor:
        variance = self._variance.to(x)
        if variance.shape[1:].numel() > 1:
            return matmul(x.square(), variance.expand(-1, *self.mean.shape[1:]).flatten(1).T)
        return torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() * variance.reshape(-1)


class Gaussian(Distribution):
    """Normal weights, centred on a copy of `model`'s.

    `scale` is a standard deviation: one number for all parameters, or a dict from a parameter's name to a
    number or a tensor. Parameters that the dict leaves out are fixed.
    """

    family = GaussianFactor

    @classmethod
    def from_moments(cls, model: nn.Module, means: Mapping[str, Any], variances: Mapping[str, Any]) -> Self:
        """From means and variances trained elsewhere, by parameter name. The rest is fixed at `model`'s."""
        if means.keys() != variances.keys():
            odd = min(means.keys() ^ variances.keys())
            raise RiskcertError(f"{odd} needs both a mean and a variance.")
        try:
            scales = {name: torch.as_tensor(v, dtype=torch.float64).sqrt() for name, v in variances.items()}
        except (TypeError, ValueError, RuntimeError) as error:
            raise RiskcertError("Each variance must be a number or a tensor.") from error
        return cls(model, scales, means=means)
