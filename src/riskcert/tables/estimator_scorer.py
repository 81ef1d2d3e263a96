"""A user's fitted estimator as a scorer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from riskcert.errors import RiskcertError
from riskcert.tables.cells import as_frame
from riskcert.tables.object_graph import reachable
from riskcert.tables.scorers import LOGIT_LIMIT, Table, as_logits
from riskcert.tables.targets import find_column

_VOTE_TO_LOGIT = 4.0


@dataclass(frozen=True)
class EstimatorScorer:
    estimator: Any
    columns: tuple[str | int, ...] | None  # None if it was fitted on an array
    seen: tuple[int, ...]  # the classes that it was fitted on, in increasing order
    classes: int | None
    blend: np.ndarray = field(default_factory=lambda: np.ones(1))

    @property
    def names(self) -> tuple[str, ...]:
        return (type(self.estimator).__name__,)

    def scores(self, frame: Table) -> np.ndarray:
        if len(frame) == 0:
            return np.zeros((0, 1, self.classes or 1), np.float32)
        outputs = self._outputs(self._inputs(frame))
        if not np.isfinite(outputs).all():
            raise RiskcertError(
                f"{self.names[0]} gave a score that is not a number. Check its preprocessing."
            )
        return (as_logits(outputs) if self.classes else outputs)[:, None].astype(np.float32)

    def describe(self) -> str:
        return f"Columns: passed as they are to {self.names[0]}."

    def _inputs(self, frame: Table) -> Table:
        if self.columns is None:
            return np.asarray(frame)
        frame = as_frame(frame)
        return frame[[find_column(frame, str(name)) for name in self.columns]].set_axis(self.columns, axis=1)

    def _outputs(self, inputs: Table) -> np.ndarray:
        model, seen = self.estimator, np.array(self.seen)
        if self.classes is None:
            return np.asarray(model.predict(inputs), np.float64).reshape(len(inputs), 1)
        logits = np.full((len(inputs), self.classes), -LOGIT_LIMIT)
        if hasattr(model, "predict_proba"):
            logits[:, seen] = np.log(np.asarray(model.predict_proba(inputs)) + 1e-4)
        elif hasattr(model, "decision_function") and not _scores_pairs(model) and len(seen) > 1:
            margins = np.asarray(model.decision_function(inputs)).reshape(len(inputs), -1)
            if margins.shape[1] == 1:
                margins = margins * [-0.5, 0.5]
            # The best class sits at 0, so that it beats those never seen whatever the margins' scale.
            logits[:, seen] = 2 * (margins - margins.max(axis=1, keepdims=True))
        else:
            logits[:, seen] = _VOTE_TO_LOGIT * (np.reshape(model.predict(inputs), (-1, 1)) == model.classes_)
        return logits


def _scores_pairs(model: Any) -> bool:
    return any(getattr(part, "decision_function_shape", None) == "ovo" for part in reachable(model))
