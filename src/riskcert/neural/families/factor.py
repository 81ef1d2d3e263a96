"""The posterior protocol. A distribution over a model is a product of one `Factor` for each parameter."""

import copy
from collections.abc import Callable
from typing import ClassVar, Self

import torch

from riskcert.errors import RiskcertError

Normal = Callable[[], torch.Tensor]
"""Gives fresh standard normals in the shape of the parameter, perhaps with batch axes in front."""

Matmul = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

KINDS: dict[str, type[Factor]] = {}

LEAST_SCALE, MOST_SCALE = 1e-15, 1e15


class Factor:
    """Immutable. The tensors that it holds are the arguments of its constructor, and are what is saved."""

    kind: ClassVar[str]
    mean: torch.Tensor

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def offsets(self, normal: Normal, matmul: Matmul = torch.matmul) -> torch.Tensor:
        """A draw minus the mean, by + − × ÷ and `matmul` alone, so that stored members can be rebuilt."""
        raise NotImplementedError

    def log_density(self, offsets: torch.Tensor) -> float:
        """At `mean + offsets`, in float64."""
        raise NotImplementedError

    def kl(self, prior: Factor) -> float:
        raise NotImplementedError

    def allowance(self, prior: Factor) -> float:
        """A bound on what KL and the log density ratio miss through rounding in the stored tensors."""
        return 0.0

    @property
    def normal_scale(self) -> torch.Tensor | None:
        """The standard deviations, broadcastable to the mean, if the entries are independent normals."""
        return None

    def output_variance(self, x: torch.Tensor, matmul: Matmul = torch.matmul) -> torch.Tensor | None:
        """The variances of `x @ offsets.flatten(1).T`, broadcastable to it, if independent normals."""
        return None

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to(self, device: torch.device) -> Self:
        """For fast draws: on a device, and all in the mean's precision."""
        moved = copy.copy(self)
        vars(moved).update(
            {name: value.to(device, self.mean.dtype) for name, value in self.tensors().items()}
        )
        return moved


class Elementwise(Factor):
    """Independent entries, `mean + scale × standard`. A family gives the three static methods."""

    variance: ClassVar[float]
    """Of the standard."""

    def __init__(self, mean: torch.Tensor, scale: torch.Tensor) -> None:
        require_scales(mean, scale, mean.shape)
        self.mean = mean
        first = scale.reshape(-1)[:1]
        self.scale = first.reshape(()).clone() if len(first) and (scale == first).all() else scale

    @staticmethod
    def standard(normal: Normal) -> torch.Tensor:
        raise NotImplementedError

    @staticmethod
    def log_standard(values: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    @staticmethod
    def divergence(shift: torch.Tensor, log_scale: torch.Tensor) -> torch.Tensor:
        """The KL of `shift + exp(log_scale) × standard` from the standard."""
        raise NotImplementedError

    def offsets(self, normal: Normal, matmul: Matmul = torch.matmul) -> torch.Tensor:
        standard = self.standard(normal)
        return standard * self.scale.to(standard.dtype)

    def log_density(self, offsets: torch.Tensor) -> float:
        scale = self.scale.double()
        return float(self.log_standard(offsets / scale).sum() - scale.log().mean() * offsets.numel())

    def kl(self, prior: Factor) -> float:
        if not isinstance(prior, Elementwise) or prior.kind != self.kind:
            raise RiskcertError(f"it is {self.kind} in the posterior but {prior.kind} in the prior.")
        unit = prior.scale.double()
        shift = (self.mean.double() - prior.mean.double()) / unit
        return float(self.divergence(shift, (self.scale.double() / unit).log()).sum())


def require_scales(mean: torch.Tensor, scale: torch.Tensor, shape: tuple[int, ...]) -> None:
    if mean.dtype not in (torch.float32, torch.float64) or not mean.isfinite().all():
        raise RiskcertError("its mean must be finite, in float32 or float64.")
    if scale.ndim and (
        scale.ndim != len(shape) or any(s not in (1, n) for s, n in zip(scale.shape, shape, strict=True))
    ):
        raise RiskcertError(
            f"its scale has shape {tuple(scale.shape)}. Give one number, or shape {tuple(shape)}."
        )
    if not ((scale >= LEAST_SCALE) & (scale <= MOST_SCALE)).all():
        raise RiskcertError(
            f"its scale must be positive and finite (from {LEAST_SCALE:g} to {MOST_SCALE:g}). "
            "To fix a parameter, leave it out of the dict."
        )
