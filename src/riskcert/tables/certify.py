"""From a labelled table to a certified predictor."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskcert.arguments import Probability, exact_share, real, whole
from riskcert.certificate.arithmetic import MOST_MEMBERS
from riskcert.certificate.issuing import commonest_class_error
from riskcert.certificate.records import DataRecord
from riskcert.errors import RiskcertError
from riskcert.losses import Custom, Loss
from riskcert.neural.case import Run
from riskcert.neural.devices import Device
from riskcert.outputs import PathLike
from riskcert.pipeline.trained import certify_trained
from riskcert.progress import progress
from riskcert.streams import Purpose, child_seed
from riskcert.tables.digest import row_fingerprints
from riskcert.tables.head import build_head
from riskcert.tables.labelled import LabelledTable
from riskcert.tables.learners import fit_learners
from riskcert.tables.outcome import Outcome, TableLoss, require_classes
from riskcert.tables.own_estimator import fit_own_estimator
from riskcert.tables.predictor import TablePredictor, head_rows
from riskcert.tables.prior_rows import choose_prior_units, units_in_share
from riskcert.tables.resumption import fitted_once
from riskcert.tables.schema import Schema
from riskcert.tables.scorers import OutOfFold, Scorer, take

# A head over good learners has little left to learn, so the hold-out claim is usually the lowest.
_SHARES = {"holdout": 0.7, "ensemble": 0.18, "single": 0.05, "posterior": 0.05, "vote": 0.02}

_CHECKED = "The column types, the classes and the learners were fitted on the prior's rows alone."
_ASSUMED = "No earlier step (scaling, imputing, selecting features, resampling) was fitted on these rows."
_ASSUMED_OF_ESTIMATOR = "The estimator's settings and starting state were not chosen on these rows."


def certify_table(
    table: LabelledTable,
    *,
    loss: TableLoss = None,
    estimator: Any = None,
    delta: Probability = 0.05,
    seed: int | None = None,
    members: int = 32,
    prior_share: float | None = None,
    per_class: bool = False,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> TablePredictor:
    """Split the table, fit the learners on the prior's rows, and certify a head over them on the rest."""
    delta, seed = exact_share("delta", delta), Run.of(seed, device, client=client, checkpoint=checkpoint).seed
    whole("members", members, 1, MOST_MEMBERS)
    _require_certifiable(table, loss, per_class)
    units, regression = table.units, table.regression
    if prior_share is None:
        labels = None if regression else table.targets
        count = choose_prior_units(table.features, labels, units, seed, float(delta) * _SHARES["holdout"])
    else:
        count = units_in_share(_checked_share(prior_share), units)
    prior, bound = units.split(seed, count)

    outcome = Outcome.fit(table.targets[prior], regression)
    counted, targets = outcome.loss(loss, table.targets), outcome.encode(table.targets)
    record = DataRecord(
        digest=table.digest(),
        rows=units.rows,
        units=units.count,
        prior_units=count,
        split_seed=seed,
        grouped=units.grouped,
        commonest_class_error=commonest_class_error(pd.factorize(table.targets[bound])[0], counted),
    )
    fit = partial(_fit_scorer, table, prior, bound, outcome, estimator, child_seed(seed, Purpose.PRIOR))
    scorer, held = fitted_once(fit, (record, outcome), checkpoint if estimator is None else None)
    tuning, scores = prior[held.rows], scorer.scores(take(table.features, bound))
    ensemble = certify_trained(
        build_head(scorer, counted, outcome.centre, outcome.spread),
        head_rows(held.scores, targets[tuning], counted, units.subset(tuning)),
        head_rows(scores, targets[bound], counted, units.subset(bound)),
        record,
        delta=delta,
        seed=seed,
        members=members,
        predictors=_SHARES,
        per_class=outcome.classes if per_class else None,
        checked=[_CHECKED],
        assumed=[_ASSUMED] if estimator is None else [_ASSUMED, _ASSUMED_OF_ESTIMATOR],
        device=device,
        client=client,
        checkpoint=checkpoint,
    )
    seen = np.sort(row_fingerprints(table.features))
    return TablePredictor(ensemble.certificate, table.layout, outcome, scorer, ensemble, seen)


def _require_certifiable(table: LabelledTable, loss: TableLoss, per_class: bool) -> None:
    regression = table.regression
    if table.units.count < 2:
        raise RiskcertError("A certificate needs at least 2 independent rows or groups, not 1 sample.")
    if isinstance(loss, Loss) and not isinstance(loss, Custom) and loss.regression != regression:
        suited = "CertifiedRegressor" if loss.regression else "CertifiedClassifier"
        raise RiskcertError(f"The {loss.words} is a loss for {suited}.")
    if per_class and (regression or table.units.grouped):
        raise RiskcertError("Bounds per class don't combine with groups or a regression. Leave one out.")
    if not regression:
        require_classes(table.targets)


def _checked_share(prior_share: float) -> float:
    if real("The prior's share", prior_share, 0, 1) == 0:
        raise RiskcertError(
            "A table can't have a data-free prior: its column types, categories and classes must be read "
            "from rows that the bound doesn't count. Give the prior a share above 0, or leave it unset."
        )
    if prior_share == 1:
        raise RiskcertError("The prior's share must be below 1, so that rows are left for the bound.")
    return prior_share


def _fit_scorer(
    table: LabelledTable, prior: np.ndarray, bound: np.ndarray, outcome: Outcome, estimator: Any, seed: int
) -> tuple[Scorer, OutOfFold]:
    frame, targets = take(table.features, prior), outcome.encode(table.targets[prior])
    groups, labels = table.units.subset(prior).codes, None if outcome.classes is None else outcome.labels
    scorer: Scorer
    with progress("Fitting the learners") as report:
        if estimator is None:
            schema = Schema.fit(frame)
            schema.require_readable(take(table.features, bound))
            classes = None if labels is None else len(labels)
            scorer, held = fit_learners(schema, frame, targets, classes, seed, groups, report)
        else:
            scorer, held = fit_own_estimator(estimator, frame, targets, labels, seed, groups, report)
    if not held.rows.size:  # too few rows for folds. These only tune the head's noise.
        held = OutOfFold(scorer.scores(frame), np.arange(len(frame)))
    return scorer, held
