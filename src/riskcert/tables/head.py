"""The small model whose weights are made Gaussian: it combines the learners' scores."""

import numpy as np
import torch
from torch import nn

from riskcert.losses import CostMatrix, Loss
from riskcert.tables.scorers import Scorer

_REACH = 8.0  # the prior's scale is capped for ordinary weights, which are smaller than these
_NEVER = -1e6
_COST_TO_LOGIT = 8.0


class Head(nn.Module):
    """Maps (rows, learners, outputs) to a weighted sum plus a bias. It starts as the plain blend.

    The weights are held as logarithms. Otherwise a rare draw turns one negative, and errs on most rows.
    """

    blend: torch.Tensor

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.register_buffer("blend", torch.tensor(scorer.blend, dtype=torch.float32))
        self.log_gain = nn.Parameter(torch.zeros(len(scorer.blend)))
        self.bias = nn.Parameter(torch.zeros(scorer.classes or 1))

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return (self.blend * (_REACH * self.log_gain).exp()) @ scores + _REACH * self.bias


class ValueHead(Head):
    """Works in the target's standard deviations, so that one prior scale suits every weight."""

    def __init__(self, scorer: Scorer, centre: float, spread: float) -> None:
        super().__init__(scorer)
        self.centre, self.spread = centre, spread

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return self.centre + self.spread * super().forward((scores - self.centre) / self.spread)


class CostHead(Head):
    """The class with the least expected cost scores highest."""

    costs: torch.Tensor

    def __init__(self, scorer: Scorer, costs: CostMatrix) -> None:
        super().__init__(scorer)
        self.register_buffer("costs", torch.tensor(np.asarray(costs.costs), dtype=torch.float32))

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return -_COST_TO_LOGIT * super().forward(scores).softmax(dim=-1) @ self.costs


class OnlyClassHead(Head):
    """For a prior that saw one class. A classifier needs two scores, so it adds one that never wins."""

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(super().forward(scores), (0, 1), value=_NEVER)


def build_head(scorer: Scorer, loss: Loss, centre: float, spread: float) -> Head:
    if scorer.classes is None:
        return ValueHead(scorer, centre, spread)
    if scorer.classes == 1:
        return OnlyClassHead(scorer)
    return CostHead(scorer, loss) if isinstance(loss, CostMatrix) else Head(scorer)
