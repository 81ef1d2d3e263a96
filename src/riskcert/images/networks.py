"""The default convolutional network for a learnt prior."""

import math

from torch import nn

WIDTHS = (40, 80, 160)
LARGEST_SIDE = 40
"""The first layer strides over larger images, so the cost of a row hardly grows with their size."""


def conv_network(channels: int, height: int, width: int, classes: int) -> nn.Sequential:
    """Three stages of two convolutions and a linear head, for `(N, channels, height, width)` in [0, 1].

    Each stage pools straight after its first convolution, so the rest runs on a quarter of the pixels.
    """
    stride = _first_strides(height, width)
    sides = [math.ceil(height / stride[0]), math.ceil(width / stride[1])]
    layers: list[nn.Module] = []
    for stage, wide in enumerate(WIDTHS):
        step = stride if stage == 0 else (1, 1)
        kernel, padding = (2 * step[0] + 1, 2 * step[1] + 1), step
        layers.append(nn.Conv2d(channels, wide, kernel, step, padding, bias=False))
        # Small images keep their pixels until the later stages.
        down, across = (2 if side >= 20 / 2**stage else 1 for side in sides)
        if down * across > 1:
            layers.append(nn.MaxPool2d((down, across), ceil_mode=True))
            sides = [math.ceil(sides[0] / down), math.ceil(sides[1] / across)]
        layers += [nn.BatchNorm2d(wide), nn.ReLU(inplace=True)]
        layers += [
            nn.Conv2d(wide, wide, 3, padding=1, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU(inplace=True),
        ]
        channels = wide
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def _first_strides(height: int, width: int) -> tuple[int, int]:
    return math.ceil(height / LARGEST_SIDE), math.ceil(width / LARGEST_SIDE)
