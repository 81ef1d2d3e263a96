"""Feature maps made of bands: local responses, pooled, then weighted in a cosine basis.

An isotropic prior on weighted features is a prior that expects the weighted-up patterns to matter.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from riskcert.images.fixed_map import FixedFilters, FixedMap, gaussian_pooling
from riskcert.images.responses import Jet, derivative_matrices

CELLS = 14
POOLING_SPREAD = 0.6
FLOOR = 1e-4
"""Added under the square root, whose slope at 0 would magnify rounding errors."""
AVERAGE_WEIGHT = 0.3
"""For a channel's mean over the image, which is large and much the same in all images."""


@dataclass(frozen=True)
class Band:
    response: Callable[[Jet], Tensor]
    scale: float
    weight: float
    harmonics: Sequence[float] = ()
    """For an oriented response, the weight of each frequency round its circle of angles."""
    half_turn: bool = False


@dataclass(frozen=True)
class Layout:
    """The weights of the spatial frequencies, and of patterns that a mirror negates."""

    down: Sequence[float]
    across: Sequence[float]
    asymmetry: float = 1.0


class BandMap(FixedMap):
    def __init__(
        self,
        shape: tuple[int, int, int],
        prepare: Callable[[Tensor], Tensor],
        bands: Sequence[Band],
        layout: Layout,
    ) -> None:
        super().__init__(*shape)
        self.prepare = prepare
        blank = prepare(torch.zeros(1, self.colours, *self.sides))
        for number, band in enumerate(bands):
            self.add_module(f"band{number}", _BandFeatures(band, layout, blank))
        self.dimension = self.describe(torch.zeros(1, self.colours, *self.sides)).shape[1]

    def describe(self, images: Tensor) -> Tensor:
        prepared = self.prepare(images)
        return torch.cat([band(prepared) for band in self.children()], dim=1)


class _BandFeatures(FixedFilters):
    vertical: Tensor
    horizontal: Tensor
    pool_down: Tensor
    pool_across: Tensor
    cosines: Tensor
    mixing: Tensor
    weights: Tensor

    def __init__(self, band: Band, layout: Layout, blank: Tensor) -> None:
        super().__init__()
        self.band, self.layout, self.sides = band, layout, tuple(blank.shape[2:])
        jet = Jet(blank, *(derivative_matrices(side, band.scale) for side in self.sides))
        self.channels = band.response(jet).shape[1]
        self.reset_parameters()

    def filters(self) -> dict[str, Tensor]:
        height, width = self.sides
        down, across = torch.tensor(self.layout.down), torch.tensor(self.layout.across)
        mixing, odd_channels = _harmonics(self.channels, self.band)
        odd = (odd_channels[:, None, None] + torch.arange(len(across))) % 2 == 1
        weights = down[:, None] * across * torch.where(odd, self.layout.asymmetry, 1.0)
        weights[: 1 if self.band.harmonics else None, 0, 0] *= AVERAGE_WEIGHT
        return {
            "vertical": derivative_matrices(height, self.band.scale),
            "horizontal": derivative_matrices(width, self.band.scale),
            "pool_down": gaussian_pooling(height, CELLS, POOLING_SPREAD),
            "pool_across": gaussian_pooling(width, CELLS, POOLING_SPREAD),
            "cosines": torch.kron(_cosines(len(down)), _cosines(len(across))),
            "mixing": mixing,
            "weights": weights.flatten(),
        }

    def forward(self, images: Tensor) -> Tensor:
        response = self.band.response(Jet(images, self.vertical, self.horizontal))
        pooled = (self.pool_down @ (response @ self.pool_across.T) + FLOOR).sqrt()
        spectrum = self.mixing @ (pooled.flatten(2) @ self.cosines.T)
        return self.band.weight * functional.normalize(spectrum.flatten(1) * self.weights)


def _cosines(count: int) -> Tensor:
    return functional.normalize(
        torch.cos(math.pi * torch.arange(count)[:, None] * (torch.arange(CELLS) + 0.5) / CELLS)
    )


def _harmonics(channels: int, band: Band) -> tuple[Tensor, Tensor]:
    """A weighted Fourier basis over the angles, and a number that is odd where a mirror negates its row."""
    if not band.harmonics:
        return torch.eye(channels), torch.zeros(channels)
    row = torch.arange(2 * len(band.harmonics) - 1)
    frequency, is_sine = (row + 1) // 2, (row > 0) & (row % 2 == 0)
    phases = frequency[:, None] * torch.arange(channels) * (2 * math.pi / channels)
    basis = functional.normalize(torch.where(is_sine[:, None], phases.sin(), phases.cos()))
    return basis * torch.tensor(band.harmonics)[frequency, None], is_sine + frequency * (not band.half_turn)
