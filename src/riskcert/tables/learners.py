"""Fitting a scorer on the prior's rows: the default blend of learners, or the user's own estimator."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.fitting.blend import fit_blend
from riskcert.tables.fitting.kernel import fit_kernel, tune_kernel
from riskcert.tables.fitting.linear import fit_constant, fit_linear, merge_linear
from riskcert.tables.fitting.network import fit_network
from riskcert.tables.fitting.task import Split, Task, folds
from riskcert.tables.fitting.trees import fit_boosted, fit_forest
from riskcert.tables.models import Linear, Model
from riskcert.tables.own_estimator import fit_own_estimator
from riskcert.tables.prior_rows import choose_prior_rows
from riskcert.tables.schema import Schema
from riskcert.tables.scorers import BlendScorer, Learner, OutOfFold, Scorer, Table

__all__ = ["OutOfFold", "Scorer", "choose_prior_rows", "fit_scorer"]

Fit = Callable[[Task, Task], Model]  # rows to train on, rows to stop on

_MOST_BOOSTED_CLASSES = 40  # boosting grows a tree for each class


def fit_scorer(
    frame: Table,
    targets: np.ndarray,
    classes: int | None,
    seed: int,
    estimator: Any = None,
    groups: np.ndarray | None = None,
    report: Callable[[float], None] = lambda fraction: None,
) -> tuple[Scorer, OutOfFold]:
    """Fit on these rows, which must be the prior's alone. ``frame`` holds only the features.

    ``targets`` are indices below ``classes``, or numbers if that is None. Folds keep ``groups`` whole.
    """
    targets = np.asarray(targets, np.float64 if classes is None else np.intp)
    if not 0 < len(frame) == len(targets):
        raise RiskcertError(
            f"The prior has {len(frame)} rows and {len(targets)} targets. It needs one for each."
        )
    if classes is not None and classes > limits.MAX_CLASSES:
        raise RiskcertError(
            f"The target has {classes:,} classes, and the limit is {limits.MAX_CLASSES:,}. "
            "If it is a quantity, certify it as a regression."
        )
    rng = np.random.default_rng(seed)
    if estimator is not None:
        return fit_own_estimator(estimator, frame, targets, classes, groups, rng, report)
    with warnings.catch_warnings():
        # Budgets are fixed on purpose, and a small fold may have nearly a class for each row.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return _fit_default(frame, targets, classes, groups, rng, report)


def _fit_default(
    frame: Table,
    targets: np.ndarray,
    classes: int | None,
    groups: np.ndarray | None,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[BlendScorer, OutOfFold]:
    schema = Schema.fit(frame)
    mean, deviation = (0.0, 1.0) if classes else (float(targets.mean()), float(targets.std()) or 1.0)
    standard = targets if classes else (targets - mean) / deviation
    task = Task(schema.encode(frame), standard, classes, int(rng.integers(2**31)))
    splits = folds(len(task), task.outputs, groups, rng)
    if not splits:  # one row or one group: nothing can be held out
        scorer = BlendScorer(
            schema, (Learner("constant", (fit_constant(task),)),), np.ones(1), classes, mean, deviation
        )
        return scorer, OutOfFold(np.zeros((0, 1, task.outputs), np.float32), np.zeros(0, np.intp))

    recipes = _recipes(task, splits)
    rows = np.sort(np.concatenate([held for _, held in splits]))
    scores = np.empty((len(rows), len(recipes), task.outputs))
    learners = []
    for at, (name, fit) in enumerate(recipes.items()):
        models = []
        for fold, (train, held) in enumerate(splits):
            models.append(fit(replace(task[train], seed=task.seed + fold), task[held]))
            learner = Learner(name, (models[-1],))
            scores[np.searchsorted(rows, held), at] = learner.scores(task.features[held], classes)
            report((at + (fold + 1) / len(splits)) / len(recipes))
        if linear := [model for model in models if isinstance(model, Linear)]:
            models = [merge_linear(linear)]
        elif name == "kernel" and len(splits) > 1:  # it needs no rows to stop on, and gains from having all
            models = [fit(task[rng.permutation(len(task))], task[:0])]
        learners.append(Learner(name, tuple(models)))
    scorer = BlendScorer(
        schema, tuple(learners), fit_blend(scores, standard[rows], classes), classes, mean, deviation
    )
    return scorer, OutOfFold((mean + deviation * scores).astype(np.float32), rows)


def _recipes(task: Task, splits: list[Split]) -> dict[str, Fit]:
    if any(np.ptp(task.targets[train]) == 0 for train, _ in splits):
        return {"extra trees": fit_forest}  # the one learner that takes a single class
    train, held = splits[0]
    recipes: dict[str, Fit] = {"linear": fit_linear, "extra trees": fit_forest}
    if task.outputs <= _MOST_BOOSTED_CLASSES:
        recipes["boosted trees"] = fit_boosted
    recipes["kernel"] = partial(fit_kernel, settings=tune_kernel(task[train], task[held]))
    if len(task) >= 200:
        recipes["network"] = fit_network
    return recipes
