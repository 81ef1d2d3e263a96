"""The reference: draw every weight, then run the model as it is. It serves any model."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch

from riskcert.neural.families.factor import Factor
from riskcert.neural.fast.kernels import Normals, product
from riskcert.neural.network import Network, Weights
from riskcert.neural.rows import Batch

_WEIGHTS_AT_ONCE = 2**20


def reference_scores(
    network: Network,
    factors: Mapping[str, Factor],
    noise: Normals,
    read: Callable[[np.ndarray], Batch],
    blocks: np.ndarray,
    rows_at_once: int,
) -> torch.Tensor:
    """`(draws, size, classes)`. Each line of `blocks` lists the rows of one fresh hypothesis."""
    scores = []
    for rows, weights in zip(blocks, hypotheses(factors, noise, len(blocks)), strict=True):
        pieces = [rows[start : start + rows_at_once] for start in range(0, len(rows), rows_at_once)]
        scores += [network.run(weights, read(piece)) for piece in pieces]
    return torch.cat(scores).unflatten(0, blocks.shape)


def hypotheses(factors: Mapping[str, Factor], noise: Normals, count: int) -> Iterator[Weights]:
    at_once = min(1024, 1 + _WEIGHTS_AT_ONCE // (1 + sum(f.mean.numel() for f in factors.values())))
    for start in range(0, count, at_once):
        drawn = []
        for factor in factors.values():
            shape = (min(at_once, count - start), *factor.mean.shape)
            normal = functools.partial(noise, shape, factor.mean.dtype)
            drawn.append(factor.offsets(normal, product).add_(factor.mean))
        for weights in zip(*drawn, strict=True):
            yield dict(zip(factors, weights, strict=True))
