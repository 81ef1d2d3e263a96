"""Ordinary training of a prior's mean, with every choice made on the prior's rows."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from riskcert.arguments import whole
from riskcert.errors import RiskcertError
from riskcert.neural.network import call
from riskcert.neural.rows import PLAIN, Rows
from riskcert.neural.training.minibatches import (
    Descent,
    criterion_for,
    shuffled_batches,
    train_mode,
    training,
)
from riskcert.progress import progress

Augment = Callable[[Tensor, torch.Generator], Tensor]

FINE_TUNING_RATE = 1 / 25
FINE_TUNING_EPOCHS = 1 / 8
WEIGHT_DECAY = 0.05
WATCHED_EPOCHS = 0.7
FEWEST_WATCHED_ROWS = 30
MOST_WATCHED_ROWS = 2000


def train_supervised(
    model: nn.Module,
    rows: Rows,
    *,
    seed: int,
    device: torch.device | str,
    epochs: int | None = None,
    augment: Augment | None = None,
    fine_tune: bool = False,
) -> None:
    """Train the parameters that require gradients, in place, and leave `model` in evaluation mode.

    Without `epochs`, the budget follows the number of rows, and is cut if the model overfits.
    `augment(x, generator)` changes a batch's inputs. It gets them on the CPU, like its generator.
    """
    if epochs is not None:
        epochs = whole("epochs", epochs)
    if epochs == 0 or len(rows) < 2 or not any(parameter.requires_grad for parameter in model.parameters()):
        model.eval()
        return
    device = torch.device(device)
    with training(model, seed, device) as generator:
        model.eval()
        with torch.no_grad():
            rows.require_width(call(model, rows.probe(2, device)).shape[1])
        trainer = _Trainer(model, rows, device, generator, augment, fine_tune)
        if epochs is None:
            trainer.train_watched(default_epochs(len(rows), fine_tune))
        else:
            trainer.train(epochs)


def default_epochs(count: int, fine_tune: bool = False) -> int:
    """Small sets get more passes: 114 for 200 rows, 30 for 42,000."""
    return math.ceil(30 * (42_000 / count) ** 0.25 * (FINE_TUNING_EPOCHS if fine_tune else 1))


@dataclass
class _Trainer:
    model: nn.Module
    rows: Rows
    device: torch.device
    generator: torch.Generator
    augment: Augment | None
    fine_tune: bool

    def train(self, epochs: int) -> None:
        for _ in self._epochs([np.arange(len(self.rows))] * epochs):
            pass

    def train_watched(self, epochs: int) -> None:
        """Early stopping that wastes no rows: some are held out at first, and join for the last epochs.

        If their loss has clearly risen by then, start again and stop where it was lowest.
        """
        order = torch.randperm(len(self.rows), generator=self.generator).numpy()
        held, rest = np.split(order, [min(len(order) // 8, MOST_WATCHED_ROWS)])
        watched = int(epochs * WATCHED_EPOCHS)
        if len(held) < FEWEST_WATCHED_ROWS or watched < 2:
            self.train(epochs)
            return
        start = copy.deepcopy(self.model.state_dict())
        losses: list[np.ndarray] = []
        for epoch in self._epochs([rest] * watched + [order] * (epochs - watched)):
            if epoch < watched:
                losses.append(self._losses(held))
            if epoch == watched - 1 and (shorter := _epochs_before_overfitting(np.array(losses))):
                break
        else:
            return
        self.model.load_state_dict(start)
        self.train(shorter)

    def _epochs(self, pools: list[np.ndarray]) -> Iterator[int]:
        """Make one pass over each pool of row numbers, and yield its number afterwards."""
        descent = Descent([self._optimiser()], largest_norm=1.0)
        criterion = criterion_for(self.rows)
        with progress("Training the prior") as report:
            for epoch, pool in enumerate(pools):
                train_mode(self.model)
                batches = shuffled_batches(len(pool), self._batch_size, self.generator)
                for step, positions in enumerate(batches):
                    index = pool[positions]
                    done = (epoch + (step + 0.5) / len(batches)) / len(pools)
                    scores = call(self.model, self._augmented(index))
                    descent.step(criterion(scores, self.rows.targets[index]), done)
                    report(done)
                yield epoch

    @property
    def _batch_size(self) -> int:
        return min(32 if self.fine_tune else 128, max(16, math.isqrt(len(self.rows))))

    def _augmented(self, index: np.ndarray) -> dict[str, Tensor]:
        if self.augment is None:
            return self.rows.batch(index, self.device)
        batch = self.rows.batch(index)
        if PLAIN not in batch:
            raise RiskcertError("augment= needs inputs that are one tensor, but these rows are dicts.")
        changed = self.augment(batch[PLAIN].clone(), self.generator)
        if not isinstance(changed, Tensor) or changed.shape[:1] != index.shape:
            raise RiskcertError("augment(x, generator) must return a tensor with a row for each row of x.")
        return {PLAIN: changed.to(self.device)}

    def _losses(self, index: np.ndarray) -> np.ndarray:
        self.model.eval()
        with torch.no_grad():
            parts = np.array_split(index, math.ceil(len(index) / self._batch_size))
            scores = torch.cat([call(self.model, self.rows.batch(part, self.device)) for part in parts])
        return self.rows.loss.of_scores(scores.float().cpu().numpy(), self.rows.targets[index])

    def _optimiser(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        last_layer = [layer for layer in self.model.modules() if list(layer.parameters(recurse=False))][-1]
        head = set(last_layer.parameters())
        groups = [
            {
                "params": [parameter],
                # A pretrained model's last layer is usually new, so it learns at the full rate.
                "lr": _rate(parameter)
                * (FINE_TUNING_RATE if self.fine_tune and parameter not in head else 1),
                "weight_decay": WEIGHT_DECAY if parameter.ndim > 1 else 0.0,
            }
            for parameter in trained
        ]
        return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def _rate(parameter: Tensor) -> float:
    """Adam moves each weight by about its rate, and weights start at about 1/√(inputs)."""
    return 0.05 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0.01


def _epochs_before_overfitting(losses: np.ndarray) -> int | None:
    """From `losses[epoch, row]`. The last third is averaged, as one epoch's luck must not decide."""
    best = int(losses.mean(axis=1).argmin())
    late = 2 * len(losses) // 3
    rise = losses[late:].mean(axis=0) - losses[best]
    return best + 1 if best < late and rise.mean() > 2 * rise.std() / math.sqrt(len(rise)) else None
