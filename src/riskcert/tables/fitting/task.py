"""What every learner is given, and the folds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from riskcert.tables.schema import Features

Split = tuple[np.ndarray, np.ndarray]  # rows to train on, rows held out

_FOLDS = 5
_ABSENT = -8.0  # the logit of a class that a fold never saw


@dataclass(frozen=True)
class Task:
    """Rows in random order, so that any leading part is a fair sample."""

    features: Features
    targets: np.ndarray  # class indices, or a standardised target
    classes: int | None
    seed: int

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: np.ndarray | slice) -> Task:
        return Task(self.features[rows], self.targets[rows], self.classes, self.seed)

    @property
    def outputs(self) -> int:
        return self.classes or 1

    @property
    def goals(self) -> np.ndarray:
        """(rows, outputs): what least squares aims at."""
        goals = self.targets[:, None] == np.arange(self.classes) if self.classes else self.targets[:, None]
        return goals.astype(np.float32)

    def loss(self, outputs: np.ndarray) -> float:
        if self.classes is None:
            return float(np.mean((outputs[:, 0] - self.targets) ** 2))
        return float(-log_softmax(outputs, axis=1)[np.arange(len(self)), self.targets].mean())


def placement(seen: np.ndarray | None, classes: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and bias that turn a scikit-learn decision function into one logit for every class."""
    if seen is None or classes is None:
        return np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    matrix = (seen[:, None] == np.arange(classes)).astype(np.float32)
    bias = _ABSENT * (1 - matrix.sum(axis=0))
    return ((matrix[1:] - matrix[:1]) / 2 if len(seen) == 2 else matrix), bias


def folds(
    rows: int, outputs: int, groups: np.ndarray | None, rng: np.random.Generator, count: int = _FOLDS
) -> list[Split]:
    """Splits that keep each group whole: cross-validation, or one split where that gives rows enough."""
    units = np.arange(rows) if groups is None else pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    large = rows > 40_000 or rows * outputs > 2_000_000
    count = max(10, rows // 30_000) if large else count
    fold = rng.permutation(units.max() + 1)[units] % count
    order = rng.permutation(rows)
    splits = [(order[fold[order] != at], order[fold[order] == at]) for at in range(1 if large else count)]
    return [(train, held) for train, held in splits if train.size and held.size]
