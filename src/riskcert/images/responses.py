"""Non-negative local responses to edges, ridges, bends, grain and colour.

An oriented response has a channel for each of a few evenly spaced angles, the first pointing right.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

EDGE_ANGLES = 16
RIDGE_ANGLES = 8
BEND_ANGLES = 8
QUIET = 1e-6
"""Squared contrasts below this count as flat, so rounding errors aren't blown up into patterns."""


def derivative_matrices(side: int, scale: float) -> Tensor:
    """`(3, side, side)`: the blur, slope and curvature of a line of pixels whose ends are repeated.

    They are Gaussian derivatives at `scale` pixels, or for a scale of 0 the three-pixel cosine basis.
    """
    if scale == 0:
        taps = torch.nn.functional.normalize(torch.tensor([[1.0, 1, 1], [-1, 0, 1], [1, -2, 1]]))
    else:
        offsets = torch.arange(-math.ceil(3 * scale), math.ceil(3 * scale) + 1) / scale
        blur = torch.softmax(-(offsets**2) / 2, dim=0)
        taps = torch.stack([blur, offsets * blur, (offsets**2 - blur @ offsets**2) * blur])
    reach = taps.shape[1] // 2
    sources = (torch.arange(side)[:, None] + torch.arange(-reach, reach + 1)).clamp(0, side - 1)
    return torch.zeros(3, side, side).scatter_add_(
        2, sources.expand(3, -1, -1), taps[:, None].expand(-1, side, -1)
    )


@dataclass(frozen=True)
class Jet:
    """Images, and the derivatives of their brightness at one scale."""

    images: Tensor
    vertical: Tensor
    horizontal: Tensor

    def derivative(self, down: int, across: int) -> Tensor:
        return self.vertical[down] @ (self.images.mean(dim=1, keepdim=True) @ self.horizontal[across].T)


def edges(jet: Jet, sharpness: int, contrast: float) -> Tensor:
    """The slope's size to the power `contrast`, shared among angles by a cosine squared `sharpness` times."""
    across, down = jet.derivative(0, 1), jet.derivative(1, 0)
    size = (across**2 + down**2 + QUIET).sqrt()
    tuning = _towards(across / size, down / size, EDGE_ANGLES).relu_()
    for _ in range(sharpness):
        tuning = tuning * tuning
    return tuning * size**contrast


def outlines(jet: Jet) -> Tensor:
    """The edges of the silhouette."""
    return edges(replace(jet, images=_silhouette(jet.images)), sharpness=3, contrast=1)


def ridges(jet: Jet, sign: int) -> Tensor:
    """Dark lines for a sign of 1, and bright ones for −1. The angles cover half a turn."""
    across, down, twist = (sign * jet.derivative(*order) for order in ((0, 2), (2, 0), (1, 1)))
    level, stretch = (across + down) / 2, (across - down) / 2
    size = (level**2 + (stretch**2 + twist**2) / 2 + 10 * QUIET).sqrt()
    curvature = _towards(stretch / size, twist / size, RIDGE_ANGLES) + level / size
    return curvature.relu_().square().square() * size.sqrt()


def bends(jet: Jet, sign: int) -> Tensor:
    """The curvature of edges, by the way that they face: hollows for a sign of 1, and tips for −1."""
    across, down = jet.derivative(0, 1), jet.derivative(1, 0)
    size = (across**2 + down**2 + 100 * QUIET).sqrt()
    across, down = across / size, down / size
    along_edge = (
        jet.derivative(0, 2) * down**2
        - 2 * jet.derivative(1, 1) * across * down
        + jet.derivative(2, 0) * across**2
    )
    return _towards(across, down, BEND_ANGLES).relu_().square() * (sign * along_edge).relu_()


def grain(jet: Jet) -> Tensor:
    """Whether each of eight fine patterns is present, however faintly."""
    sizes = _pattern_sizes(jet)
    return sizes / (sizes + 0.02)


def grain_shares(jet: Jet) -> Tensor:
    """Each fine pattern's share of the local contrast."""
    sizes = _pattern_sizes(jet)
    return sizes / (sizes.mean(dim=1, keepdim=True) + 0.003)


def shades(jet: Jet) -> Tensor:
    """Each colour, and the silhouette."""
    return torch.cat([jet.images, _silhouette(jet.images)], dim=1)


def hues(jet: Jet) -> Tensor:
    """How far each colour is above, and below, the pixel's mean."""
    excess = jet.images - jet.images.mean(dim=1, keepdim=True)
    return torch.cat([excess, -excess], dim=1).relu_()


def _silhouette(images: Tensor) -> Tensor:
    """Near 1 wherever the image is not black."""
    power = images.mean(dim=1, keepdim=True) ** 2
    return power / (power + 0.04)


def _pattern_sizes(jet: Jet) -> Tensor:
    return torch.cat([jet.derivative(*divmod(order, 3)) for order in range(1, 9)], dim=1).abs()


def _towards(across: Tensor, down: Tensor, count: int) -> Tensor:
    angles = torch.arange(count, dtype=down.dtype, device=down.device)[:, None, None] * (2 * math.pi / count)
    return torch.addcmul(across * angles.cos(), down, angles.sin())
