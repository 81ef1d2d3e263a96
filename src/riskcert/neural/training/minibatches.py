"""The loop of ordinary training: shuffled batches, and rates that rise briefly and then fall to zero."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from riskcert.errors import RiskcertError
from riskcert.losses import NO_CLASS
from riskcert.neural.devices import ordinary_mode, private_randomness
from riskcert.neural.rows import Rows
from riskcert.streams import Purpose, child_seed

WARM_UP = 0.05
LABEL_SMOOTHING = 0.1


@contextmanager
def training(model: nn.Module, seed: int, device: torch.device) -> Iterator[torch.Generator]:
    """Lend `model` to `device`, and yield a CPU generator for shuffling and augmentation."""
    home = next(model.parameters()).device
    with private_randomness(child_seed(seed, Purpose.PRIOR, 0), device), ordinary_mode():
        try:
            model.to(device)
            yield torch.Generator().manual_seed(child_seed(seed, Purpose.PRIOR, 1))
        finally:
            model.zero_grad()
            model.to(home)
            model.eval()


def train_mode(model: nn.Module) -> None:
    """Like `model.train()`, except that frozen layers keep their running statistics."""
    for module in model.modules():
        own = [parameter.requires_grad for parameter in module.parameters(recurse=False)]
        module.training = any(own) or not own


def shuffled_batches(count: int, size: int, generator: torch.Generator) -> list[np.ndarray]:
    """One epoch in nearly equal batches, since BatchNorm fails on a last batch of one row."""
    return np.array_split(torch.randperm(count, generator=generator).numpy(), max(1, count // size))


def criterion_for(rows: Rows) -> Callable[[Tensor, np.ndarray], Tensor]:
    """The training loss of scores against targets."""
    deviations = np.abs(rows.targets - np.median(rows.targets))
    spread = float(np.median(deviations) or deviations.mean() or 1)

    def huber(scores: Tensor, targets: np.ndarray) -> Tensor:
        wanted = torch.tensor(targets, dtype=scores.dtype, device=scores.device)
        return functional.smooth_l1_loss(scores[:, 0] / spread, wanted / spread, beta=0.1)

    def cross_entropy(scores: Tensor, targets: np.ndarray) -> Tensor:
        wanted = torch.tensor(targets, dtype=torch.int64, device=scores.device)
        # A sum, because the mean over a batch with no known label is NaN.
        return functional.cross_entropy(
            scores.float(), wanted, ignore_index=NO_CLASS, reduction="sum", label_smoothing=LABEL_SMOOTHING
        ) / len(wanted)

    return huber if rows.loss.regression else cross_entropy


def backward(loss: Tensor) -> None:
    try:
        loss.backward()
    except RuntimeError as error:
        raise RiskcertError(
            f"The model can't be trained: {error}"[:300]
            + "\nIts scores must be differentiable in its weights."
        ) from error


class Descent:
    """Steps optimisers along the schedule. Each group's first rate is its peak."""

    def __init__(self, optimisers: Sequence[torch.optim.Optimizer], largest_norm: float | None = None):
        self._optimisers = optimisers
        self._peaks = [(group, group["lr"]) for each in optimisers for group in each.param_groups]
        self._parameters = [parameter for group, _ in self._peaks for parameter in group["params"]]
        self._largest_norm = largest_norm

    def step(self, loss: Tensor, done: float) -> None:
        """`done` is the share of training that lies before the middle of this step."""
        if not torch.isfinite(loss):
            raise RiskcertError(
                "The prior's training loss is not finite. Scale the inputs to about 1, "
                "and check that the model gives finite scores."
            )
        for group, peak in self._peaks:
            group["lr"] = peak * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        backward(loss)
        if self._largest_norm is not None:
            nn.utils.clip_grad_norm_(self._parameters, self._largest_norm)
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
