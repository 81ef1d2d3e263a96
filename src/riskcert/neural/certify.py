"""Certify a posterior against its prior."""

from typing import Any

from riskcert.arguments import Probability, exact_share
from riskcert.certificate.issuing import make_claim
from riskcert.certificate.records import Certificate
from riskcert.losses import LossLike
from riskcert.neural.case import Case, Run
from riskcert.neural.devices import Device
from riskcert.neural.distribution import Distribution
from riskcert.outputs import PathLike


def certify(
    posterior: Distribution,
    prior: Distribution,
    data: Any,
    *,
    delta: Probability = 0.05,
    tolerance: float | None = None,
    draws: int | None = None,
    sampling_share: Probability = 0.1,
    seed: int | None = None,
    loss: LossLike = None,
    groups: Any = None,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> Certificate:
    """Bound the true error of the randomised model, on rows that the prior never saw.

    `tolerance` is the sampling slack wanted; `draws` is instead an exact number of hypotheses, one row each.
    """
    share = exact_share("delta", delta)
    run = Run.of(seed, device, tolerance, draws, sampling_share, client, checkpoint)
    case = Case.of(posterior, prior, data, loss, groups)
    return case.issue([make_claim(case.posterior_steps(share, run))], share, {"sampling": run.seed})
