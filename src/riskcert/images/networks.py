"""The default convolutional network for a learnt prior."""

import math

from torch import nn

CONVOLUTIONS = ((16, math.inf), (40, 14), (80, 7), (80, math.inf), (160, 6), (160, math.inf))
"""Each one's channels, and the smallest side that is halved after it."""
LARGEST_SIDE = 40
"""The first layer strides over larger images, so the cost of a row hardly grows with their size."""


def conv_network(channels: int, height: int, width: int, classes: int) -> nn.Sequential:
    """Six convolutions with BatchNorm and a linear head, for `(N, channels, height, width)` in [0, 1]."""
    down, across = math.ceil(height / LARGEST_SIDE), math.ceil(width / LARGEST_SIDE)
    height, width = math.ceil(height / down), math.ceil(width / across)
    layers: list[nn.Module] = []
    for outputs, halved_from in CONVOLUTIONS:
        kernel = (2 * down + 1, 2 * across + 1)
        layers.append(nn.Conv2d(channels, outputs, kernel, (down, across), (down, across), bias=False))
        pool = (2 if height >= halved_from else 1, 2 if width >= halved_from else 1)
        if pool != (1, 1):
            # Pooling first leaves a quarter of the pixels to normalise.
            layers.append(nn.MaxPool2d(pool))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
        channels, height, width, down, across = outputs, height // pool[0], width // pool[1], 1, 1
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
