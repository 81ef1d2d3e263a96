"""The empirical Gibbs error of a distribution over a model's weights, bounded by sampling."""

from fractions import Fraction
from typing import Any

import numpy as np
import torch

from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.neural.devices import CPU, Device, full_precision, private_randomness
from riskcert.neural.distribution import Distribution
from riskcert.neural.rows import Rows
from riskcert.neural.tail import on_features
from riskcert.outputs import PathLike
from riskcert.streams import Purpose, child_seed, resolve_seed, stream


def checkpoint_seed(checkpoint: PathLike | None, seed: int | None) -> int:
    return resolve_seed(seed)


def sampled_losses(
    posterior: Distribution,
    rows: Rows,
    index: np.ndarray,
    *,
    seed: int,
    purpose: Purpose,
    device: Device = None,
) -> np.ndarray:
    posterior, rows = on_features(posterior, rows, CPU)
    factors = {name: factor.to(CPU) for name, factor in posterior.factors.items()}

    def scores(row: dict[str, torch.Tensor]) -> torch.Tensor:
        weights = {n: f.mean + f.offsets(lambda f=f: torch.randn(f.mean.shape)) for n, f in factors.items()}
        return posterior.network.run(weights, {key: value[None] for key, value in row.items()})[0]

    size = max(1, min(4096, 2**22 // sum(f.mean.numel() for f in factors.values())))
    losses = []
    with full_precision(CPU), private_randomness(child_seed(seed, purpose)):
        for start in range(0, len(index), size):
            picked = index[start : start + size]
            drawn = torch.vmap(scores, randomness="different")(rows.batch(picked))
            losses.append(rows.loss.of_scores(drawn.numpy(), rows.targets[picked]))
    return np.concatenate(losses)


def sample_gibbs(
    posterior: Distribution,
    rows: Rows,
    *,
    delta: Fraction,
    seed: int,
    draws: int | None = None,
    tolerance: float | None = None,
    choices: dict[str, int] | None = None,
    purpose: Purpose = Purpose.SAMPLING,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> Pairs | Blocks:
    draws = draws or 5000
    index = rows.units.pick(stream(seed, purpose, 1), draws)
    errors = int(sampled_losses(posterior, rows, index, seed=seed, purpose=purpose).sum())
    return Pairs(delta=delta, choices=choices or {}, errors=errors, draws=draws, levels=rows.loss.levels)
