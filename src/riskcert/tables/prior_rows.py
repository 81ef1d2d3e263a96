"""How many rows the prior gets: a stopping rule that reads only rows that the prior keeps.

The rows after a stopping time are still independent draws, so the choice costs no share of delta.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.fitting.task import Task, folds
from riskcert.tables.fitting.trees import fit_forest
from riskcert.tables.schema import Schema
from riskcert.tables.scorers import Table

_FIRST_LOOK = 0.25
_USUAL_SHARE = 0.55
_SHARES = np.linspace(0.35, 0.9, 23)
_PILOT_ROWS = 8_000


def choose_prior_rows(
    frame: Table,
    labels: np.ndarray | None,
    order: np.ndarray,
    seed: int = 0,
    groups: np.ndarray | None = None,
    delta: float = 0.02,
) -> int:
    """How many leading rows of ``order`` the prior needs for the least hold-out bound at ``delta``.

    ``labels`` (None for regression) and ``groups`` are in the frame's order. With groups, ``order`` must
    list each group's rows together, and the cut falls between groups. At least one is left on each side.
    """
    ends = np.arange(1, len(order) + 1)
    if groups is not None:
        groups = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0][order]
        ends = ends[np.append(groups[1:] != groups[:-1], True)]
    units = len(ends)
    if units < 2:
        raise RiskcertError(
            f"A certificate needs at least 2 independent rows or groups, and there is {units} sample."
        )

    def cut(share: float) -> int:
        return int(ends[np.clip(round(share * units), 1, units - 1) - 1])

    if labels is None or units < 200:
        return cut(_USUAL_SHARE)
    seen = order[: min(cut(_FIRST_LOOK), _PILOT_ROWS)]
    targets, names = pd.factorize(np.asarray(labels)[seen], use_na_sentinel=False)
    if len(names) > limits.MAX_CLASSES:
        return cut(_USUAL_SHARE)
    rows = frame.iloc[seen] if isinstance(frame, pd.DataFrame) else frame[seen]
    schema, rng = Schema.fit(rows), np.random.default_rng(seed)
    task = Task(schema.encode(rows), targets, len(names), int(rng.integers(2**31)))
    curve = _learning_curve(task, None if groups is None else groups[: len(seen)], rng)
    if curve is None or task.features.sparse.nnz > 5 * len(task):  # the pilot can't read free text
        return cut(_USUAL_SHARE + 0.1)
    error, decay = curve
    if error * len(seen) <= 4:  # more rows would teach little, and the bound falls as 1 / rows held out
        return cut(_FIRST_LOOK + 0.025 * error * len(seen))
    errors = error * (_SHARES * len(order) / len(seen)) ** -decay
    held = (1 - _SHARES) * units
    bounds = betaincinv(errors * held + 1, held * (1 - errors) + 1e-9, 1 - delta)
    return cut(_SHARES[bounds.argmin()])


def _learning_curve(
    task: Task, groups: np.ndarray | None, rng: np.random.Generator
) -> tuple[float, float] | None:
    """A small forest's error on these rows, and the power of the row count by which it falls."""
    wrong, count = np.zeros(2), 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        for train, held in folds(len(task), task.outputs, groups, rng):
            count += len(held)
            for at, rows in enumerate((train[: 1 + len(train) // 4], train)):
                shares = fit_forest(task[rows], task[held], trees=15).predict(task.features[held])
                wrong[at] += np.sum(shares.argmax(axis=1) != task.targets[held])
    if not count:
        return None
    few, all_ = wrong + 1
    # Curves flatten as rows are added, and a count of a few errors says little about the slope.
    trust = all_ / (all_ + 30)
    decay = trust * 0.85 * np.log(few / all_) / np.log(4) + (1 - trust) * 0.25
    return wrong[1] / count, float(np.clip(decay, 0.04, 0.7))
