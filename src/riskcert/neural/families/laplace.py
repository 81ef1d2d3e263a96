"""Laplace weights."""

import math

import torch

from riskcert.neural.distribution import Distribution
from riskcert.neural.families.factor import Elementwise, Normal


class LaplaceFactor(Elementwise):
    kind = "laplace"
    variance = 2.0

    @staticmethod
    def standard(normal: Normal) -> torch.Tensor:
        # A product of two normals has the characteristic function (1 + t²)^(−1/2).
        return normal() * normal() + normal() * normal()

    @staticmethod
    def log_standard(values: torch.Tensor) -> torch.Tensor:
        return -values.abs() - math.log(2)

    @staticmethod
    def divergence(shift: torch.Tensor, log_scale: torch.Tensor) -> torch.Tensor:
        return shift.abs() + torch.expm1(log_scale - shift.abs() / log_scale.exp()) - log_scale


class Laplace(Distribution):
    """Laplace weights, centred on a copy of `model`'s. `scale` is the `b` in `exp(−|w − mean| / b)`."""

    family = LaplaceFactor
