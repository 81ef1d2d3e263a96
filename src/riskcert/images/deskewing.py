"""Moment normalisation: centre a drawn sign, stand it upright and give it a standard size."""

import torch
from torch import Tensor
from torch.nn import functional

SPREAD = 0.38
"""The ink's vertical standard deviation afterwards, in half-heights."""
LEAST_VARIANCE = 2e-3


def ink(images: Tensor) -> Tensor:
    """One channel: the distance from the border's colour, so that dark on light reads like light on dark."""
    border = torch.cat([images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]], dim=2)
    distance = (images - border.median(dim=2).values[..., None, None]).abs().mean(dim=1, keepdim=True)
    return distance / (distance.amax(dim=(2, 3), keepdim=True) + 0.01)


def deskewed(images: Tensor) -> Tensor:
    """The ink of `images`, moved by the affine map that standardises its first and second moments."""
    drawn = ink(images)
    mass = drawn[:, 0] / (drawn.sum(dim=(1, 2, 3))[:, None, None] + 1e-6)
    y, x = (
        (2 * torch.arange(side, dtype=mass.dtype, device=mass.device) + 1) / side - 1
        for side in mass.shape[1:]
    )

    def mean(values: Tensor) -> Tensor:
        return (mass * values).sum(dim=(1, 2), keepdim=True)

    centre_x, centre_y = mean(x), mean(y[:, None])
    across, down = x - centre_x, y[:, None] - centre_y
    tall = mean(down**2) + LEAST_VARIANCE
    slant = mean(across * down) / tall
    wide = mean((across - slant * down) ** 2) + LEAST_VARIANCE
    zoom_y = tall.sqrt() / SPREAD
    # Widths are only partly evened out: a narrow sign is a different sign.
    zoom_x = zoom_y * (wide / tall) ** 0.25
    affine = torch.cat([zoom_x, slant * zoom_y, centre_x, torch.zeros_like(slant), zoom_y, centre_y], dim=1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(drawn.shape), align_corners=False)
    return functional.grid_sample(drawn, grid, align_corners=False)
