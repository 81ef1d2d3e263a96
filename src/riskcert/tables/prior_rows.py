"""How many rows the prior gets: a stopping rule that reads only rows that the prior keeps.

The rows after a stopping time are still independent draws, so the choice costs no share of delta.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from riskcert.streams import Purpose, stream
from riskcert.tables import limits
from riskcert.tables.fitting.task import Task, folds
from riskcert.tables.fitting.trees import fit_forest
from riskcert.tables.schema import Schema
from riskcert.tables.scorers import Table, take
from riskcert.units import Units

_FIRST_LOOK = 0.25
_USUAL_SHARE = 0.55
_SHARES = np.linspace(0.35, 0.9, 23)
_PILOT_ROWS = 8_000
_FEWEST_PILOT_UNITS = 200


def choose_prior_units(frame: Table, labels: np.ndarray | None, units: Units, seed: int, delta: float) -> int:
    """How many units of the seed's split the prior needs for the least hold-out bound at ``delta``.

    ``labels`` is None for regression. Of the other units only the number is read, not even their sizes.
    """
    if labels is None or units.count < _FEWEST_PILOT_UNITS:
        return units_in_share(_USUAL_SHARE, units)
    looked = min(units_in_share(_FIRST_LOOK, units), _PILOT_ROWS)
    seen = units.split(seed, looked)[0][:_PILOT_ROWS]
    targets, names = pd.factorize(labels[seen])
    if len(names) > limits.MAX_CLASSES:
        return units_in_share(_USUAL_SHARE, units)
    rows, rng = take(frame, seen), stream(seed, Purpose.PRIOR, 1)
    task = Task(Schema.fit(rows).encode(rows), targets, len(names), int(rng.integers(2**31)))
    pilot = units.subset(seen)
    curve = _learning_curve(task, pilot.codes, rng)
    if curve is None or task.features.sparse.nnz > 5 * len(task):  # the pilot can't read free text
        return units_in_share(_USUAL_SHARE + 0.1, units)
    error, decay = curve
    if error * len(seen) <= 4:  # more rows would teach little, and the bound falls as 1 / rows held out
        return units_in_share(_FIRST_LOOK + 0.025 * error * len(seen), units)
    errors = np.minimum(error * (_SHARES * units.count / pilot.count) ** -decay, 1)
    held = (1 - _SHARES) * units.count
    bounds = betaincinv(errors * held + 1, held * (1 - errors) + 1e-9, 1 - delta)
    return units_in_share(_SHARES[bounds.argmin()], units)


def units_in_share(share: float, units: Units) -> int:
    """At least one is left on each side."""
    return int(np.clip(round(share * units.count), 1, units.count - 1))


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
