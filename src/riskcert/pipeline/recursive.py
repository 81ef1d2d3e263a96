"""Recursive PAC-Bayes: each posterior is the next one's prior, and the bound passes down the chain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from riskcert.arguments import Probability, exact_share, whole
from riskcert.bounds.rules.recursive import MOST_STAGES, Recursive, Stage
from riskcert.certificate.issuing import make_claim
from riskcert.errors import RiskcertError
from riskcert.neural.case import Case, Run
from riskcert.neural.devices import Device
from riskcert.neural.distribution import Distribution
from riskcert.neural.families.gaussian import Gaussian
from riskcert.neural.gibbs import sampled_losses
from riskcert.neural.rows import Rows
from riskcert.neural.training.posterior import train
from riskcert.pipeline.data_free import first_scale
from riskcert.pipeline.self_certify import Result, starting_point
from riskcert.streams import Purpose, child_seed, stream

_CHUNKED = "Each distribution but the last was fitted on its own and earlier chunks alone."


def certify_recursive(
    model: nn.Module,
    data: Any,
    *,
    stages: int = 4,
    gamma: float = 0.5,
    scale: Any = None,
    delta: Probability = 0.05,
    pretrained: bool = False,
    keep: str | Sequence[str] = (),
    epochs: int | None = None,
    draws: int = 200_000,
    sampling_share: Probability = 0.1,
    seed: int | None = None,
    device: Device = None,
) -> Result:
    """Bound the error rate with chunks that double in size, so that the last is half of the rows.

    `scale` is the first prior's, as in `Gaussian`. `draws` is for each stage.
    """
    share, run = exact_share("delta", delta), Run.of(seed, device, None, draws, sampling_share)
    stages, gamma = whole("stages", stages, 1, MOST_STAGES), float(exact_share("gamma", gamma))
    rows = Rows.of(data)
    if len(rows) < 2 ** (stages - 1):
        raise RiskcertError(f"{stages} stages need at least {2 ** (stages - 1):,} rows. Ask for fewer.")
    network, history = starting_point(model, rows, pretrained, run.seed, keep)
    if scale is None:
        scale = {name: first_scale(network.parameters[name]) for name in network.trainable}
    posterior: Distribution = Gaussian(network.module, scale)
    posterior.history = replace(history, checked=(*history.checked, _CHUNKED))
    order = rows.units.split(run.seed, 0)[1]
    ends = [len(rows) >> (stages - stage) for stage in range(1, stages + 1)]
    facts = []
    for stage, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        prior, judged = posterior, rows.subset(order[start:])
        stage_seed = child_seed(run.seed, Purpose.STAGE, stage)
        chunk = rows.subset(order[start:end])
        # Later chunks bound this stage too, so KL is cheaper than the chunk's own size suggests.
        posterior = train(prior, chunk, share, stage_seed, run.device, epochs, m=len(judged)).posterior
        counts = _counts(posterior, prior if stage else None, judged, draws, stage_seed, run)
        facts.append(Stage(len(judged), posterior.kl(prior), draws, counts))
    step = Recursive(delta=share, stages=facts, gamma=gamma, sampling_share=run.sampling_share)
    case = Case(posterior, prior, judged, rows.record(run.seed, start), {"training": run.seed})
    return Result(
        case.issue([make_claim([step])], share, {"sampling": run.seed}), case, replace(run, draws=None)
    )


def _counts(
    posterior: Distribution, prior: Distribution | None, rows: Rows, draws: int, seed: int, run: Run
) -> list[int]:
    """How often the excess loss `ℓ(h) − γ ℓ(h')` reaches 0, `1 − γ` and 1, with fresh `h` and `h'`."""
    index = rows.units.pick(stream(seed, Purpose.MEMBER_ROWS), draws)

    def errs(distribution: Distribution, number: int) -> np.ndarray:
        own = child_seed(seed, Purpose.SAMPLING, number)
        return (
            sampled_losses(distribution, rows, index, seed=own, purpose=Purpose.SAMPLING, device=run.device)
            > 0
        )

    now = errs(posterior, 0)
    if prior is None:
        return [int(now.sum())]
    before = errs(prior, 1)
    return [int((now | ~before).sum()), int(now.sum()), int((now & ~before).sum())]
