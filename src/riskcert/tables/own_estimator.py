"""Fitting the user's own estimator, pipeline or search as the prior's learner."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from riskcert.errors import RiskcertError
from riskcert.tables.estimator_scorer import EstimatorScorer
from riskcert.tables.fitting.task import folds
from riskcert.tables.object_graph import reachable
from riskcert.tables.scorers import OutOfFold, Table, take

_FOLDS = 3  # the estimator may be a long search
_PROBED_ROWS = 8


def fit_own_estimator(
    estimator: Any,
    frame: Table,
    targets: np.ndarray,
    labels: np.ndarray | None,
    seed: int,
    groups: np.ndarray | None = None,
    report: Callable[[float], None] = lambda fraction: None,
) -> tuple[EstimatorScorer, OutOfFold]:
    """``targets`` index the sorted ``labels``, or are numbers if that is None.

    The estimator sees the labels themselves, since its class weights or its scoring may name them.
    """
    rng, classes = np.random.default_rng(seed), None if labels is None else len(labels)
    template = unfitted_copy(estimator, rng)
    columns = None
    if isinstance(frame, pd.DataFrame):
        columns = tuple(name if isinstance(name, int) else str(name) for name in frame.columns.tolist())
        frame = frame.set_axis(columns, axis=1)

    def fit(rows: np.ndarray) -> EstimatorScorer:
        model = clone(template)
        model.fit(take(frame, rows), targets[rows] if labels is None else labels[targets[rows]])
        if labels is None:
            return EstimatorScorer(model, columns, (), None)
        seen = np.unique(targets[rows])
        if not np.array_equal(getattr(model, "classes_", ()), labels[seen]):
            raise RiskcertError(
                f"{type(model).__name__} doesn't list the sorted labels in classes_. Pass a classifier."
            )
        return EstimatorScorer(model, columns, tuple(seen.tolist()), classes)

    try:
        scorer = fit(np.arange(len(targets)))
    except ValueError as error:
        name = type(estimator).__name__
        raise RiskcertError(f"{name} failed on the prior's {len(targets):,} row(s): {error}") from error
    probes = np.arange(min(len(targets), _PROBED_ROWS))
    together = scorer.scores(take(frame, probes))
    alone = np.concatenate([scorer.scores(take(frame, row)) for row in probes[:, None]])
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
            scores[held], scored[held] = fit(train).scores(take(frame, held)), True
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
