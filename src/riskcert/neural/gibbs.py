"""The empirical Gibbs error of a distribution over a model's weights, bounded by sampling."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from riskcert.arguments import Probability, exact_share
from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.losses import LossLike
from riskcert.neural.attributes import describe
from riskcert.neural.checks import require_sound_behaviour
from riskcert.neural.devices import CPU, Device, full_precision, resolve_device
from riskcert.neural.distribution import Distribution, require_distribution
from riskcert.neural.fast.padding import without_padding
from riskcert.neural.fast.placed import Placed
from riskcert.neural.fast.sampler import NetworkSampler
from riskcert.neural.rows import Rows
from riskcert.neural.tail import on_features
from riskcert.outputs import PathLike
from riskcert.sampling.checkpoints import Checkpoint, checkpoint_seed
from riskcert.sampling.chunks import losses_of_pairs
from riskcert.sampling.plans import MOST_CHUNK_DRAWS, Request
from riskcert.sampling.runs import Samplers, sample
from riskcert.sampling.sampler import Sampler
from riskcert.sampling.workers import require_client
from riskcert.streams import Purpose, child_seed, stream

__all__ = ["GibbsError", "checkpoint_seed", "gibbs_error", "sample_gibbs", "sampled_losses"]

# Far from the indices that callers use for other streams of the same purpose.
_COUNTS, _LISTED = 2**40, 2**40 + 1


@dataclass(frozen=True)
class GibbsError:
    """With probability `1 − step.delta`, the posterior's mean loss on these rows is at most `upper`."""

    mean: float
    upper: float
    draws: int
    seed: int
    step: Pairs | Blocks


def gibbs_error(
    posterior: Distribution,
    data: Any,
    *,
    delta: Probability = 0.005,
    tolerance: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    loss: LossLike = None,
    groups: Any = None,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
    plan: Pairs | Blocks | None = None,
) -> GibbsError:
    """Bound the posterior's mean loss on the rows of `data`. This says nothing about other rows.

    `tolerance` is the slack wanted between `mean` and `upper`. `draws` is exactly that many hypotheses, each
    on one random row. `plan` is an earlier result's `step`, to run again.
    """
    require_distribution("posterior", posterior)
    request = Request(exact_share("delta", delta), {}, draws, tolerance, plan)
    rows = Rows.of(data, loss, groups)
    require_sound_behaviour(posterior.network, Placed(posterior, CPU).trial_weights, rows)
    seed = checkpoint_seed(checkpoint, seed)
    step = _sample(request, posterior, rows, seed, Purpose.SAMPLING, device, client, checkpoint)
    proved = step.apply(None)
    return GibbsError(proved.observed, proved.empirical, step.draws, seed, step)


def sample_gibbs(
    posterior: Distribution,
    rows: Rows,
    *,
    delta: Fraction,
    seed: int,
    draws: int | None = None,
    tolerance: float | None = None,
    choices: Mapping[str, int] | None = None,
    purpose: Purpose = Purpose.SAMPLING,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
    plan: Pairs | Blocks | None = None,
) -> Pairs | Blocks:
    """Step 1 of a certificate. The caller has checked the model with `require_sound_behaviour`."""
    request = Request(delta, dict(choices or {}), draws, tolerance, plan)
    return _sample(request, posterior, rows, seed, purpose, device, client, checkpoint)


def sampled_losses(
    posterior: Distribution,
    rows: Rows,
    index: np.ndarray,
    *,
    seed: int,
    purpose: Purpose,
    device: Device = None,
) -> np.ndarray:
    """The loss of a fresh hypothesis on each listed row, in whole numbers of `1 / rows.loss.levels`."""
    sampler = _samplers(posterior, rows, resolve_device(device))(len(index))
    rng, order = stream(seed, purpose, _LISTED), np.argsort(index, kind="stable")
    losses = np.empty(len(index), np.int64)
    for start in range(0, len(index), MOST_CHUNK_DRAWS):
        places = order[start : start + MOST_CHUNK_DRAWS]
        losses[places] = losses_of_pairs(sampler, index[places], rng)
    return losses


def _sample(
    request: Request,
    posterior: Distribution,
    rows: Rows,
    seed: int,
    purpose: Purpose,
    device: Device,
    client: Any,
    checkpoint: PathLike | None,
) -> Pairs | Blocks:
    require_client(client)
    samplers, seed = (
        _samplers(posterior, rows, resolve_device(device)),
        child_seed(seed, purpose, _COUNTS, 64),
    )
    saved = None if checkpoint is None else Checkpoint(checkpoint, seed, _digests(request, posterior, rows))
    return sample(request, samplers, seed, client, saved)


def _samplers(posterior: Distribution, rows: Rows, device: torch.device) -> Samplers:
    """A run that meets much of the data keeps what a frozen body makes of every row."""
    many = (len(rows) + 1) // 2

    @functools.cache
    def built(keeping: bool) -> Sampler:
        tail, features = on_features(posterior, rows, device, only_if_kept=not keeping)
        # A plan of fewer draws would be replayed without the features, and on other noise.
        return without_padding(
            NetworkSampler(Placed(tail, device), features, 1 if features is rows else many)
        )

    return lambda draws: built(draws >= many)


def _digests(request: Request, posterior: Distribution, rows: Rows) -> dict[str, str]:
    # Code has no digest, so the model's and the loss's are known by what they do.
    probe = np.linspace(0, len(rows) - 1, min(len(rows), 64)).astype(int)
    with full_precision(CPU):
        losses = rows.loss.of_scores(
            posterior.network.run(posterior.means, rows.batch(probe)).numpy(), rows.targets[probe]
        )
    kinds = {name: posterior.factors[name].kind for name in sorted(posterior.factors)}
    facts = {
        "posterior": (posterior.digest(), kinds, describe(posterior.network.module)),
        "data": rows.digest(),
        "model or loss": (rows.loss.name, rows.loss.settings(), losses.tolist()),
        "delta, draws or tolerance": request,
    }
    return {what: hashlib.sha256(repr(fact).encode()).hexdigest() for what, fact in facts.items()}
