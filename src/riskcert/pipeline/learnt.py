"""A prior around a model that was trained on the prior's rows. Every choice here reads only those rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from riskcert.bounds.kl import kl_upper
from riskcert.certificate.records import DataRecord
from riskcert.neural.distribution import Distribution
from riskcert.neural.families.gaussian import Gaussian, GaussianFactor
from riskcert.neural.network import Network
from riskcert.neural.provenance import History
from riskcert.neural.rows import Rows
from riskcert.neural.scoring import Scorer
from riskcert.neural.tail import without_body
from riskcert.streams import Purpose, stream

_MOST_JUDGED_ROWS = 4096
_DRAWS = 8
_DISTURBANCE = 0.15
"""The prior's noise may change this share of the expected bound, row by row. Most of that cancels."""


def learnt_prior(
    network: Network,
    random: Sequence[str],
    history: History,
    validation: Rows,
    record: DataRecord,
    seed: int,
    device: torch.device,
) -> Distribution:
    """`validation` are prior rows that the network was not fitted on."""
    parameters = network.parameters
    sizes = {name: _typical_size(parameters[name]) for name in random}
    spread, forecast = 2.0**-6, None
    if len(validation):
        rows = validation.subset(np.arange(min(len(validation), _MOST_JUDGED_ROWS)))
        spread, forecast = _widest_harmless_spread(network, sizes, rows, record.m, seed, device)
    factors = {
        name: GaussianFactor(
            parameters[name].detach().contiguous().clone(), torch.tensor(size * spread, dtype=torch.float64)
        )
        for name, size in sizes.items()
    }
    # With few rows behind it, a prior leaves much to learn, and KL is too large to forecast.
    settled = record.prior_units >= record.m / 2
    return Gaussian.assemble(network, factors, replace(history, forecast=forecast if settled else None))


def _widest_harmless_spread(
    network: Network, sizes: dict[str, float], rows: Rows, m: int, seed: int, device: torch.device
) -> tuple[float, float]:
    """A wide prior makes moving cheap, until its own noise costs errors. Also the loss to expect."""
    network, features = without_body(network, sizes, rows, device)
    scorer, means, loss = Scorer(network, features, device), network.parameters, rows.loss

    def losses(weights: dict[str, torch.Tensor]) -> np.ndarray:
        return loss.of_scores(scorer.scores(weights), rows.targets) / loss.levels

    plain = losses({})
    forecast = float((plain.sum() + 0.5) / (len(plain) + 1))
    allowed = _DISTURBANCE * kl_upper(float(plain.mean()), 4 / m)

    def harmless(spread: float) -> bool:
        rng, changes = stream(seed, Purpose.PRIOR, 2), []
        for _ in range(_DRAWS):
            noise = {
                name: torch.from_numpy(rng.standard_normal(means[name].shape, np.float32)) for name in sizes
            }
            drawn = losses(
                {name: means[name] + noise[name] * (size * spread) for name, size in sizes.items()}
            )
            changes.append(np.abs(drawn - plain).mean())
        return float(np.mean(changes)) <= allowed

    low, high = -14.0, 0.0
    for _ in range(5):
        middle = (low + high) / 2
        low, high = (middle, high) if harmless(2**middle) else (low, middle)
    return 2**low, forecast


def _typical_size(parameter: torch.Tensor) -> float:
    fresh = 1 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0.1
    return max(float(parameter.square().mean().sqrt()), fresh / 2)
