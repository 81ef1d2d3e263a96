"""The user's own estimator, pipeline or search as the prior's learner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from riskcert.errors import RiskcertError
from riskcert.tables.cells import as_frame
from riskcert.tables.fitting.task import folds, placement
from riskcert.tables.object_graph import reachable
from riskcert.tables.scorers import LOGIT_LIMIT, OutOfFold, Table, as_logits
from riskcert.tables.targets import find_column

_FOLDS = 3  # the estimator may be a long search
_VOTE_TO_LOGIT = 4.0
_PROBED_ROWS = 8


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
                margins = margins @ placement(np.arange(2), 2)[0]
            # The best class sits at 0, so that it beats those never seen whatever the margins' scale.
            logits[:, seen] = 2 * (margins - margins.max(axis=1, keepdims=True))
        else:
            logits[:, seen] = _VOTE_TO_LOGIT * (np.reshape(model.predict(inputs), (-1, 1)) == seen)
        return logits


def _scores_pairs(model: Any) -> bool:
    return any(getattr(part, "decision_function_shape", None) == "ovo" for part in reachable(model))


def fit_own_estimator(
    estimator: Any,
    frame: Table,
    targets: np.ndarray,
    classes: int | None,
    groups: np.ndarray | None,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[EstimatorScorer, OutOfFold]:
    template = unfitted_copy(estimator, rng)
    columns = None
    if isinstance(frame, pd.DataFrame):
        columns = tuple(name if isinstance(name, int) else str(name) for name in frame.columns.tolist())
        frame = frame.set_axis(columns, axis=1)

    def take(rows: np.ndarray) -> Table:
        return frame.iloc[rows] if isinstance(frame, pd.DataFrame) else frame[rows]

    def fit(rows: np.ndarray) -> EstimatorScorer:
        model = clone(template)
        model.fit(take(rows), targets[rows])
        return EstimatorScorer(
            model, columns, tuple(np.unique(targets[rows]).tolist()) if classes else (), classes
        )

    scorer = fit(np.arange(len(targets)))
    probes = np.arange(min(len(targets), _PROBED_ROWS))
    together = scorer.scores(take(probes))
    alone = np.concatenate([scorer.scores(take(row)) for row in probes[:, None]])
    if not np.allclose(together, alone, rtol=1e-3, atol=1e-2):
        raise RiskcertError(
            f"{scorer.names[0]} scores a row differently alone and in a batch, so it is not one fixed "
            "predictor. Remove the step that is random or that uses a batch's statistics when predicting."
        )

    splits = folds(len(targets), classes or 1, groups, rng, _FOLDS)
    scores = np.zeros((len(targets), 1, classes or 1), np.float32)
    scored = np.zeros(len(targets), bool)
    for done, (train, held) in enumerate(splits):
        report((done + 1) / (len(splits) + 1))
        try:
            scores[held], scored[held] = fit(train).scores(take(held)), True
        except ValueError:
            continue  # it fitted on all rows, so this fold is too small or lacks a class or a category
    report(1.0)
    return scorer, OutOfFold(scores[scored], np.flatnonzero(scored))


def unfitted_copy(estimator: Any, rng: np.random.Generator) -> Any:
    """A clone that has seen no rows and leaves NumPy's global generator alone."""
    try:
        copy = clone(estimator)
    except TypeError as error:
        raise RiskcertError(f"estimator= takes an unfitted scikit-learn estimator: {error}") from error
    for part in reachable(copy):
        if _keeps_its_fit(part):
            raise RiskcertError(
                f"The estimator holds a {type(part).__name__} that stays fitted when cloned, and it may have "
                "seen the rows to be certified. Pass it unfitted, or use `holdout` with unseen rows."
            )
        if getattr(part, "random_state", 0) is None and hasattr(part, "__dict__"):
            vars(part)["random_state"] = int(rng.integers(2**31))
    return copy


def _keeps_its_fit(part: Any) -> bool:
    if isinstance(part, FrozenEstimator):
        return True
    if not hasattr(part, "get_params") or isinstance(part, type):
        return False
    state = getattr(part, "__dict__", {})
    prefit = state.get("prefit") is True or (isinstance(state.get("cv"), str) and state["cv"] == "prefit")
    return prefit or any(name.endswith("_") and not name.startswith("_") for name in state)
