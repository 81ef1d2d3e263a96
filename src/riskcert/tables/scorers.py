"""What the learners leave behind: a fixed function from a row to each learner's scores."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from riskcert.tables.cells import as_frame
from riskcert.tables.models import Forest, Model
from riskcert.tables.schema import Features, Schema

type Table = pd.DataFrame | np.ndarray

LOGIT_LIMIT = 20.0
_BLOCK_CELLS = 2**22


class Scorer(Protocol):
    @property
    def classes(self) -> int | None:
        """The number of classes, or None for regression."""

    @property
    def names(self) -> tuple[str, ...]:
        """The learners."""

    @property
    def blend(self) -> np.ndarray:
        """(learners,): the weights whose sum of scores is the best plain predictor."""

    def scores(self, frame: Table) -> np.ndarray:
        """float32 (rows, learners, classes or 1): centred logits, or predictions in the target's units."""

    def describe(self) -> str:
        """One line on how the columns are read, and by which learners."""


class OutOfFold(NamedTuple):
    """Scores for the prior's rows, each from models that were not fitted on that row or its group."""

    scores: np.ndarray  # as Scorer.scores
    rows: np.ndarray  # their positions in the frame: all, unless the table is large


def take(frame: Table, rows: np.ndarray) -> Table:
    return frame.iloc[rows] if isinstance(frame, pd.DataFrame) else frame[rows]


def as_logits(outputs: np.ndarray) -> np.ndarray:
    """Centred, since only differences between classes matter, and limited so that no learner shouts."""
    outputs = np.maximum(outputs - outputs.max(axis=-1, keepdims=True), -LOGIT_LIMIT)
    return outputs - outputs.mean(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Learner:
    """The mean of models of one kind, usually one from each fold."""

    name: str
    models: tuple[Model, ...]

    def scores(self, features: Features, classes: int | None) -> np.ndarray:
        mean = sum((model.predict(features) for model in self.models), np.zeros(1)) / len(self.models)
        if classes is None:
            return mean
        return as_logits(np.log(np.maximum(mean, 0) + 0.01) if isinstance(self.models[0], Forest) else mean)


@dataclass(frozen=True)
class BlendScorer:
    """The default learners over one schema."""

    schema: Schema
    learners: tuple[Learner, ...]
    blend: np.ndarray
    classes: int | None
    target_mean: float = 0.0
    target_deviation: float = 1.0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(learner.name for learner in self.learners)

    def scores(self, frame: Table) -> np.ndarray:
        frame = as_frame(frame)
        scores = np.empty((len(frame), len(self.learners), self.classes or 1), np.float32)
        step = max(1, _BLOCK_CELLS // max(256, self.schema.width, self.classes or 1))
        for start in range(0, len(frame), step):
            features = self.schema.encode(frame.iloc[start : start + step])
            for at, learner in enumerate(self.learners):
                standard = learner.scores(features, self.classes)
                scores[start : start + step, at] = self.target_mean + self.target_deviation * standard
        return scores

    def describe(self) -> str:
        return f"{self.schema.describe()} Learners: {', '.join(self.names)}."
