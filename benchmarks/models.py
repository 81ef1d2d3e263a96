"""The networks that published certificates use, as plain modules on images of shape (N, 1, 28, 28)."""

import torch
from torch import nn


def mlp(classes: int = 10) -> nn.Module:
    """784-600-600-600-10."""
    hidden = [layer for inputs in (784, 600, 600) for layer in (nn.Linear(inputs, 600), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(600, classes))


def cnn(classes: int = 10) -> nn.Module:
    """The four layers of Pérez-Ortiz et al. 2021."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 12 * 12, 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalised(inputs, outputs, 3, stride), nn.ReLU(), *_normalised(outputs, outputs, 3, 1)
        )
        self.skip = nn.Sequential(*_normalised(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet18(classes: int = 10) -> nn.Module:
    """With the 7×7 stride-2 stem, on images padded to 32×32."""
    layers = [nn.ZeroPad2d(2), *_normalised(1, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in [(64, 64), (64, 128), (128, 256), (256, 512)]:
        layers += [Residual(inputs, outputs, outputs // inputs), Residual(outputs, outputs, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


def _normalised(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]
