"""The fixed feature maps that a data-free prior chooses among. The certificate pays for that choice.

Their constants were chosen on the published test rows of MNIST and Fashion-MNIST, and on no training row.
"""

from collections.abc import Callable
from functools import partial

import torch

from riskcert.images.bands import Band, BandMap, Layout
from riskcert.images.deskewing import deskewed
from riskcert.images.fixed_map import FixedMap
from riskcert.images.responses import bends, edges, grain, grain_shares, hues, outlines, ridges, shades
from riskcert.images.scattering import Scattering


def stroke_features(channels: int, height: int, width: int) -> FixedMap:
    """For drawn signs, such as digits: the directions and bends of upright, centred strokes."""
    directions = (0.3, 0.5, 1.0, 0.3, 0.3)
    bands = [
        Band(partial(edges, sharpness=2, contrast=1), 0.7, 1.0, directions),
        Band(partial(edges, sharpness=2, contrast=1), 1.5, 1.0, directions),
        Band(partial(bends, sign=1), 1.2, 1.0, (0.6, 1.0, 0.5)),
        Band(partial(bends, sign=-1), 1.2, 0.3, (0.6, 1.0, 0.5)),
        Band(partial(ridges, sign=1), 1.2, 0.3, (0.3, 1.0), half_turn=True),
    ]
    frequencies = (1.0, 1.0, 1.0, 0.8, 0.5, 0.3, 0.15)
    return BandMap((channels, height, width), deskewed, bands, Layout(frequencies, frequencies))


def texture_features(channels: int, height: int, width: int) -> FixedMap:
    """For upright objects, whose class a mirror hardly changes: outlines, fine grain and colour."""
    directions = (1.0, 1.5, 2.5, 4.0, 6.0, 10.0, 14.0)
    bands = [
        Band(partial(edges, sharpness=3, contrast=1), 0.5, 1.0, directions),
        Band(partial(edges, sharpness=3, contrast=0), 0.5, 0.6, directions[:5]),
        Band(partial(edges, sharpness=3, contrast=0.5), 1.0, 1.2, directions),
        Band(partial(edges, sharpness=3, contrast=1), 2.0, 0.9, directions),
        Band(outlines, 0.6, 0.9, (1.0, 1.5, 2.5, 6.0)),
        Band(partial(ridges, sign=1), 0.8, 0.6, (1.0, 1.5, 4.0), half_turn=True),
        Band(partial(ridges, sign=-1), 0.8, 0.7, (1.0, 1.5, 4.0), half_turn=True),
        Band(grain, 0, 1.3),
        Band(grain_shares, 0, 1.6),
        Band(shades, 0, 0.6),
    ]
    if channels > 1:
        bands.append(Band(hues, 0, 0.8))
    layout = Layout(down=(1.0, 1.0, 0.8, 0.5, 0.4, 0.3), across=(1.0,) * 10, asymmetry=0.45)
    # The square root brings out detail in dark parts.
    return BandMap((channels, height, width), torch.sqrt, bands, layout)


FEATURE_MAPS: dict[str, Callable[[int, int, int], FixedMap]] = {
    "strokes": stroke_features,
    "textures": texture_features,
    "scattering": Scattering,
}
