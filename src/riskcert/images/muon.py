"""Muon (Jordan et al. 2024) for convolutions: momentum whose singular values are all brought near 1.

`torch.optim.Muon` takes only matrices, and computes in bfloat16, which most CPUs emulate slowly.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.85
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class FilterMuon(torch.optim.Optimizer):
    """For filters that feed BatchNorm. Their size means nothing there, so it is held fixed."""

    def __init__(self, filters: Iterable[Tensor], lr: float) -> None:
        super().__init__(filters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(MOMENTUM).add_(weight.grad)
                direction = _orthogonalised(weight.grad.add(velocity, alpha=MOMENTUM).flatten(1))
                weight.mul_(math.sqrt(len(weight)) / weight.norm())
                weight.sub_(direction.view(weight.shape), alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, cubic * gram + quintic * gram @ gram, matrix, beta=linear)
    return matrix
