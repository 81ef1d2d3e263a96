"""A wavelet scattering transform (Bruna and Mallat 2013) with two scales and eight angles."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from riskcert.images.fixed_map import FixedMap, gaussian_pooling

SIDE = 32
ANGLES = 8
CELLS = 7
POOLING_SPREAD = 0.45
FLOOR = 1e-5
WAVELET_WEIGHT = 2.0
"""Against the blurred colours, which would otherwise take most of a row's length."""


class Scattering(FixedMap):
    """Square roots of the blurred colours and of the brightness's first- and second-order coefficients."""

    fine: Tensor
    coarse: Tensor
    low: Tensor
    pool: Tensor
    half_pool: Tensor

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__(channels, height, width)
        self.sides = (SIDE - 4, SIDE - 4)
        self.dimension = (self.colours + 2 * ANGLES + ANGLES**2) * CELLS**2
        self.reset_parameters()

    def filters(self) -> dict[str, Tensor]:
        # The coarse wavelets keep the lower half of the frequencies, so they run on a grid half as fine.
        low = torch.cat([torch.arange(SIDE // 4), torch.arange(SIDE - SIDE // 4, SIDE)])
        return {
            "fine": morlet_spectra(1),
            "coarse": morlet_spectra(2)[:, low][:, :, low] / 4,
            "low": low,
            "pool": gaussian_pooling(SIDE, CELLS, POOLING_SPREAD),
            "half_pool": gaussian_pooling(SIDE // 2, CELLS, POOLING_SPREAD),
        }

    def describe(self, images: Tensor) -> Tensor:
        images = functional.pad(images, (2, 2, 2, 2), mode="replicate")
        spectrum = torch.fft.fft2(images.mean(dim=1, keepdim=True))
        fine = _modulus(spectrum * self.fine)
        sources = torch.cat([spectrum, torch.fft.fft2(fine)], dim=1)[:, :, self.low][..., self.low]
        coarse = _modulus(sources[:, :, None] * self.coarse).flatten(1, 2)
        pooled = [
            self.pool @ (images @ self.pool.T) / WAVELET_WEIGHT**2,
            self.pool @ (fine @ self.pool.T),
            self.half_pool @ (coarse @ self.half_pool.T),
        ]
        return (torch.cat(pooled, dim=1).flatten(1) + FLOOR).sqrt()


def morlet_spectra(size: float) -> Tensor:
    """`(ANGLES, SIDE, SIDE)`: the Fourier transforms, which are real, of zero-mean Morlet wavelets."""
    x = torch.fft.fftfreq(SIDE) * SIDE / size
    angles = torch.arange(ANGLES)[:, None, None] * (math.pi / ANGLES)
    along = x * angles.cos() + x[:, None] * angles.sin()
    aside = x[:, None] * angles.cos() - x * angles.sin()
    envelope = torch.softmax(-(along**2 + (aside / 2) ** 2).flatten(1) / (2 * 0.8**2), dim=1).view_as(along)
    wave = torch.exp(0.75j * math.pi * along)
    return torch.fft.fft2(envelope * (wave - (envelope * wave).sum(dim=(1, 2), keepdim=True))).real


def _modulus(spectra: Tensor) -> Tensor:
    values = torch.fft.ifft2(spectra)
    # Several times faster than abs(), which guards against overflow.
    return (values.real**2 + values.imag**2).sqrt()
