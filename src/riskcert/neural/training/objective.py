"""Smooth stand-ins for each loss, when a row's scores are independent normals."""

import functools

import numpy as np
import torch
from torch import Tensor

from riskcert.losses import NO_CLASS, ClippedAbsolute, CostMatrix, Loss, OffBy, TopK

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_RIVALS = 3


def smooth_loss(loss: Loss, mean: Tensor, variance: Tensor, targets: Tensor) -> Tensor:
    """The mean over rows, in [0, 1]."""
    deviation = (variance + 1e-30).sqrt().expand_as(mean)
    if loss.regression:
        return _regression(loss, mean[:, 0] - targets.to(mean), deviation[:, 0], targets).mean()
    values = _classification(loss, mean, deviation, targets.clamp(min=0)[:, None])
    return values.masked_fill(targets == NO_CLASS, 1).mean()


@functools.singledispatch
def _classification(loss: Loss, mean: Tensor, deviation: Tensor, targets: Tensor) -> Tensor:
    """`1 − E_z Π Φ((μ_y + s_y z − μ_c) / s_c)` over the closest rivals, by Gauss–Hermite quadrature."""
    rivals = _ranked_rivals(mean, targets, _RIVALS)
    drawn = (
        mean.gather(1, targets).T + deviation.gather(1, targets).T * mean.new_tensor(_NODES)[:, None, None]
    )
    beats = _cdf((drawn - mean.gather(1, rivals).T.contiguous()) / deviation.gather(1, rivals).T.contiguous())
    return 1 - mean.new_tensor(_WEIGHTS / _WEIGHTS.sum()) @ functools.reduce(torch.mul, beats.unbind(1))


@_classification.register
def _(loss: TopK, mean: Tensor, deviation: Tensor, targets: Tensor) -> Tensor:
    rival = _ranked_rivals(mean, targets, loss.k)[:, -1:]
    spread = deviation.gather(1, targets).hypot(deviation.gather(1, rival))
    return _cdf((mean.gather(1, rival) - mean.gather(1, targets)) / spread)[:, 0]


@_classification.register
def _(loss: CostMatrix, mean: Tensor, deviation: Tensor, targets: Tensor) -> Tensor:
    # Gumbel noise of the same variance makes the winner's law a softmax.
    chances = (mean * 1.28 / deviation.mean(1, keepdim=True)).softmax(1)
    return (chances * mean.new_tensor(loss.costs)[targets[:, 0]]).sum(1)


def _regression(loss: Loss, error: Tensor, deviation: Tensor, targets: Tensor) -> Tensor:
    if isinstance(loss, OffBy):
        deviation = deviation + loss.tolerance / 20
        return _cdf((error - loss.tolerance) / deviation) + _cdf((-error - loss.tolerance) / deviation)
    cap = loss.cap if isinstance(loss, ClippedAbsolute) else float(targets.std(correction=0)) + 1e-12
    return ((error.square() + deviation.square() * 2 / torch.pi).sqrt() / cap).clamp(max=1)


def _ranked_rivals(mean: Tensor, targets: Tensor, count: int) -> Tensor:
    return mean.detach().scatter(1, targets, -torch.inf).topk(min(count, mean.shape[1] - 1)).indices


def _cdf(z: Tensor) -> Tensor:
    return torch.special.ndtr(z.clamp(-5, 5))  # Further out are only denormal numbers, which are slow.
