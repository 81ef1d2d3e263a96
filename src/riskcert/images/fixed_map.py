"""What all data-free feature maps share: fixed filters, a working size, and rows of unit length."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskcert.arguments import whole
from riskcert.errors import RiskcertError

SMALLEST_SIDE = 24
LARGEST_SIDE = 32
ROWS_IN_CACHE = 32


class FixedFilters(nn.Module):
    """A module whose only state is buffers that `filters` computes without data."""

    def filters(self) -> dict[str, Tensor]:
        return {}

    def reset_parameters(self) -> None:
        for name, value in self.filters().items():
            self.register_buffer(name, value.to(getattr(self, name, value)).contiguous())
        for child in self.children():
            if isinstance(child, FixedFilters):
                child.reset_parameters()


class FixedMap(FixedFilters):
    """Maps `(N, channels, height, width)` in [0, 1] to `(N, dimension)`, each row by itself."""

    dimension: int

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.shape = (whole("channels", channels, 1), whole("height", height, 1), whole("width", width, 1))
        self.colours = min(channels, 3)
        # The filters are sized in pixels, so every image is brought to about the same size.
        self.sides = tuple(min(max(side, SMALLEST_SIDE), LARGEST_SIDE) for side in (height, width))

    def describe(self, images: Tensor) -> Tensor:
        """Features of images that have `colours` channels and the size `sides`. Never all zero."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        if tuple(images.shape[1:]) != self.shape:
            raise RiskcertError(
                f"These features are for images of shape {self.shape}, not {tuple(images.shape[1:])}. "
                "Give images with the same channels, height and width."
            )
        features = images.new_empty(len(images), self.dimension)
        step = ROWS_IN_CACHE if images.is_cpu else 32 * ROWS_IN_CACHE
        for start in range(0, len(images), step):
            part = self._resized(images[start : start + step])
            features[start : start + step] = functional.normalize(self.describe(part))
        return features

    def _resized(self, images: Tensor) -> Tensor:
        if images.shape[1] > self.colours:
            images = torch.stack(
                [part.mean(dim=1) for part in images.tensor_split(self.colours, dim=1)], dim=1
            )
        if images.shape[2:] != self.sides:
            images = functional.interpolate(images, self.sides, mode="bilinear", antialias=True)
        return images.clamp(0, 1)


def gaussian_pooling(side: int, cells: int, spread: float) -> Tensor:
    """The `(cells, side)` matrix of averages about evenly spaced centres. `spread` is in cells."""
    offsets = (torch.arange(side) + 0.5) * cells / side - (torch.arange(cells)[:, None] + 0.5)
    # Far tails are cut, because subnormal numbers make products very slow.
    weights = torch.exp(-0.5 * (offsets / spread) ** 2) * (offsets.abs() < 4 * spread)
    return weights / weights.sum(dim=1, keepdim=True)
