"""Random changes to training images, and the choice of those that keep a set's labels."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Distortion = Callable[[Tensor, torch.Generator], Tensor]

SHIFT = 1 / 14
TURN = 0.2
STRETCH = 0.12
BEND = 0.035
KEPT_SKILL = 0.55


def mirror(images: Tensor, generator: torch.Generator) -> Tensor:
    chosen = torch.rand(len(images), 1, 1, 1, generator=generator) < 0.5
    return torch.where(chosen, images.flip(3), images)


def shift(images: Tensor, generator: torch.Generator) -> Tensor:
    """By whole pixels, which keeps textures sharp. The border is repeated."""
    for axis, shape in ((2, (-1, 1, images.shape[2], 1)), (3, (-1, 1, 1, images.shape[3]))):
        side = images.shape[axis]
        reach = int(side * SHIFT)
        moves = torch.randint(-reach, reach + 1, (len(images), 1), generator=generator)
        sources = (torch.arange(side) + moves).clamp(0, side - 1)
        images = images.gather(axis, sources.view(shape).expand_as(images))
    return images


def warp(images: Tensor, generator: torch.Generator) -> Tensor:
    """Turn, stretch, shear, move and bend a little, as handwriting varies."""
    count, _, height, width = images.shape

    def uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(count, *shape, generator=generator) - 1

    turn = TURN * uniform(1, 1) * torch.tensor([[0, -height / width], [width / height, 0]])
    linear = torch.eye(2) + turn + STRETCH * uniform(2, 2)
    affine = torch.cat([linear, 2 * SHIFT * uniform(2, 1)], dim=2)
    bend = functional.interpolate(2 * BEND * uniform(2, 4, 4), (height, width), mode="bilinear")
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False) + bend.permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def erase(images: Tensor, generator: torch.Generator) -> Tensor:
    """Paint a grey box on half of the images."""
    count, _, height, width = images.shape

    def span(side: int) -> Tensor:
        centre, size = torch.rand(2, count, 1, generator=generator)
        return ((torch.arange(side) + 0.5) / side - centre).abs() < 0.1 + 0.15 * size

    chosen, grey = torch.rand(2, count, 1, 1, 1, generator=generator)
    box = span(height)[:, None, :, None] & span(width)[:, None, None, :] & (chosen < 0.5)
    return torch.where(box, grey, images)


def suitable_distortions(images: Tensor, labels: Tensor, generator: torch.Generator) -> list[Distortion]:
    """Those after which an image's nearest neighbour mostly still has its label.

    Classes that survive a mirror are objects, told apart by outline and texture, which a warp would blur.
    The others are signs, such as digits.
    """
    half = len(images) // 2
    if half == 0:
        return []
    known, asked = images[:half], _thumbnails(images[half:])
    chance = float((labels[:half, None] == labels[half:]).float().mean())

    def skill(references: Tensor) -> float:
        nearest = torch.cdist(asked, _thumbnails(references)).argmin(dim=1)
        return float((labels[nearest] == labels[half:]).float().mean()) - chance

    needed = KEPT_SKILL * skill(known)
    if needed <= 0:  # No evidence either way, as with the targets of a regression.
        return []
    if skill(known.flip(3)) < needed:
        return [warp] if skill(warp(known, generator)) >= needed else []
    return [mirror, *(each for each in (shift, erase) if skill(each(known, generator)) >= needed)]


def _thumbnails(images: Tensor) -> Tensor:
    small = functional.adaptive_avg_pool2d(images, (min(images.shape[2], 14), min(images.shape[3], 14)))
    return functional.normalize(small.flatten(1))
